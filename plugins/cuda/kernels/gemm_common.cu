/* The GEMM on mma.sync for the common formats. */
#include "gemm_warp.cuh"

#define FORMATS(X) COMMON_FORMATS(X) FLOAT_FORMATS(X)

DEFINE_GEMM_KERNEL(common_gemm_kernel, CommonGemmFormats, FORMATS)
