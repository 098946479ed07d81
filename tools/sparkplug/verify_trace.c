/* Finds the first node whose result differs from the reference's. */
#include "tools/sparkplug/verify.h"

#include "core/generate/score.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"
#include "tools/sparkplug/console.h"

#include <math.h>
#include <string.h>

#define TRACED_TOKENS 32U
/* Rounding adds a few percent over a whole model, a little at each node. A fault is a leap. */
#define LEAST_ERROR 0.03
#define LEAST_LEAP 4.0

typedef struct node_result {
    const float *values; /* NULL for indices, which a near tie may change */
    size_t count;
} node_result;

/* The last step's results, by value: of the prompt, and of one token after it. */
typedef struct trace {
    spk_arena arena;
    node_result *results[2];
} trace;

static void ignore_row(void *context, uint32_t position, const float *logits) {
    (void)context;
    (void)position;
    (void)logits;
}

static spk_status copy_results(const spk_runner *runner, trace *kept, int phase, spk_error *error) {
    node_result *results = kept->results[phase] =
        spk_arena_allocate(&kept->arena, runner->network->value_count, sizeof *results);
    for (size_t i = 0; results && i < runner->program.segment_count; i++) {
        const spk_segment *segment = &runner->program.segments[i];
        for (const spk_link *link = segment->reads; link < segment->reads + segment->read_count;
             link++) {
            const spk_tensor *tensor = &link->value->tensor;
            if (!link->host || tensor->type != SPK_TYPE_F32) {
                continue;
            }
            size_t count = (size_t)spk_live_rows(tensor, &runner->counts) * tensor->columns;
            float *values = spk_arena_allocate(&kept->arena, count, sizeof *values);
            if (!values) {
                return spk_fail_memory(error, "the nodes' results");
            }
            results[tensor->index] =
                (node_result){memcpy(values, link->host, count * sizeof *values), count};
        }
    }
    return results ? SPK_OK : spk_fail_memory(error, "the nodes' results");
}

static spk_status run_traced(const verification *state, trace *kept, spk_engine **engine,
                             spk_error *error) {
    spk_engine_extras extras = {.context = TRACED_TOKENS, .trace = true};
    SPK_TRY(
        spk_engine_open_with(state->parsed->settings, console_reporter(), &extras, engine, error));
    uint32_t count = (uint32_t)SPK_MIN(state->prompt.count, TRACED_TOKENS);
    for (int phase = 0; phase < 2; phase++) {
        spk_scoring scoring = {state->prompt.ids,       count, count - 1,
                               count - (uint32_t)phase, NULL,  ignore_row};
        SPK_TRY(spk_engine_score(*engine, &scoring, error));
        SPK_TRY(copy_results(&(*engine)->runners[SPK_TARGET], kept, phase, error));
    }
    return SPK_OK;
}

static double relative_error(const node_result *found, const node_result *expected) {
    double difference = 0;
    double size = 1e-30;
    for (size_t i = 0; found->values && expected->values && i < expected->count; i++) {
        difference += pow((double)found->values[i] - expected->values[i], 2);
        size += pow(expected->values[i], 2);
    }
    return isnan(difference) ? INFINITY : sqrt(difference / size);
}

static bool report_first(verification *state, const spk_network *network, const node_result *found,
                         const node_result *expected, const char *phase) {
    double worst = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_tensor *result = operation->node.outputs[0];
        double own = relative_error(&found[result->index], &expected[result->index]);
        if (own > LEAST_ERROR && own > LEAST_LEAP * worst) {
            const char *op = spk_op_name(operation->node.op);
            verify_record(state, "first node that differs", false,
                          json_pack("{s:s, s:o, s:i}", "op", op, "node",
                                    console_json_text(result->name), "layer", operation->layer),
                          "%s (%s) in layer %u is off by %.0f%% in %s, and no node before it by "
                          "more than %.1f%%",
                          op, result->name, operation->layer, 100 * own, phase, 100 * worst);
            return true;
        }
        worst = fmax(worst, own);
    }
    return false;
}

spk_status verify_trace(verification *state, spk_error *error) {
    spk_settings *settings = state->parsed->settings;
    SPK_TRY(spk_settings_set(settings, "model.context", "", error));
    SPK_TRY(spk_settings_set(settings, "model.parallel", "1", error));
    trace found = {0};
    trace expected = {0};
    spk_engine *engine = NULL;
    spk_status status = run_traced(state, &found, &engine, error);
    spk_engine_close(engine);
    engine = NULL;
    if (status == SPK_OK) {
        status = spk_settings_set(settings, "plugins.use", REFERENCE_PLUGIN, error);
    }
    if (status == SPK_OK) {
        status = run_traced(state, &expected, &engine, error);
    }
    if (status == SPK_OK &&
        !report_first(state, engine->networks, found.results[0], expected.results[0], "prefill") &&
        !report_first(state, engine->networks, found.results[1], expected.results[1], "decode")) {
        verify_record(state, "first node that differs", false, NULL,
                      "none stands out when each runs alone on %u tokens, so the fault lies in a "
                      "fused kernel or at a greater length",
                      TRACED_TOKENS);
    }
    spk_engine_close(engine);
    spk_arena_free(&found.arena);
    spk_arena_free(&expected.arena);
    return status;
}
