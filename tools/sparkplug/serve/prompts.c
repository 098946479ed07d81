/* From a request's messages or texts to tokens, and to a task for each choice. */
#include "core/generate/pictures.h"
#include "core/generate/stream.h"
#include "core/text/chat/infill.h"
#include "loader/base/array.h"
#include "tools/sparkplug/serve/fields.h"

#include <stdlib.h>

#define COUNTED_TOKENS 32768U
#define MOST_ECHOED_SCORES (1U << 20)

void spell_tokens(const spk_engine *engine, const int32_t *ids, size_t count, spk_bytes *text) {
    spk_reply spelled = {0};
    for (size_t i = 0; i < count; i++) {
        spk_reply_append(&spelled, spk_tokenizer_piece(engine->tokenizer, ids[i]), false);
    }
    spk_reply_finish(&spelled, true);
    spk_bytes_append(text, spelled.text.data, spelled.text.length);
    text->failed |= spk_reply_check(&spelled, &(spk_error){0}) != SPK_OK;
    spk_reply_free(&spelled);
}

spk_status request_read_prompt(const spk_engine *engine, const json_t *prompt, spk_token_list *list,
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

static spk_string string_of(const json_t *text) {
    return (spk_string){json_string_value(text), json_string_length(text)};
}

/* An editor sends an empty suffix at the end of a file, and some clients always do. For a model
 * that cannot fill in, that is plain completion. */
static spk_status read_infill(completion_request *wanted, const json_t *prompt,
                              spk_token_list *list, spk_error *error) {
    spk_request *request = &wanted->request;
    spk_token_list *ends = &wanted->infill_ends;
    spk_token_list own = {0};
    spk_status status =
        json_is_string(prompt)
            ? spk_infill_encode(wanted->engine->tokenizer, string_of(prompt),
                                string_of(wanted->suffix), list, ends->count > 0 ? &own : ends,
                                error)
            : spk_fail(error, SPK_ERROR_UNSUPPORTED, "suffix needs a prompt that is a string.");
    free(own.ids);
    if (status == SPK_ERROR_UNSUPPORTED && json_string_length(wanted->suffix) == 0) {
        return request_read_prompt(wanted->engine, prompt, list, error);
    }
    if (status == SPK_OK && request->stop_ids != ends->ids) {
        SPK_TRY(spk_token_list_append(ends, request->stop_ids, request->stop_id_count, error));
        request->stop_ids = ends->ids;
        request->stop_id_count = ends->count;
    }
    return status;
}

static const json_t *prompt_at(const completion_request *wanted, size_t index) {
    const json_t *first = json_array_get(wanted->prompt, 0);
    return json_is_string(first) || json_is_array(first) ? json_array_get(wanted->prompt, index)
                                                         : wanted->prompt;
}

static spk_status read_prompts(completion_request *wanted, spk_error *error) {
    size_t count = prompt_at(wanted, 0) == wanted->prompt ? 1 : json_array_size(wanted->prompt);
    if (count * wanted->copies > MAX_CHOICES) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "a request may have %d choices: its prompts times n. Divide it.",
                        MAX_CHOICES);
    }
    wanted->prompt_count = count;
    for (size_t i = 0; i < count; i++) {
        const json_t *prompt = prompt_at(wanted, i);
        spk_token_list *list = &wanted->prompts[i];
        SPK_TRY(wanted->suffix ? read_infill(wanted, prompt, list, error)
                               : request_read_prompt(wanted->engine, prompt, list, error));
    }
    return SPK_OK;
}

static bool has_pictures(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *parts = json_object_get(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(parts); j++) {
            if (json_has_type(json_array_get(parts, j), "image_url image")) {
                return true;
            }
        }
    }
    return false;
}

/* A small file may be a large picture, so only a few requests decode theirs at a time. */
static spk_status read_chat(completion_request *wanted, spk_error *error) {
    sem_t *decoders = &wanted->shared->all->decoders;
    bool decodes = has_pictures(json_object_get(wanted->conversation, "messages"));
    if (decodes) {
        /* With it, the time that a picture takes does not tell whether another user has sent it. */
        SPK_TRY(conversation_put(wanted, "cache_salt",
                                 json_string_nocheck(wanted->request.cache_salt), error));
    }
    while (decodes && sem_wait(decoders) != 0) {
    }
    spk_status status =
        spk_engine_prepare_chat(wanted->engine, wanted->conversation, &wanted->chat_options,
                                &wanted->prompts[0], &wanted->pictures, &wanted->output, error);
    if (decodes) {
        sem_post(decoders);
    }
    wanted->request.pictures = wanted->pictures;
    return status;
}

spk_status request_make_prompts(completion_request *wanted, size_t limit, spk_error *error) {
    for (size_t i = 0; i < MAX_CHOICES; i++) {
        wanted->prompts[i].limit = limit;
    }
    if (!wanted->conversation) {
        return read_prompts(wanted, error);
    }
    wanted->prompt_count = 1;
    SPK_TRY(read_chat(wanted, error));
    wanted->output.previews_calls = wanted->streamed;
    return SPK_OK;
}

/* A prompt that is somewhat too long is still counted, so that the client learns by how much. */
static spk_status make_prompts(completion_request *wanted, fault *problem) {
    spk_engine_info engine = {.size = sizeof engine};
    spk_engine_describe(wanted->engine, &engine);
    size_t limit = 2 * (size_t)engine.context + COUNTED_TOKENS;
    spk_status status = request_make_prompts(wanted, limit, &problem->error);
    problem->context = engine.context;
    for (size_t i = 0; i < wanted->prompt_count; i++) {
        problem->prompt_tokens = SPK_MAX(problem->prompt_tokens, wanted->prompts[i].count);
    }
    if (status == SPK_ERROR_CONTEXT) {
        problem->prompt_tokens = limit;
        return spk_fail(&problem->error, status,
                        "the prompt of more than %zu tokens exceeds the available context size of "
                        "%u. Shorten it, or raise the context with -c.",
                        limit, engine.context);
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

static spk_status check_echo(const completion_request *wanted, spk_error *error) {
    size_t scores = 0;
    for (size_t i = 0; i < wanted->prompt_count; i++) {
        scores += wanted->prompts[i].count * wanted->copies * (1 + wanted->request.top_logprobs);
    }
    if ((wanted->request.flags & SPK_REQUEST_PROMPT_LOGPROBS) && scores > MOST_ECHOED_SCORES) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "echo would give %zu log-probabilities, and the limit is %u. Send fewer "
                        "prompts, or lower logprobs.",
                        scores, MOST_ECHOED_SCORES);
    }
    return SPK_OK;
}

/* A prompt's text as it was sent, or else its tokens'. */
static spk_status find_echo(completion_request *wanted, size_t index, spk_slice *echo,
                            spk_error *error) {
    *echo = spk_slice_of_string(prompt_at(wanted, index));
    if (json_is_string(prompt_at(wanted, index))) {
        return SPK_OK;
    }
    spk_bytes text = {0};
    spell_tokens(wanted->engine, wanted->prompts[index].ids, wanted->prompts[index].count, &text);
    const char *copy =
        text.failed ? NULL : spk_arena_text(&wanted->arena, spk_bytes_text(&text), text.length);
    *echo = (spk_slice){copy, copy ? copy + text.length : NULL};
    spk_bytes_free(&text);
    return copy ? SPK_OK : spk_fail_memory(error, "a request");
}

spk_status request_plan(completion_request *wanted, job *work, fault *problem) {
    spk_error *error = &problem->error;
    SPK_TRY(spk_engine_check_task(wanted->engine, SPK_TASK_GENERATE, error));
    SPK_TRY(make_prompts(wanted, problem));
    SPK_TRY(request_constrain(wanted, problem));
    /* Here, and not when the engine next looks up: by then a stream may have been told 200. */
    for (size_t i = 0; i < wanted->prompt_count; i++) {
        spk_request request = request_of(wanted, i * wanted->copies);
        SPK_TRY(spk_request_check(wanted->engine, &request, error));
    }
    SPK_TRY(check_echo(wanted, error));
    size_t count = wanted->prompt_count * wanted->copies;
    if (count == 0 || !(work->tasks = calloc(count, sizeof *work->tasks))) {
        return spk_fail_memory(error, "a request");
    }
    for (size_t i = 0; i < count; i++) {
        work->tasks[i].request = request_of(wanted, i);
        SPK_TRY(wanted->echoes ? find_echo(wanted, i / wanted->copies, &work->tasks[i].echo, error)
                               : SPK_OK);
    }
    work->task_count = count;
    work->reasoning_budget = wanted->reasoning_budget;
    work->budget_message = spk_settings_text(wanted->shared->settings, "reasoning.budget_message");
    work->streamed = wanted->streamed;
    work->output = wanted->conversation ? &wanted->output : NULL;
    return SPK_OK;
}
