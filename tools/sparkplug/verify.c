/* sparkplug verify: runs the checks, with one model in memory at a time, and reports them. */
#include "tools/sparkplug/verify.h"

#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"

#include <stdarg.h>
#include <stdlib.h>

#define DEFAULT_REPLY_TOKENS 64
#define DEFAULT_LENGTH (4U * SPK_PAGE_TOKENS + 24) /* past any sliding window */
#define DEFAULT_STREAMS "2"
#define SPLIT_CHECK "split"

static const char *const comparison_names[COMPARISON_KINDS] = {
    [PREFILL_AGAINST_DECODE] = "prefill against decode",
    [CHUNKED_PREFILL] = "chunked prefill",
    [PREFIX_CACHE] = "prefix cache",
    [INEXACT_STREAMS] = STREAMS_CHECK,
    [PREFILL_AGAINST_REFERENCE] = ("prefill against " SPK_REFERENCE_PLUGIN),
    [DECODE_AGAINST_REFERENCE] = ("decode against " SPK_REFERENCE_PLUGIN),
};

/* What one load leaves for the next. Zeroed, it is empty. */
typedef struct findings {
    input given;
    score_table prefill;
    score_table decode;
    score_table unfused;
    score_table reference;
    score_table rounded;
    trace own_trace;
    trace reference_trace;
    spk_error untraced; /* why the devices could not be traced */
    spk_split split;
    spk_bytes placement; /* in words */
} findings;

static void add_check(verification *state, const char *verdict, const char *name, bool ok,
                      json_t *facts, const char *detail) {
    state->failures += !ok;
    json_t *check =
        json_pack("{s:s, s:b, s:o}", "name", name, "ok", ok, "detail", spk_json_text(detail));
    json_object_update(check, facts);
    json_decref(facts);
    json_array_append_new(state->checks, check);
    if (!state->parsed->values[OPTION_JSON]) {
        printf("%-8s%s: %s\n", verdict, name, detail);
        fflush(stdout);
    }
}

void verify_record(verification *state, const char *name, bool ok, json_t *facts,
                   const char *format, ...) {
    char detail[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    add_check(state, ok ? "ok" : "FAILED", name, ok, facts, detail);
}

void verify_skip(verification *state, const char *name, const char *reason) {
    add_check(state, "skipped", name, true, json_pack("{s:b}", "skipped", true), reason);
}

/* The tokens that are held to the reference, unless --length says otherwise. */
static uint32_t default_length(const verification *state, const spk_engine *engine) {
    uint32_t room = engine->context - SPK_MIN(state->reply_tokens, engine->context / 2);
    return SPK_MIN(verify_window(engine) + DEFAULT_LENGTH, room);
}

/* A prompt that the user gives begins the text, and is by itself what speculation goes on from. */
static spk_status choose_text(verification *state, const spk_engine *engine, uint32_t length,
                              input *given, spk_error *error) {
    if (input_is_given(state->parsed)) {
        SPK_TRY(input_tokenize(engine, SPK_TOKENIZE_ADD_BOS, given, error));
        SPK_TRY(spk_token_list_append(&state->text, given->ids.ids, given->ids.count, error));
    }
    length = length ? length : default_length(state, engine);
    SPK_TRY(verify_fill_text(engine, 0, length, &state->text, error));
    state->prompt = given->ids.count > 0 ? given->ids : state->text;
    return SPK_OK;
}

static void compare_text(verification *state, comparison_kind kind, const spk_engine *engine,
                         const score_table *a, const score_table *b) {
    comparison *check = &state->comparisons[kind];
    *check = (comparison){.made = true, .apart = verify_distance(engine, a, b)};
    snprintf(check->note, sizeof check->note, "%u positions", a->count);
}

static void note_placement(const spk_engine *engine, findings *found) {
    const spk_placement *placement = &engine->planning.options[engine->planning.chosen].placement;
    found->split = placement->split;
    for (size_t d = 0; d < engine->devices.configured_count; d++) {
        if (spk_placement_uses(placement, d)) {
            spk_bytes_format(&found->placement, "%s%s", found->placement.length ? ", " : "",
                             engine->devices.all[d]->name);
        }
        if (placement->split != SPK_SPLIT_NONE) {
            spk_bytes_format(&found->placement, ":%g", placement->layers[d] + placement->shares[d]);
        }
    }
}

static spk_status check_own(verification *state, spk_engine *engine, uint32_t length,
                            findings *found, spk_error *error) {
    note_placement(engine, found);
    SPK_TRY(choose_text(state, engine, length, &found->given, error));
    uint32_t count = (uint32_t)SPK_MIN(state->text.count, UINT32_MAX);
    score_request request = {.tokens = state->text.ids, .count = count, .first_decoded = count};
    SPK_TRY(verify_score(engine, &request, &found->prefill, error));
    request.first_decoded = 1;
    request.like = &found->prefill;
    SPK_TRY(verify_score(engine, &request, &found->decode, error));
    compare_text(state, PREFILL_AGAINST_DECODE, engine, &found->decode, &found->prefill);
    SPK_TRY(verify_exactness(state, engine, error));
    return verify_replies(state, engine, error);
}

static void log_trouble(void *context, uint32_t level, const char *line) {
    if (level == SPK_LOG_ERROR) {
        console_reporter()->log(context, level, line);
    }
}

/* For every load after the first, whose notices would only repeat or mislead. */
static spk_status open_traced(const verification *state, spk_engine **engine, spk_error *error) {
    static const char *const changes[][2] = {{"model.context", ""},
                                             {"model.parallel", "1"},
                                             {"model.chunk", "128"},
                                             {"model.prefix_cache", "off"},
                                             {"speculation.draft", "off"}};
    for (size_t i = 0; i < SPK_COUNT(changes); i++) {
        SPK_TRY(spk_settings_set(state->parsed->settings, changes[i][0], changes[i][1], error));
    }
    spk_reporter quiet = *console_reporter();
    quiet.log = log_trouble;
    spk_engine_extras extras = {.outputs = TRACED_TOKENS,
                                .context = (uint32_t)state->text.count,
                                .wide_inputs = true,
                                .trace = true};
    return spk_engine_open_with(state->parsed->settings, &quiet, &extras, engine, error);
}

/* A trace takes more memory, and a layer split where a tensor split is in use. */
static spk_status trace_own(const verification *state, findings *found, spk_error *error) {
    spk_engine *engine = NULL;
    spk_status status = open_traced(state, &engine, error);
    if (status == SPK_ERROR_MEMORY || status == SPK_ERROR_UNSUPPORTED) {
        found->untraced = *error;
        found->untraced.status = status;
        return SPK_OK;
    }
    SPK_TRY(status);
    status =
        verify_trace(state, engine, &found->prefill, &found->unfused, &found->own_trace, error);
    spk_engine_close(engine);
    return status;
}

/* It is slow, so it is done only if a comparison passes the plain bounds. */
static spk_status measure_rounding(const verification *state, spk_engine *reference,
                                   findings *found, distance *rounding, spk_error *error) {
    bool needed = false;
    for (size_t i = 0; i < COMPARISON_KINDS; i++) {
        const comparison *check = &state->comparisons[i];
        needed |= check->made && !verify_is_near(check->apart, (distance){0});
    }
    if (needed) {
        uint32_t count = found->prefill.count;
        score_request request = {state->text.ids, count, count, &found->prefill, NULL, NULL};
        SPK_TRY(verify_imitate_rounding(reference, error));
        SPK_TRY(verify_score(reference, &request, &found->rounded, error));
        *rounding = verify_distance(reference, &found->rounded, &found->reference);
    }
    return SPK_OK;
}

static void report_split(verification *state, const findings *found) {
    const char *devices = spk_bytes_text(&found->placement);
    if (found->split == SPK_SPLIT_NONE) {
        char reason[SPK_NAME_CAPACITY + 32];
        snprintf(reason, sizeof reason, "the model runs on %s alone", devices);
        verify_skip(state, SPLIT_CHECK, reason);
        return;
    }
    const char *split = spk_split_name(found->split);
    verify_record(state, SPLIT_CHECK, state->failures == 0, json_pack("{s:s}", "split", split),
                  "the checks above ran on a %s split over %s", split, devices);
}

static spk_status check_against(verification *state, spk_engine *reference, findings *found,
                                spk_error *error) {
    SPK_TRY(verify_trace(state, reference, &found->prefill, &found->reference,
                         &found->reference_trace, error));
    compare_text(state, PREFILL_AGAINST_REFERENCE, reference, &found->prefill, &found->reference);
    compare_text(state, DECODE_AGAINST_REFERENCE, reference, &found->decode, &found->reference);
    distance rounding = {0};
    SPK_TRY(measure_rounding(state, reference, found, &rounding, error));
    bool agree = true;
    for (size_t i = 0; i < COMPARISON_KINDS; i++) {
        const comparison *check = &state->comparisons[i];
        if (check->made) {
            verify_judge(state, comparison_names[i], check, rounding);
            agree &= i < PREFILL_AGAINST_REFERENCE || verify_is_near(check->apart, rounding);
        } else if (check->note[0]) {
            verify_skip(state, comparison_names[i], check->note);
        }
    }
    report_split(state, found);
    if (found->untraced.status != SPK_OK) {
        verify_skip(state, TRACE_CHECK, found->untraced.message);
    } else {
        verify_compare_traces(state, &reference->networks[SPK_TARGET], &found->own_trace,
                              &found->reference_trace, agree);
    }
    return SPK_OK;
}

/* Without the reference nothing says that the results are right, so that is no pass. */
static spk_status check_against_reference(verification *state, findings *found, spk_error *error) {
    spk_engine *reference = NULL;
    SPK_TRY(spk_settings_set(state->parsed->settings, "plugins.use", SPK_REFERENCE_PLUGIN, error));
    spk_status status = open_traced(state, &reference, error);
    if (status != SPK_OK) {
        verify_skip(state, "all other checks", "they need " SPK_REFERENCE_PLUGIN);
        spk_error_prefix(error, "cannot load the model on " SPK_REFERENCE_PLUGIN ": ");
        return status;
    }
    status = check_against(state, reference, found, error);
    spk_engine_close(reference);
    return status;
}

static spk_status perform(verification *state, findings *found, spk_error *error) {
    const options *parsed = state->parsed;
    int64_t tokens = DEFAULT_REPLY_TOKENS;
    int64_t length = 0;
    SPK_TRY(option_integer(parsed, OPTION_PREDICT, 2, 1 << 16, &tokens, error));
    SPK_TRY(option_integer(parsed, OPTION_DEPTH, 2, 1 << 20, &length, error));
    state->reply_tokens = (uint32_t)tokens;
    SPK_TRY(input_is_given(parsed) ? input_read(parsed, false, &found->given, error) : SPK_OK);
    if (!spk_settings_has(parsed->settings, "model.parallel")) {
        SPK_TRY(spk_settings_set(parsed->settings, "model.parallel", DEFAULT_STREAMS, error));
    }
    SPK_TRY(spk_settings_set(parsed->settings, "model.prefix_cache_path", "", error));
    /* With the context of any other command, so that it gets their placement. */
    spk_engine_extras extras = {.outputs = SPK_PAGE_TOKENS, .drafts = true, .wide_inputs = true};
    spk_engine *engine = NULL;
    SPK_TRY(spk_engine_open_with(parsed->settings, console_reporter(), &extras, &engine, error));
    spk_status status = check_own(state, engine, (uint32_t)length, found, error);
    spk_engine_close(engine);
    SPK_TRY(status);
    SPK_TRY(trace_own(state, found, error));
    SPK_TRY(check_against_reference(state, found, error));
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
    findings found = {0};
    spk_status status = perform(&state, &found, error);
    const score_table *tables[] = {&found.prefill, &found.decode, &found.unfused, &found.reference,
                                   &found.rounded};
    for (size_t i = 0; i < SPK_COUNT(tables); i++) {
        free(tables[i]->rows);
    }
    spk_arena_free(&found.own_trace.arena);
    spk_arena_free(&found.reference_trace.arena);
    spk_bytes_free(&found.placement);
    input_free(&found.given);
    free(state.text.ids);
    json_decref(state.checks);
    return status;
}
