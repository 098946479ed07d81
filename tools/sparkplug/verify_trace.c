/* Finds the first node whose result differs from the reference's. */
#include "tools/sparkplug/verify.h"

#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "support/fail.h"
#include "support/validate.h"
#include "tools/sparkplug/console.h"

#include <math.h>
#include <string.h>

/* Rounding adds a few percent over a whole model, a little at each node. A fault is a leap: an
 * error of at least this share of the result, and so many times any before it. */
typedef struct leap {
    double error;
    double factor;
} leap;

static const leap suspect = {0.03, 4};  /* where the model's answers are known to be wrong */
static const leap blatant = {0.08, 12}; /* enough by itself */

typedef struct node_result {
    const void *values;
    uint32_t rows;
} node_result;

static spk_status copy_results(const spk_runner *runner, trace *kept, int phase, spk_error *error) {
    node_result *results = kept->results[phase] =
        spk_arena_allocate(&kept->arena, runner->network->value_count, sizeof *results);
    for (size_t i = 0; results && i < runner->program.segment_count; i++) {
        const spk_segment *segment = &runner->program.segments[i];
        for (const spk_link *link = segment->reads; link < segment->reads + segment->read_count;
             link++) {
            const spk_tensor *tensor = &link->value->tensor;
            if (!link->host) {
                continue;
            }
            uint32_t rows = spk_live_rows(tensor, &runner->counts);
            size_t count = (size_t)rows * tensor->columns;
            float *values = spk_arena_allocate(&kept->arena, count, sizeof *values);
            if (!values) {
                return spk_fail_memory(error, "the nodes' results");
            }
            results[tensor->index] =
                (node_result){memcpy(values, link->host, count * sizeof *values), rows};
        }
    }
    return results ? SPK_OK : spk_fail_memory(error, "the nodes' results");
}

typedef struct tracer {
    const spk_runner *runner;
    trace *kept;
    uint32_t ends[2]; /* the last position of each step that is kept */
    spk_status status;
    spk_error *error;
} tracer;

static void observe(void *context, uint32_t position) {
    tracer *own = context;
    for (int phase = 0; phase < 2; phase++) {
        if (position == own->ends[phase] && own->status == SPK_OK) {
            own->status = copy_results(own->runner, own->kept, phase, own->error);
        }
    }
}

spk_status verify_trace(const verification *state, spk_engine *engine, const score_table *like,
                        score_table *table, trace *kept, spk_error *error) {
    uint32_t count = (uint32_t)state->text.count;
    uint32_t prefilled = SPK_MAX(count - 1, 1);
    uint32_t whole = prefilled - (prefilled > TRACED_TOKENS ? prefilled % TRACED_TOKENS : 0);
    tracer own = {&engine->runners[SPK_TARGET], kept, {whole - 1, count - 1}, SPK_OK, error};
    score_request request = {state->text.ids, count, prefilled, like, &own, observe};
    SPK_TRY(verify_score(engine, &request, table, error));
    return own.status;
}

typedef struct node_walk {
    const node_result *found;
    const node_result *expected;
    /* By distance from the last token. A near tie has sent these to other experts or blocks, or to
     * the same ones in another order, and from there on they cannot be compared. */
    bool rerouted[TRACED_TOKENS];
} node_walk;

static const float *row_of(const node_result *results, const spk_tensor *tensor, uint32_t back) {
    const node_result *result = &results[tensor->index];
    return (const float *)result->values + (size_t)(result->rows - 1 - back) * tensor->columns;
}

static uint32_t rows_of(const node_walk *walk, const spk_tensor *tensor) {
    return SPK_MIN(walk->found[tensor->index].rows, walk->expected[tensor->index].rows);
}

/* Relative to each row's size, as a mean of the rows: a trained model's first token is so much
 * larger than the rest that it would hide them. */
static double relative_error(const node_walk *walk, const spk_tensor *tensor) {
    double sum = 0;
    uint32_t count = 0;
    for (uint32_t back = 0; back < rows_of(walk, tensor); back++) {
        const float *found = row_of(walk->found, tensor, back);
        const float *expected = row_of(walk->expected, tensor, back);
        double difference = 0;
        double size = 1e-30;
        for (uint32_t i = 0; !walk->rerouted[back] && i < tensor->columns; i++) {
            difference += pow((double)found[i] - expected[i], 2);
            size += pow(expected[i], 2);
        }
        sum += sqrt(difference / size);
        count += !walk->rerouted[back];
    }
    return isnan(sum) ? INFINITY : sum / SPK_MAX(count, 1);
}

static double node_error(node_walk *walk, const spk_node *node) {
    const spk_tensor *first = node->outputs[0];
    if (first->type == SPK_TYPE_F32) {
        /* A single number may be near zero by chance. */
        return first->columns > 1 ? relative_error(walk, first) : 0;
    }
    double error = node->outputs[1] ? relative_error(walk, node->outputs[1]) : 0;
    bool routes = node->op == SPK_OP_ROUTE || node->op == SPK_OP_SELECT_BLOCKS;
    for (uint32_t back = 0; routes && back < rows_of(walk, first); back++) {
        const void *found = row_of(walk->found, first, back);
        const void *expected = row_of(walk->expected, first, back);
        walk->rerouted[back] |= memcmp(found, expected, first->columns * sizeof(int32_t)) != 0;
    }
    return error;
}

static bool report_first(verification *state, const spk_network *network, node_walk walk,
                         leap least, const char *phase) {
    double worst = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_tensor *result = operation->node.outputs[0];
        double own = node_error(&walk, &operation->node);
        if (own > least.error && own > least.factor * worst) {
            const char *op = spk_op_name(operation->node.op);
            verify_record(state, TRACE_CHECK, false,
                          json_pack("{s:s, s:o, s:i}", "op", op, "node",
                                    spk_json_text(result->name), "layer", operation->layer),
                          "%s (%s) in layer %u is off by %.0f%% in %s, and no node before it by "
                          "more than %.1f%%",
                          op, result->name, operation->layer, 100 * own, phase, 100 * worst);
            return true;
        }
        worst = fmax(worst, own);
    }
    return false;
}

void verify_compare_traces(verification *state, const spk_network *network, const trace *found,
                           const trace *expected, bool agree) {
    for (int phase = 0; phase < 2; phase++) {
        node_walk walk = {.found = found->results[phase], .expected = expected->results[phase]};
        if (report_first(state, network, walk, agree ? blatant : suspect,
                         phase ? "decode" : "prefill")) {
            return;
        }
    }
    verify_record(state, TRACE_CHECK, agree, NULL,
                  "none stands out when each runs unfused, at the end of the text%s",
                  agree ? ""
                        : ", so the fault lies in a fused kernel, a split or earlier positions");
}
