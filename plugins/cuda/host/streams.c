#include "streams.h"

#include "../kernels/sinkhorn.h"

static const spk_node *streams_node(const cuda_step *step, uint32_t op) {
    const spk_node *node = step->kind == CUDA_STEP_CHAIN ? step->nodes[CUDA_CHAIN_STREAMS] : NULL;
    return node && node->op == op ? node : NULL;
}

/* Some matmul must run between the collapse and the mix, which reads ahead of its turn. */
static void try_deferring_balance(spk_plan *plan, const cuda_step *step, const spk_tensor *mixes) {
    bool apart = false;
    for (step--; step > plan->steps && !cuda_step_writes(step, mixes); step--) {
        apart = apart || (step->kind == CUDA_STEP_MATMULS && !step->left_to_mix &&
                          step->result->extent == mixes->extent);
    }
    const spk_node *writer = streams_node(step, SPK_OP_COLLAPSE_STREAMS);
    if (apart && writer && writer->outputs[1] == mixes && cuda_has_one_reader(plan->graph, mixes)) {
        plan->values[mixes->index].unbalanced = writer;
    }
}

/* The step at `index` has the collapse. The two before it must be its mix and its matmul. */
static void try_slicing(spk_plan *plan, uint32_t index, const spk_node *collapse) {
    cuda_step *step = &plan->steps[index - 1];
    const spk_tensor *streams = collapse->inputs[0];
    const spk_node *mix = streams_node(step - 1, SPK_OP_MIX_STREAMS);
    const spk_node *matmul = step->kind == CUDA_STEP_MATMULS ? step->nodes[0] : NULL;
    uint32_t width = collapse->outputs[0]->columns;
    if (!mix || mix->outputs[0] != streams || step[-1].result != streams ||
        mix->inputs[0]->columns != width || width % CUDA_STREAM_SLICE != 0 || !matmul ||
        matmul->op != SPK_OP_MATMUL || matmul->inputs[1] != streams || matmul->inputs[2] ||
        matmul->inputs[3] || matmul->outputs[0] != collapse->inputs[1] ||
        step->result != collapse->inputs[1] || step->nodes[CUDA_MATMUL_PLACES] ||
        !cuda_has_one_reader(plan->graph, step->result) ||
        !cuda_projects_slices(matmul->inputs[0]->type)) {
        return;
    }
    step->left_to_mix = true;
    if (plan->operands[streams->index].last == index - 1) {
        plan->operands[streams->index].bytes = 0;
    }
    uint64_t bytes = (uint64_t)streams->rows * (width / CUDA_STREAM_SLICE) * CUDA_SLICE_SHARE_BYTES;
    plan->work[index - 1][CUDA_WORK_NODE] = (spk_scratch_item){bytes, index - 2, index, 0};
}

void cuda_plan_streams(spk_plan *plan, uint32_t index) {
    const cuda_step *step = &plan->steps[index];
    const spk_node *mix = streams_node(step, SPK_OP_MIX_STREAMS);
    const spk_node *collapse = streams_node(step, SPK_OP_COLLAPSE_STREAMS);
    if (mix) {
        try_deferring_balance(plan, step, mix->inputs[1]);
    } else if (collapse && index >= 2) {
        try_slicing(plan, index, collapse);
    }
}
