/* Decoders for IQ1, IQ2 and IQ3, whose elements come eight at a time from a grid of points. */
#include "support/codebooks.h"
#include "support/codecs.h"

static void write_signed(uint64_t point, uint32_t signs, float scale, float values[8]) {
    for (int index = 0; index < 8; index++) {
        float magnitude = scale * (float)((point >> (8 * index)) & 0xFF);
        values[index] = spk_bits_to_float(spk_float_to_bits(magnitude) ^ (signs >> index) << 31);
    }
}

static void write_shifted(uint64_t point, int negative, float scale, float values[8]) {
    float delta = negative ? -SPK_IQ1_DELTA : SPK_IQ1_DELTA;
    for (int index = 0; index < 8; index++) {
        values[index] = scale * ((float)(int8_t)(point >> (8 * index)) + delta);
    }
}

static uint32_t read_word(const uint8_t bytes[4]) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static float odd_scale(uint16_t scale, int step) {
    return spk_half_to_float(scale) * (float)(1 + 2 * step);
}

static void block_iq1_s(const spk_block_iq1_s *block, float *values) {
    for (int group = 0; group < 32; group++, values += 8) {
        int high = block->high[group / 4];
        int index = block->points[group] | ((high >> (group % 4 * 3)) & 7) << 8;
        write_shifted(spk_iq1_grid[index], high >> 15, odd_scale(block->scale, (high >> 12) & 7),
                      values);
    }
}

static void block_iq1_m(const spk_block_iq1_m *block, float *values) {
    uint16_t scale = spk_iq1_m_scale(block->scales);
    for (int group = 0; group < 32; group++, values += 8) {
        int high = spk_nibble(block->high[group / 2], group % 2);
        int step = (block->scales[group / 8] >> (group / 2 % 4 * 3)) & 7;
        write_shifted(spk_iq1_grid[block->points[group] | (high & 7) << 8], high >> 3,
                      odd_scale(scale, step), values);
    }
}

static void block_iq2_xxs(const spk_block_iq2_xxs *block, float *values) {
    for (int group = 0; group < 32; group++, values += 8) {
        const uint8_t *run = block->runs[group / 4];
        uint32_t word = read_word(run + 4);
        write_signed(spk_iq2_xxs_grid[run[group % 4]], spk_iq_signs(word >> (group % 4 * 7)),
                     odd_scale(block->scale, (int)(word >> 28)) / 8, values);
    }
}

static void block_iq2_xs(const spk_block_iq2_xs *block, float *values) {
    for (int group = 0; group < 32; group++, values += 8) {
        uint32_t code = block->points[group];
        int step = spk_nibble(block->scales[group / 4], group / 2 % 2);
        write_signed(spk_iq2_xs_grid[code & 511], spk_iq_signs(code >> 9),
                     odd_scale(block->scale, step) / 8, values);
    }
}

static void block_iq2_s(const spk_block_iq2_s *block, float *values) {
    for (int group = 0; group < 32; group++, values += 8) {
        int index = block->points[group] | spk_bit_pair(block->high[group / 4], group % 4) << 8;
        int step = spk_nibble(block->scales[group / 4], group / 2 % 2);
        write_signed(spk_iq2_s_grid[index], block->signs[group], odd_scale(block->scale, step) / 8,
                     values);
    }
}

static void block_iq3_xxs(const spk_block_iq3_xxs *block, float *values) {
    for (int group = 0; group < 32; group++, values += 8) {
        uint32_t word = read_word(block->words[group / 4]);
        uint64_t first = spk_iq3_xxs_grid[block->points[2 * group]];
        uint64_t second = spk_iq3_xxs_grid[block->points[2 * group + 1]];
        write_signed(first | second << 32, spk_iq_signs(word >> (group % 4 * 7)),
                     odd_scale(block->scale, (int)(word >> 28)) / 4, values);
    }
}

static uint64_t iq3_s_point(const spk_block_iq3_s *block, int number) {
    return spk_iq3_s_grid[block->points[number] | spk_bit(block->high, number) << 8];
}

static void block_iq3_s(const spk_block_iq3_s *block, float *values) {
    for (int group = 0; group < 32; group++, values += 8) {
        int step = spk_nibble(block->scales[group / 8], group / 4 % 2);
        write_signed(iq3_s_point(block, 2 * group) | iq3_s_point(block, 2 * group + 1) << 32,
                     block->signs[group], odd_scale(block->scale, step), values);
    }
}

SPK_DEFINE_DECODER(iq1_s, 256)
SPK_DEFINE_DECODER(iq1_m, 256)
SPK_DEFINE_DECODER(iq2_xxs, 256)
SPK_DEFINE_DECODER(iq2_xs, 256)
SPK_DEFINE_DECODER(iq2_s, 256)
SPK_DEFINE_DECODER(iq3_xxs, 256)
SPK_DEFINE_DECODER(iq3_s, 256)
