/* Encoders that round each value by itself, or by the greatest in its block. */
#include "support/codecs.h"

#include <math.h>

void spk_encode_f32(const float *values, void *blocks, size_t count) {
    memcpy(blocks, values, count * sizeof(float));
}

static void store_word(void *words, size_t index, uint16_t word) {
    memcpy((char *)words + index * sizeof word, &word, sizeof word);
}

void spk_encode_f16(const float *values, void *blocks, size_t count) {
    for (size_t index = 0; index < count; index++) {
        store_word(blocks, index, spk_float_to_half(values[index]));
    }
}

void spk_encode_bf16(const float *values, void *blocks, size_t count) {
    for (size_t index = 0; index < count; index++) {
        store_word(blocks, index, spk_float_to_bfloat(values[index]));
    }
}

/* Ties go away from zero, as with roundf, which would cost a call for each element. */
static inline int8_t round_to_byte(float value) {
    return (int8_t)(int)(value + copysignf(0.49999997F, value));
}

void spk_encode_q8_0(const float *values, void *blocks, size_t count) {
    for (size_t number = 0; number < count / 32; number++, values += 32) {
        /* Magnitudes order as their bits do, and so a NaN wins and shows in the scale. */
        uint32_t greatest = 0;
        for (int index = 0; index < 32; index++) {
            uint32_t magnitude = spk_float_to_bits(values[index]) & 0x7FFFFFFF;
            greatest = magnitude > greatest ? magnitude : greatest;
        }
        float scale = spk_bits_to_float(greatest) / 127;
        spk_block_q8_0 block = {.scale = spk_float_to_half(scale)};
        if (isnormal(scale)) {
            float inverse = 1 / scale;
            for (int index = 0; index < 32; index++) {
                block.quants[index] = round_to_byte(values[index] * inverse);
            }
        }
        memcpy((char *)blocks + number * sizeof block, &block, sizeof block);
    }
}
