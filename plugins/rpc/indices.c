/* Indices that a client gives are checked before each step, on the worker's own copy of their
 * buffers. Those that the plan itself makes are checked once, by the range of their maker. */
#include "rpc/session.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>
#include <string.h>

static bool is_index(const spk_tensor *tensor) {
    return tensor && tensor->type == SPK_TYPE_I32;
}

/* The last node before `end` that writes a tensor's memory, or NULL. `writers` gives it by tensor,
 * as a number from 1. */
static const spk_node *find_maker(const rpc_held_plan *plan, const uint32_t *writers,
                                  const spk_tensor *tensor) {
    uint32_t last = writers[tensor->index];
    for (uint32_t i = 0; tensor->buffer && i < plan->result_count; i++) {
        uint32_t other = plan->results[i];
        if (plan->graph->tensors[other]->buffer == tensor->buffer && writers[other] > last) {
            last = writers[other];
        }
    }
    return last ? plan->graph->nodes[last - 1] : NULL;
}

static bool is_same(const spk_tensor *made, const spk_tensor *operand) {
    return made == operand || (is_index(made) && made->buffer && made->buffer == operand->buffer &&
                               made->extent == operand->extent &&
                               made->columns == operand->columns && made->rows >= operand->rows);
}

/* The table of ops knows what range the maker's indices have, and what range the node takes. */
static spk_status check_made(const spk_node *node, uint32_t place, const spk_node *maker,
                             spk_error *error) {
    const spk_tensor *operand = node->inputs[place];
    for (uint32_t output = 0; output < SPK_MAX_OUTPUTS; output++) {
        if (is_same(maker->outputs[output], operand) &&
            spk_indices_fit(maker, output, node, place)) {
            return SPK_OK;
        }
    }
    return spk_fail(error, SPK_ERROR_ARGUMENT,
                    "%s follows %s, which the plan writes, and which may be out of range.",
                    spk_op_name(node->op), operand->name);
}

static spk_status survey_node(rpc_held_plan *plan, uint32_t step, uint32_t *writers, bool *listed,
                              spk_error *error) {
    const spk_node *node = plan->graph->nodes[step];
    bool is_checked = false;
    for (uint32_t place = 0; place < SPK_MAX_INPUTS; place++) {
        const spk_tensor *input = node->inputs[place];
        if (!is_index(input)) {
            continue;
        }
        const spk_node *maker = find_maker(plan, writers, input);
        if (maker) {
            SPK_TRY(check_made(node, place, maker, error));
            continue;
        }
        is_checked = true;
        if (!listed[input->index]) {
            listed[input->index] = true;
            plan->indices[plan->index_count++] = input->index;
        }
    }
    if (is_checked) {
        plan->checked[plan->checked_count++] = step;
    }
    for (size_t place = 0; place < SPK_MAX_OUTPUTS && node->outputs[place]; place++) {
        const spk_tensor *output = node->outputs[place];
        if (output->buffer && !writers[output->index]) {
            plan->results[plan->result_count++] = output->index;
        }
        writers[output->index] = step + 1;
    }
    return SPK_OK;
}

spk_status rpc_indices_survey(rpc_held_plan *plan, spk_error *error) {
    size_t tensors = plan->graph->tensor_count;
    plan->shadows = calloc(tensors, sizeof *plan->shadows);
    plan->indices = calloc(tensors, sizeof *plan->indices);
    plan->results = calloc(tensors, sizeof *plan->results);
    plan->checked = calloc(plan->graph->node_count, sizeof *plan->checked);
    uint32_t *writers = calloc(tensors, sizeof *writers);
    bool *listed = calloc(tensors, sizeof *listed);
    bool has_room =
        plan->shadows && plan->indices && plan->results && plan->checked && writers && listed;
    spk_status status = has_room ? SPK_OK : spk_fail_memory(error, "a plan");
    for (uint32_t step = 0; status == SPK_OK && step < plan->graph->node_count; step++) {
        status = survey_node(plan, step, writers, listed, error);
    }
    free(writers);
    free(listed);
    return status;
}

static spk_status refresh(rpc_session *session, rpc_held_buffer *held, spk_error *error) {
    uint64_t bytes = spk_plain_bytes(&held->tensor);
    if (!held->shadow && (bytes > RPC_FRAME_LIMIT || !(held->shadow = malloc(bytes)))) {
        return spk_fail_memory(error, "checking indices");
    }
    if (!held->is_shadowed) {
        SPK_TRY(session->api->download(session->device, held->tensor.buffer, 0, held->shadow, bytes,
                                       error));
        held->is_shadowed = true;
    }
    return SPK_OK;
}

static spk_status check_bound(const spk_node *node, const spk_submit *submit, void *const *shadows,
                              spk_error *error) {
    const int32_t *positions = shadows[node->inputs[3]->index];
    for (uint32_t token = 0; token < submit->token_count; token++) {
        if ((uint32_t)positions[token] >= submit->length_bound) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "position %d is not below the bound of %u.",
                            positions[token], submit->length_bound);
        }
    }
    return SPK_OK;
}

spk_status rpc_indices_check(rpc_session *session, rpc_held_plan *plan, const spk_submit *submit,
                             rpc_object *const *written, spk_error *error) {
    for (uint32_t i = 0; i < plan->index_count; i++) {
        rpc_held_buffer *held = &plan->buffers[plan->indices[i]]->buffer;
        SPK_TRY(refresh(session, held, error));
        plan->shadows[plan->indices[i]] = held->shadow;
    }
    for (uint32_t i = 0; i < submit->write_count; i++) {
        const spk_transfer *write = &submit->writes[i];
        if (written[i]->buffer.shadow) {
            memcpy((uint8_t *)written[i]->buffer.shadow + write->offset, write->host,
                   write->length);
        }
    }
    for (uint32_t i = 0; i < plan->checked_count; i++) {
        const spk_node *node = plan->graph->nodes[plan->checked[i]];
        if (spk_live_rows(node->outputs[0], submit) == 0) {
            continue;
        }
        SPK_TRY(spk_validate_indices(node, submit, plan->shadows, error));
        if (node->op == SPK_OP_ATTENTION || node->op == SPK_OP_SELECT_BLOCKS) {
            SPK_TRY(check_bound(node, submit, plan->shadows, error));
        }
    }
    return SPK_OK;
}
