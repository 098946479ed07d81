/* Decoders for floats, and for the types with blocks of up to 128. */
#include "support/codebooks.h"
#include "support/codecs.h"

void spk_decode_f32(const void *blocks, float *values, size_t count) {
    memcpy(values, blocks, count * sizeof(float));
}

static uint16_t word_at(const void *words, size_t index) {
    uint16_t word;
    memcpy(&word, (const char *)words + index * sizeof word, sizeof word);
    return word;
}

void spk_decode_f16(const void *blocks, float *values, size_t count) {
    for (size_t index = 0; index < count; index++) {
        values[index] = spk_half_to_float(word_at(blocks, index));
    }
}

void spk_decode_bf16(const void *blocks, float *values, size_t count) {
    for (size_t index = 0; index < count; index++) {
        values[index] = spk_bfloat_to_float(word_at(blocks, index));
    }
}

void spk_decode_f8_e4m3(const void *blocks, float *values, size_t count) {
    for (size_t index = 0; index < count; index++) {
        values[index] = spk_e4m3_to_float(((const uint8_t *)blocks)[index]);
    }
}

static inline void scale_e4m3(const uint8_t *codes, int count, float scale, float *values) {
    for (int index = 0; index < count; index++) {
        values[index] = scale * spk_e4m3_to_float(codes[index]);
    }
}

static void block_f8_block(const spk_block_f8_block *block, float *values) {
    float scale;
    memcpy(&scale, block->scale, sizeof scale);
    scale_e4m3(block->codes, 64, scale, values);
}

static void block_f8_g128(const spk_block_f8_g128 *block, float *values) {
    float scale;
    memcpy(&scale, block->scale, sizeof scale);
    scale_e4m3(block->codes, 128, scale, values);
}

static void block_mxfp8(const spk_block_mxfp8 *block, float *values) {
    scale_e4m3(block->codes, 32, spk_e8m0_to_float(block->exponent), values);
}

static inline void scale_int4(spk_int4_head head, const uint8_t *quants, size_t bytes,
                              float *restrict values) {
    float scale = spk_int4_scale(head);
    int zero = spk_int4_zero(head);
    for (size_t index = 0; index < bytes; index++) {
        values[2 * index] = scale * (float)(spk_nibble(quants[index], 0) - zero);
        values[2 * index + 1] = scale * (float)(spk_nibble(quants[index], 1) - zero);
    }
}

static void block_int4_g128(const spk_block_int4_g128 *block, float *values) {
    scale_int4(block->head, block->quants, sizeof block->quants, values);
}

static void block_int4_g64(const spk_block_int4_g64 *block, float *values) {
    scale_int4(block->head, block->quants, sizeof block->quants, values);
}

static void block_int4_g32(const spk_block_int4_g32 *block, float *values) {
    scale_int4(block->head, block->quants, sizeof block->quants, values);
}

/* `high` is NULL for a type of four bits. */
static inline void scale_quants(const uint8_t quants[16], const uint8_t *high, int zero,
                                uint16_t scale, float *restrict values) {
    float factor = spk_half_to_float(scale);
    for (int half = 0; half < 2; half++) {
        for (int index = 0; index < 16; index++) {
            int fifth = high ? spk_bit(high, half * 16 + index) << 4 : 0;
            int quant = spk_nibble(quants[index], half) | fifth;
            values[half * 16 + index] = factor * (float)(quant - zero);
        }
    }
}

static inline void add_offset(uint16_t offset, float *values) {
    float term = spk_half_to_float(offset);
    for (int index = 0; index < 32; index++) {
        values[index] += term;
    }
}

static inline void look_up(const uint8_t *quants, int bytes, const int8_t table[16], float scale,
                           float *restrict values) {
    for (int index = 0; index < bytes; index++) {
        values[index] = scale * (float)table[spk_nibble(quants[index], 0)];
        values[bytes + index] = scale * (float)table[spk_nibble(quants[index], 1)];
    }
}

static void block_q4_0(const spk_block_q4_0 *block, float *values) {
    scale_quants(block->quants, NULL, 8, block->scale, values);
}

static void block_q4_1(const spk_block_q4_1 *block, float *values) {
    scale_quants(block->quants, NULL, 0, block->scale, values);
    add_offset(block->offset, values);
}

static void block_q5_0(const spk_block_q5_0 *block, float *values) {
    scale_quants(block->quants, block->high, 16, block->scale, values);
}

static void block_q5_1(const spk_block_q5_1 *block, float *values) {
    scale_quants(block->quants, block->high, 0, block->scale, values);
    add_offset(block->offset, values);
}

static void block_q8_0(const spk_block_q8_0 *block, float *values) {
    float scale = spk_half_to_float(block->scale);
    for (int index = 0; index < 32; index++) {
        values[index] = scale * (float)block->quants[index];
    }
}

static void block_iq4_nl(const spk_block_iq4_nl *block, float *values) {
    look_up(block->quants, 16, spk_iq4_values, spk_half_to_float(block->scale), values);
}

static void block_mxfp4(const spk_block_mxfp4 *block, float *values) {
    look_up(block->quants, 16, spk_fp4_values, spk_mxfp4_scale(block->exponent), values);
}

static void block_nvfp4(const spk_block_nvfp4 *block, float *values) {
    for (size_t run = 0; run < 4; run++) {
        look_up(block->quants + run * 8, 8, spk_fp4_values, spk_nvfp4_scale(block->scales[run]),
                values + run * 16);
    }
}

static void block_q2_0(const spk_block_q2_0 *block, float *values) {
    float factor = spk_half_to_float(block->scale);
    for (int index = 0; index < 64; index++) {
        values[index] = factor * (float)(spk_bit_pair(block->quants[index / 4], index % 4) - 1);
    }
}

SPK_DEFINE_DECODER(q4_0, 32)
SPK_DEFINE_DECODER(q4_1, 32)
SPK_DEFINE_DECODER(q5_0, 32)
SPK_DEFINE_DECODER(q5_1, 32)
SPK_DEFINE_DECODER(q8_0, 32)
SPK_DEFINE_DECODER(iq4_nl, 32)
SPK_DEFINE_DECODER(mxfp4, 32)
SPK_DEFINE_DECODER(nvfp4, 64)
SPK_DEFINE_DECODER(q2_0, 64)
SPK_DEFINE_DECODER(f8_block, 64)
SPK_DEFINE_DECODER(f8_g128, 128)
SPK_DEFINE_DECODER(mxfp8, 32)
SPK_DEFINE_DECODER(int4_g128, 128)
SPK_DEFINE_DECODER(int4_g64, 64)
SPK_DEFINE_DECODER(int4_g32, 32)
