/* The codecs behind format.h's table, which is how everything outside support/ reaches them. */
#ifndef SPK_SUPPORT_CODECS_H
#define SPK_SUPPORT_CODECS_H

#include "support/blocks.h"
#include "support/format.h"

spk_decode_function spk_decode_f32, spk_decode_f16, spk_decode_bf16;
spk_decode_function spk_decode_f8_e4m3, spk_decode_f8_block, spk_decode_f8_g128, spk_decode_mxfp8;
spk_decode_function spk_decode_int4_g128, spk_decode_int4_g64, spk_decode_int4_g32;
spk_decode_function spk_decode_q4_0, spk_decode_q4_1, spk_decode_q5_0, spk_decode_q5_1,
    spk_decode_q8_0, spk_decode_iq4_nl, spk_decode_mxfp4, spk_decode_nvfp4, spk_decode_q2_0;
spk_decode_function spk_decode_q2_k, spk_decode_q3_k, spk_decode_q4_k, spk_decode_q5_k,
    spk_decode_q6_k, spk_decode_iq4_xs;
spk_decode_function spk_decode_iq1_s, spk_decode_iq1_m, spk_decode_iq2_xxs, spk_decode_iq2_xs,
    spk_decode_iq2_s, spk_decode_iq3_xxs, spk_decode_iq3_s;
spk_encode_function spk_encode_f32, spk_encode_f16, spk_encode_bf16, spk_encode_q8_0;
spk_encode_function spk_encode_q4_k, spk_encode_q6_k, spk_encode_q5_0;

/* Defines spk_decode_NAME from block_NAME, which decodes one. The copy makes a block aligned. */
#define SPK_DEFINE_DECODER(name, elements)                                                         \
    void spk_decode_##name(const void *blocks, float *values, size_t count) {                      \
        for (size_t index = 0; index < count / (elements); index++) {                              \
            spk_block_##name block;                                                                \
            memcpy(&block, (const char *)blocks + index * sizeof block, sizeof block);             \
            block_##name(&block, values + index * (elements));                                     \
        }                                                                                          \
    }

static inline int spk_nibble(uint8_t byte, int which) {
    return (byte >> (4 * which)) & 15;
}

static inline int spk_bit_pair(uint8_t byte, int which) {
    return (byte >> (2 * which)) & 3;
}

static inline int spk_bit(const uint8_t *bytes, int which) {
    return (bytes[which / 8] >> (which % 8)) & 1;
}

#endif
