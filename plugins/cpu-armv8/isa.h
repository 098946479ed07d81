/* The operations of cpu/tuned/vector.h in Advanced SIMD, with the dot product extension. */
#ifndef SPK_CPU_ARMV8_ISA_H
#define SPK_CPU_ARMV8_ISA_H

#if !defined(__aarch64__) || !defined(__ARM_FEATURE_DOTPROD)
#error "the ARM plugins must be compiled for aarch64 with +dotprod"
#endif

#define SPK_LANES 4
#define SPK_REGISTERS 32
#define SPK_STRIPS 2

#include "cpu/tuned/types.h"

#include <arm_neon.h>

SPK_INLINE spk_floats spk_splat(float value) {
    return (spk_floats)vdupq_n_f32(value);
}

SPK_INLINE spk_floats spk_fma(spk_floats a, spk_floats b, spk_floats c) {
    return (spk_floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

SPK_INLINE spk_floats spk_max(spk_floats a, spk_floats b) {
    return (spk_floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

SPK_INLINE spk_ints spk_round(spk_floats value) {
    return (spk_ints)vcvtnq_s32_f32((float32x4_t)value);
}

SPK_INLINE float spk_sum_lanes(spk_floats value) {
    return vaddvq_f32((float32x4_t)value);
}

SPK_INLINE float spk_max_lane(spk_floats value) {
    return vmaxvq_f32((float32x4_t)value);
}

SPK_INLINE bool spk_any(spk_ints mask) {
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

SPK_INLINE spk_floats spk_load_f16(const void *source) {
    return (spk_floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source)));
}

SPK_INLINE spk_words spk_load_u16(const void *source) {
    return (spk_words)vmovl_u16(vreinterpret_u16_u8(vld1_u8(source)));
}

SPK_INLINE spk_ints spk_load_i8(const void *source) {
    int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(spk_word_at(source, 0)));
    return (spk_ints)vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

SPK_INLINE void spk_store_f16(void *target, spk_floats value) {
    vst1_u8(target, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)value)));
}

SPK_INLINE spk_floats spk_low_f16(spk_words words) {
    return (spk_floats)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words)));
}

SPK_INLINE void spk_store_codes(int8_t *codes, const spk_ints *values) {
    SPK_UNROLL
    for (int start = 0; start < SPK_RUN; start += 16, values += 4) {
        int16x8_t low = vuzp1q_s16((int16x8_t)values[0], (int16x8_t)values[1]);
        int16x8_t high = vuzp1q_s16((int16x8_t)values[2], (int16x8_t)values[3]);
        vst1q_s8(codes + start, vuzp1q_s8((int8x16_t)low, (int8x16_t)high));
    }
}

SPK_INLINE spk_words spk_shuffle(spk_words table, spk_words indices) {
    return (spk_words)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

SPK_INLINE spk_words spk_gather(const uint32_t *table, spk_words indices) {
    uint64x2_t twos = (uint64x2_t)indices;
    return (spk_words){table[(uint32_t)twos[0]], table[twos[0] >> 32], table[(uint32_t)twos[1]],
                       table[twos[1] >> 32]};
}

SPK_INLINE void spk_gather_pairs(const uint64_t *table, spk_words indices, spk_words pair[2]) {
    uint64x2_t twos = (uint64x2_t)indices;
    uint64x2_t low = {table[(uint32_t)twos[0]], table[twos[0] >> 32]};
    uint64x2_t high = {table[(uint32_t)twos[1]], table[twos[1] >> 32]};
    pair[0] = (spk_words)vuzp1q_u32((uint32x4_t)low, (uint32x4_t)high);
    pair[1] = (spk_words)vuzp2q_u32((uint32x4_t)low, (uint32x4_t)high);
}

/* sdot takes signed weights, so a bias comes off the codes. */
SPK_INLINE spk_run_kind spk_native_kind(spk_run_kind kind) {
    return (spk_run_kind){8, 0, kind.halves, kind.offsets};
}

#define SPK_EACH_NATIVE_KIND(DO) DO(8, 0, 0) DO(8, 0, 1) DO(8, 1, 0) DO(8, 1, 1)

SPK_INLINE spk_ints spk_dot(const spk_words *weights, const int8_t *input, int first, int count,
                            spk_run_kind kind) {
    (void)kind;
    int32x4_t total = vdupq_n_s32(0);
    SPK_UNROLL
    for (int word = first; word < first + count; word += 4) {
        int8x16_t x = vld1q_s8(input + 4 * word);
        total = vdotq_laneq_s32(total, (int8x16_t)weights[word], x, 0);
        total = vdotq_laneq_s32(total, (int8x16_t)weights[word + 1], x, 1);
        total = vdotq_laneq_s32(total, (int8x16_t)weights[word + 2], x, 2);
        total = vdotq_laneq_s32(total, (int8x16_t)weights[word + 3], x, 3);
    }
    return (spk_ints)total;
}

#endif
