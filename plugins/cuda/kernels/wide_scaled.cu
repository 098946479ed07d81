/* The wide product for the less common formats of scaled integers. */
#include "wide.cuh"

DEFINE_WIDE_KERNELS(scaled_wide_kernel, WarpEngine, OTHER_SCALED_FORMATS)
