#include "gelu.h"

void cuda_try_deferring_gelu(spk_plan *plan, uint32_t index) {
    const cuda_step *step = &plan->steps[index];
    const cuda_step *before = step - 1;
    if (step->kind != CUDA_STEP_SINGLE || step->nodes[0]->op != SPK_OP_GELU ||
        before->kind != CUDA_STEP_MATMULS || before->nodes[0]->op != SPK_OP_MATMUL) {
        return;
    }
    const spk_tensor *x = step->nodes[0]->inputs[0];
    uint32_t result = step->result->index;
    if (before->nodes[0]->outputs[0] == x && x->role == SPK_ROLE_TEMPORARY && x->columns % 2 == 0 &&
        plan->plain[x->index].last == index && plan->values[result].operand_columns > 0 &&
        plan->plain[result].bytes == 0) {
        plan->values[x->index].deferred_gelu = step->nodes[0];
        plan->operands[result].first = plan->plain[x->index].first;
    }
}
