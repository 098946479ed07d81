/* SplitMix64, and blocks of random bytes whose scales are then set to sane values. */
#include "tools/conformance/random.h"

#include "loader/base/array.h"
#include "support/blocks.h"

#include <sparkplug/ops.h>

#include <math.h>

uint64_t spk_dice_bits(spk_dice *dice) {
    uint64_t bits = dice->state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

uint32_t spk_dice_between(spk_dice *dice, uint32_t least, uint32_t most) {
    return least + (uint32_t)(spk_dice_bits(dice) % ((uint64_t)most - least + 1));
}

bool spk_dice_one_in(spk_dice *dice, uint32_t count) {
    return spk_dice_between(dice, 1, count) == 1;
}

float spk_dice_uniform(spk_dice *dice) {
    return (float)(spk_dice_bits(dice) >> 40) / 16777216.0F;
}

float spk_dice_normal(spk_dice *dice) {
    uint64_t bits = spk_dice_bits(dice);
    uint64_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return ((float)sum - 131070.0F) / 37837.2F;
}

void spk_dice_order(spk_dice *dice, int32_t *order, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        uint32_t other = spk_dice_between(dice, 0, index);
        order[index] = (int32_t)index;
        order[index] = order[other];
        order[other] = (int32_t)index;
    }
}

/* Where a type's F16 scale lies. In these, a second F16 may follow, which centres the weights when
 * it is `second` times the scale. Every other type starts with its scale, or has none in F16. */
static const struct {
    uint32_t offset;
    float second;
} scale_places[SPK_TYPE_Q2_0 + 1] = {
    [SPK_TYPE_Q4_1] = {0, -7.5F},
    [SPK_TYPE_Q5_1] = {0, -15.5F},
    [SPK_TYPE_Q2_K] = {offsetof(spk_block_q2_k, scale), 1.5F},
    [SPK_TYPE_Q3_K] = {offsetof(spk_block_q3_k, scale), 0},
    [SPK_TYPE_Q4_K] = {0, 7.5F},
    [SPK_TYPE_Q5_K] = {0, 15.5F},
    [SPK_TYPE_Q6_K] = {offsetof(spk_block_q6_k, scale), 0},
};

static void store_half(uint8_t *place, float value) {
    uint16_t half = spk_float_to_half(value);
    memcpy(place, &half, sizeof half);
}

static uint8_t nvfp4_code(float scale) {
    uint8_t code = 1;
    while (code < 0x7E && spk_nvfp4_scale(code) < scale) {
        code++;
    }
    return code;
}

static float near(spk_dice *dice, float value) {
    return value * (0.75F + spk_dice_uniform(dice) / 2);
}

static void set_scale(spk_dice *dice, uint32_t type, float scale, uint8_t *block) {
    float signed_scale = near(dice, spk_dice_one_in(dice, 2) ? scale : -scale);
    if (type == SPK_TYPE_MXFP4) {
        block[0] = (uint8_t)(128 + lrintf(log2f(fabsf(signed_scale))));
    } else if (type == SPK_TYPE_MXFP8) {
        block[0] = (uint8_t)(127 + lrintf(log2f(fabsf(signed_scale))));
    } else if (type == SPK_TYPE_F8_BLOCK || type == SPK_TYPE_F8_G128) {
        memcpy(block, &signed_scale, sizeof signed_scale);
    } else if (spk_type_feature(type) == SPK_FEATURE_INT4) {
        spk_int4_head head = spk_int4_head_of(signed_scale, spk_dice_between(dice, 0, 16));
        memcpy(block, &head, sizeof head);
    } else if (type == SPK_TYPE_NVFP4) {
        for (int run = 0; run < 4; run++) {
            block[run] = nvfp4_code(near(dice, scale));
        }
    } else if (type == SPK_TYPE_IQ1_M) {
        for (size_t part = 0; part < 4; part++) {
            uint8_t *top = block + offsetof(spk_block_iq1_m, scales) + 2 * part + 1;
            *top = (uint8_t)((*top & 15) | spk_float_to_half(signed_scale) >> (4 * part) << 4);
        }
    } else {
        store_half(block + scale_places[type].offset, signed_scale);
        if (scale_places[type].second != 0) {
            store_half(block + scale_places[type].offset + 2,
                       near(dice, signed_scale * scale_places[type].second));
        }
    }
}

static void make_block(spk_dice *dice, const spk_format *format, float scale, uint8_t *block) {
    uint8_t bytes[256];
    for (size_t at = 0; at < format->block_bytes; at += 8) {
        uint64_t bits = spk_dice_bits(dice);
        memcpy(bytes + at, &bits, sizeof bits);
    }
    memcpy(block, bytes, format->block_bytes);
    bool fp8 = spk_type_feature(format->type) == SPK_FEATURE_FP8;
    for (size_t at = 0; fp8 && at < format->block_bytes; at++) {
        block[at] &= block[at] % 128 == 127 ? 0xFE : 0xFF; /* no quantizer writes a NaN */
    }
    set_scale(dice, format->type, scale, block);
}

/* The root mean square of blocks whose scale is about 1. */
static float natural_size(spk_dice *dice, const spk_format *format) {
    enum {
        SAMPLES = 32
    };
    float squares = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        uint8_t block[256] = {0};
        float values[256];
        make_block(dice, format, 1, block);
        format->decode(block, values, format->block_elements);
        for (uint32_t index = 0; index < format->block_elements; index++) {
            squares += values[index] * values[index];
        }
    }
    return sqrtf(squares / (float)(SAMPLES * format->block_elements));
}

/* The least code that is at least as great. */
static uint8_t e4m3_code(float value) {
    unsigned code = 0;
    for (unsigned step = 64; step > 0; step /= 2) {
        code += spk_e4m3_to_float((uint8_t)(code + step - 1)) < fabsf(value) ? step : 0;
    }
    return (uint8_t)(SPK_MIN(code, 0x7EU) | (value < 0 ? 0x80 : 0));
}

void spk_dice_weights(spk_dice *dice, const spk_format *format, float deviation, void *blocks,
                      size_t count) {
    uint8_t *bytes = blocks;
    if (format->block_elements > 1) {
        float scale = deviation / natural_size(dice, format);
        for (size_t block = 0; block < count / format->block_elements; block++) {
            make_block(dice, format, scale, bytes + block * format->block_bytes);
        }
        return;
    }
    if (format->type == SPK_TYPE_F8_E4M3) {
        for (size_t index = 0; index < count; index++) {
            bytes[index] = e4m3_code(deviation * spk_dice_normal(dice));
        }
        return;
    }
    float values[256];
    for (size_t done = 0; done < count; done += SPK_COUNT(values)) {
        size_t length = SPK_MIN(SPK_COUNT(values), count - done);
        for (size_t index = 0; index < length; index++) {
            values[index] = deviation * spk_dice_normal(dice);
        }
        format->encode(values, bytes + done * format->block_bytes, length);
    }
}
