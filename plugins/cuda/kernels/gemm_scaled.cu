/* The GEMM for the less common formats of scaled integers, and for FP8. */
#include "gemm_warp.cuh"

#define FORMATS(X) OTHER_SCALED_FORMATS(X) FP8_FORMATS(X)

DEFINE_GEMM_KERNEL(scaled_gemm_kernel, ScaledGemmFormats, FORMATS)
