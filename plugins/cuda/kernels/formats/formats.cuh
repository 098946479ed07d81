/* The lists of weight formats, and what the matmuls do with any of them. */
#ifndef SPK_CUDA_FORMATS_CUH
#define SPK_CUDA_FORMATS_CUH

#include "floats.cuh"
#include "fp8.cuh"
#include "grids.cuh"
#include "int4.cuh"
#include "scaled.cuh"
#include "signed_grids.cuh"

#include <sparkplug/tensor.h>

/* In groups, so that their kernels compile in separate files. */
#define COMMON_FORMATS(X) X(Q4_K) X(Q5_K) X(Q6_K) X(Q8_0)
#define FLOAT_FORMATS(X) X(F32) X(F16) X(BF16)
#define OTHER_GGUF_FORMATS(X)                                                                      \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q2_0) X(Q2_K) X(Q3_K) X(IQ4_NL) X(IQ4_XS) X(MXFP4) X(NVFP4)
#define FP8_FORMATS(X) X(F8_E4M3) X(F8_BLOCK) X(F8_G128) X(MXFP8)
#define INT4_FORMATS(X) X(INT4_G128) X(INT4_G64) X(INT4_G32)
#define OTHER_SCALED_FORMATS(X) OTHER_GGUF_FORMATS(X) INT4_FORMATS(X)
#define GRID_FORMATS(X) X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S)
/* Those of the above that quantized checkpoints have, with their layers of 16 bits. The blocks of
 * F8_G128 and INT4_G128 have two steps, which is fewer than a deep GEMV has on their way. */
#define CHECKPOINT_FORMATS(X) X(NVFP4) FP8_FORMATS(X) INT4_FORMATS(X) X(BF16)
#define ALL_FORMATS(X)                                                                             \
    COMMON_FORMATS(X) FLOAT_FORMATS(X) OTHER_SCALED_FORMATS(X) FP8_FORMATS(X) GRID_FORMATS(X)

/* Defines name(type, visit), which calls visit(Format()) and says whether the list has the type. */
#define VISIT_FORMAT(Format)                                                                       \
    case SPK_TYPE_##Format:                                                                        \
        visit(Format());                                                                           \
        return true;
#define DEFINE_VISITOR(qualifiers, name, LIST)                                                     \
    template <class Visit> qualifiers bool name(uint32_t type, Visit visit) {                      \
        switch (type) {                                                                            \
            LIST(VISIT_FORMAT)                                                                     \
        default:                                                                                   \
            return false;                                                                          \
        }                                                                                          \
    }

DEFINE_VISITOR(DEVICE, with_format, ALL_FORMATS)
DEFINE_VISITOR(static, host_with_format, ALL_FORMATS)

/* Where in its tile the block of a step starts. */
template <class Format> __host__ DEVICE constexpr uint32_t block_offset(uint32_t step) {
    return step / Format::block_steps * Format::block_bytes;
}

template <class Format, class Byte>
DEVICE typename Format::Step load_step(const Byte *tile, uint32_t step, uint32_t lane) {
    return Format::load(tile + block_offset<Format>(step), step % Format::block_steps, lane);
}

/* A run of 32 columns, as the first operands of two `multiply`s. */
template <class Format>
DEVICE void unpack_run(const typename Format::Step &step, int run, uint32_t lane, uint4 (&a)[2]) {
    Halves even[4];
    Halves odd[4];
    Format::unpack(step, 2 * run, lane, even);
    Format::unpack(step, 2 * run + 1, lane, odd);
    a[0] = {even[0].bits, odd[0].bits, even[1].bits, odd[1].bits};
    a[1] = {even[2].bits, odd[2].bits, even[3].bits, odd[3].bits};
}

#endif
