/* The GEMM for IQ1, IQ2 and IQ3. */
#include "gemm_warp.cuh"

DEFINE_GEMM_KERNELS(grid_gemm_kernel, GRID_FORMATS)
