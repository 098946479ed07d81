/* The GEMM on Hopper for the formats of quantized checkpoints. */
#include "gemm_warpgroup.cuh"

DEFINE_WARPGROUP_KERNELS(checkpoint_warpgroup_kernel, CHECKPOINT_FORMATS)
