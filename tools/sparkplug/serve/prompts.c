/* From a request's messages or texts to tokens, and to a task for each choice. */
#include "core/generate/stream.h"
#include "tools/sparkplug/serve/request.h"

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

static spk_status read_prompts(completion_request *wanted, const spk_engine *engine,
                               spk_error *error) {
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

static spk_status read_conversation(completion_request *wanted, const service *shared,
                                    const spk_engine *engine, spk_error *error) {
    if (wanted->forbids_calls) {
        json_object_del(wanted->body, "tools");
    }
    wanted->prompt_count = 1;
    wanted->chat_options.variables = shared->template_arguments;
    wanted->chat_options.consumes_messages = true;
    return spk_chat_prepare(engine->chat, wanted->body, &wanted->chat_options, &wanted->prompts[0],
                            &wanted->output, error);
}

/* A prompt that is somewhat too long is still counted, so that the client learns by how much. */
static spk_status make_prompts(completion_request *wanted, const service *shared,
                               const spk_engine *engine, spk_error *error) {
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

static spk_request request_of(const completion_request *wanted, size_t choice) {
    spk_request request = wanted->request;
    request.prompt = wanted->prompts[choice / wanted->copies].ids;
    request.prompt_count = wanted->prompts[choice / wanted->copies].count;
    if (request.seed >= 0) {
        request.seed = (int64_t)(((uint64_t)request.seed + choice % wanted->copies) & INT64_MAX);
    }
    return request;
}

spk_status request_plan(completion_request *wanted, const service *shared, const spk_engine *engine,
                        job *work, spk_error *error) {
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
    work->output = wanted->chat ? &wanted->output : NULL;
    return SPK_OK;
}
