/* Plans: a graph cut into steps, with its temporaries placed in the device's scratch area. */
#include "cpu/device.h"
#include "support/fail.h"
#include "support/graph_copy.h"
#include "support/half.h"
#include "support/scratch.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct step {
    void (*run)(const spk_call *call);
    uint32_t first_node;
    uint32_t node_count;
    spk_workspace workspace;
} step;

struct spk_plan {
    spk_graph *graph;
    spk_limits limits;
    const spk_exchange *exchange; /* NULL unless it is a rank's */
    step *steps;
    uint32_t step_count;
    spk_scratch_item *items; /* the tensors, then each step's workspace */
    void **data;             /* by tensor */
    const uint8_t *scratch;  /* the area that `data` points into; a later plan may move it */
};

static spk_workspace node_workspace(const spk_device *device, const spk_node *node) {
    const spk_kernel *kernel = &device->kernels.ops[node->op];
    spk_workspace asked = kernel->workspace ? kernel->workspace(node) : (spk_workspace){0};
    return (spk_workspace){spk_round_up(asked.shared, SPK_CPU_ALIGNMENT),
                           spk_round_up(asked.per_thread, SPK_CPU_ALIGNMENT)};
}

static uint64_t workspace_bytes(const spk_device *device, spk_workspace workspace) {
    return workspace.shared + workspace.per_thread * device->cores.threads;
}

static spk_status check_op(const spk_device *device, const spk_node *node, spk_error *error) {
    if (node->op != SPK_OP_ALL_REDUCE &&
        (node->op >= SPK_CPU_OP_LIMIT || !device->kernels.ops[node->op].run)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "this CPU plugin has no kernel for op %u.",
                        node->op);
    }
    return SPK_OK;
}

spk_status spk_cpu_supports(spk_device *device, const spk_node *node, spk_support *support,
                            spk_error *error) {
    SPK_TRY(spk_validate_node_with(node, device->kernels.features, error));
    SPK_TRY(check_op(device, node, error));
    spk_support whole = {.size = sizeof whole,
                         .scratch_bytes = workspace_bytes(device, node_workspace(device, node))};
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        if (node->inputs[place]) {
            whole.input_bytes[place] = spk_cpu_buffer_bytes(device, node->inputs[place]);
        }
    }
    spk_sized_copy(support, &whole);
    return SPK_OK;
}

static step make_step(const spk_device *device, const spk_graph *graph, uint32_t first,
                      const uint32_t *readers) {
    const spk_kernels *kernels = &device->kernels;
    const spk_node *const *nodes = graph->nodes + first;
    uint32_t fused = kernels->fuse ? kernels->fuse(nodes, graph->node_count - first, readers) : 0;
    step made = {.run = fused ? kernels->run_fused : kernels->ops[nodes[0]->op].run,
                 .first_node = first,
                 .node_count = fused ? fused : 1};
    for (uint32_t index = 0; index < made.node_count; index++) {
        spk_workspace asked = node_workspace(device, nodes[index]);
        if (asked.shared > made.workspace.shared) {
            made.workspace.shared = asked.shared;
        }
        if (asked.per_thread > made.workspace.per_thread) {
            made.workspace.per_thread = asked.per_thread;
        }
    }
    return made;
}

/* `step_of` gets each node's step. */
static void cut_steps(const spk_device *device, spk_plan *plan, uint32_t *readers,
                      uint32_t *step_of) {
    const spk_graph *graph = plan->graph;
    for (uint32_t node = 0; node < graph->node_count; node++) {
        for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
            const spk_tensor *input = graph->nodes[node]->inputs[place];
            if (input) {
                readers[input->index]++;
            }
        }
    }
    for (uint32_t node = 0; node < graph->node_count; plan->step_count++) {
        plan->steps[plan->step_count] = make_step(device, graph, node, readers);
        for (uint32_t left = plan->steps[plan->step_count].node_count; left; left--) {
            step_of[node++] = plan->step_count;
        }
    }
}

static spk_status place_scratch(spk_device *device, spk_plan *plan, const uint32_t *step_of,
                                spk_error *error) {
    uint32_t tensors = plan->graph->tensor_count;
    spk_scratch_describe(plan->graph, plan->items);
    for (uint32_t index = 0; index < tensors; index++) {
        spk_scratch_item *item = &plan->items[index];
        if (item->bytes) {
            item->first = step_of[item->first];
            item->last = step_of[item->last];
        }
    }
    for (uint32_t index = 0; index < plan->step_count; index++) {
        plan->items[tensors + index] = (spk_scratch_item){
            workspace_bytes(device, plan->steps[index].workspace), index, index, 0};
    }
    uint64_t bytes = 0;
    SPK_TRY(spk_scratch_assign(plan->items, (size_t)tensors + plan->step_count, SPK_CPU_ALIGNMENT,
                               &bytes, error));
    if (bytes >= device->scratch.bytes) {
        spk_pages larger;
        SPK_TRY(spk_pages_map(bytes + 1, "a plan's temporaries", &larger, error));
        madvise(larger.data, larger.bytes, MADV_HUGEPAGE); /* only a hint */
        spk_pages_unmap(&device->scratch);
        device->scratch = larger;
    }
    return SPK_OK;
}

static spk_status build_plan(spk_device *device, const spk_graph *graph, spk_plan *plan,
                             spk_error *error) {
    SPK_TRY(spk_graph_copy(graph, &plan->graph, error));
    plan->limits = spk_graph_limits(graph);
    size_t tensors = (size_t)graph->tensor_count + 1; /* never an allocation of nothing */
    size_t nodes = (size_t)graph->node_count + 1;
    plan->steps = calloc(nodes, sizeof *plan->steps);
    plan->items = calloc(tensors + nodes, sizeof *plan->items);
    plan->data = calloc(tensors, sizeof *plan->data);
    uint32_t *counts = calloc(tensors + nodes, sizeof *counts);
    if (!plan->steps || !plan->items || !plan->data || !counts) {
        free(counts);
        return spk_fail_memory(error, "a plan");
    }
    cut_steps(device, plan, counts, counts + tensors);
    spk_status status = place_scratch(device, plan, counts + tensors, error);
    free(counts);
    return status;
}

spk_status spk_cpu_compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                           spk_error *error) {
    return spk_cpu_compile_rank(device, graph, NULL, plan, error);
}

spk_status spk_cpu_compile_rank(spk_device *device, const spk_graph *graph,
                                const spk_exchange *exchange, spk_plan **plan, spk_error *error) {
    SPK_TRY(spk_validate_graph_with(graph, device->kernels.features, error));
    SPK_TRY(spk_validate_reductions(graph, exchange ? exchange->capacity : 0, error));
    for (uint32_t index = 0; index < graph->node_count; index++) {
        SPK_TRY(check_op(device, graph->nodes[index], error));
    }
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        if (graph->tensors[index]->role != SPK_ROLE_TEMPORARY) {
            const spk_tensor *tensor = graph->tensors[index];
            SPK_TRY(spk_validate_binding(tensor, &tensor->buffer->tensor, error));
        }
    }
    spk_plan *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a plan");
    }
    made->exchange = exchange;
    spk_status status = build_plan(device, graph, made, error);
    if (status != SPK_OK) {
        spk_cpu_destroy_plan(device, made);
        return status;
    }
    *plan = made;
    return SPK_OK;
}

void spk_cpu_destroy_plan(spk_device *device, spk_plan *plan) {
    (void)device;
    if (plan) {
        free(plan->graph);
        free(plan->steps);
        free(plan->items);
        free(plan->data);
        free(plan);
    }
}

static void locate_tensors(const spk_device *device, spk_plan *plan) {
    plan->scratch = device->scratch.data;
    for (uint32_t index = 0; index < plan->graph->tensor_count; index++) {
        const spk_tensor *tensor = plan->graph->tensors[index];
        plan->data[index] = tensor->role == SPK_ROLE_TEMPORARY
                                ? device->scratch.data + plan->items[index].offset
                                : tensor->buffer->data;
    }
}

/* The one op that can fail as it runs, and so no kernel. */
static spk_status all_reduce(const spk_exchange *exchange, const spk_call *call, spk_error *error) {
    size_t count = (size_t)spk_rows(call) * call->nodes[0]->outputs[0]->columns;
    const float *x = spk_input(call, 0);
    bool rounds =
        call->nodes[0]->parameters.all_reduce.bf16 && call->submit->phase == SPK_PHASE_PROMPT;
    bool halves = rounds && spk_exchange_takes_bf16(exchange);
    if (halves) {
        uint16_t *part = (uint16_t *)exchange->part;
        for (size_t index = 0; index < count; index++) {
            part[index] = spk_float_to_bfloat(x[index]);
        }
    } else if (rounds) {
        for (size_t index = 0; index < count; index++) {
            exchange->part[index] = spk_bfloat_to_float(spk_float_to_bfloat(x[index]));
        }
    } else {
        memcpy(exchange->part, x, count * sizeof *x);
    }
    SPK_TRY((halves ? exchange->reduce_bf16 : exchange->reduce)(exchange->context, count, error));
    memcpy(spk_output(call, 0), exchange->sum, count * sizeof(float));
    return SPK_OK;
}

static spk_status run_steps(const spk_device *device, const spk_plan *plan,
                            const spk_submit *submit, spk_error *error) {
    const spk_scratch_item *workspaces = plan->items + plan->graph->tensor_count;
    for (uint32_t index = 0; index < plan->step_count; index++) {
        const step *next = &plan->steps[index];
        uint8_t *workspace = device->scratch.data + workspaces[index].offset;
        spk_call call = {
            .nodes = plan->graph->nodes + next->first_node,
            .node_count = next->node_count,
            .threads = device->cores.threads,
            .submit = submit,
            .pool = device->pool,
            .data = plan->data,
            .shared = workspace,
            .per_thread = workspace + next->workspace.shared,
            .thread_stride = next->workspace.per_thread,
        };
        if (spk_rows(&call) == 0) {
            continue;
        }
        for (uint32_t node = 0; node < call.node_count; node++) {
            SPK_TRY(spk_validate_indices(call.nodes[node], submit, plan->data, error));
        }
        if (call.nodes[0]->op == SPK_OP_ALL_REDUCE) {
            SPK_TRY(all_reduce(plan->exchange, &call, error));
        } else {
            next->run(&call);
        }
    }
    return SPK_OK;
}

static spk_status check_transfers(const spk_transfer *transfers, uint32_t count, spk_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        const spk_transfer *transfer = &transfers[index];
        SPK_TRY(spk_validate_exchange(&transfer->buffer->tensor, transfer->offset, transfer->length,
                                      error));
    }
    return SPK_OK;
}

spk_status spk_cpu_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                          uint64_t *ticket, spk_error *error) {
    SPK_TRY(spk_validate_submit_with(submit, &plan->limits, device->kernels.features, error));
    SPK_TRY(check_transfers(submit->writes, submit->write_count, error));
    SPK_TRY(check_transfers(submit->reads, submit->read_count, error));
    if (plan->scratch != device->scratch.data) {
        locate_tensors(device, plan);
    }
    for (uint32_t index = 0; index < submit->write_count; index++) {
        const spk_transfer *write = &submit->writes[index];
        SPK_TRY(spk_cpu_upload(device, write->buffer, write->offset, write->host, write->length,
                               error));
    }
    spk_pool_enter(device->pool);
    spk_status status = run_steps(device, plan, submit, error);
    spk_pool_leave(device->pool);
    SPK_TRY(status);
    for (uint32_t index = 0; index < submit->read_count; index++) {
        const spk_transfer *read = &submit->reads[index];
        SPK_TRY(
            spk_cpu_download(device, read->buffer, read->offset, read->host, read->length, error));
    }
    *ticket = ++device->last_ticket;
    return SPK_OK;
}
