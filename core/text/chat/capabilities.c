/* Learning what a template takes, by trying it. Many drop what they do not expect without a word,
 * so a trial passes only if its text shows in the output. */
#include "core/text/chat/capabilities.h"

#include "core/text/chat/conversation.h"
#include "core/text/chat/formats/format.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct trial {
    const spk_template *compiled;
    const json_t *trusted;
    bool as_parts;
    bool as_text;
    spk_chat_blank blank;
    bool has_long_ids;
    bool lacks_description;
    spk_bytes output; /* of the last one; empty if the template failed */
    bool failed;      /* memory ran out */
} trial;

/* Message N of a trial says "<trial N>", in its content or else in its last call. */
typedef struct saying {
    char text[24];
} saying;

static saying saying_of(size_t index) {
    saying said;
    snprintf(said.text, sizeof said.text, "<trial %u>", (unsigned)index);
    return said;
}

static const char *id_of(const trial *test, bool second) {
    return second ? "call67890" : test->has_long_ids ? "call_1234567890" : "call12345";
}

static json_t *make_call(const trial *test, const char *place, bool second) {
    json_t *arguments = test->as_text ? json_pack("s++", "{\"place\": \"", place, "\"}")
                                      : json_pack("{ss}", "place", place);
    return json_pack("{ss ss s{ss so}}", "id", id_of(test, second), "type", "function", "function",
                     "name", "look", "arguments", arguments);
}

static json_t *make_calls(trial *test, const char *said, bool two) {
    json_t *content = test->blank == SPK_BLANK_EMPTY  ? json_string("")
                      : test->blank == SPK_BLANK_NULL ? json_null()
                                                      : NULL;
    test->failed |= !content && test->blank != SPK_BLANK_ABSENT;
    json_t *last = make_call(test, said, two);
    return json_pack("{ss so* so}", "role", "assistant", "content", content, "tool_calls",
                     two ? json_pack("[oo]", make_call(test, "Here", false), last)
                         : json_pack("[o]", last));
}

static json_t *make_message(trial *test, char letter, const char *said) {
    switch (letter) {
    case 'c': /* a call */
    case 'p': /* two in parallel */
        return make_calls(test, said, letter == 'p');
    case 'b': /* a call with both content and reasoning */
        return json_pack("{ss ss ss ss s[o]}", "role", "assistant", "content", "So.", "thinking",
                         "Hm.", "reasoning_content", "Hm.", "tool_calls",
                         make_call(test, said, false));
    case 't': /* the result of the first call */
    case 'r': /* that of the second */
        return json_pack("{ss ss ss ss}", "role", "tool", "tool_call_id",
                         id_of(test, letter == 'r'), "name", "look", "content", said);
    case 'n': /* a result that names neither its call nor its function */
        return json_pack("{ss ss ss}", "role", "tool", "tool_call_id", "call00000", "content",
                         said);
    case 'e': /* an empty answer */
        return json_pack("{ss ss}", "role", "assistant", "content", "");
    case 'h': /* an answer that spells a header */
        return json_pack("{ss ss}", "role", "assistant", "content", "<|channel|>final<|message|>");
    default:
        return json_pack("{ss ss}", "role",
                         letter == 's'   ? "system"
                         : letter == 'd' ? "developer"
                         : letter == 'u' ? "user"
                                         : "assistant",
                         "content", said);
    }
}

static json_t *make_tools(const trial *test) {
    return json_pack("[{ss s{ss ss* s{ss s{s{ss ss}} s[s]}}}]", "type", "function", "function",
                     "name", "look", "description", test->lacks_description ? NULL : "Looks.",
                     "parameters", "type", "object", "properties", "place", "type", "string",
                     "description", "Where.", "required", "place");
}

/* Renders one message for each letter. One in upper case must show in the output. */
static bool passes(trial *test, const char *letters) {
    json_t *messages = json_array();
    for (size_t index = 0; letters[index]; index++) {
        json_t *message = make_message(test, (char)(letters[index] | 0x20), saying_of(index).text);
        test->failed |= json_array_append_new(messages, message) != 0;
    }
    json_t *request = json_pack("{so so sn sb}", "messages", messages, "tools",
                                strpbrk(letters, "cCpPbB") ? make_tools(test) : json_null(),
                                "documents", "add_generation_prompt", true);
    spk_template_input input = {.trusted = test->trusted, .request = request};
    spk_rendering rendering = {0};
    spk_error error;
    test->failed |=
        !request || (test->as_parts && spk_conversation_make_parts(messages, &error) != SPK_OK) ||
        spk_template_render(test->compiled, &input, &rendering, &error) == SPK_ERROR_MEMORY;
    json_decref(request);
    spk_bytes_free(&test->output);
    test->output = rendering.text;
    rendering.text = (spk_bytes){0};
    spk_rendering_free(&rendering);
    bool shown = test->output.length > 0;
    for (size_t index = 0; shown && letters[index]; index++) {
        shown = letters[index] >= 'a' || strstr(test->output.data, saying_of(index).text);
    }
    return shown;
}

/* The call must show, neither in Python's spelling nor quoted twice. Also counts the word "None",
 * which is how a template that expects no null prints one. */
static bool shows_call(trial *test, spk_chat_blank blank, size_t *nones) {
    test->blank = blank;
    bool shown = passes(test, "uCt");
    const char *text = spk_bytes_text(&test->output);
    shown = shown && !strstr(text, "{'place': '<trial") && !strstr(text, "\\\"<trial 1");
    for (*nones = 0; (text = strstr(text, "None")) != NULL; text++) {
        ++*nones;
    }
    return shown;
}

/* False if no call shows with its arguments in this form. */
static bool find_call_form(trial *test, bool as_text, spk_chat_capabilities *found) {
    size_t usual = 0;
    test->as_text = as_text;
    bool empty = shows_call(test, SPK_BLANK_EMPTY, &usual);
    for (spk_chat_blank blank = SPK_BLANK_ABSENT; blank <= SPK_BLANK_EMPTY; blank++) {
        size_t nones = 0;
        if (shows_call(test, blank, &nones) && (!empty || nones <= usual)) {
            found->wants_argument_text = as_text;
            found->takes_empty_content = empty;
            found->blank = blank;
            return true;
        }
    }
    test->as_text = false;
    return false;
}

static void find_call_needs(trial *test, spk_chat_capabilities *found) {
    if (!find_call_form(test, false, found) && !find_call_form(test, true, found)) {
        return;
    }
    found->needs_single_calls = !passes(test, "uPtr");
    found->needs_single_text = !passes(test, "ubt");
    found->needs_named_results = !passes(test, "ucn");
    found->needs_user_before_call = !passes(test, "Ctu");
    test->has_long_ids = true;
    found->needs_short_ids = !passes(test, "uct");
    test->has_long_ids = false;
    test->lacks_description = true;
    found->needs_descriptions = !passes(test, "uct");
    test->lacks_description = false;
}

static void find_history_needs(trial *test, spk_chat_capabilities *found) {
    found->needs_user_results = !passes(test, "ucT");
    found->needs_user = !passes(test, "a");
    if (passes(test, "uau")) {
        found->needs_called_results = !passes(test, "uaN");
        found->needs_answer_text = !passes(test, "ueu");
        found->needs_plain_text = !passes(test, "uhu");
        found->needs_alternation = !passes(test, "uu") || !passes(test, "uaau");
    }
}

static bool has_token(trial *test, const spk_tokenizer *tokenizer, const char *spelling) {
    int32_t id = -1;
    test->failed |=
        spk_tokenizer_find(tokenizer, spelling, &id, &(spk_error){0}) == SPK_ERROR_MEMORY;
    return id >= 0;
}

/* Keeps the tokens in brackets that a text has, and DeepSeek's, which lies within its tags. */
static void find_tags(trial *test, const spk_tokenizer *tokenizer, const char *text,
                      spk_token_list *tags) {
    spk_token_list tokens = {0};
    spk_error error;
    test->failed |= spk_tokenizer_encode(tokenizer, text, strlen(text), NULL, 0, &tokens, &error) ==
                    SPK_ERROR_MEMORY;
    for (size_t i = 0; i < tokens.count; i++) {
        spk_string piece = spk_tokenizer_piece(tokenizer, tokens.ids[i]);
        bool bracketed = piece.length > 2 && strchr("<[", piece.data[0]) &&
                         strchr(">]", piece.data[piece.length - 1]);
        bool wanted = (bracketed || spk_slice_is((spk_slice){piece.data, piece.data + piece.length},
                                                 SPK_DSML)) &&
                      !spk_tokenizer_is_control(tokenizer, tokens.ids[i]);
        for (size_t j = 0; wanted && j < tags->count; j++) {
            wanted = tags->ids[j] != tokens.ids[i];
        }
        test->failed |= spk_token_list_append(tags, &tokens.ids[i], wanted, &error) != SPK_OK;
    }
    free(tokens.ids);
}

static const spk_output_format *match_signature(trial *test, const spk_tokenizer *tokenizer,
                                                const char *text) {
    for (const spk_output_format *const *format = spk_output_formats; *format; format++) {
        const char *tokens = (*format)->tokens;
        spk_word first;
        const char *lookalike = (*format)->lookalike;
        if (strstr(text, (*format)->signature) && !(lookalike && strstr(text, lookalike)) &&
            (!spk_words_next(&tokens, &first) || has_token(test, tokenizer, first.text))) {
            return *format;
        }
    }
    return &spk_plain_format;
}

static void find_output_format(trial *test, const spk_tokenizer *tokenizer,
                               spk_chat_capabilities *found) {
    (void)(passes(test, "uctau") || passes(test, "uct") || passes(test, "uau"));
    spk_bytes *text = &test->output;
    find_tags(test, tokenizer, spk_bytes_text(text), &found->tags);
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++) {
        text->data[kept] = text->data[i];
        kept += !spk_is_blank(text->data[i]);
    }
    spk_bytes_truncate(text, kept);
    found->output = match_signature(test, tokenizer, spk_bytes_text(text));
    find_tags(test, tokenizer, SPK_THINK_OPEN SPK_THINK_CLOSE, &found->tags);
}

spk_status spk_chat_capabilities_find(const spk_template *compiled, const json_t *trusted,
                                      const spk_tokenizer *tokenizer,
                                      spk_chat_capabilities *capabilities, spk_error *error) {
    trial test = {.compiled = compiled, .trusted = trusted};
    spk_chat_capabilities found = {.takes_empty_content = true, .blank = SPK_BLANK_EMPTY};
    /* A template that fails every trial, as for want of a variable, gets messages as sent. */
    bool mute = !passes(&test, "U");
    if (mute) {
        test.as_parts = true;
        mute = !passes(&test, "U");
        found.wants_parts = test.as_parts = !mute;
    }
    found.takes_system = mute || passes(&test, "SU");
    found.takes_late_system = mute || (passes(&test, "SSuaSU") && passes(&test, "uauS"));
    found.takes_developer = spk_template_has_string(compiled, "developer") && passes(&test, "DU");
    found.takes_tools = spk_template_has_variable(compiled, "tools");
    find_call_needs(&test, &found);
    if (!mute) {
        find_history_needs(&test, &found);
    }
    find_output_format(&test, tokenizer, &found);
    spk_bytes_free(&test.output);
    *capabilities = found;
    if (test.failed) {
        return spk_fail_memory(error, "a chat template");
    }
    return spk_effort_scale_find(compiled, trusted, &capabilities->effort, error);
}
