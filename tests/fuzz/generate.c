/* Opens an engine, and generates a few tokens with it. */
#include "loader/base/array.h"
#include "tests/fuzz/fuzz.h"

static bool generate(spk_engine *engine) {
    static const int32_t prompt[] = {1, 2, 1, 2};
    spk_request request = {.size = sizeof request};
    spk_request_defaults(engine, &request);
    request.prompt = prompt;
    request.prompt_count = SPK_COUNT(prompt);
    request.max_tokens = 3;
    request.seed = 1;
    spk_stream *stream = NULL;
    spk_stream_info info = {.size = sizeof info};
    spk_error error = {0};
    bool works = fuzz_succeeded(spk_stream_open(engine, &request, &stream, &error), &error);
    while (works && info.state == SPK_STREAM_RUNNING) {
        works = fuzz_succeeded(spk_engine_step(engine, &error), &error);
        spk_stream_describe(stream, &info);
    }
    return works;
}

bool fuzz_generate(const spk_settings *settings) {
    spk_error error = {0};
    spk_engine *engine = NULL;
    bool works = fuzz_succeeded(spk_engine_open(settings, NULL, &engine, &error), &error) &&
                 generate(engine);
    spk_engine_close(engine);
    return works;
}
