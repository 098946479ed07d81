#include "tests/faults/scenario.h"

#include "support/fail.h"

#include <string.h>

#define STREAMS 2

static void note(void *context, uint32_t level, const char *line) {
    /* A worker that drops a client says so in a notice. The client may have been leaving. */
    ((outcome *)context)->warnings += level <= 1 || strstr(line, "did not fit in memory");
}

static void digest(outcome *result, const void *data, size_t length) {
    for (size_t i = 0; i < length; i++) {
        result->digest = result->digest * 131 + ((const uint8_t *)data)[i];
    }
}

static spk_status open_streams(spk_engine *engine, spk_stream **streams, outcome *result) {
    static const char chat[] = "{\"messages\": [{\"role\": \"system\", \"content\": \"Be brief, as "
                               "brief as can be\"}, {\"role\": \"user\", \"content\": \"ab ab\"}]}";
    static const char choice[] = "{\"choice\": [\"above\", \"below\"]}";
    static const char *const stops[] = {"never said"};
    spk_request request = {.size = sizeof request};
    spk_request_defaults(engine, &request);
    int32_t *ids = NULL;
    SPK_TRY(
        spk_tokenize_chat(engine, chat, strlen(chat), &ids, &request.prompt_count, &result->error));
    digest(result, ids, request.prompt_count * sizeof *ids);
    request.prompt = ids;
    request.flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_LOGPROBS;
    request.max_tokens = 4;
    request.seed = 1;
    request.top_logprobs = 2;
    request.stops = stops;
    request.stop_count = 1;
    spk_status status = spk_stream_open(engine, &request, &streams[0], &result->error);
    request.top_k = 0;
    request.top_p = 1;
    request.min_p = 0;
    request.presence_penalty = 0.5F;
    request.bias_ids = ids;
    request.bias_values = &request.presence_penalty;
    request.bias_count = 1;
    if (status == SPK_OK) {
        status = spk_constraint_create(engine, choice, strlen(choice), &request.constraint,
                                       &result->error);
    }
    if (status == SPK_OK) {
        status = spk_stream_open(engine, &request, &streams[1], &result->error);
    }
    spk_constraint_destroy(request.constraint);
    spk_tokens_free(ids);
    return status;
}

static spk_status generate(spk_engine *engine, outcome *result) {
    spk_stream *streams[STREAMS] = {0};
    SPK_TRY(open_streams(engine, streams, result));
    for (size_t i = 0; i < STREAMS; i++) {
        spk_stream_info info = {.size = sizeof info};
        for (spk_stream_describe(streams[i], &info); info.state == SPK_STREAM_RUNNING;
             spk_stream_describe(streams[i], &info)) {
            SPK_TRY(spk_engine_step(engine, &result->error));
        }
        SPK_TRY(spk_stream_check(streams[i], &result->error));
        for (spk_token token = {.size = sizeof token}; spk_stream_take(streams[i], &token);) {
            digest(result, &token.id, sizeof token.id);
            digest(result, token.text, token.text_length);
            digest(result, token.top_ids, token.top_count * sizeof *token.top_ids);
        }
    }
    return SPK_OK;
}

static spk_status read_settings(const char *file, spk_settings **settings, spk_error *error) {
    SPK_TRY(spk_settings_create(settings, error));
    return spk_settings_read(*settings, file, error);
}

typedef struct holdings {
    spk_settings *settings;
    spk_settings *worker_settings;
    spk_worker *worker;
    spk_engine *engine;
} holdings;

static spk_status run(const char *file, const char *worker_file, holdings *held, outcome *result) {
    spk_callbacks callbacks = {.size = sizeof callbacks, .context = result, .log = note};
    spk_error *error = &result->error;
    SPK_TRY(read_settings(file, &held->settings, error));
    if (worker_file) {
        SPK_TRY(read_settings(worker_file, &held->worker_settings, error));
        SPK_TRY(spk_worker_start(held->worker_settings, &callbacks, &held->worker, error));
        SPK_TRY(spk_settings_set(held->settings, "device.far.address",
                                 spk_worker_address(held->worker), error));
    }
    SPK_TRY(spk_engine_open(held->settings, &callbacks, &held->engine, error));
    return generate(held->engine, result);
}

spk_status scenario_run(const char *file, const char *worker_file, outcome *result) {
    holdings held = {0};
    spk_status status = run(file, worker_file, &held, result);
    spk_engine_close(held.engine);
    spk_worker_stop(held.worker);
    spk_settings_destroy(held.worker_settings);
    spk_settings_destroy(held.settings);
    return status;
}
