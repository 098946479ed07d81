/* The wide product for the less common formats of scaled integers. */
#include "wide_warp.cuh"

DEFINE_WIDE_KERNELS(scaled_wide_kernel, OTHER_SCALED_FORMATS)
