/* The mean of some values under the softmax of their gates, in one pass. */
#ifndef SPK_CUDA_WEIGHTED_MEAN_CUH
#define SPK_CUDA_WEIGHTED_MEAN_CUH

#include "launch.cuh"

#include <math.h>

struct WeightedMean {
    float greatest = -INFINITY;
    float total = 0;
    float sum = 0;

    DEVICE void add(float value, float gate) {
        float top = fmaxf(greatest, gate);
        float shrink = power_of_two((greatest - top) * float(M_LOG2E));
        float weight = power_of_two((gate - top) * float(M_LOG2E));
        greatest = top;
        total = fmaf(total, shrink, weight);
        sum = fmaf(sum, shrink, weight * value);
    }
};

#endif
