/* The GEMM for IQ1, IQ2 and IQ3. */
#include "gemm_warp.cuh"

DEFINE_GEMM_KERNEL(grid_gemm_kernel, GridGemmFormats, GRID_FORMATS)
