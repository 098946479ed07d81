/* Vector arithmetic for any instruction set. The plugin's isa.h supplies:
 *
 *   SPK_LANES, SPK_REGISTERS      32-bit lanes in a vector, and vector registers
 *   SPK_STRIPS                    strips of weights that share one pass over an input
 *   SPK_TOKENS                    inputs whose products are under way at once, to hide latency
 *   spk_splat, spk_fma            a float in every lane; a * b + c, rounded once
 *   spk_max, spk_round            either operand if one is NaN; to the nearest integer
 *   spk_sum_lanes, spk_max_lane   across a vector, in a fixed order
 *   spk_any                       whether a comparison held in any lane
 *   spk_lane_bits                 the lanes in which it held, as a bit each
 *   spk_load_f16, spk_load_u16, spk_load_i8, spk_store_f16    narrow elements, one a lane
 *   spk_load_e4m3                 32 of those, over SPK_E4M3_OVER_HALF
 *   spk_low_f16                   the F16 in the low half of each word
 *   spk_store_codes               sixteen small integers, as bytes
 *   spk_shuffle                   bytes picked by index, within each 16
 *   spk_set_fifth_bits            adds 16 to each four-bit code whose byte has a given bit set
 *   spk_turn_words                four words of each lane's row, as a vector for each word
 *   spk_gather                    words of a table, by a byte of each word in memory
 *   spk_gather_pairs              pairs of words of a table, by the lanes of a vector
 *
 * and, for the products of quantized weights (types.h):
 *
 *   spk_native_kind               the kind of span that it takes in place of a format's
 *   SPK_EACH_NATIVE_KIND          all such kinds, as (span, part, bits, offsets)
 *   spk_step                      one of a word's four steps, as spk_dot_word takes it
 *   spk_dot_word, spk_dot_total   adds the products of four columns; the sum of a span's
 *   spk_offset_steps              a word's four offset steps, as spk_dot_sums takes them
 *   spk_store_sums                the sums of four parts of an input, likewise, in eight bytes
 *   spk_dot_sums, spk_sums_total  adds the products of those two; the sum of a span's
 */
#ifndef SPK_CPU_TUNED_VECTOR_H
#define SPK_CPU_TUNED_VECTOR_H

#include "isa.h"

#include <stddef.h>

#define SPK_CACHE_LINE 64

SPK_INLINE spk_floats spk_load(const float *source) {
    spk_floats value;
    memcpy(&value, source, sizeof value);
    return value;
}

SPK_INLINE spk_words spk_load_words(const void *source) {
    spk_words value;
    memcpy(&value, source, sizeof value);
    return value;
}

SPK_INLINE void spk_store(float *target, spk_floats value) {
    memcpy(target, &value, sizeof value);
}

/* These two stop short where fewer than a vector's elements are `left`. Missing lanes are zero. */
SPK_INLINE spk_floats spk_load_some(const float *source, size_t left) {
    if (__builtin_expect(left >= SPK_LANES, 1)) {
        return spk_load(source);
    }
    float lanes[SPK_LANES] = {0};
    memcpy(lanes, source, left * sizeof *source);
    return spk_load(lanes);
}

SPK_INLINE void spk_store_some(float *target, spk_floats value, size_t left) {
    if (__builtin_expect(left >= SPK_LANES, 1)) {
        spk_store(target, value);
        return;
    }
    float lanes[SPK_LANES];
    spk_store(lanes, value);
    memcpy(target, lanes, left * sizeof *target);
}

SPK_INLINE spk_floats spk_to_floats(spk_ints value) {
    return __builtin_convertvector(value, spk_floats);
}

SPK_INLINE spk_floats spk_abs(spk_floats value) {
    return (spk_floats)((spk_ints)value & INT32_MAX);
}

/* `mask` is the result of a comparison. */
SPK_INLINE spk_floats spk_select(spk_ints mask, spk_floats chosen, spk_floats otherwise) {
    return (spk_floats)((mask & (spk_ints)chosen) | (~mask & (spk_ints)otherwise));
}

SPK_INLINE spk_ints spk_lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (spk_ints)spk_load_words(numbers);
}

/* On x86 it asks only for the second level. A request for the first holds one of that cache's few
 * miss buffers until memory has answered, and on Zen 4 those then bound the speed of decoding. */
#ifdef __x86_64__
#define SPK_PREFETCH_LOCALITY 2
#else
#define SPK_PREFETCH_LOCALITY 3
#endif

SPK_INLINE void spk_prefetch(const uint8_t *start, size_t bytes) {
    SPK_UNROLL
    for (size_t line = 0; line < bytes; line += SPK_CACHE_LINE) {
        __builtin_prefetch(start + line, 0, SPK_PREFETCH_LOCALITY);
    }
}

/* Within 3 parts in ten million. It gives exactly 1 for 0, 0 below -87, and NaN for NaN. */
SPK_INLINE spk_floats spk_exp(spk_floats x) {
    spk_floats limited = spk_select(x > 88.0F, spk_splat(88.0F), x);
    spk_ints power = spk_round(limited * 1.44269504F);
    spk_floats rest = spk_fma(spk_to_floats(power), spk_splat(-0.693359375F), limited);
    rest = spk_fma(spk_to_floats(power), spk_splat(2.12194440e-4F), rest);
    spk_floats series = spk_fma(spk_splat(1.0F / 720), rest, spk_splat(1.0F / 120));
    series = spk_fma(series, rest, spk_splat(1.0F / 24));
    series = spk_fma(series, rest, spk_splat(1.0F / 6));
    series = spk_fma(series, rest, spk_splat(0.5F));
    series = spk_fma(series, rest, spk_splat(1.0F));
    series = spk_fma(series, rest, spk_splat(1.0F));
    spk_floats result = series * (spk_floats)(((spk_words)power + 127) << 23);
    return (spk_floats)((spk_ints)result & ~(x < -87.0F));
}

/* x * sigmoid(x) for SiLU, or sigmoid(x) alone. */
SPK_INLINE spk_floats spk_activate(spk_floats x, bool silu) {
    return (silu ? x : spk_splat(1.0F)) / (1.0F + spk_exp(-x));
}

/* Rounds a multiple of 16 values to bytes, and gives their scale: NaN if any is not finite. `sums`,
 * unless it is NULL, gets the sum of each 16 bytes. */
SPK_INLINE float spk_round_to_bytes(const float *values, int count, int8_t *codes, int32_t *sums) {
    spk_floats greatest = {0};
    spk_ints unbounded = {0};
    for (int at = 0; at < count; at += SPK_LANES) {
        spk_floats size = spk_abs(spk_load(values + at));
        greatest = spk_max(greatest, size);
        unbounded |= (spk_ints)size >= 0x7F800000;
    }
    float scale = spk_any(unbounded) ? __builtin_nanf("") : spk_max_lane(greatest) * (1.0F / 127);
    spk_floats inverse = spk_splat(scale > 1e-37F ? 1.0F / scale : 0.0F);
    spk_ints usable = inverse > 0.0F; /* keeps NaN out of the integers */
    SPK_KEEP_LOOP
    for (int start = 0; start < count; start += 16) {
        spk_ints rounded[16 / SPK_LANES];
        spk_ints sum = {0};
        SPK_UNROLL
        for (int vector = 0; vector < 16 / SPK_LANES; vector++) {
            rounded[vector] =
                spk_round(spk_load(values + start + vector * SPK_LANES) * inverse) & usable;
            sum += rounded[vector];
        }
        spk_store_codes(codes + start, rounded);
        if (sums) {
            sums[start / 16] = (int32_t)spk_sum_lanes(spk_to_floats(sum));
        }
    }
    return scale;
}

#endif
