/* The block layouts of the quantized types, for C and CUDA.
 *
 * Fields are little-endian, and no struct has padding or needs more than 2-byte alignment. `scale`,
 * `offset` and `minimum` are F16. Comments give element e of a block; "nibble(b, n)" is the low
 * (n = 0) or high (n = 1) half of byte b, and "pair(b, n)" its bits 2n and 2n + 1. Grids and value
 * tables are in codebooks.h; decode_*.c spell every layout out. */
#ifndef SPK_SUPPORT_BLOCKS_H
#define SPK_SUPPORT_BLOCKS_H

#include "support/half.h"

/* Blocks of 32. Element e's four bits are q = nibble(quants[e % 16], e / 16). A fifth is bit e of
 * `high`. */

typedef struct spk_block_q4_0 { /* scale * (q - 8) */
    uint16_t scale;
    uint8_t quants[16];
} spk_block_q4_0;

typedef struct spk_block_q4_1 { /* scale * q + offset */
    uint16_t scale;
    uint16_t offset;
    uint8_t quants[16];
} spk_block_q4_1;

typedef struct spk_block_q5_0 { /* scale * (q - 16) */
    uint16_t scale;
    uint8_t high[4];
    uint8_t quants[16];
} spk_block_q5_0;

typedef struct spk_block_q5_1 { /* scale * q + offset */
    uint16_t scale;
    uint16_t offset;
    uint8_t high[4];
    uint8_t quants[16];
} spk_block_q5_1;

typedef struct spk_block_q8_0 { /* scale * quants[e] */
    uint16_t scale;
    int8_t quants[32];
} spk_block_q8_0;

typedef struct spk_block_iq4_nl { /* scale * iq4_values[q] */
    uint16_t scale;
    uint8_t quants[16];
} spk_block_iq4_nl;

typedef struct spk_block_mxfp4 { /* spk_mxfp4_scale(exponent) * fp4_values[q] */
    uint8_t exponent;
    uint8_t quants[16];
} spk_block_mxfp4;

/* A block of 64: scale * (pair(quants[e / 4], e % 4) - 1) */
typedef struct spk_block_q2_0 {
    uint16_t scale;
    uint8_t quants[16];
} spk_block_q2_0;

/* A block of 64, in four runs of 16:
 * spk_nvfp4_scale(scales[e / 16]) * fp4_values[nibble(quants[e / 16 * 8 + e % 8], e / 8 % 2)] */
typedef struct spk_block_nvfp4 {
    uint8_t scales[4];
    uint8_t quants[32];
} spk_block_nvfp4;

/* Three that GGUF lacks, for checkpoints in FP8. */

typedef struct spk_block_f8_block { /* scale, an F32 here, * spk_e4m3_to_float(codes[e]) */
    uint16_t scale[2];
    uint8_t codes[64];
} spk_block_f8_block;

typedef struct spk_block_f8_g128 { /* likewise */
    uint16_t scale[2];
    uint8_t codes[128];
} spk_block_f8_g128;

typedef struct spk_block_mxfp8 { /* spk_e8m0_to_float(exponent) * spk_e4m3_to_float(codes[e]) */
    uint8_t exponent;
    uint8_t codes[32];
} spk_block_mxfp8;

/* Three more, for checkpoints of four-bit integers. In each, element e is
 * spk_int4_scale(head) * (nibble(quants[e / 2], e % 2) - spk_int4_zero(head)) */

/* The top 19 bits of an F32, which hold any F16 and any BF16, and a zero point of up to 31. */
typedef struct spk_int4_head {
    uint8_t top[2]; /* of the scale: a BF16 */
    uint8_t rest;   /* its next three bits, over the zero point */
} spk_int4_head;

#define SPK_INT4_ZERO_MASK 31U

typedef struct spk_block_int4_g128 {
    spk_int4_head head;
    uint8_t quants[64];
} spk_block_int4_g128;

typedef struct spk_block_int4_g64 {
    spk_int4_head head;
    uint8_t quants[32];
} spk_block_int4_g64;

typedef struct spk_block_int4_g32 {
    spk_int4_head head;
    uint8_t quants[16];
} spk_block_int4_g32;

/* All the rest are blocks of 256. */

/* q = pair(quants[e / 128 * 32 + e % 32], e / 32 % 4), and with s = scales[e / 16]:
 * scale * nibble(s, 0) * q - minimum * nibble(s, 1) */
typedef struct spk_block_q2_k {
    uint8_t scales[16];
    uint8_t quants[64];
    uint16_t scale;
    uint16_t minimum;
} spk_block_q2_k;

/* q as in Q2_K, less 4 unless bit e / 32 of high[e % 32] is set:
 * scale * spk_q3_k_scale(scales, e / 16) * q */
typedef struct spk_block_q3_k {
    uint8_t high[32];
    uint8_t quants[64];
    uint8_t scales[12];
    uint16_t scale;
} spk_block_q3_k;

/* q = nibble(quants[e / 64 * 32 + e % 32], e / 32 % 2):
 * scale * spk_q4_k_scale(scales, e / 32) * q - minimum * spk_q4_k_minimum(scales, e / 32) */
typedef struct spk_block_q4_k {
    uint16_t scale;
    uint16_t minimum;
    uint8_t scales[12];
    uint8_t quants[128];
} spk_block_q4_k;

/* As Q4_K, with bit e / 32 of high[e % 32] as the fifth bit of q. */
typedef struct spk_block_q5_k {
    uint16_t scale;
    uint16_t minimum;
    uint8_t scales[12];
    uint8_t high[32];
    uint8_t quants[128];
} spk_block_q5_k;

/* q = nibble(quants[e / 128 * 64 + e % 64], e / 64 % 2)
 *     + 16 * pair(high[e / 128 * 32 + e % 32], e / 32 % 4):
 * scale * scales[e / 16] * (q - 32) */
typedef struct spk_block_q6_k {
    uint8_t quants[128];
    uint8_t high[64];
    int8_t scales[16];
    uint16_t scale;
} spk_block_q6_k;

/* scale * spk_iq4_xs_scale(block, e / 32)
 *       * iq4_values[nibble(quants[e / 32 * 16 + e % 16], e / 16 % 2)] */
typedef struct spk_block_iq4_xs {
    uint16_t scale;
    uint16_t scales_high;
    uint8_t scales_low[4];
    uint8_t quants[128];
} spk_block_iq4_xs;

/* In IQ2 and IQ3, grid points give magnitudes, and a set sign bit negates its element. */

/* Each run of 32 is four point indices, then a 32-bit word: four 7-bit sign codes
 * (spk_iq_signs), and s in the top four bits. scale * (0.5 + s) / 4 * point */
typedef struct spk_block_iq2_xxs {
    uint16_t scale;
    uint8_t runs[8][8];
} spk_block_iq2_xxs;

/* points[e / 8] is a 9-bit index under a 7-bit sign code; s = nibble(scales[e / 32], e / 16 % 2).
 * scale * (0.5 + s) / 4 * point */
typedef struct spk_block_iq2_xs {
    uint16_t scale;
    uint16_t points[32];
    uint8_t scales[8];
} spk_block_iq2_xs;

/* The index is points[e / 8] + 256 * pair(high[e / 32], e / 8 % 4); the sign is bit e of `signs`;
 * otherwise as IQ2_XS. */
typedef struct spk_block_iq2_s {
    uint16_t scale;
    uint8_t points[32];
    uint8_t signs[32];
    uint8_t high[8];
    uint8_t scales[8];
} spk_block_iq2_s;

/* The index is points[e / 4]; words[e / 32] is as IQ2_XXS's. scale * (0.5 + s) / 2 * point */
typedef struct spk_block_iq3_xxs {
    uint16_t scale;
    uint8_t points[64];
    uint8_t words[8][4];
} spk_block_iq3_xxs;

/* The index is points[e / 4] + 256 * bit e / 4 of `high`; the sign is bit e of `signs`;
 * s = nibble(scales[e / 64], e / 32 % 2). scale * (1 + 2 s) * point */
typedef struct spk_block_iq3_s {
    uint16_t scale;
    uint8_t points[64];
    uint8_t high[8];
    uint8_t signs[32];
    uint8_t scales[4];
} spk_block_iq3_s;

#define SPK_IQ1_DELTA 0.125F

/* high[e / 32] holds four 3-bit tops of the indices points[e / 8], then s in three bits, then the
 * sign of the delta. scale * (1 + 2 s) * (point +- SPK_IQ1_DELTA) */
typedef struct spk_block_iq1_s {
    uint16_t scale;
    uint8_t points[32];
    uint16_t high[8];
} spk_block_iq1_s;

/* nibble(high[e / 16], e / 8 % 2) is the 3-bit top of the index points[e / 8] under the sign of
 * the delta. scales[e / 64] holds four 3-bit s, one for each run of 16, under a quarter of the
 * block's scale (spk_iq1_m_scale). Otherwise as IQ1_S. */
typedef struct spk_block_iq1_m {
    uint8_t points[32];
    uint8_t high[16];
    uint16_t scales[4];
} spk_block_iq1_m;

/* -32 to 31, for one of 16 runs. */
SPK_PORTABLE int spk_q3_k_scale(const uint8_t scales[12], int run) {
    int low = (scales[run % 8] >> (run / 8 * 4)) & 15;
    int high = (scales[8 + run % 4] >> (run / 4 * 2)) & 3;
    return (low | high << 4) - 32;
}

/* Both 0 to 63, for one of 8 runs of Q4_K or Q5_K. */
SPK_PORTABLE int spk_q4_k_scale(const uint8_t scales[12], int run) {
    return run < 4 ? scales[run] & 63 : (scales[run + 4] & 15) | (scales[run - 4] >> 6) << 4;
}

SPK_PORTABLE int spk_q4_k_minimum(const uint8_t scales[12], int run) {
    return run < 4 ? scales[run + 4] & 63 : (scales[run + 4] >> 4) | (scales[run] >> 6) << 4;
}

/* -32 to 31, for one of 8 runs. */
SPK_PORTABLE int spk_iq4_xs_scale(const spk_block_iq4_xs *block, int run) {
    int low = (block->scales_low[run / 2] >> (run % 2 * 4)) & 15;
    int high = (block->scales_high >> (run * 2)) & 3;
    return (low | high << 4) - 32;
}

/* Eight sign bits from the low seven of `code`: the eighth makes their count even. */
SPK_PORTABLE uint32_t spk_iq_signs(uint32_t code) {
    uint32_t signs = code & 127;
    return signs | ((0x6996U >> ((signs ^ signs >> 4) & 15)) & 1) << 7;
}

/* The block's scale, as F16. */
SPK_PORTABLE uint16_t spk_iq1_m_scale(const uint16_t scales[4]) {
    return (uint16_t)(scales[0] >> 12 | (scales[1] >> 12) << 4 | (scales[2] >> 12) << 8 |
                      (scales[3] >> 12) << 12);
}

SPK_PORTABLE float spk_int4_scale(spk_int4_head head) {
    return spk_bits_to_float((uint32_t)head.top[1] << 24 | (uint32_t)head.top[0] << 16 |
                             (head.rest & ~SPK_INT4_ZERO_MASK) << 8);
}

SPK_PORTABLE int spk_int4_zero(spk_int4_head head) {
    return (int)(head.rest & SPK_INT4_ZERO_MASK);
}

/* A wider scale is rounded. */
SPK_PORTABLE spk_int4_head spk_int4_head_of(float scale, uint32_t zero) {
    uint32_t bits = spk_float_to_bits(scale);
    bits = (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC00000 : bits + 0x1000;
    spk_int4_head head = {{(uint8_t)(bits >> 16), (uint8_t)(bits >> 24)},
                          (uint8_t)((bits >> 8 & ~SPK_INT4_ZERO_MASK) | zero)};
    return head;
}

/* Both are half the stored scale (E8M0; unsigned E4M3), as fp4_values are twice E2M1's. */
SPK_PORTABLE float spk_mxfp4_scale(uint8_t exponent) {
    return spk_bits_to_float(exponent < 2 ? 0x00200000U << exponent : (exponent - 1U) << 23);
}

SPK_PORTABLE float spk_nvfp4_scale(uint8_t code) {
    uint32_t magnitude = code & 0x7FU;
    if (code == 0x7F) { /* E4M3's NaN */
        return 0;
    }
    return magnitude < 8 ? (float)magnitude / 1024.0F
                         : spk_bits_to_float((magnitude << 20) + (119U << 23));
}

#endif
