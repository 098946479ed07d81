/* sparkplug bench: every combination of the listed sizes, as a table or as lines of JSON. */
#include "core/generate/pooled.h"
#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/timing.h"

#include <inttypes.h>

typedef struct bench {
    const options *parsed;
    number_list prompts;
    number_list replies;
    number_list depths;
    number_list streams;
    number_list threads;
    int64_t repeats;
    uint32_t thread_count; /* of the engine in hand; 0 if it is the plugin's choice */
    double load_seconds;
} bench;

static uint32_t greatest(const number_list *list) {
    uint32_t most = 0;
    for (size_t i = 0; i < list->count; i++) {
        most = SPK_MAX(most, list->items[i]);
    }
    return most;
}

static spk_status read_lists(bench *state, spk_error *error) {
    const options *parsed = state->parsed;
    state->prompts = (number_list){{512}, 1};
    state->replies = (number_list){{128}, 1};
    state->depths = (number_list){{0}, 1};
    state->streams = (number_list){{1}, 1};
    state->threads =
        (number_list){{(uint32_t)spk_settings_integer(parsed->settings, "plugins.threads")}, 1};
    state->repeats = 5;
    SPK_TRY(option_list(parsed, OPTION_PROMPT, 0, SPK_MAX_CONTEXT, &state->prompts, error));
    SPK_TRY(option_list(parsed, OPTION_PREDICT, 0, SPK_MAX_CONTEXT, &state->replies, error));
    SPK_TRY(option_list(parsed, OPTION_DEPTH, 0, SPK_MAX_CONTEXT, &state->depths, error));
    SPK_TRY(option_list(parsed, OPTION_STREAMS, 1, SPK_MAX_PARALLEL, &state->streams, error));
    SPK_TRY(option_list(parsed, OPTION_THREADS, 0, 1024, &state->threads, error));
    if (greatest(&state->prompts) == 0 && greatest(&state->replies) == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "-p and -n are both 0. Give one a length.");
    }
    return option_integer(parsed, OPTION_REPEATS, 1, 10000, &state->repeats, error);
}

static void print_row(const bench *state, const trial *test, const char *kind, uint32_t tokens,
                      const speed *result) {
    if (tokens > 0 && !state->parsed->values[OPTION_JSON]) {
        char threads[16] = "auto";
        if (state->thread_count) {
            snprintf(threads, sizeof threads, "%u", state->thread_count);
        }
        printf("%-8s %7u %7u %7u %7s %11.2f +/- %.2f\n", kind, tokens, test->depth, test->streams,
               threads, result->mean, result->deviation);
        fflush(stdout);
    }
}

static json_t *figure(uint32_t tokens, double value) {
    return tokens ? console_json_number(value) : json_null();
}

static json_t *line_of(const bench *state, const trial *test, uint32_t prompt, const speed *prefill,
                       uint32_t reply, const speed *decode) {
    const spk_engine *engine = test->engine;
    json_t *devices = console_json_names(engine->device_names, engine->device_count);
    uint64_t planned = 0;
    for (size_t i = 0; i < engine->devices.count; i++) {
        planned += spk_usage_total(&engine->budget.devices[i]);
    }
    return json_pack(
        "{s:o, s:o, s:i, s:i, s:i, s:i, s:i, s:o, s:o, s:o, s:o, s:i, s:i, s:f, s:I, s:I}", "model",
        spk_json_text(engine->model->source.path.data), "devices", devices, "threads",
        state->thread_count, "parallel", test->streams, "depth", test->depth, "prompt", prompt,
        "generate", reply, "prefill_tps", figure(prompt, prefill->mean), "prefill_deviation",
        figure(prompt, prefill->deviation), "decode_tps", figure(reply, decode->mean),
        "decode_deviation", figure(reply, decode->deviation), "drafted", decode->drafted,
        "accepted", decode->accepted, "load_seconds", state->load_seconds, "planned_bytes",
        (json_int_t)planned, "token_bytes",
        (json_int_t)spk_cost_token_bytes(&engine->networks[SPK_TARGET]));
}

/* Each length is measured once, and JSON then has a line for each pair of them. */
static spk_status run_lengths(const bench *state, const trial *test, spk_error *error) {
    const number_list *prompts = &state->prompts;
    const number_list *replies = &state->replies;
    speed prefills[MAX_LIST] = {0};
    speed decodes[MAX_LIST] = {0};
    for (size_t i = 0; i < prompts->count; i++) {
        SPK_TRY(prompts->items[i] ? time_prefill(test, prompts->items[i], &prefills[i], error)
                                  : SPK_OK);
        print_row(state, test, "prefill", prompts->items[i], &prefills[i]);
    }
    for (size_t i = 0; i < replies->count; i++) {
        SPK_TRY(replies->items[i] ? time_decode(test, replies->items[i], &decodes[i], error)
                                  : SPK_OK);
        print_row(state, test, "decode", replies->items[i], &decodes[i]);
    }
    for (size_t i = 0; state->parsed->values[OPTION_JSON] && i < prompts->count * replies->count;
         i++) {
        size_t p = i / replies->count;
        size_t n = i % replies->count;
        SPK_TRY(console_print_json(
            line_of(state, test, prompts->items[p], &prefills[p], replies->items[n], &decodes[n]),
            error));
    }
    return SPK_OK;
}

static spk_status set_count(spk_settings *settings, const char *key, uint32_t value,
                            spk_error *error) {
    char text[16];
    snprintf(text, sizeof text, "%u", value);
    return spk_settings_set(settings, key, text, error);
}

static spk_status run_engine(bench *state, bool first, spk_error *error) {
    spk_settings *settings = state->parsed->settings;
    uint64_t longest = (uint64_t)greatest(&state->depths) +
                       SPK_MAX(greatest(&state->prompts), greatest(&state->replies) + 1);
    uint64_t pool = (longest + SPK_PAGE_TOKENS - 1) / SPK_PAGE_TOKENS * SPK_PAGE_TOKENS *
                    greatest(&state->streams);
    uint64_t asked = (uint64_t)spk_settings_integer(settings, "model.context");
    /* Streams that took turns in the pool would be timed as if they ran at once. */
    if (asked > 0 && asked < longest * greatest(&state->streams)) {
        return spk_fail(error, SPK_ERROR_CONTEXT,
                        "the test takes a context of %" PRIu64 " tokens. Raise -c, or give -c 0.",
                        longest * greatest(&state->streams));
    }
    spk_engine_extras extras = {.context = (uint32_t)SPK_MIN(pool, SPK_MAX_CONTEXT), .plain = true};
    if (state->parsed->values[OPTION_THREADS]) {
        SPK_TRY(set_count(settings, "plugins.threads", state->thread_count, error));
    }
    SPK_TRY(set_count(settings, "model.parallel", greatest(&state->streams), error));
    SPK_TRY(spk_settings_set(settings, "model.prefix_cache",
                             greatest(&state->depths) ? "on" : "off", error));
    SPK_TRY(spk_settings_set(settings, "model.prefix_cache_path", "", error));
    trial test = {.repeats = (uint32_t)state->repeats,
                  .warms_up = !state->parsed->values[OPTION_NO_WARMUP]};
    uint64_t start = spk_clock();
    SPK_TRY(spk_engine_open_with(settings, console_reporter(), &extras, &test.engine, error));
    state->load_seconds = spk_seconds_since(start);
    spk_status status = spk_engine_check_task(test.engine, SPK_TASK_GENERATE, error);
    if (status == SPK_OK && first && !state->parsed->values[OPTION_JSON]) {
        printf("%-8s %7s %7s %7s %7s %11s\n", "test", "tokens", "depth", "streams", "threads",
               "tokens/s");
    }
    for (size_t i = 0; status == SPK_OK && i < state->depths.count * state->streams.count; i++) {
        test.depth = state->depths.items[i / state->streams.count];
        test.streams = state->streams.items[i % state->streams.count];
        status = run_lengths(state, &test, error);
    }
    spk_engine_close(test.engine);
    return status;
}

spk_status command_bench(const options *parsed, spk_error *error) {
    bench state = {.parsed = parsed};
    SPK_TRY(read_lists(&state, error));
    for (size_t i = 0; i < state.threads.count; i++) {
        state.thread_count = state.threads.items[i];
        SPK_TRY(run_engine(&state, i == 0, error));
    }
    return SPK_OK;
}
