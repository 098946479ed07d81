/* The GEMM on Hopper for the formats of a large MoE's smaller files. */
#include "gemm_warpgroup.cuh"

#define FORMATS(X) X(Q2_0) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(IQ4_NL) X(IQ4_XS)

DEFINE_WARPGROUP_KERNELS(low_bit_warpgroup_kernel, FORMATS)
