/* The GEMM for the less common formats of scaled integers. */
#include "gemm_warp.cuh"

DEFINE_GEMM_KERNELS(scaled_gemm_kernel, OTHER_SCALED_FORMATS)
