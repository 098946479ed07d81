#include "feed.h"

/* Whether x is the bare result of an earlier matmul, in rows of so many columns. */
static bool has_feeder(const spk_plan *plan, uint32_t index, const spk_tensor *x,
                       uint32_t columns) {
    const cuda_value *value = &plan->values[x->index];
    if (x->role != SPK_ROLE_TEMPORARY || columns % CUDA_STEP_COLUMNS != 0 || value->feeds ||
        value->deferred_gate) {
        return false;
    }
    for (const cuda_step *step = plan->steps; step < plan->steps + index; step++) {
        int place = cuda_find_product(step, x);
        if (place >= 0) {
            const spk_node *node = step->nodes[place];
            /* Nothing would write the rows of the experts that another rank has. */
            return !step->nodes[place + CUDA_MATMUL_TAIL] && node->inputs[0]->rows == columns &&
                   (node->op == SPK_OP_MATMUL || !node->parameters.expert_matmul.total);
        }
    }
    return false;
}

/* A gate of a value by itself, such as a squared ReLU, whose result is only multiplied. Nothing
 * else may read the value, which the GEMM does not store. */
static const spk_node *lone_gate(const spk_plan *plan, const cuda_step *step) {
    const spk_node *gate = step->kind == CUDA_STEP_CHAIN ? step->nodes[CUDA_CHAIN_GATE] : NULL;
    return gate && gate->inputs[0] == gate->inputs[1] && !cuda_step_writes(step, gate->inputs[0]) &&
                   gate->parameters.gate.limit == 0 &&
                   cuda_count_readers(plan->graph, gate->inputs[0]) == 2 &&
                   plan->values[step->result->index].operand_columns > 0 &&
                   plan->plain[step->result->index].bytes == 0
               ? gate
               : NULL;
}

void cuda_try_feeding(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_node *gate = lone_gate(plan, step);
    if (!gate && !step->converts) {
        return;
    }
    const spk_tensor *x = (gate ? gate : step->nodes[0])->inputs[1];
    uint32_t columns = gate ? plan->values[step->result->index].operand_columns
                            : step->nodes[0]->inputs[0]->columns;
    if (has_feeder(plan, index, x, columns)) {
        step->fed = true;
        plan->values[x->index].feeds = step;
        spk_scratch_item *operand =
            gate ? &plan->operands[step->result->index] : &plan->work[index][CUDA_WORK_CONVERTED];
        operand->first = plan->plain[x->index].first;
    }
}
