/* sparkplug verify: runs the checks, with one model in memory at a time, and reports them. */
#include "tools/sparkplug/verify.h"

#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"
#include "tools/sparkplug/timing.h"

#include <stdarg.h>
#include <stdlib.h>

#define DEFAULT_TOKENS 64
#define PROMPT_TOKENS 96U /* so that it crosses a page */

/* It repeats itself, so that a drafter has something to find. */
static const char default_prompt[] =
    "The harbour master kept a list of every ship that came in. On Monday a ship came in with "
    "timber, and the harbour master wrote it down. On Tuesday a ship came in with salt, and the "
    "harbour master wrote it down. On Wednesday a ship came in with wool, and the harbour master "
    "wrote it down. On Thursday a ship came in with grain, and the harbour master wrote it down. "
    "On Friday a ship came in with coal, and the harbour master wrote it down. On Saturday";

void verify_record(verification *state, const char *name, bool ok, json_t *facts,
                   const char *format, ...) {
    char detail[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    state->failures += !ok;
    json_t *check =
        json_pack("{s:s, s:b, s:o}", "name", name, "ok", ok, "detail", spk_json_text(detail));
    json_object_update(check, facts);
    json_decref(facts);
    json_array_append_new(state->checks, check);
    if (!state->parsed->values[OPTION_JSON]) {
        printf("%-7s%s: %s\n", ok ? "ok" : "FAILED", name, detail);
        fflush(stdout);
    }
}

static void log_trouble(void *context, uint32_t level, const char *line) {
    if (level == SPK_LOG_ERROR) {
        console_reporter()->log(context, level, line);
    }
}

const spk_reporter *verify_quiet_reporter(void) {
    static spk_reporter quiet;
    quiet = *console_reporter();
    quiet.log = log_trouble;
    return &quiet;
}

static spk_status choose_prompt(const options *parsed, const spk_engine *engine, input *prompt,
                                spk_error *error) {
    if (input_is_given(parsed)) {
        return input_tokenize(engine, SPK_TOKENIZE_ADD_BOS, prompt, error);
    }
    if (!engine->tokenizer) {
        int32_t ids[PROMPT_TOKENS];
        random_tokens(0, engine->model->shape.vocabulary, ids, PROMPT_TOKENS);
        return spk_token_list_append(&prompt->ids, ids, PROMPT_TOKENS, error);
    }
    spk_bytes_append_text(&prompt->text, default_prompt);
    SPK_TRY(input_tokenize(engine, SPK_TOKENIZE_ADD_BOS, prompt, error));
    prompt->ids.count = prompt->ids.count < PROMPT_TOKENS ? prompt->ids.count : PROMPT_TOKENS;
    return SPK_OK;
}

typedef struct tables {
    score_table prefill;
    score_table decode;
    score_table reference;
    score_table rounded;
} tables;

static spk_status check_own(verification *state, spk_engine *engine, uint32_t tokens, input *prompt,
                            tables *scores, spk_error *error) {
    SPK_TRY(choose_prompt(state->parsed, engine, prompt, error));
    state->prompt = prompt->ids;
    SPK_TRY(verify_score(state, engine, false, &scores->prefill, error));
    SPK_TRY(verify_score(state, engine, true, &scores->decode, error));
    return verify_exactness(state, engine, tokens, error);
}

/* The reference is loaded through the same settings, with only its plugin changed for a while. */
static spk_status score_reference(verification *state, bool rounded, score_table *table,
                                  spk_error *error) {
    spk_settings *settings = state->parsed->settings;
    const char *own = spk_settings_text(settings, "plugins.use");
    spk_bytes plugin = {0};
    spk_bytes_append_text(&plugin, own ? own : "");
    spk_engine *engine = NULL;
    spk_engine_extras extras = {.outputs = SPK_PAGE_TOKENS,
                                .context = VERIFY_CONTEXT,
                                .alter = rounded ? verify_imitate_rounding : NULL};
    spk_status status = spk_settings_set(settings, "plugins.use", SPK_REFERENCE_PLUGIN, error);
    if (status == SPK_OK) {
        status = spk_engine_open_with(settings, verify_quiet_reporter(), &extras, &engine, error);
    }
    if (status == SPK_OK) {
        status = verify_score(state, engine, false, table, error);
    }
    if (status == SPK_OK) {
        status = spk_settings_set(settings, "plugins.use", spk_bytes_text(&plugin), error);
    }
    spk_engine_close(engine);
    spk_bytes_free(&plugin);
    return status;
}

static spk_status check_against_reference(verification *state, tables *scores, spk_error *error) {
    static const char *const names[] = {"prefill against decode",
                                        "prefill against " SPK_REFERENCE_PLUGIN,
                                        "decode against " SPK_REFERENCE_PLUGIN};
    SPK_TRY(score_reference(state, false, &scores->reference, error));
    distance distances[] = {verify_distance(&scores->decode, &scores->prefill),
                            verify_distance(&scores->prefill, &scores->reference),
                            verify_distance(&scores->decode, &scores->reference)};
    double rounding = 0;
    for (size_t i = 0; i < SPK_COUNT(distances) && !scores->rounded.values; i++) {
        if (!verify_is_near(distances[i], 0)) {
            SPK_TRY(score_reference(state, true, &scores->rounded, error));
            rounding = verify_distance(&scores->rounded, &scores->reference).median;
        }
    }
    size_t failures = state->failures;
    for (size_t i = 0; i < SPK_COUNT(distances); i++) {
        verify_record_distance(state, names[i], distances[i], rounding);
    }
    return verify_trace(state, state->failures == failures, error);
}

static spk_status perform(verification *state, input *prompt, tables *scores, spk_error *error) {
    const options *parsed = state->parsed;
    int64_t tokens = DEFAULT_TOKENS;
    SPK_TRY(option_integer(parsed, OPTION_PREDICT, 2, 1 << 16, &tokens, error));
    SPK_TRY(input_is_given(parsed) ? input_read(parsed, false, prompt, error) : SPK_OK);
    SPK_TRY(spk_settings_set(parsed->settings, "model.prefix_cache", "off", error));
    uint32_t streams = (uint32_t)spk_settings_integer(parsed->settings, "model.parallel");
    spk_engine_extras extras = {.outputs = SPK_PAGE_TOKENS,
                                .context = VERIFY_CONTEXT + streams * (uint32_t)tokens,
                                .drafts = true};
    spk_engine *engine = NULL;
    SPK_TRY(spk_engine_open_with(parsed->settings, console_reporter(), &extras, &engine, error));
    spk_status status = check_own(state, engine, (uint32_t)tokens, prompt, scores, error);
    spk_engine_close(engine);
    SPK_TRY(status);
    SPK_TRY(spk_settings_set(parsed->settings, "speculation.draft", "off", error));
    SPK_TRY(check_against_reference(state, scores, error));
    if (parsed->values[OPTION_JSON]) {
        SPK_TRY(console_print_json(
            json_pack("{s:b, s:O}", "ok", state->failures == 0, "checks", state->checks), error));
    }
    if (state->failures > 0) {
        return spk_fail(error, SPK_ERROR_DEVICE,
                        "this setup gives wrong results. Check its plugin with `plugin-probe "
                        "--check`, and use another until it passes.");
    }
    return SPK_OK;
}

spk_status command_verify(const options *parsed, spk_error *error) {
    verification state = {.parsed = parsed, .checks = json_array()};
    input prompt = {0};
    tables scores = {0};
    spk_status status = perform(&state, &prompt, &scores, error);
    free(scores.prefill.values);
    free(scores.decode.values);
    free(scores.reference.values);
    free(scores.rounded.values);
    input_free(&prompt);
    json_decref(state.checks);
    return status;
}
