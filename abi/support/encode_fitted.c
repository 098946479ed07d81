/* Encoders that search for each run's scale. The extremes of a run give a first guess. Codes are
 * rounded for a few scales around that, each is refitted to its codes by least squares, and the
 * best is kept. Large weights count for more, as they do in a model's results.
 *
 * A vector has one element of each of four runs, so nothing is summed across its lanes. */
#include "support/codecs.h"

#include <math.h>

#define LANES 4
#define MOST_RUN 32
#define ROUNDER 12582912.0F /* adding this leaves a small integer in the low bits */

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));

typedef struct runs {
    int length;
    floats values[MOST_RUN];
    floats importance[MOST_RUN];
    floats least; /* at most 0 */
    floats greatest;
    floats total;     /* of the importance */
    floats value_sum; /* with that weighting */
} runs;

/* A run is scale * code + offset, for codes from 0 to some top. */
typedef struct fit {
    floats scale;
    floats offset;
} fit;

static inline floats choose(ints mask, floats chosen, floats otherwise) {
    return (floats)((mask & (ints)chosen) | (~mask & (ints)otherwise));
}

static inline floats above_zero(floats value) {
    return (floats)((ints)value & (value > 0));
}

static inline floats quotient(floats a, floats b) {
    return (floats)((ints)(a / b) & (b != 0));
}

/* The nearest code, plus ROUNDER. A NaN gives 0. */
static inline floats shifted_code(floats value, float top) {
    return (top - above_zero(top - above_zero(value))) + ROUNDER;
}

static inline floats nearest_code(floats value, float top) {
    return shifted_code(value, top) - ROUNDER;
}

static inline void load_runs(const float *values, int length, runs *some) {
    floats squares = {0};
    some->length = length;
    some->least = some->greatest = some->total = some->value_sum = (floats){0};
    for (int i = 0; i < length; i++) {
        floats x = {values[i], values[length + i], values[2 * length + i], values[3 * length + i]};
        some->values[i] = x;
        squares += x * x;
        some->least = choose(x < some->least, x, some->least);
        some->greatest = choose(x > some->greatest, x, some->greatest);
    }
    floats unit = quotient((floats){0} + (float)length, squares);
    for (int i = 0; i < length; i++) {
        some->importance[i] = 3 + some->values[i] * some->values[i] * unit;
        some->total += some->importance[i];
        some->value_sum += some->importance[i] * some->values[i];
    }
}

/* The weighted sums of the codes, of their squares, and of their products with the values. */
typedef struct sums {
    floats codes;
    floats squares;
    floats products;
} sums;

static inline sums sum_codes(const runs *some, floats inverse, floats zero, float top) {
    sums all = {0};
    for (int i = 0; i < some->length; i++) {
        floats code = nearest_code(some->values[i] * inverse + zero, top);
        floats weighted = some->importance[i] * code;
        all.codes += weighted;
        all.squares += weighted * code;
        all.products += weighted * some->values[i];
    }
    return all;
}

/* The weighted squared error, less a constant of the run. */
static inline floats error_of(const runs *some, sums all, fit tried) {
    return tried.scale *
               (tried.scale * all.squares + 2 * (tried.offset * all.codes - all.products)) +
           tried.offset * (tried.offset * some->total - 2 * some->value_sum);
}

static inline void keep_better(fit tried, floats error, fit *best, floats *least_error) {
    ints better = error < *least_error;
    best->scale = choose(better, tried.scale, best->scale);
    best->offset = choose(better, tried.offset, best->offset);
    *least_error = choose(better, error, *least_error);
}

/* With an offset of at most 0. */
static inline fit fit_with_offset(const runs *some, float top) {
    /* How many steps the least value lies below code 0, and the greatest above the top one. */
    static const float beyond[][2] = {{0, 0},        {0.3F, 0.3F},  {0.45F, 0},    {0, 0.45F},
                                      {-0.3F, 0.2F}, {0.2F, -0.3F}, {-0.3F, -0.3F}};
    fit best = {0};
    floats least_error = (floats){0} + INFINITY;
    for (size_t i = 0; i < sizeof beyond / sizeof beyond[0]; i++) {
        floats inverse = quotient((floats){0} + (top + beyond[i][0] + beyond[i][1]),
                                  some->greatest - some->least);
        sums all = sum_codes(some, inverse, -some->least * inverse - beyond[i][0], top);
        /* Codes that are all alike do not tell the offset from the scale. */
        floats spread = some->total * all.squares - all.codes * all.codes;
        floats minimum = (all.codes * all.products - all.squares * some->value_sum) / spread;
        fit tried;
        tried.offset =
            choose(spread > 0.01F * some->total * some->total, -above_zero(minimum), some->least);
        tried.scale = above_zero(quotient(all.products - tried.offset * all.codes, all.squares));
        keep_better(tried, error_of(some, all, tried), &best, &least_error);
    }
    return best;
}

/* Zero is the code `middle`, and the value of the greatest size comes near code 0. */
static inline floats fit_around(const runs *some, float middle) {
    static const float beyond[] = {0, 0.35F, -0.4F, -0.8F, -1.3F};
    floats extreme = choose(some->greatest > -some->least, some->greatest, some->least);
    fit best = {0};
    floats least_error = (floats){0} + INFINITY;
    for (size_t i = 0; i < sizeof beyond / sizeof beyond[0]; i++) {
        floats inverse = quotient((floats){0} - (middle + beyond[i]), extreme);
        sums all = sum_codes(some, inverse, (floats){0} + middle, 2 * middle - 1);
        fit tried;
        tried.scale = quotient(all.products - middle * some->value_sum,
                               all.squares - middle * (2 * all.codes - middle * some->total));
        tried.offset = -middle * tried.scale;
        keep_better(tried, error_of(some, all, tried), &best, &least_error);
    }
    return best.scale;
}

/* The codes of the four runs, one run after another. */
static inline void round_runs(const runs *some, fit stored, float top, uint8_t *codes) {
    floats inverse = quotient((floats){0} + 1, stored.scale);
    floats zero = -stored.offset * inverse;
    for (int i = 0; i < some->length; i++) {
        ints code = (ints)shifted_code(some->values[i] * inverse + zero, top);
        for (int lane = 0; lane < LANES; lane++) {
            codes[lane * some->length + i] = (uint8_t)code[lane];
        }
    }
}

/* A block that holds an infinity or a NaN gets a NaN for its scale, so that it shows. */
static inline uint16_t stored_scale(float scale, const float *values, int count) {
    uint32_t carries = 0;
    for (int i = 0; i < count; i++) {
        carries |= (spk_float_to_bits(values[i]) & 0x7F800000) + 0x00800000;
    }
    return spk_float_to_half(carries >> 31 ? NAN : scale);
}

/* The one of the greatest size. */
static inline float extreme_of(const floats *vectors, int count) {
    float extreme = 0;
    for (int i = 0; i < count * LANES; i++) {
        float value = vectors[i / LANES][i % LANES];
        extreme = fabsf(value) > fabsf(extreme) ? value : extreme;
    }
    return extreme;
}

/* A scale and a minimum are stored as multiples of their block's. Each may be rounded either way,
 * and `steps` becomes the best of the four. */
static inline void choose_steps(const runs *some, fit wanted, float scale, float minimum,
                                fit *steps) {
    floats scales = quotient(wanted.scale, (floats){0} + scale) - 0.5F;
    floats minimums = quotient(-wanted.offset, (floats){0} + minimum) - 0.5F;
    floats least_error = (floats){0} + INFINITY;
    *steps = (fit){0};
    for (int way = 0; way < 4; way++) {
        fit rounded = {nearest_code(scales + (float)(way & 1), 63),
                       nearest_code(minimums + (float)(way >> 1), 63)};
        fit tried = {rounded.scale * scale, -rounded.offset * minimum};
        floats inverse = quotient((floats){0} + 1, tried.scale);
        sums all = sum_codes(some, inverse, -tried.offset * inverse, 15);
        keep_better(rounded, error_of(some, all, tried), steps, &least_error);
    }
}

static void encode_q4_k(const float *values, spk_block_q4_k *block) {
    runs halves[2];
    floats scales[2];
    floats offsets[2];
    for (int half = 0; half < 2; half++) {
        load_runs(values + 128 * half, 32, &halves[half]);
        fit best = fit_with_offset(&halves[half], 15);
        scales[half] = best.scale;
        offsets[half] = best.offset;
    }
    block->scale = stored_scale(extreme_of(scales, 2) / 63, values, 256);
    block->minimum = spk_float_to_half(-extreme_of(offsets, 2) / 63);
    float scale = spk_half_to_float(block->scale);
    float minimum = spk_half_to_float(block->minimum);
    uint8_t codes[256];
    ints steps[2][2];
    for (int half = 0; half < 2; half++) {
        fit chosen;
        choose_steps(&halves[half], (fit){scales[half], offsets[half]}, scale, minimum, &chosen);
        round_runs(&halves[half], (fit){chosen.scale * scale, -chosen.offset * minimum}, 15,
                   codes + 128 * half);
        steps[half][0] = __builtin_convertvector(chosen.scale, ints);
        steps[half][1] = __builtin_convertvector(chosen.offset, ints);
    }
    for (int i = 0; i < LANES; i++) {
        block->scales[i] = (uint8_t)(steps[0][0][i] | steps[1][0][i] >> 4 << 6);
        block->scales[4 + i] = (uint8_t)(steps[0][1][i] | steps[1][1][i] >> 4 << 6);
        block->scales[8 + i] = (uint8_t)((steps[1][0][i] & 15) | steps[1][1][i] << 4);
    }
    for (int pair = 0; pair < 4; pair++) {
        for (int i = 0; i < 32; i++) {
            block->quants[32 * pair + i] =
                (uint8_t)(codes[64 * pair + i] | codes[64 * pair + 32 + i] << 4);
        }
    }
}

static void encode_q6_k(const float *values, spk_block_q6_k *block) {
    runs quarters[4];
    floats scales[4];
    for (int quarter = 0; quarter < 4; quarter++) {
        load_runs(values + 64 * quarter, 16, &quarters[quarter]);
        scales[quarter] = fit_around(&quarters[quarter], 32);
    }
    block->scale = stored_scale(extreme_of(scales, 4) / -128, values, 256);
    floats scale = (floats){0} + spk_half_to_float(block->scale);
    uint8_t codes[256];
    for (int quarter = 0; quarter < 4; quarter++) {
        floats steps = nearest_code(quotient(scales[quarter], scale) + 128, 255) - 128;
        round_runs(&quarters[quarter], (fit){steps * scale, -32 * steps * scale}, 63,
                   codes + 64 * quarter);
        for (int i = 0; i < LANES; i++) {
            block->scales[LANES * quarter + i] = (int8_t)steps[i];
        }
    }
    for (int half = 0; half < 2; half++) {
        const uint8_t *own = codes + 128 * half;
        for (int i = 0; i < 64; i++) {
            block->quants[64 * half + i] = (uint8_t)((own[i] & 15) | own[64 + i] << 4);
        }
        for (int i = 0; i < 32; i++) {
            block->high[32 * half + i] = (uint8_t)(own[i] >> 4 | own[32 + i] >> 4 << 2 |
                                                   own[64 + i] >> 4 << 4 | own[96 + i] >> 4 << 6);
        }
    }
}

static void encode_four_q5_0(const float *values, spk_block_q5_0 blocks[LANES]) {
    runs some;
    load_runs(values, 32, &some);
    floats scales = fit_around(&some, 16);
    for (int lane = 0; lane < LANES; lane++) {
        blocks[lane] =
            (spk_block_q5_0){.scale = stored_scale(scales[lane], values + 32 * lane, 32)};
        scales[lane] = spk_half_to_float(blocks[lane].scale);
    }
    uint8_t codes[LANES * 32];
    round_runs(&some, (fit){scales, -16 * scales}, 31, codes);
    for (int lane = 0; lane < LANES; lane++) {
        const uint8_t *own = codes + 32 * lane;
        for (int i = 0; i < 16; i++) {
            blocks[lane].quants[i] = (uint8_t)((own[i] & 15) | own[16 + i] << 4);
        }
        for (int i = 0; i < 32; i++) {
            blocks[lane].high[i / 8] |= (uint8_t)(own[i] >> 4 << i % 8);
        }
    }
}

void spk_encode_q4_k(const float *values, void *blocks, size_t count) {
    for (size_t number = 0; number < count / 256; number++) {
        spk_block_q4_k block;
        encode_q4_k(values + 256 * number, &block);
        memcpy((char *)blocks + number * sizeof block, &block, sizeof block);
    }
}

void spk_encode_q6_k(const float *values, void *blocks, size_t count) {
    for (size_t number = 0; number < count / 256; number++) {
        spk_block_q6_k block;
        encode_q6_k(values + 256 * number, &block);
        memcpy((char *)blocks + number * sizeof block, &block, sizeof block);
    }
}

void spk_encode_q5_0(const float *values, void *blocks, size_t count) {
    for (size_t number = 0; number < count / 32; number += LANES) {
        size_t some = count / 32 - number < LANES ? count / 32 - number : LANES;
        float padded[LANES * 32] = {0};
        spk_block_q5_0 four[LANES];
        memcpy(padded, values + 32 * number, some * 32 * sizeof *values);
        encode_four_q5_0(padded, four);
        memcpy((char *)blocks + number * sizeof four[0], four, some * sizeof four[0]);
    }
}
