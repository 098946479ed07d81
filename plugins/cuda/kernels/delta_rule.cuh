/* What the kernels of the recurrences make of their inputs. */
#ifndef SPK_CUDA_DELTA_RULE_CUH
#define SPK_CUDA_DELTA_RULE_CUH

#include "operand.cuh"

/* Of a warp's query or key, of which a lane has four elements. */
DEVICE float inverse_length(const float (&x)[4], float epsilon) {
    float squares = fmaf(x[3], x[3], fmaf(x[2], x[2], fmaf(x[1], x[1], x[0] * x[0])));
    return rsqrtf(lanes_sum(squares) + epsilon);
}

DEVICE float softplus(float value) {
    return value > 20 ? value : log1pf(expf(value));
}

/* `decay` is the head's, and `alpha` has its bias. */
DEVICE float channel_decay(const cuda_delta_rule &rule, float decay, float alpha) {
    float log = rule.floor != 0 ? rule.floor * sigmoid(-decay * alpha) : decay * softplus(alpha);
    return power_of_two(log * float(M_LOG2E));
}

#endif
