/* From a request's messages or texts to tokens, and to a task for each choice. */
#include "core/generate/stream.h"
#include "tools/sparkplug/serve/calls.h"
#include "tools/sparkplug/serve/order.h"
#include "tools/sparkplug/serve/sorter.h"

#include <stdlib.h>

#define COUNTED_TOKENS 32768U

static spk_status read_prompt(const spk_engine *engine, const json_t *prompt, spk_token_list *list,
                              spk_error *error) {
    if (json_is_string(prompt)) {
        return spk_engine_encode(engine, json_string_value(prompt), json_string_length(prompt),
                                 SPK_TOKENIZE_ADD_BOS, list, error);
    }
    bool valid = json_is_array(prompt);
    for (size_t i = 0; valid && i < json_array_size(prompt); i++) {
        const json_t *item = json_array_get(prompt, i);
        int32_t id = (int32_t)json_integer_value(item);
        valid = json_is_integer(item) && id == json_integer_value(item);
        SPK_TRY(spk_token_list_append(list, &id, 1, error));
    }
    return valid ? SPK_OK
                 : spk_fail(error, SPK_ERROR_ARGUMENT,
                            "prompt must be a string, a list of token ids, or a list of either.");
}

static spk_status read_prompts(order *wanted, const spk_engine *engine, spk_error *error) {
    const json_t *given = json_object_get(wanted->body, "prompt");
    const json_t *first = json_array_get(given, 0);
    bool several = json_is_string(first) || json_is_array(first);
    size_t count = several ? json_array_size(given) : 1;
    if (count * wanted->copies > MAX_CHOICES) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "a request may have %d choices: its prompts times n. Divide it.",
                        MAX_CHOICES);
    }
    wanted->prompt_count = count;
    for (size_t i = 0; i < count; i++) {
        SPK_TRY(read_prompt(engine, several ? json_array_get(given, i) : given, &wanted->prompts[i],
                            error));
    }
    return SPK_OK;
}

/* The request's own variables come first, then reasoning_effort, then the server's. */
static spk_status add_template_arguments(order *wanted, const json_t *defaults, spk_error *error) {
    json_t *given = json_object_get(wanted->body, "chat_template_kwargs");
    if (given && !json_is_object(given)) {
        return SPK_OK; /* the chat format says what is wrong */
    }
    json_t *merged = defaults ? json_deep_copy(defaults) : json_object();
    bool failed =
        (wanted->forbids_thinking && json_object_set(merged, "enable_thinking", json_false())) ||
        (given && json_object_update(merged, given));
    failed |= json_object_set_new(wanted->body, "chat_template_kwargs", merged) != 0;
    return failed ? spk_fail_memory(error, "a conversation") : SPK_OK;
}

/* How the template writes a call: whether with <tool_call> at all, and whether with <function=. The
 * request's own rendering cannot tell, as its messages may hold anything. */
static spk_status find_call_format(const spk_engine *engine, bool *tagged, spk_error *error) {
    json_t *sample = json_loads(
        "{\"messages\": [{\"role\": \"user\", \"content\": \"u\"}], \"tools\": [{\"type\": "
        "\"function\", \"function\": {\"name\": \"f\", \"description\": \"d\", \"parameters\": "
        "{\"type\": \"object\", \"properties\": {}}}}]}",
        0, NULL);
    spk_token_list tokens = {0};
    spk_bytes text = {0};
    spk_status status = sample ? spk_chat_encode(engine->chat, sample, &tokens, &text, error)
                               : spk_fail_memory(error, "a conversation");
    if (status == SPK_OK && !strstr(spk_bytes_text(&text), CALL_OPEN)) {
        status = spk_fail(error, SPK_ERROR_UNSUPPORTED,
                          "tool_choice can force a call only in Qwen's formats, and this chat "
                          "template has another. Give \"auto\".");
    }
    *tagged = strstr(spk_bytes_text(&text), FUNCTION_OPEN) != NULL;
    spk_bytes_free(&text);
    free(tokens.ids);
    json_decref(sample);
    return status;
}

/* Writes the start of the call for the model, which can then only go on with it. */
static spk_status force_call(order *wanted, const spk_engine *engine, spk_error *error) {
    const char *name = wanted->forced_name;
    if (name && name[strcspn(name, "\"\\<>\n")]) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "tool_choice names a function that a call cannot spell. Rename it.");
    }
    bool tagged = false;
    SPK_TRY(find_call_format(engine, &tagged, error));
    spk_bytes *text = &wanted->beginning;
    spk_bytes_format(text, "%s" CALL_OPEN "\n",
                     wanted->in_reasoning ? "\n" THINK_CLOSE "\n\n" : "");
    spk_span literal = {.start = text->length};
    if (name) {
        spk_bytes_format(
            text, tagged ? FUNCTION_OPEN "%s>\n" : "{\"name\": \"%s\", \"arguments\":", name);
    }
    literal.end = text->length;
    SPK_TRY(spk_bytes_check(text, "a conversation", error));
    return spk_tokenizer_encode(engine->tokenizer, text->data, text->length, &literal, name != NULL,
                                &wanted->prompts[0], error);
}

static spk_status read_conversation(order *wanted, const service *shared, const spk_engine *engine,
                                    spk_error *error) {
    if (wanted->forbids_calls) {
        wanted->tools = NULL;
        json_object_del(wanted->body, "tools");
    }
    SPK_TRY(add_template_arguments(wanted, shared->template_arguments, error));
    spk_bytes text = {0};
    wanted->prompt_count = 1;
    spk_status status =
        spk_chat_encode(engine->chat, wanted->body, &wanted->prompts[0], &text, error);
    wanted->in_reasoning = sorter_opens_reasoning(spk_bytes_text(&text), text.length);
    spk_bytes_free(&text);
    SPK_TRY(status);
    wanted->single_call |= wanted->forced_name != NULL;
    return wanted->forces_call ? force_call(wanted, engine, error) : SPK_OK;
}

/* A prompt that is somewhat too long is still counted, so that the client learns by how much. */
static spk_status make_prompts(order *wanted, const service *shared, const spk_engine *engine,
                               spk_error *error) {
    size_t limit = 2 * (size_t)engine->context + COUNTED_TOKENS;
    for (size_t i = 0; i < MAX_CHOICES; i++) {
        wanted->prompts[i].limit = limit;
    }
    spk_status status = wanted->chat ? read_conversation(wanted, shared, engine, error)
                                     : read_prompts(wanted, engine, error);
    if (status == SPK_ERROR_CONTEXT) {
        return spk_fail(error, status,
                        "the prompt of more than %zu tokens exceeds the available context size of "
                        "%u. Shorten it, or raise the context with -c.",
                        limit, engine->context);
    }
    return status;
}

static spk_request request_of(const order *wanted, size_t choice) {
    spk_request request = wanted->request;
    request.prompt = wanted->prompts[choice / wanted->copies].ids;
    request.prompt_count = wanted->prompts[choice / wanted->copies].count;
    if (request.seed >= 0) {
        request.seed = (int64_t)(((uint64_t)request.seed + choice % wanted->copies) & INT64_MAX);
    }
    return request;
}

spk_status order_plan(order *wanted, const service *shared, const spk_engine *engine, job *work,
                      spk_error *error) {
    SPK_TRY(make_prompts(wanted, shared, engine, error));
    /* Here, and not when the engine next looks up: by then a stream may have been told 200. */
    for (size_t i = 0; i < wanted->prompt_count; i++) {
        spk_request request = request_of(wanted, i * wanted->copies);
        SPK_TRY(spk_request_check(engine, &request, error));
    }
    size_t count = wanted->prompt_count * wanted->copies;
    if (count == 0 || !(work->tasks = calloc(count, sizeof *work->tasks))) {
        return spk_fail_memory(error, "a request");
    }
    for (size_t i = 0; i < count; i++) {
        work->tasks[i].request = request_of(wanted, i);
    }
    work->task_count = count;
    work->streamed = wanted->streamed;
    work->keeps_tags = wanted->chat;
    return SPK_OK;
}
