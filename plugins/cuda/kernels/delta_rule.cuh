/* What both kernels of the gated delta rule make of their inputs. */
#ifndef SPK_CUDA_DELTA_RULE_CUH
#define SPK_CUDA_DELTA_RULE_CUH

#include "operand.cuh"

/* A warp's query or key, of which a lane has four elements. */
DEVICE float4 normalized(const float (&x)[4], float epsilon, float scale) {
    float squares = fmaf(x[3], x[3], fmaf(x[2], x[2], fmaf(x[1], x[1], x[0] * x[0])));
    float factor = rsqrtf(lanes_sum(squares) + epsilon) * scale;
    return {x[0] * factor, x[1] * factor, x[2] * factor, x[3] * factor};
}

DEVICE float softplus(float value) {
    return value > 20 ? value : log1pf(expf(value));
}

#endif
