/* A prompt's sum takes about as long as the arithmetic between two sums. So the step before it, the
 * sum and the steps after it each go band by band, and one band is summed while the GPU works on
 * others. Those steps treat every row by itself, so that no bit changes. */
#include "reductions.h"

#include "support.h"

#include "support/format.h"

/* A matmul of so many rows is work enough to wait behind, unlike a router or a mixer of streams. */
#define AMPLE_ROWS 1024U

static void try_deferring(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_node *add = step->nodes[CUDA_CHAIN_ADD];
    const spk_node *norm = step->nodes[CUDA_CHAIN_NORM];
    const spk_tensor *sum = step[-1].result;
    if (step->kind != CUDA_STEP_CHAIN || !add || !norm || norm->inputs[0] != add->outputs[0] ||
        norm->outputs[0] != step->result || sum->role != SPK_ROLE_TEMPORARY ||
        (add->inputs[0] == sum) == (add->inputs[1] == sum) || step->nodes[CUDA_CHAIN_EXPERT_SUM] ||
        plan->plain[sum->index].last != index) {
        return;
    }
    step->defers_norm = cuda_defer_norm(plan, norm, index - 1);
    if (step->defers_norm) {
        plan->plain[add->outputs[0]->index].first = index - 1;
    }
}

void cuda_defer_norms_to_reductions(spk_plan *plan) {
    for (uint32_t index = 1; index < plan->step_count; index++) {
        if (cuda_step_reduces(&plan->steps[index - 1])) {
            try_deferring(plan, index);
        }
    }
}

/* Whether a band of it is a range of rows, or else all bands read the whole. */
static bool can_cut(const spk_tensor *tensor) {
    return !tensor || tensor->role == SPK_ROLE_MATRIX || tensor->role == SPK_ROLE_CONSTANT
               ? !tensor || tensor->extent == SPK_EXTENT_FIXED
               : tensor->extent == SPK_EXTENT_TOKENS;
}

static bool goes_by_rows(const cuda_step *step) {
    bool by_rows = step->kind == CUDA_STEP_CHAIN || step->kind == CUDA_STEP_ROW_PASS ||
                   (step->kind == CUDA_STEP_MATMULS && step->nodes[0]->op == SPK_OP_MATMUL);
    for (int place = 0; place < CUDA_STEP_PLACES; place++) {
        for (int input = 0; step->nodes[place] && input < SPK_MAX_INPUTS; input++) {
            by_rows = by_rows && can_cut(step->nodes[place]->inputs[input]);
        }
    }
    return by_rows && step->result->extent == SPK_EXTENT_TOKENS;
}

static bool is_ample(const cuda_step *step) {
    uint32_t rows = 0;
    for (int place = 0; step->kind == CUDA_STEP_MATMULS && place < CUDA_STEP_PLACES; place++) {
        const spk_node *node = step->nodes[place];
        rows += node && node->op == SPK_OP_MATMUL ? node->inputs[0]->rows : 0;
    }
    return rows >= AMPLE_ROWS;
}

/* The step just before a reduction belongs to that one. */
static uint32_t last_reader(const spk_plan *plan, uint32_t reduction) {
    const cuda_step *steps = plan->steps;
    uint32_t last = reduction;
    while (last + 1 < plan->step_count && !is_ample(&steps[last]) &&
           goes_by_rows(&steps[last + 1]) &&
           !(last + 2 < plan->step_count && cuda_step_reduces(&steps[last + 2]))) {
        last++;
    }
    return last;
}

/* The last step of one band comes before the first step of the next. */
static void keep_until(spk_plan *plan, uint32_t first, uint32_t last) {
    for (spk_scratch_item *item = plan->items; item < plan->work[plan->step_count]; item++) {
        item->last = item->last >= first && item->last < last ? last : item->last;
    }
}

void cuda_plan_bands(spk_plan *plan) {
    for (uint32_t index = 0; index < plan->step_count; index++) {
        cuda_step *step = &plan->steps[index];
        if (!cuda_step_reduces(step) || step->result->extent != SPK_EXTENT_TOKENS ||
            step->result->rows < 2 * CUDA_BAND_ROWS) {
            continue;
        }
        uint32_t first = index - (index > 0 && goes_by_rows(step - 1));
        uint32_t last = last_reader(plan, index);
        plan->steps[first].banded_steps = last + 1 - first;
        keep_until(plan, index, last);
    }
}
