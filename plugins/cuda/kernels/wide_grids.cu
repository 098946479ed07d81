/* The wide product for IQ1, IQ2 and IQ3. */
#include "wide.cuh"

DEFINE_WIDE_KERNELS(grid_wide_kernel, WarpEngine, GRID_FORMATS)
