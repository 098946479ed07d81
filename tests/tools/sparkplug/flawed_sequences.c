/* Flaws that depend on a token's position, its stream, or where its cache and state come from. They
 * change a step's indices on their way in, or silence attention through a gate that follows it. */
#include "support/fail.h"
#include "tests/tools/sparkplug/flawed.h"

#include <stdlib.h>
#include <string.h>

#define CERTAIN 1e4F /* its sigmoid is 1, and its negative's 0 */

enum {
    POSITIONS,
    TABLE_ROWS,
    SPANS,
    TARGETS,
    INDICES
};

struct spk_plan {
    spk_plan *inner;
    uint32_t rank;
    uint32_t streams;
    bool begins_step; /* it is no later slice */
    spk_buffer *indices[INDICES];
    spk_tensor gate; /* a number for each token */
    float *gate_values;
};

static bool is_silent(const spk_plan *plan, const spk_submit *step, uint32_t row,
                      int32_t position) {
    bool generating = step->phase == SPK_PHASE_GENERATION;
    return (has_flaw("silent-from-76") && position >= 76) ||
           (has_flaw("silent-third-page") && position / SPK_PAGE_TOKENS == 2) ||
           (has_flaw("silent-page-start") && position > 0 && position % SPK_PAGE_TOKENS == 0) ||
           (has_flaw("silent-late-decode") && generating && position >= 256) ||
           (has_flaw("silent-long-chunk") && row >= 64) ||
           (has_flaw("silent-second-rank") && plan->rank == 1 && position >= 76);
}

/* Whether the step goes on from elsewhere than the last prompt step's end. */
static bool is_from_cache(const spk_plan *plan, const spk_submit *step) {
    static _Thread_local uint32_t prompt_end;
    static _Thread_local bool from_cache;
    bool prompt = step->phase == SPK_PHASE_PROMPT;
    if (prompt && plan->begins_step) {
        uint32_t start = step->length_bound - step->token_count;
        from_cache = start > 0 && start != prompt_end;
        prompt_end = step->length_bound;
    }
    return prompt && from_cache;
}

static void spoil_indices(spk_plan *plan, const spk_submit *step, int32_t *const *indices) {
    bool prompt = step->phase == SPK_PHASE_PROMPT;
    bool from_cache = is_from_cache(plan, step);
    for (uint32_t t = 0; indices[POSITIONS] && t < step->token_count; t++) {
        int32_t *row = &indices[TABLE_ROWS][t];
        plan->gate_values[t] = is_silent(plan, step, t, indices[POSITIONS][t]) ? -CERTAIN : CERTAIN;
        if (has_flaw("first-stream")) {
            *row = 0;
        } else if (has_flaw("cached-pages") && from_cache) {
            *row = (*row + 1) % (int32_t)plan->streams;
        }
    }
    for (uint32_t t = 0; indices[TARGETS] && t + 1 < step->token_count; t++) {
        if (has_flaw(prompt ? "no-snapshot" : "no-rollback") && step->sequence_count == 1) {
            indices[TARGETS][t] = -1;
        }
    }
    if (indices[SPANS] && has_flaw("state-lost") && prompt && !from_cache) {
        indices[SPANS][2] = -1;
    }
}

spk_status submit_sequences(spk_device *device, spk_plan *plan, const spk_submit *step,
                            uint64_t *ticket, spk_error *error) {
    spk_transfer *writes = calloc(step->write_count + 1, sizeof *writes);
    int32_t *indices[INDICES] = {0};
    bool failed = !writes;
    for (uint32_t i = 0; i < step->write_count && !failed; i++) {
        writes[i] = step->writes[i];
        for (size_t kind = 0; kind < INDICES && !failed; kind++) {
            if (writes[i].buffer == plan->indices[kind] && !indices[kind]) {
                failed = !(writes[i].host = indices[kind] = malloc(writes[i].length));
                if (!failed) {
                    memcpy(writes[i].host, step->writes[i].host, writes[i].length);
                }
            }
        }
    }
    spk_status status = failed ? spk_fail_memory(error, "a step") : SPK_OK;
    if (!failed) {
        spk_submit changed = *step;
        changed.writes = writes;
        spoil_indices(plan, step, indices);
        if (indices[POSITIONS]) {
            writes[changed.write_count++] = (spk_transfer){
                plan->gate.buffer, 0, step->token_count * sizeof(float), plan->gate_values};
        }
        status = reference->submit(device, plan->inner, &changed, ticket, error);
    }
    for (size_t kind = 0; kind < INDICES; kind++) {
        free(indices[kind]);
    }
    free(writes);
    return status;
}

static spk_status find_indices(spk_device *device, const spk_graph *graph, spk_plan *plan,
                               spk_error *error) {
    for (uint32_t i = 0; i < graph->node_count; i++) {
        const spk_tensor *const *inputs = graph->nodes[i]->inputs;
        plan->begins_step |= graph->nodes[i]->op == SPK_OP_EMBED;
        if (graph->nodes[i]->op == SPK_OP_CONVOLUTION) {
            plan->indices[SPANS] = inputs[2]->buffer;
            plan->indices[TARGETS] = inputs[3]->buffer;
        } else if (graph->nodes[i]->op == SPK_OP_ATTENTION) {
            plan->indices[POSITIONS] = inputs[3]->buffer;
            plan->indices[TABLE_ROWS] = inputs[4]->buffer;
            plan->streams = inputs[5]->rows;
            plan->gate = *inputs[3];
        }
    }
    plan->gate.type = SPK_TYPE_F32;
    plan->gate.buffer = NULL;
    if (!plan->indices[POSITIONS]) {
        return SPK_OK;
    }
    plan->gate_values = calloc(plan->gate.rows, sizeof(float));
    return plan->gate_values ? reference->allocate(device, &plan->gate, &plan->gate.buffer, error)
                             : spk_fail_memory(error, "a plan");
}

/* What the graph gains for one node of attention. */
typedef struct addition {
    spk_tensor unsilenced;
    spk_node gate;
} addition;

static void add_gates(spk_graph *graph, spk_plan *plan, const spk_tensor **tensors,
                      const spk_node **nodes, addition *next) {
    uint32_t count = 0;
    memcpy(tensors, graph->tensors, graph->tensor_count * sizeof(spk_tensor *));
    plan->gate.index = graph->tensor_count;
    tensors[graph->tensor_count] = &plan->gate;
    graph->tensor_count += plan->gate.buffer != NULL;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        spk_node *node = (spk_node *)graph->nodes[i];
        nodes[count++] = node;
        if (node->op == SPK_OP_ATTENTION) {
            next->unsilenced = *node->outputs[0];
            next->unsilenced.role = SPK_ROLE_TEMPORARY;
            next->unsilenced.buffer = NULL;
            next->unsilenced.index = graph->tensor_count;
            tensors[graph->tensor_count++] = &next->unsilenced;
            next->gate.size = sizeof next->gate;
            next->gate.op = SPK_OP_GATE;
            next->gate.inputs[0] = &plan->gate;
            next->gate.inputs[1] = &next->unsilenced;
            next->gate.outputs[0] = node->outputs[0];
            next->gate.parameters.gate.activation = SPK_ACTIVATION_SIGMOID;
            node->outputs[0] = &next->unsilenced;
            nodes[count++] = &next++->gate;
        }
    }
    graph->tensors = tensors;
    graph->nodes = nodes;
    graph->node_count = count;
}

static spk_status compile_gated(spk_device *device, spk_graph *graph, const spk_exchange *exchange,
                                spk_plan *plan, spk_error *error) {
    size_t most = (size_t)graph->node_count + 1;
    const spk_tensor **tensors = calloc(graph->tensor_count + most, sizeof(spk_tensor *));
    const spk_node **nodes = calloc(2 * most, sizeof(spk_node *));
    addition *additions = calloc(most, sizeof *additions);
    spk_status status = SPK_OK;
    if (tensors && nodes && additions) {
        const spk_collective_extension *ranks =
            reference->extension(device, SPK_EXTENSION_COLLECTIVE);
        add_gates(graph, plan, tensors, nodes, additions);
        status = exchange ? ranks->compile(device, graph, exchange, &plan->inner, error)
                          : reference->compile(device, graph, &plan->inner, error);
    } else {
        status = spk_fail_memory(error, "a plan");
    }
    free(tensors);
    free(nodes);
    free(additions);
    return status;
}

spk_status compile_sequences(spk_device *device, spk_graph *graph, const spk_exchange *exchange,
                             spk_plan **plan, spk_error *error) {
    spk_plan *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a plan");
    }
    made->rank = exchange ? exchange->rank : 0;
    spk_status status = find_indices(device, graph, made, error);
    status = status == SPK_OK ? compile_gated(device, graph, exchange, made, error) : status;
    if (status != SPK_OK) {
        destroy_sequences(device, made);
        return status;
    }
    *plan = made;
    return SPK_OK;
}

void destroy_sequences(spk_device *device, spk_plan *plan) {
    if (plan) {
        reference->destroy_plan(device, plan->inner);
        if (plan->gate.buffer) {
            reference->release(device, plan->gate.buffer);
        }
        free(plan->gate_values);
        free(plan);
    }
}
