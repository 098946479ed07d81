/* Learning what a template takes, by trying it. Many drop what they do not expect without a word,
 * so a trial passes only if its text shows in the output. */
#include "core/text/chat/conversation.h"

#include "support/fail.h"

#include <string.h>

typedef struct trial {
    const spk_template *compiled;
    const json_t *trusted;
    bool as_parts;
    spk_status status;
} trial;

/* Renders the messages, which it frees; the output is empty if the template fails. */
static spk_rendering render(trial *test, json_t *messages, bool with_tools) {
    json_t *tools = with_tools
                        ? json_pack("[{ss s{ss ss s{ss s{s{ss ss}} s[s]}}}]", "type", "function",
                                    "function", "name", "look", "description", "Looks.",
                                    "parameters", "type", "object", "properties", "place", "type",
                                    "string", "description", "Where.", "required", "place")
                        : json_null();
    json_t *request = json_pack("{so so sn sb}", "messages", messages, "tools", tools, "documents",
                                "add_generation_prompt", true);
    spk_template_input input = {.trusted = test->trusted, .request = request};
    spk_rendering rendering = {0};
    spk_error error;
    if (!request || (test->as_parts && spk_conversation_make_parts(messages, &error) != SPK_OK) ||
        spk_template_render(test->compiled, &input, &rendering, &error) == SPK_ERROR_MEMORY) {
        test->status = SPK_ERROR_MEMORY;
    }
    json_decref(request);
    return rendering;
}

/* One message a letter: system, developer, user or assistant. All of the first two must show, and
 * so must the last message. */
static bool shows_instructions(trial *test, const char *roles) {
    json_t *messages = json_array();
    char content[] = "<trial 0>";
    for (size_t index = 0; roles[index]; index++) {
        const char *role = roles[index] == 's'   ? "system"
                           : roles[index] == 'd' ? "developer"
                           : roles[index] == 'u' ? "user"
                                                 : "assistant";
        content[7] = (char)('0' + index);
        if (json_array_append_new(messages,
                                  json_pack("{ss ss}", "role", role, "content", content))) {
            test->status = SPK_ERROR_MEMORY;
        }
    }
    spk_rendering rendering = render(test, messages, false);
    bool shown = true;
    for (size_t index = 0; roles[index]; index++) {
        content[7] = (char)('0' + index);
        bool needed = strchr("sd", roles[index]) || !roles[index + 1];
        shown &= !needed || strstr(spk_bytes_text(&rendering.text), content);
    }
    spk_rendering_free(&rendering);
    return shown;
}

/* The call must show, neither in Python's spelling nor quoted twice. Also counts the word "None",
 * which is how a template that expects no null prints one. */
static bool shows_call(trial *test, bool as_text, spk_chat_blank blank, size_t *nones) {
    json_t *content = blank == SPK_BLANK_EMPTY  ? json_string("")
                      : blank == SPK_BLANK_NULL ? json_null()
                                                : NULL;
    if (!content && blank != SPK_BLANK_ABSENT) {
        test->status = SPK_ERROR_MEMORY;
    }
    json_t *arguments = as_text ? json_string("{\"place\": \"Trialville\"}")
                                : json_pack("{ss}", "place", "Trialville");
    json_t *messages =
        json_pack("[{ss ss} {ss so* s[{ss ss s{ss so}}]} {ss ss ss ss}]", "role", "user", "content",
                  "Look.", "role", "assistant", "content", content, "tool_calls", "id", "call12345",
                  "type", "function", "function", "name", "look", "arguments", arguments, "role",
                  "tool", "tool_call_id", "call12345", "name", "look", "content", "Seen.");
    spk_rendering rendering = render(test, messages, true);
    const char *text = spk_bytes_text(&rendering.text);
    bool shown = strstr(text, "Trialville") && !strstr(text, "{'place': 'Trialville'}") &&
                 !strstr(text, "\\\"Trialville");
    for (*nones = 0; (text = strstr(text, "None")) != NULL; text++) {
        ++*nones;
    }
    spk_rendering_free(&rendering);
    return shown;
}

/* False if no call shows with its arguments in this form. */
static bool find_call_habits(trial *test, bool as_text, spk_chat_habits *habits) {
    size_t usual = 0;
    bool empty = shows_call(test, as_text, SPK_BLANK_EMPTY, &usual);
    for (spk_chat_blank blank = SPK_BLANK_ABSENT; blank <= SPK_BLANK_EMPTY; blank++) {
        size_t nones = 0;
        if (shows_call(test, as_text, blank, &nones) && (!empty || nones <= usual)) {
            habits->wants_argument_text = as_text;
            habits->takes_empty_content = empty;
            habits->blank = blank;
            return true;
        }
    }
    return false;
}

spk_status spk_chat_habits_find(const spk_template *compiled, const json_t *trusted,
                                spk_chat_habits *habits, spk_error *error) {
    trial test = {.compiled = compiled, .trusted = trusted};
    *habits = (spk_chat_habits){.takes_empty_content = true, .blank = SPK_BLANK_EMPTY};
    /* A template that fails every trial, as for want of a variable, gets system messages as sent.
     */
    bool mute = !shows_instructions(&test, "u");
    if (mute) {
        test.as_parts = true;
        mute = !shows_instructions(&test, "u");
        habits->wants_parts = test.as_parts = !mute;
    }
    habits->takes_system = mute || shows_instructions(&test, "su");
    habits->takes_late_system =
        mute || (shows_instructions(&test, "ssuasu") && shows_instructions(&test, "uaus"));
    habits->takes_developer =
        spk_template_has_string(compiled, "developer") && shows_instructions(&test, "du");
    habits->takes_tools = spk_template_has_variable(compiled, "tools");
    if (!find_call_habits(&test, false, habits)) {
        find_call_habits(&test, true, habits);
    }
    return test.status == SPK_OK ? SPK_OK : spk_fail_memory(error, "a chat template");
}
