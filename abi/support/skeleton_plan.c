/* The skeleton's plans: a kernel for each node, and a place in the scratch area for each temporary
 * and workspace. A submit runs to its end. */
#include "support/fail.h"
#include "support/graph_copy.h"
#include "support/scratch.h"
#include "support/sized.h"
#include "support/skeleton_device.h"
#include "support/validate.h"

#include <stdlib.h>

struct spk_plan {
    spk_graph *graph;
    spk_limits limits;
    const spk_skeleton_kernel **kernels; /* by node */
    spk_scratch_item *items;             /* the tensors, then each node's workspace */
    void **addresses;                    /* by tensor, during a submit */
};

static spk_status find_kernel(const spk_device *device, const spk_node *node,
                              const spk_skeleton_kernel **found, spk_error *error) {
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        if (node->inputs[place] && node->inputs[place]->role == SPK_ROLE_BORROWED) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED, "this plugin does not borrow weights.");
        }
    }
    spk_error reason; /* a kernel that declines must leave no error behind, if the next accepts */
    spk_status status = spk_fail(&reason, SPK_ERROR_UNSUPPORTED,
                                 "this plugin has no kernel for %s.", spk_op_name(node->op));
    for (*found = device->skeleton->kernels; (*found)->op; ++*found) {
        if ((*found)->op == node->op) {
            status = (*found)->accepts ? (*found)->accepts(device->state, node, &reason) : SPK_OK;
            if (status != SPK_ERROR_UNSUPPORTED) {
                break;
            }
        }
    }
    return status == SPK_OK ? SPK_OK : spk_fail(error, status, "%s", reason.message);
}

static uint64_t workspace_bytes(const spk_device *device, const spk_skeleton_kernel *kernel,
                                const spk_node *node) {
    return kernel->workspace ? kernel->workspace(device->state, node) : 0;
}

spk_status spk_skeleton_supports(spk_device *device, const spk_node *node, spk_support *support,
                                 spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    SPK_TRY(spk_validate_node_with(node, device->skeleton->features, error));
    const spk_skeleton_kernel *kernel = NULL;
    SPK_TRY(find_kernel(device, node, &kernel, error));
    spk_support whole = {.size = sizeof whole,
                         .scratch_bytes = workspace_bytes(device, kernel, node)};
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        const spk_tensor *input = node->inputs[place];
        if (input && input->role != SPK_ROLE_TEMPORARY) {
            whole.input_bytes[place] = spk_skeleton_bytes(device, input);
        }
    }
    spk_sized_copy(support, &whole);
    return SPK_OK;
}

/* The old area stays until there is a new one, so that a failure harms no earlier plan. */
static spk_status grow_scratch(spk_device *device, uint64_t bytes, spk_error *error) {
    if (bytes <= device->scratch_bytes) {
        return SPK_OK;
    }
    void *larger = NULL;
    spk_status status = device->memory->allocate(device->state, bytes, &larger, error);
    if (spk_skeleton_note(device, status, error) != SPK_OK) {
        spk_error_prefix(error, "a plan's temporaries: ");
        return status;
    }
    if (device->scratch) {
        device->memory->release(device->state, device->scratch);
    }
    device->scratch = larger;
    device->scratch_bytes = bytes;
    return SPK_OK;
}

static spk_status fill_plan(spk_device *device, const spk_graph *original, spk_plan *plan,
                            spk_error *error) {
    SPK_TRY(spk_graph_copy(original, &plan->graph, error));
    const spk_graph *graph = plan->graph;
    size_t item_count = (size_t)graph->tensor_count + graph->node_count;
    plan->limits = spk_graph_limits(graph);
    plan->kernels = calloc(graph->node_count, sizeof(const spk_skeleton_kernel *));
    plan->items = calloc(item_count, sizeof *plan->items);
    plan->addresses = calloc(graph->tensor_count, sizeof *plan->addresses);
    if (!plan->kernels || !plan->items || !plan->addresses) {
        return spk_fail_memory(error, "a plan");
    }
    spk_scratch_describe(graph, plan->items);
    for (uint32_t index = 0; index < graph->node_count; index++) {
        const spk_node *node = graph->nodes[index];
        SPK_TRY(find_kernel(device, node, &plan->kernels[index], error));
        plan->items[graph->tensor_count + index] = (spk_scratch_item){
            workspace_bytes(device, plan->kernels[index], node), index, index, 0};
    }
    uint64_t bytes = 0;
    SPK_TRY(spk_scratch_assign(plan->items, item_count, SPK_SKELETON_ALIGNMENT, &bytes, error));
    return grow_scratch(device, bytes, error);
}

spk_status spk_skeleton_compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                                spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    SPK_TRY(spk_validate_graph_with(graph, device->skeleton->features, error));
    SPK_TRY(spk_validate_reductions(graph, 0, error));
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        const spk_tensor *tensor = graph->tensors[index];
        if (tensor->buffer) {
            SPK_TRY(spk_validate_binding(tensor, &tensor->buffer->tensor, error));
        }
    }
    spk_plan *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a plan");
    }
    spk_status status = fill_plan(device, graph, made, error);
    if (status != SPK_OK) {
        spk_skeleton_destroy_plan(device, made);
        return status;
    }
    *plan = made;
    return SPK_OK;
}

void spk_skeleton_destroy_plan(spk_device *device, spk_plan *plan) {
    (void)device;
    if (plan) {
        free(plan->graph);
        free(plan->kernels);
        free(plan->items);
        free(plan->addresses);
        free(plan);
    }
}

static void *scratch_of(const spk_device *device, const spk_scratch_item *item) {
    return item->bytes ? device->scratch + item->offset : NULL;
}

static void list_addresses(const spk_plan *plan, const spk_tensor *const *operands, size_t count,
                           void **addresses) {
    for (size_t place = 0; place < count; place++) {
        addresses[place] = operands[place] ? plan->addresses[operands[place]->index] : NULL;
    }
}

static spk_status run_nodes(spk_device *device, spk_plan *plan, const spk_submit *submit,
                            spk_error *error) {
    const spk_graph *graph = plan->graph;
    for (uint32_t index = 0; index < graph->tensor_count; index++) { /* the area may have moved */
        const spk_buffer *buffer = graph->tensors[index]->buffer;
        plan->addresses[index] = buffer ? buffer->address : scratch_of(device, &plan->items[index]);
    }
    for (uint32_t index = 0; index < graph->node_count; index++) {
        const spk_node *node = graph->nodes[index];
        spk_skeleton_call call = {
            .state = device->state,
            .node = node,
            .submit = submit,
            .rows = spk_live_rows(node->outputs[0], submit),
            .workspace = scratch_of(device, &plan->items[graph->tensor_count + index]),
        };
        if (call.rows == 0) {
            continue;
        }
        if (!device->skeleton->memory) {
            SPK_TRY(spk_validate_indices(node, submit, plan->addresses, error));
        }
        list_addresses(plan, node->inputs, SPK_MAX_INPUTS, call.inputs);
        list_addresses(plan, node->outputs, SPK_MAX_OUTPUTS, call.outputs);
        SPK_TRY(spk_skeleton_note(device, plan->kernels[index]->run(&call, error), error));
    }
    return SPK_OK;
}

static spk_status check_transfers(const spk_transfer *transfers, uint32_t count, spk_error *error) {
    for (uint32_t index = 0; index < count; index++) {
        const spk_transfer *each = &transfers[index];
        SPK_TRY(spk_validate_exchange(&each->buffer->tensor, each->offset, each->length, error));
    }
    return SPK_OK;
}

static spk_status run_step(spk_device *device, spk_plan *plan, const spk_submit *submit,
                           spk_error *error) {
    for (uint32_t index = 0; index < submit->write_count; index++) {
        const spk_transfer *each = &submit->writes[index];
        SPK_TRY(spk_skeleton_upload(device, each->buffer, each->offset, each->host, each->length,
                                    error));
    }
    SPK_TRY(run_nodes(device, plan, submit, error));
    for (uint32_t index = 0; index < submit->read_count; index++) {
        const spk_transfer *each = &submit->reads[index];
        SPK_TRY(spk_skeleton_download(device, each->buffer, each->offset, each->host, each->length,
                                      error));
    }
    return SPK_OK;
}

spk_status spk_skeleton_submit(spk_device *device, spk_plan *plan, const spk_submit *submit,
                               uint64_t *ticket, spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    SPK_TRY(spk_validate_submit_with(submit, &plan->limits, device->skeleton->features, error));
    SPK_TRY(check_transfers(submit->writes, submit->write_count, error));
    SPK_TRY(check_transfers(submit->reads, submit->read_count, error));
    spk_status status = run_step(device, plan, submit, error);
    /* Also after a failure, since the caller may then free what earlier kernels still use. */
    if (device->memory->finish && status != SPK_ERROR_DEVICE) {
        SPK_TRY(spk_skeleton_note(device, device->memory->finish(device->state, error), error));
    }
    SPK_TRY(status);
    *ticket = ++device->last_ticket;
    return SPK_OK;
}

spk_status spk_skeleton_wait(spk_device *device, uint64_t ticket, uint64_t timeout,
                             spk_error *error) {
    (void)timeout;
    SPK_TRY(spk_skeleton_alive(device, error));
    return ticket <= device->last_ticket
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_ARGUMENT, "no submit has that ticket.");
}
