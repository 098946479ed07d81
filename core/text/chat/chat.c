/* A request, through the model's chat template, to tokens. */
#include "core/text/chat/chat.h"

#include "core/text/chat/continuation.h"
#include "core/text/chat/conversation.h"
#include "core/text/chat/formats/format.h"
#include "core/text/chat/message.h"
#include "core/text/chat/rendering.h"
#include "core/text/chat/sources.h"
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define REMEDY "Give a template with --chat-template-file, or send raw text."

/* For each message, the templates of gpt-oss and Gemma 4 go through all the others. */
#define STEPS_A_MESSAGE 50000U
#define MOST_MESSAGES_COUNTED 8000U

typedef struct variant {
    spk_template *compiled;
    spk_chat_capabilities capabilities;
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
    return spk_chat_capabilities_find(entry->compiled, format->special_tokens, format->tokenizer,
                                      &entry->capabilities, error);
}

/* A fault in the model's own template is kept for the requests that need it. */
static spk_status load(spk_chat_format *format, const spk_chat_source *source,
                       spk_bytes texts[SPK_CHAT_VARIANTS], spk_error *error) {
    const char *given = source->file ? source->file : source->text ? "--chat-template" : NULL;
    SPK_TRY(spk_chat_read_special_tokens(source, format->tokenizer, format->special_tokens, error));
    spk_status status = spk_chat_read_templates(source, texts, error);
    if (status != SPK_OK) {
        format->variants[SPK_CHAT_DEFAULT].problem = *error;
        return given || status == SPK_ERROR_MEMORY ? status : SPK_OK;
    }
    for (size_t index = 0; index < SPK_CHAT_VARIANTS; index++) {
        variant *entry = &format->variants[index];
        status = compile(format, &texts[index], entry, error);
        if (status == SPK_ERROR_MEMORY) {
            return status;
        }
        if (status != SPK_OK && given) {
            spk_error_prefix(error, "%s: ", given);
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
        free(format->variants[index].capabilities.tags.ids);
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

static spk_status check_tools(const json_t *tools, const spk_chat_capabilities *capabilities,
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
    if (json_array_size(tools) > 0 && !capabilities->takes_tools) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the chat template has no place for tools. Leave them out, or give a "
                        "template that has with --chat-template-file.");
    }
    return SPK_OK;
}

/* Appends copies of the tools, each of which has a description. */
static spk_status describe_tools(const json_t *tools, json_t *described, spk_error *error) {
    for (size_t index = 0; index < json_array_size(tools); index++) {
        json_t *tool = spk_json_copy(json_array_get(tools, index));
        SPK_TRY(spk_message_add(described, tool, error));
        json_t *function = json_object_get(tool, "function");
        if (function && !json_is_string(json_object_get(function, "description"))) {
            function = spk_json_copy(function);
            SPK_TRY(spk_message_put(tool, "function", function, error));
            SPK_TRY(spk_message_put(function, "description", json_string(""), error));
        }
    }
    return SPK_OK;
}

static spk_status add_variables(const spk_chat_format *format, json_t *given, json_t *variables,
                                spk_error *error) {
    if (given && !json_is_null(given) && !spk_json_is_object(given)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "chat_template_kwargs must be an object.");
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(given, key, value) {
        if (json_object_get(format->special_tokens, key) ||
            spk_words_have("messages tools add_generation_prompt", key)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "chat_template_kwargs cannot set \"%s\". Leave it out.", key);
        }
        SPK_TRY(spk_message_put(variables, key, json_incref(value), error));
    }
    return SPK_OK;
}

static spk_status add_usual_effort(const variant *entry, const spk_chat_options *options,
                                   json_t *variables, spk_error *error) {
    SPK_TRY(options->thinks ? spk_message_put(variables, "enable_thinking", json_true(), error)
                            : SPK_OK);
    if (!options->effort || (options->thinks && strcmp(options->effort, "none") == 0)) {
        return SPK_OK;
    }
    json_t *level = json_string(options->effort);
    spk_status status = level ? spk_effort_apply(entry->compiled, &entry->capabilities.effort,
                                                 level, variables, error)
                              : spk_fail_memory(error, "a conversation");
    json_decref(level);
    return status;
}

static bool continues(const json_t *request) {
    return json_is_true(json_object_get(request, "continue_final_message"));
}

static spk_status check_ending(const json_t *request, spk_error *error) {
    static const char *const keys[] = {"add_generation_prompt", "continue_final_message"};
    for (size_t i = 0; i < SPK_COUNT(keys); i++) {
        const json_t *value = json_object_get(request, keys[i]);
        if (value && !json_is_null(value) && !json_is_boolean(value)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "%s must be true or false.", keys[i]);
        }
    }
    if (continues(request) && json_is_true(json_object_get(request, keys[0]))) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s and %s cannot both be true. Leave one out.",
                        keys[0], keys[1]);
    }
    return SPK_OK;
}

/* The request's own variables come before its reasoning_effort, and that before the defaults. */
static spk_status fill_variables(const spk_chat_format *format, const variant *entry,
                                 const json_t *request, const spk_chat_options *options,
                                 json_t *variables, spk_output_part *continued, spk_error *error) {
    const spk_chat_capabilities *capabilities = &entry->capabilities;
    SPK_TRY(check_ending(request, error));
    json_t *messages = json_object_get(variables, "messages");
    SPK_TRY(spk_conversation_shape(json_object_get(request, "messages"), options->consumes_messages,
                                   entry->compiled, capabilities, options->pictures, messages,
                                   error));
    SPK_TRY(continues(request) ? spk_continuation_mark(messages, continued, error) : SPK_OK);
    SPK_TRY(spk_chat_pictures_arrange(options->pictures, entry->compiled, messages, error));
    SPK_TRY(capabilities->wants_parts ? spk_conversation_make_parts(messages, error) : SPK_OK);
    const json_t *tools = json_object_get(request, "tools");
    SPK_TRY(check_tools(tools, capabilities, error));
    if (capabilities->needs_descriptions && json_array_size(tools) > 0) {
        SPK_TRY(spk_message_put(variables, "tools", json_array(), error));
        SPK_TRY(describe_tools(tools, json_object_get(variables, "tools"), error));
    }
    SPK_TRY(add_variables(format, options->variables, variables, error));
    SPK_TRY(add_usual_effort(entry, options, variables, error));
    SPK_TRY(spk_effort_apply(entry->compiled, &capabilities->effort,
                             json_object_get(request, "reasoning_effort"), variables, error));
    return add_variables(format, json_object_get(request, "chat_template_kwargs"), variables,
                         error);
}

static json_t *tools_of(const json_t *request) {
    json_t *tools = json_object_get(request, "tools");
    return json_array_size(tools) > 0 ? tools : NULL;
}

static spk_status render(const spk_chat_format *format, const variant *entry, const json_t *request,
                         const spk_chat_options *options, spk_rendering *rendering,
                         spk_output_part *continued, spk_error *error) {
    bool prompted =
        !continues(request) && !json_is_false(json_object_get(request, "add_generation_prompt"));
    json_t *variables = json_pack("{s[] sO? sn sb}", "messages", "tools", tools_of(request),
                                  "documents", "add_generation_prompt", prompted);
    json_t *roles = spk_conversation_roles();
    spk_status status = variables && roles ? fill_variables(format, entry, request, options,
                                                            variables, continued, error)
                                           : spk_fail_memory(error, "a conversation");
    if (status == SPK_OK) {
        size_t count = json_array_size(json_object_get(variables, "messages"));
        spk_template_input input = {format->special_tokens, variables, roles,
                                    spk_conversation_is_result,
                                    STEPS_A_MESSAGE * SPK_MIN(count, MOST_MESSAGES_COUNTED)};
        status = spk_template_render(entry->compiled, &input, rendering, error);
        if (status == SPK_ERROR_ARGUMENT || status == SPK_ERROR_LIMIT) {
            spk_error_prefix(error, "the chat template does not take this conversation: ");
        }
    }
    json_decref(roles);
    json_decref(variables);
    if (status == SPK_OK) {
        spk_chat_pictures_write(options->pictures, rendering);
        status = spk_bytes_check(rendering->text.failed ? &rendering->text : &rendering->marks,
                                 "a conversation", error);
    }
    if (status == SPK_OK && prompted) {
        spk_rendering_open_turn(rendering, entry->capabilities.output);
    }
    return status == SPK_OK && continues(request) ? spk_continuation_cut(rendering, error) : status;
}

static spk_status tokenize(const spk_chat_format *format, const variant *entry,
                           spk_rendering *rendering, spk_token_list *tokens, spk_error *error) {
    SPK_TRY(spk_bytes_check(&rendering->text, "a conversation", error));
    SPK_TRY(spk_bytes_check(&rendering->marks, "a conversation", error));
    spk_rendering_protect_tags(rendering, format->tokenizer, &entry->capabilities);
    int32_t bos = spk_tokenizer_facts(format->tokenizer).bos;
    size_t start = tokens->count;
    spk_status status = spk_token_list_append(tokens, &bos, format->adds_bos, error);
    if (status == SPK_OK) {
        status = spk_tokenizer_encode_marked(format->tokenizer, spk_bytes_text(&rendering->text),
                                             spk_bytes_text(&rendering->marks),
                                             rendering->text.length, tokens, error);
    }
    if (status != SPK_OK) {
        tokens->count = start;
        return status;
    }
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

static spk_status choose_variant(const spk_chat_format *format, const json_t *request,
                                 const variant **entry, spk_error *error) {
    bool special = tools_of(request) && is_present(&format->variants[SPK_CHAT_TOOL_USE]);
    *entry = &format->variants[special ? SPK_CHAT_TOOL_USE : SPK_CHAT_DEFAULT];
    if (!is_present(*entry)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "the model has no chat template. " REMEDY);
    }
    if (!(*entry)->compiled) {
        *error = (*entry)->problem;
        return error->status;
    }
    return SPK_OK;
}

spk_status spk_chat_encode(const spk_chat_format *format, const json_t *request,
                           spk_token_list *tokens, spk_bytes *text, spk_error *error) {
    return spk_chat_encode_with(format, request, &(spk_chat_options){0}, tokens, text, error);
}

spk_status spk_chat_encode_with(const spk_chat_format *format, const json_t *request,
                                const spk_chat_options *options, spk_token_list *tokens,
                                spk_bytes *text, spk_error *error) {
    const variant *entry = NULL;
    SPK_TRY(choose_variant(format, request, &entry, error));
    spk_rendering rendering = {0};
    spk_output_part continued = SPK_OUTPUT_CONTENT;
    spk_status status = render(format, entry, request, options, &rendering, &continued, error);
    if (status == SPK_OK && text) {
        spk_bytes_append(text, rendering.text.data, rendering.text.length);
        status = spk_bytes_check(text, "a conversation", error);
    }
    if (status == SPK_OK) {
        status = tokenize(format, entry, &rendering, tokens, error);
    }
    spk_rendering_free(&rendering);
    return status;
}

spk_status spk_chat_prepare(const spk_chat_format *format, const json_t *request,
                            const spk_chat_options *options, spk_token_list *tokens,
                            spk_output_setup *setup, spk_error *error) {
    const variant *entry = NULL;
    *setup = (spk_output_setup){.tools = tools_of(request),
                                .single_call = options->single_call,
                                .continues = continues(request)};
    SPK_TRY(choose_variant(format, request, &entry, error));
    setup->format = entry->capabilities.output;
    if (setup->tools && entry->capabilities.takes_tools && setup->format == &spk_plain_format) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "tools cannot be used, as this chat template writes calls in a format that "
                        "Sparkplug cannot read back. It reads those of " SPK_OUTPUT_FORMAT_NAMES
                        ". Leave tools out, or give --chat-template-file.");
    }
    spk_rendering rendering = {0};
    spk_status status =
        render(format, entry, request, options, &rendering, &setup->continued, error);
    if (status == SPK_OK) {
        status = spk_rendering_begin_reply(&rendering, setup, error);
    }
    if (status == SPK_OK) {
        status = tokenize(format, entry, &rendering, tokens, error);
    }
    spk_rendering_free(&rendering);
    return status;
}
