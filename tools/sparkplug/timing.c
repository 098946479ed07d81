/* Times prefill and decode on random tokens. The depth is read once, and then comes from the
 * prefix cache; each stream has tokens of its own, so that none share pages. */
#include "tools/sparkplug/timing.h"

#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/console.h"

#include <math.h>
#include <stdlib.h>

#define WARM_UP_STEPS 8U

typedef spk_status run_function(const trial *test, uint32_t tokens, double *seconds, speed *result,
                                spk_error *error);

void random_tokens(uint64_t seed, uint32_t vocabulary, int32_t *ids, size_t count) {
    uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15ULL;
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        ids[i] = (int32_t)((state >> 33) % vocabulary);
    }
}

/* The stream's depth, then `fresh` tokens that no earlier run has had. The depth's last token is
 * new as well: were it all cached, reading up to it would go on into the tokens to be timed. */
static spk_status open_stream(const trial *test, uint32_t index, uint32_t fresh, uint32_t reply,
                              spk_stream **stream, spk_error *error) {
    static uint64_t runs = SPK_MAX_PARALLEL;
    uint32_t vocabulary = test->engine->model->shape.vocabulary;
    int32_t *ids = malloc(((size_t)test->depth + fresh + 1) * sizeof *ids);
    if (!ids) {
        return spk_fail_memory(error, "the prompt");
    }
    uint32_t shared = SPK_MAX(test->depth, 1) - 1;
    random_tokens(index, vocabulary, ids, shared);
    if (test->depth > 0) {
        ids[shared] = (int32_t)(runs % vocabulary);
    }
    random_tokens(runs++, vocabulary, ids + test->depth, fresh);
    spk_request request = test->engine->defaults;
    request.flags = SPK_REQUEST_IGNORE_END | (test->depth ? 0U : SPK_REQUEST_NO_CACHE);
    request.prompt = ids;
    request.prompt_count = (size_t)test->depth + fresh;
    request.max_tokens = reply;
    request.seed = request.seed < 0 ? (int64_t)runs : request.seed;
    spk_status status = spk_stream_open(test->engine, &request, stream, error);
    free(ids);
    return status;
}

static spk_status read_up_to(spk_stream *stream, uint32_t position, spk_error *error) {
    stream->pause = position;
    if (stream->info.prompt_done < position && stream->slot == SPK_NO_SLOT &&
        !spk_stream_take_slot(stream)) {
        return spk_fail(error, SPK_ERROR_CONTEXT,
                        "the test exceeds the available context size. Raise -c, or leave it out.");
    }
    while (stream->info.prompt_done < position) {
        console_progress("Reading", stream->info.prompt_done, position, "tokens");
        SPK_TRY(spk_stream_prefill(stream, true, error));
    }
    console_progress("Reading", position, position, "tokens");
    return SPK_OK;
}

static spk_status run_prefill(const trial *test, uint32_t tokens, double *seconds, speed *result,
                              spk_error *error) {
    (void)result;
    spk_status status = SPK_OK;
    for (uint32_t i = 0; i < test->streams && status == SPK_OK; i++) {
        spk_stream *stream = NULL;
        SPK_TRY(open_stream(test, i, tokens, 1, &stream, error));
        status = read_up_to(stream, test->depth, error);
        uint64_t start = spk_clock();
        status = status == SPK_OK ? read_up_to(stream, test->depth + tokens, error) : status;
        *seconds += spk_seconds_since(start);
        spk_stream_close(stream);
    }
    return status;
}

static spk_status generate(const trial *test, spk_stream *const *streams, spk_error *error) {
    for (uint32_t i = 0; i < test->streams; i++) {
        while (streams[i]->info.state == SPK_STREAM_RUNNING) {
            SPK_TRY(spk_engine_step(test->engine, error));
        }
        if (streams[i]->info.state != SPK_STREAM_LENGTH) {
            return spk_fail(error, SPK_ERROR_CONTEXT,
                            "the reply exceeds the available context size. Raise -c, or lower -n.");
        }
    }
    return SPK_OK;
}

/* A stream's first token comes from its prompt, so it is asked for one more than is timed. */
static spk_status run_decode(const trial *test, uint32_t tokens, double *seconds, speed *result,
                             spk_error *error) {
    spk_stream *streams[SPK_MAX_PARALLEL] = {0};
    spk_status status = SPK_OK;
    for (uint32_t i = 0; i < test->streams && status == SPK_OK; i++) {
        status = open_stream(test, i, test->depth == 0, tokens + 1, &streams[i], error);
        status = status == SPK_OK ? read_up_to(streams[i], SPK_MAX(test->depth, 1), error) : status;
    }
    uint64_t start = spk_clock();
    status = status == SPK_OK ? generate(test, streams, error) : status;
    *seconds += spk_seconds_since(start);
    for (uint32_t i = 0; i < test->streams && streams[i]; i++) {
        result->drafted += streams[i]->info.drafted;
        result->accepted += streams[i]->info.accepted;
        spk_stream_close(streams[i]);
    }
    return status;
}

static spk_status measure(const trial *test, run_function *run, uint32_t tokens, uint32_t warm_up,
                          speed *result, spk_error *error) {
    double seconds = 0;
    if (test->depth > 0) {
        SPK_TRY(run_prefill(test, 0, &seconds, result, error));
    }
    if (test->warms_up) {
        SPK_TRY(run(test, SPK_MIN(tokens, warm_up), &seconds, result, error));
    }
    *result = (speed){0};
    double squares = 0;
    for (uint32_t i = 1; i <= test->repeats; i++) {
        seconds = 0;
        SPK_TRY(run(test, tokens, &seconds, result, error));
        double rate = (double)tokens * test->streams / seconds;
        double step = rate - result->mean;
        result->mean += step / i;
        squares += step * (rate - result->mean);
    }
    result->deviation = test->repeats > 1 ? sqrt(squares / (test->repeats - 1)) : 0;
    return SPK_OK;
}

spk_status time_prefill(const trial *test, uint32_t tokens, speed *result, spk_error *error) {
    return measure(test, run_prefill, tokens, test->engine->chunk, result, error);
}

spk_status time_decode(const trial *test, uint32_t tokens, speed *result, spk_error *error) {
    return measure(test, run_decode, tokens, WARM_UP_STEPS, result, error);
}
