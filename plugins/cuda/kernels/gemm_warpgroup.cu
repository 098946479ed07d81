/* The GEMM on Hopper for the common formats. */
#include "gemm_warpgroup.cuh"

#define FORMATS(X) COMMON_FORMATS(X) X(Q4_0) X(Q5_0) X(MXFP4)

DEFINE_WARPGROUP_KERNELS(common_warpgroup_kernel, FORMATS)

bool cuda_has_warpgroups(void) {
    return SPK_CUDA_WARPGROUPS;
}
