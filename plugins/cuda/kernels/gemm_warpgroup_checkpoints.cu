/* The GEMM on Hopper for the formats of quantized checkpoints, and for F16. */
#include "gemm_warpgroup.cuh"

/* F16 with something to unpack: it is multiplied by a one that the assembler cannot foresee. */
struct MovedF16 : F16 {
    static DEVICE void unpack(const Step &step, int octet, uint32_t lane, Halves (&pairs)[4]) {
        F16::unpack(step, octet, lane, pairs);
#pragma unroll
        for (Halves &pair : pairs) {
            pair = pair.times({twice(0x3C00) + lane / 32});
        }
    }
};

template <> GemmKernel warpgroup_kernel_of<F16>(uint32_t rows) {
    return warpgroup_kernel_of<MovedF16>(rows);
}

#define FORMATS(X) CHECKPOINT_FORMATS(X) X(F16)

DEFINE_WARPGROUP_KERNELS(checkpoint_warpgroup_kernel, FORMATS)
