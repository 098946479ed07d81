/* Decoders for the K types and IQ4_XS: blocks of 256, in runs that each have a small scale. */
#include "support/codebooks.h"
#include "support/codecs.h"

static void block_q2_k(const spk_block_q2_k *block, float *values) {
    for (int run = 0; run < 16; run++) {
        float scale = spk_half_to_float(block->scale) * (float)spk_nibble(block->scales[run], 0);
        float minimum =
            spk_half_to_float(block->minimum) * (float)spk_nibble(block->scales[run], 1);
        const uint8_t *quants = &block->quants[run / 8 * 32 + run % 2 * 16];
        for (int index = 0; index < 16; index++) {
            *values++ = scale * (float)spk_bit_pair(quants[index], run / 2 % 4) - minimum;
        }
    }
}

static void block_q3_k(const spk_block_q3_k *block, float *values) {
    for (int run = 0; run < 16; run++) {
        float scale = spk_half_to_float(block->scale) * (float)spk_q3_k_scale(block->scales, run);
        const uint8_t *quants = &block->quants[run / 8 * 32 + run % 2 * 16];
        const uint8_t *high = &block->high[run % 2 * 16];
        for (int index = 0; index < 16; index++) {
            int third = (high[index] >> (run / 2)) & 1;
            *values++ = scale * (float)(spk_bit_pair(quants[index], run / 2 % 4) + 4 * third - 4);
        }
    }
}

/* Q4_K, or with `high`, Q5_K. */
static inline void runs_of_32(uint16_t block_scale, uint16_t block_minimum, const uint8_t *scales,
                              const uint8_t *quants, const uint8_t *high, float *restrict values) {
    for (int run = 0; run < 8; run++) {
        float scale = spk_half_to_float(block_scale) * (float)spk_q4_k_scale(scales, run);
        float minimum = spk_half_to_float(block_minimum) * (float)spk_q4_k_minimum(scales, run);
        for (int index = 0; index < 32; index++) {
            int fifth = high ? ((high[index] >> run) & 1) << 4 : 0;
            int quant = spk_nibble(quants[run / 2 * 32 + index], run % 2) | fifth;
            *values++ = scale * (float)quant - minimum;
        }
    }
}

static void block_q4_k(const spk_block_q4_k *block, float *values) {
    runs_of_32(block->scale, block->minimum, block->scales, block->quants, NULL, values);
}

static void block_q5_k(const spk_block_q5_k *block, float *values) {
    runs_of_32(block->scale, block->minimum, block->scales, block->quants, block->high, values);
}

static void block_q6_k(const spk_block_q6_k *block, float *values) {
    for (int run = 0; run < 16; run++) {
        float scale = spk_half_to_float(block->scale) * (float)block->scales[run];
        const uint8_t *quants = &block->quants[run / 8 * 64 + run % 4 * 16];
        const uint8_t *high = &block->high[run / 8 * 32 + run % 2 * 16];
        for (int index = 0; index < 16; index++) {
            int quant = spk_nibble(quants[index], run / 4 % 2) |
                        spk_bit_pair(high[index], run / 2 % 4) << 4;
            *values++ = scale * (float)(quant - 32);
        }
    }
}

static void block_iq4_xs(const spk_block_iq4_xs *block, float *values) {
    for (int run = 0; run < 8; run++) {
        float scale = spk_half_to_float(block->scale) * (float)spk_iq4_xs_scale(block, run);
        for (int index = 0; index < 32; index++) {
            int quant = spk_nibble(block->quants[run * 16 + index % 16], index / 16);
            *values++ = scale * (float)spk_iq4_values[quant];
        }
    }
}

SPK_DEFINE_DECODER(q2_k, 256)
SPK_DEFINE_DECODER(q3_k, 256)
SPK_DEFINE_DECODER(q4_k, 256)
SPK_DEFINE_DECODER(q5_k, 256)
SPK_DEFINE_DECODER(q6_k, 256)
SPK_DEFINE_DECODER(iq4_xs, 256)
