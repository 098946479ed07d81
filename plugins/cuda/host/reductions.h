/* What a plan joins to its all-reduces. */
#ifndef SPK_CUDA_REDUCTIONS_H
#define SPK_CUDA_REDUCTIONS_H

#include "plan.h"

/* The least rows of a band: fewer would not pay for reading a matrix again. */
#define CUDA_BAND_ROWS 256U

static inline bool cuda_step_reduces(const cuda_step *step) {
    return step->kind == CUDA_STEP_SINGLE && step->nodes[0]->op == SPK_OP_ALL_REDUCE;
}

/* Leaves the residual and the norm after each to its kernel in generation, as after a GEMV. */
void cuda_defer_norms_to_reductions(spk_plan *plan);
/* Finds the steps around each that a long prompt runs in bands of rows, and keeps their scratch
 * apart. Nothing may shorten a value's life afterwards. */
void cuda_plan_bands(spk_plan *plan);

#endif
