/* The one body of every quantized format's kernels. A format adds only a function that unpacks a
 * run from a strip's block, and SPK_DEFINE_FORMAT. support/blocks.h has the layouts. */
#ifndef SPK_CPU_TUNED_FORMATS_BODY_H
#define SPK_CPU_TUNED_FORMATS_BODY_H

#include "cpu/tuned/formats/list.h"
#include "support/blocks.h"
#include "support/codebooks.h"

#ifndef SPK_PREFETCH_BYTES
#define SPK_PREFETCH_BYTES 2048 /* how far the reads run ahead of the arithmetic */
#endif

typedef void spk_unpack_function(const uint8_t *block, unsigned number, spk_weight_run *run);

/* Word `index` of each row's block, not counting a lone scale. */
SPK_INLINE spk_words spk_word(const uint8_t *block, unsigned index) {
    return spk_load_words(block + (size_t)index * SPK_VECTOR_BYTES);
}

/* The lone F16 scale, which follows so many words. */
SPK_INLINE spk_floats spk_lone_scale(const uint8_t *block, unsigned words) {
    return spk_load_f16(block + (size_t)words * SPK_VECTOR_BYTES);
}

/* `width` bits of each word, from bit `shift` on. */
SPK_INLINE spk_words spk_field(spk_words word, unsigned shift, unsigned width) {
    return (word >> shift) & ((1U << width) - 1);
}

/* The same of each byte, moved to its bit `place`. */
SPK_INLINE spk_words spk_byte_fields(spk_words word, unsigned shift, unsigned width,
                                     unsigned place) {
    spk_words moved = shift >= place ? word >> (shift - place) : word << (place - shift);
    return moved & ((((1U << width) - 1) << place) * 0x01010101U);
}

SPK_INLINE spk_words spk_nibbles(spk_words word, unsigned which) {
    return spk_byte_fields(word, 4 * which, 4, 0);
}

/* Spreads four bits of each word, its nibble `number`, into bytes of all ones or all zeros. */
SPK_INLINE spk_words spk_spread_bits(spk_words word, unsigned number) {
    spk_words own_byte = ((spk_words)spk_lane_numbers() % 4 * 4 + number / 2) * 0x01010101U;
    spk_words bits = (spk_words){0} + (0x08040201U << (number % 2 * 4));
    return (spk_words)((spk_bytes)(spk_shuffle(word, own_byte) & bits) == (spk_bytes)bits);
}

SPK_INLINE spk_words spk_add_to_bytes(spk_words word, uint8_t value) {
    return (spk_words)((spk_bytes)word + value);
}

/* A table of 16 bytes, for spk_shuffle. */
SPK_INLINE spk_words spk_table(const int8_t values[16]) {
    int8_t repeated[SPK_VECTOR_BYTES];
    SPK_UNROLL
    for (int start = 0; start < SPK_VECTOR_BYTES; start += 16) {
        memcpy(repeated + start, values, 16);
    }
    return spk_load_words(repeated);
}

SPK_INLINE spk_floats spk_times(spk_floats scale, spk_words steps) {
    return scale * spk_to_floats((spk_ints)steps);
}

/* Makes a run of the format's kind into one of the kind that spk_dot takes. */
SPK_INLINE void spk_make_native(spk_weight_run *run, spk_run_kind kind) {
    spk_run_kind native = spk_native_kind(kind);
    SPK_UNROLL
    for (int word = 0; word < SPK_RUN_WORDS; word++) {
        run->codes[word] = spk_add_to_bytes(run->codes[word], (uint8_t)(native.bias - kind.bias));
    }
    int shifted = native.bias ? 1 + kind.halves : 0;
    SPK_UNROLL
    for (int half = 0; half < shifted; half++) {
        spk_floats shift = run->scales[half] * -(float)native.bias;
        run->offsets[half] = kind.offsets ? run->offsets[half] + shift : shift;
    }
}

/* The constants of a format's kernels. */
typedef struct spk_format_shape {
    spk_unpack_function *unpack;
    spk_run_kind kind;
    size_t strip_bytes; /* of a block */
    unsigned runs;      /* in a block */
    unsigned unrolled;  /* how many of them are spelled out; grid formats gain nothing by it */
} spk_format_shape;

SPK_INLINE void spk_take_run(spk_format_shape shape, const uint8_t *block, unsigned number,
                             unsigned strip, spk_weight_run *run) {
    size_t share = spk_round_up(shape.strip_bytes / shape.runs, SPK_CACHE_LINE / 2);
    spk_prefetch(block + SPK_PREFETCH_BYTES + (number * SPK_STRIPS + strip) * share, share);
    shape.unpack(block + strip * shape.strip_bytes, number, run);
    spk_make_native(run, shape.kind);
}

SPK_INLINE void spk_multiply_body(spk_format_shape shape, const uint8_t *tile, size_t runs,
                                  const spk_input_run *input, float *results) {
    spk_floats totals[SPK_STRIPS] = {0};
    for (size_t done = 0; done < runs; done += shape.unrolled) {
        const uint8_t *block = tile + done / shape.runs * SPK_STRIPS * shape.strip_bytes;
        unsigned first = shape.unrolled == shape.runs ? 0 : (unsigned)done % shape.runs;
        SPK_UNROLL
        for (unsigned next = 0; next < shape.unrolled; next++) {
            SPK_UNROLL
            for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
                spk_weight_run run;
                spk_take_run(shape, block, first + next, strip, &run);
                totals[strip] = spk_add_run(totals[strip], &run, &input[done + next],
                                            spk_native_kind(shape.kind));
                SPK_FINISH(totals[strip]);
            }
        }
    }
    memcpy(results, totals, sizeof totals);
}

SPK_INLINE void spk_unpack_body(spk_format_shape shape, const uint8_t *restrict blocks, size_t runs,
                                spk_weight_run *restrict panel) {
    for (size_t done = 0; done < runs; done += shape.unrolled) {
        const uint8_t *block = blocks + done / shape.runs * SPK_STRIPS * shape.strip_bytes;
        unsigned first = shape.unrolled == shape.runs ? 0 : (unsigned)done % shape.runs;
        for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
            SPK_UNROLL
            for (unsigned next = 0; next < shape.unrolled; next++) {
                spk_take_run(shape, block, first + next, strip,
                             &panel[(done + next) * SPK_STRIPS + strip]);
            }
        }
    }
}

/* Defines spk_NAME_kernels from unpack_NAME. The last arguments initialize its spk_run_kind. */
#define SPK_DEFINE_FORMAT(name, block_runs, unrolled_runs, ...)                                    \
    SPK_INLINE spk_format_shape shape_of_##name(void) {                                            \
        return (spk_format_shape){unpack_##name,                                                   \
                                  {__VA_ARGS__},                                                   \
                                  SPK_LANES * sizeof(spk_block_##name),                            \
                                  block_runs,                                                      \
                                  unrolled_runs};                                                  \
    }                                                                                              \
    static void multiply_##name(const uint8_t *tile, size_t runs, const spk_input_run *input,      \
                                float *results) {                                                  \
        spk_multiply_body(shape_of_##name(), tile, runs, input, results);                          \
    }                                                                                              \
    static void unpack_panel_##name(const uint8_t *blocks, size_t runs, spk_weight_run *panel) {   \
        spk_unpack_body(shape_of_##name(), blocks, runs, panel);                                   \
    }                                                                                              \
    const spk_tile_kernels spk_##name##_kernels = {                                                \
        {__VA_ARGS__}, multiply_##name, unpack_panel_##name};

#endif
