#include "plan_encoders.h"

#include "../kernels/encoders.h"

/* Whether x is the bare result of a matmul in the step before, and no other step reads it. */
static bool is_handed_over(const spk_plan *plan, uint32_t index, const spk_tensor *x) {
    const cuda_step *before = &plan->steps[index - 1];
    int place = cuda_find_product(before, x);
    return place >= 0 && before->nodes[place]->op == SPK_OP_MATMUL &&
           x->role == SPK_ROLE_TEMPORARY && plan->plain[x->index].last == index;
}

static void try_deferring_gelu(spk_plan *plan, uint32_t index, const spk_node *gelu) {
    const spk_tensor *x = gelu->inputs[0];
    uint32_t result = gelu->outputs[0]->index;
    if (is_handed_over(plan, index, x) && x->columns % 2 == 0 &&
        plan->values[result].operand_columns > 0 && plan->plain[result].bytes == 0) {
        plan->values[x->index].deferred_gelu = gelu;
        plan->operands[result].first = plan->plain[x->index].first;
    }
}

static void try_rounding_heads(spk_plan *plan, uint32_t index, const spk_node *attention) {
    const spk_tensor *const *in = attention->inputs;
    bool rounds = !in[4] && cuda_takes_rounded(attention->parameters.full_attention.head_width);
    for (int part = 0; part < 3; part++) {
        rounds = rounds && is_handed_over(plan, index, in[part]);
    }
    for (int part = 0; rounds && part < 3; part++) {
        plan->values[in[part]->index].halves = true;
    }
}

void cuda_plan_encoder_op(spk_plan *plan, uint32_t index) {
    const cuda_step *step = &plan->steps[index];
    if (step->kind == CUDA_STEP_SINGLE && step->nodes[0]->op == SPK_OP_GELU) {
        try_deferring_gelu(plan, index, step->nodes[0]);
    } else if (step->kind == CUDA_STEP_SINGLE && step->nodes[0]->op == SPK_OP_FULL_ATTENTION) {
        try_rounding_heads(plan, index, step->nodes[0]);
    }
}
