/* An expert's score, where routing has no softmax. */
#ifndef SPK_CUDA_SCORING_CUH
#define SPK_CUDA_SCORING_CUH

#include "launch.cuh"

#include <sparkplug/ops.h>

#include <math.h>

/* Not the fast exponential: biased scores lie close together, and decide a choice. */
DEVICE float score_of(uint32_t scoring, float logit) {
    return scoring == SPK_SCORING_SIGMOID ? 1 / (1 + expf(-logit))
                                          : sqrtf(fmaxf(logit, 0) + log1pf(expf(-fabsf(logit))));
}

#endif
