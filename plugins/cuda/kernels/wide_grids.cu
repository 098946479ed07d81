/* The wide product for IQ1, IQ2 and IQ3. */
#include "wide_warp.cuh"

DEFINE_WIDE_KERNELS(grid_wide_kernel, GRID_FORMATS)
