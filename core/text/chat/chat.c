/* A request, through the model's chat template, to tokens. */
#include "core/text/chat/chat.h"

#include "core/text/chat/conversation.h"
#include "core/text/chat/sources.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define REMEDY "Give a template with --chat-template-file, or send raw text."

typedef struct variant {
    spk_template *compiled;
    spk_chat_habits habits;
    spk_error problem; /* why it is there, but not compiled */
} variant;

struct spk_chat_format {
    const spk_tokenizer *tokenizer;
    json_t *special_tokens;
    bool adds_bos;
    variant variants[SPK_CHAT_VARIANTS];
};

static spk_status compile(spk_chat_format *format, const spk_bytes *text, variant *entry,
                          spk_error *error) {
    if (text->length == 0) {
        return SPK_OK;
    }
    SPK_TRY(spk_template_compile(text->data, text->length, &entry->compiled, error));
    return spk_chat_habits_find(entry->compiled, format->special_tokens, &entry->habits, error);
}

/* A fault in the model's own template is kept for the requests that need it. */
static spk_status load(spk_chat_format *format, const spk_chat_source *source,
                       spk_bytes texts[SPK_CHAT_VARIANTS], spk_error *error) {
    SPK_TRY(spk_chat_read_special_tokens(source, format->tokenizer, format->special_tokens, error));
    spk_status status = spk_chat_read_templates(source, texts, error);
    if (status != SPK_OK) {
        format->variants[SPK_CHAT_DEFAULT].problem = *error;
        return source->file || status == SPK_ERROR_MEMORY ? status : SPK_OK;
    }
    for (size_t index = 0; index < SPK_CHAT_VARIANTS; index++) {
        variant *entry = &format->variants[index];
        status = compile(format, &texts[index], entry, error);
        if (status == SPK_ERROR_MEMORY) {
            return status;
        }
        if (status != SPK_OK && source->file) {
            spk_error_prefix(error, "%s: ", source->file);
            spk_error_append(error, ". Mend the template.");
            return status;
        }
        if (status != SPK_OK) {
            entry->problem = *error;
            spk_error_prefix(&entry->problem, "the model's chat template cannot be read: ");
            spk_error_append(&entry->problem, ". " REMEDY);
        }
    }
    return SPK_OK;
}

spk_status spk_chat_format_open(const spk_chat_source *source, const spk_tokenizer *tokenizer,
                                spk_chat_format **format, spk_error *error) {
    *format = NULL;
    spk_chat_format *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "a chat template");
    }
    spk_vocabulary_facts facts = spk_tokenizer_facts(tokenizer);
    opened->tokenizer = tokenizer;
    opened->special_tokens = json_object();
    /* Templates in GGUF files often leave BOS to the runtime; under transformers none does. */
    opened->adds_bos = source->metadata && facts.adds_bos && facts.bos >= 0;
    spk_bytes texts[SPK_CHAT_VARIANTS] = {0};
    spk_error problem;
    spk_status status = opened->special_tokens ? load(opened, source, texts, &problem)
                                               : spk_fail_memory(&problem, "a chat template");
    for (size_t index = 0; index < SPK_CHAT_VARIANTS; index++) {
        spk_bytes_free(&texts[index]);
    }
    if (status != SPK_OK) {
        *error = problem;
        spk_chat_format_close(opened);
        return status;
    }
    *format = opened;
    return SPK_OK;
}

void spk_chat_format_close(spk_chat_format *format) {
    if (!format) {
        return;
    }
    for (size_t index = 0; index < SPK_CHAT_VARIANTS; index++) {
        spk_template_destroy(format->variants[index].compiled);
    }
    json_decref(format->special_tokens);
    free(format);
}

static bool is_present(const variant *entry) {
    return entry->compiled || entry->problem.status != SPK_OK;
}

bool spk_chat_format_has_template(const spk_chat_format *format) {
    return is_present(&format->variants[SPK_CHAT_DEFAULT]);
}

static spk_status check_tools(const json_t *tools, const spk_chat_habits *habits,
                              spk_error *error) {
    if (tools && !json_is_null(tools) && !json_is_array(tools)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "tools must be a list.");
    }
    for (size_t index = 0; index < json_array_size(tools); index++) {
        const json_t *tool = json_array_get(tools, index);
        const json_t *function = json_object_get(tool, "function");
        if (!json_is_string(json_object_get(function ? function : tool, "name"))) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "tools[%zu].function.name must be a string.",
                            index);
        }
    }
    if (json_array_size(tools) > 0 && !habits->takes_tools) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the chat template has no place for tools. Leave them out, or give a "
                        "template that has with --chat-template-file.");
    }
    return SPK_OK;
}

static spk_status add_options(const spk_chat_format *format, json_t *options, json_t *variables,
                              spk_error *error) {
    if (options && !json_is_null(options) && !json_is_object(options)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "chat_template_kwargs must be an object.");
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(options, key, value) {
        if (json_object_get(format->special_tokens, key) ||
            (json_object_get(variables, key) && strcmp(key, "documents") != 0)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "chat_template_kwargs cannot set \"%s\". Leave it out.", key);
        }
        if (json_object_set(variables, key, value) != 0) {
            return spk_fail_memory(error, "a conversation");
        }
    }
    return SPK_OK;
}

static spk_status render(const spk_chat_format *format, const variant *entry, const json_t *request,
                         json_t *variables, const json_t *roles, spk_rendering *rendering,
                         spk_error *error) {
    const json_t *prompted = json_object_get(request, "add_generation_prompt");
    if (prompted && !json_is_null(prompted) && !json_is_boolean(prompted)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "add_generation_prompt must be true or false.");
    }
    json_t *messages = json_object_get(variables, "messages");
    SPK_TRY(spk_conversation_shape(json_object_get(request, "messages"), entry->compiled,
                                   &entry->habits, messages, error));
    if (entry->habits.wants_parts) {
        SPK_TRY(spk_conversation_make_parts(messages, error));
    }
    SPK_TRY(check_tools(json_object_get(request, "tools"), &entry->habits, error));
    SPK_TRY(
        add_options(format, json_object_get(request, "chat_template_kwargs"), variables, error));
    spk_template_input input = {format->special_tokens, variables, roles};
    spk_status status = spk_template_render(entry->compiled, &input, rendering, error);
    if (status == SPK_ERROR_ARGUMENT || status == SPK_ERROR_LIMIT) {
        spk_error_prefix(error, "the chat template does not take this conversation: ");
    }
    return status;
}

static spk_status tokenize(const spk_chat_format *format, const spk_rendering *rendering,
                           spk_token_list *tokens, spk_error *error) {
    int32_t bos = spk_tokenizer_facts(format->tokenizer).bos;
    size_t start = tokens->count;
    if (format->adds_bos) {
        SPK_TRY(spk_token_list_append(tokens, &bos, 1, error));
    }
    SPK_TRY(spk_tokenizer_encode(format->tokenizer, spk_bytes_text(&rendering->text),
                                 rendering->text.length, rendering->literal,
                                 rendering->literal_count, tokens, error));
    size_t extra = 0;
    while (start + extra + 1 < tokens->count && tokens->ids[start + extra] == bos &&
           tokens->ids[start + extra + 1] == bos) {
        extra++;
    }
    if (extra > 0) {
        tokens->count -= extra;
        memmove(tokens->ids + start, tokens->ids + start + extra,
                (tokens->count - start) * sizeof *tokens->ids);
    }
    return SPK_OK;
}

spk_status spk_chat_encode(const spk_chat_format *format, const json_t *request,
                           spk_token_list *tokens, spk_bytes *text, spk_error *error) {
    json_t *tools = json_object_get(request, "tools");
    tools = json_array_size(tools) > 0 ? tools : NULL;
    bool special = tools && is_present(&format->variants[SPK_CHAT_TOOL_USE]);
    const variant *entry = &format->variants[special ? SPK_CHAT_TOOL_USE : SPK_CHAT_DEFAULT];
    if (!is_present(entry)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "the model has no chat template. " REMEDY);
    }
    if (!entry->compiled) {
        *error = entry->problem;
        return entry->problem.status;
    }
    json_t *variables = json_pack(
        "{s[] sO? sn sb}", "messages", "tools", tools, "documents", "add_generation_prompt",
        !json_is_false(json_object_get(request, "add_generation_prompt")));
    json_t *roles = spk_conversation_roles();
    spk_rendering rendering = {0};
    size_t count = tokens->count;
    spk_status status = variables && roles
                            ? render(format, entry, request, variables, roles, &rendering, error)
                            : spk_fail_memory(error, "a conversation");
    if (status == SPK_OK) {
        status = tokenize(format, &rendering, tokens, error);
    }
    if (status == SPK_OK && text) {
        spk_bytes_append(text, rendering.text.data, rendering.text.length);
        status = spk_bytes_check(text, "a conversation", error);
    }
    if (status != SPK_OK) {
        tokens->count = count;
    }
    spk_rendering_free(&rendering);
    json_decref(roles);
    json_decref(variables);
    return status;
}
