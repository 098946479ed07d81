/* ARMv9 keeps ARMv8's operations, and adds smmla and bfdot. All of it is Advanced SIMD: SVE2 is no
 * wider on the cores that this is for, and so nothing depends on the vector length. */
#ifndef SPK_CPU_ARMV9_ISA_H
#define SPK_CPU_ARMV9_ISA_H

#if !defined(__ARM_FEATURE_MATMUL_INT8) || !defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#error "cpu-armv9 must be compiled with +i8mm+bf16"
#endif

#include "cpu-armv8/isa.h"

#define SPK_MATRIX_KERNELS "cpu-armv9/matrices.h"
#define SPK_BF16_PAIRS

/* Two vectors of floats, rounded to BF16. */
SPK_INLINE spk_words spk_to_bf16_pairs(spk_floats first, spk_floats second) {
    return (spk_words)vreinterpretq_u32_bf16(
        vcvtq_high_bf16_f32(vcvtq_low_bf16_f32((float32x4_t)first), (float32x4_t)second));
}

/* Adds to each lane the two products of its pairs. */
SPK_INLINE spk_floats spk_dot_bf16_pairs(spk_floats a, spk_floats b, spk_floats sum) {
    return (spk_floats)vbfdotq_f32((float32x4_t)sum, vreinterpretq_bf16_f32((float32x4_t)a),
                                   vreinterpretq_bf16_f32((float32x4_t)b));
}

#endif
