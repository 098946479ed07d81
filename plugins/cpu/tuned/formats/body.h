/* The one body of every quantized format's kernels. A format adds only two functions, which take
 * codes and factors from a strip's block, and SPK_DEFINE_FORMAT. support/blocks.h has the layouts.
 */
#ifndef SPK_CPU_TUNED_FORMATS_BODY_H
#define SPK_CPU_TUNED_FORMATS_BODY_H

#include "cpu/tuned/formats/fields.h"
#include "cpu/tuned/formats/list.h"
#include "cpu/tuned/span.h"
#include "support/blocks.h"
#include "support/codebooks.h"

/* A span's factors (types.h) as the format has them. Steps are signed bytes, four to a word. */
typedef struct spk_factors {
    spk_floats scale;
    spk_floats offset;
    spk_words steps[SPK_MOST_PARTS / 4];
    spk_words offset_steps[SPK_MOST_PARTS / 4];
} spk_factors;

/* Gives them for span `number` of the block. */
typedef void spk_factors_function(const uint8_t *block, unsigned number, spk_factors *factors);

/* The constants of a format's kernels. */
typedef struct spk_shape {
    spk_source source;
    spk_factors_function *factors;
    unsigned columns;   /* of a block */
    size_t block_bytes; /* for a whole strip */
} spk_shape;

SPK_INLINE spk_shape spk_shape_of(spk_source source, spk_factors_function *factors,
                                  unsigned columns, size_t row_block_bytes) {
    size_t block_bytes = SPK_LANES * row_block_bytes;
    source.shift = (uint8_t)(spk_native_kind(source.kind).bias - source.kind.bias);
    source.run_bytes = block_bytes / (columns / spk_run_columns(source.kind));
    return (spk_shape){source, factors, columns, block_bytes};
}

/* Where the instruction set keeps a bias on the codes, that becomes an offset. */
SPK_INLINE void spk_take_span(spk_shape shape, const uint8_t *block, unsigned number,
                              spk_span *span) {
    spk_span_kind kind = shape.source.kind;
    spk_span_kind native = spk_native_kind(kind);
    spk_factors factors;
    shape.factors(block, number, &factors);
    span->scale = factors.scale;
    if (native.offsets) {
        span->offset = kind.offsets ? factors.offset : factors.scale * -(float)native.bias;
    }
    int parts = kind.span == SPK_LONG_SPAN ? kind.span / kind.part : 0;
    SPK_UNROLL
    for (int part = 0; part < parts; part++) {
        span->steps[part] = spk_step(factors.steps[part / 4], part % 4);
        if (native.offsets && part % 4 == 0) {
            spk_offset_steps((kind.offsets ? factors.offset_steps : factors.steps)[part / 4],
                             span->offset_steps[part / 4]);
        }
    }
}

SPK_INLINE void spk_multiply_body(spk_shape shape, const uint8_t *tile, size_t strip_bytes,
                                  const int8_t *input, unsigned tokens, spk_floats *results) {
    spk_span_kind kind = shape.source.kind;
    unsigned count = shape.columns / (unsigned)kind.span;
    spk_floats totals[SPK_MOST_DIRECT * SPK_STRIPS] = {0};
    for (size_t at = 0; at < strip_bytes; at += shape.block_bytes) {
        spk_place place = {
            tile + at,
            strip_bytes,
            {spk_due_after(tile, strip_bytes, at, shape.block_bytes), strip_bytes, 0}};
        SPK_UNROLL
        for (unsigned number = 0; number < count; number++) {
            spk_span spans[SPK_STRIPS];
            SPK_UNROLL
            for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
                spk_take_span(shape, place.block + strip * strip_bytes, number, &spans[strip]);
            }
            if (kind.span == SPK_LONG_SPAN) {
                __asm__("" : "+m"(spans)); /* too many for the registers, which the sums need */
            }
            spk_add_span(shape.source, place, number, spans, input, tokens, totals);
            input += tokens * spk_input_bytes(kind.span);
        }
    }
    SPK_UNROLL
    for (size_t at = 0; at < (size_t)tokens * SPK_STRIPS; at++) {
        results[at] = totals[at];
    }
}

SPK_INLINE spk_ints spk_signed_byte(spk_words word, unsigned which) {
    return (spk_ints)(word << (24 - 8 * which)) >> 24;
}

SPK_INLINE spk_floats spk_step_of(const spk_words *steps, unsigned part) {
    return spk_to_floats(spk_signed_byte(steps[part / 4], part % 4));
}

/* The weights in one column of a strip's block, given the factors of its span. */
SPK_INLINE spk_floats spk_column_of(spk_shape shape, const uint8_t *block, unsigned column,
                                    const spk_factors *factors) {
    spk_span_kind kind = shape.source.kind;
    unsigned word = column % spk_run_columns(kind) / 4;
    unsigned within = word % shape.source.words;
    spk_words codes[2];
    shape.source.codes(block, column / spk_run_columns(kind), word - within, codes);
    spk_floats code = spk_to_floats(spk_signed_byte(codes[within], column % 4) - kind.bias);
    unsigned part = column / (unsigned)kind.part;
    if (kind.span == SPK_LONG_SPAN) {
        code *= spk_step_of(factors->steps, part);
    }
    if (!kind.offsets) {
        return code * factors->scale;
    }
    return spk_fma(code, factors->scale,
                   kind.span == SPK_LONG_SPAN
                       ? factors->offset * spk_step_of(factors->offset_steps, part)
                       : factors->offset);
}

/* A long span often has several outliers, which share the unpacking of its factors. */
SPK_INLINE void spk_outliers_body(spk_shape shape, const uint8_t *tile, size_t strip_bytes,
                                  const spk_outlier *next, spk_floats *totals) {
    unsigned span = (unsigned)shape.source.kind.span;
    while (next->column != SPK_NO_COLUMN) {
        const uint8_t *block = tile + next->column / shape.columns * shape.block_bytes;
        uint32_t last = next->column | (span - 1);
        spk_factors factors[SPK_STRIPS];
        SPK_UNROLL
        for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
            shape.factors(block + strip * strip_bytes, next->column % shape.columns / span,
                          &factors[strip]);
        }
        do {
            spk_floats weights[SPK_STRIPS];
            SPK_UNROLL
            for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
                weights[strip] = spk_column_of(shape, block + strip * strip_bytes,
                                               next->column % shape.columns, &factors[strip]);
            }
            next = spk_add_column(weights, next, totals);
        } while (span == SPK_LONG_SPAN && next->column <= last);
    }
}

/* A bias becomes an offset, as in spk_take_span. These products are exact, so a weight from a panel
 * has the bits that spk_column_of gives. */
SPK_INLINE void spk_unpack_parts(spk_shape shape, const uint8_t *block, size_t strip,
                                 spk_panel *panel) {
    spk_span_kind kind = shape.source.kind;
    spk_span_kind native = spk_native_kind(kind);
    spk_factors factors;
    shape.factors(block, 0, &factors);
    SPK_UNROLL
    for (unsigned part = 0; part < SPK_LONG_SPAN / (unsigned)kind.part; part++) {
        spk_part *own = &panel->parts[part][strip];
        own->scale = factors.scale * spk_step_of(factors.steps, part);
        if (native.offsets) {
            own->offset = kind.offsets ? factors.offset * spk_step_of(factors.offset_steps, part)
                                       : own->scale * -(float)native.bias;
        }
    }
}

SPK_INLINE void spk_unpack_codes(spk_shape shape, const uint8_t *block, spk_words *codes) {
    spk_source source = shape.source;
    unsigned words = spk_run_columns(source.kind) / 4;
    SPK_KEEP_LOOP
    for (unsigned done = 0; done < shape.columns / 4 / words; done += source.unrolled) {
        SPK_UNROLL
        for (unsigned next = 0; next < source.unrolled; next++) {
            SPK_FORGET(block);
            SPK_UNROLL
            for (unsigned word = 0; word < words; word += source.words) {
                spk_take_codes(source, block, done + next, word,
                               codes + (size_t)(done + next) * words + word);
            }
        }
    }
}

SPK_INLINE void spk_unpack_body(spk_shape shape, const uint8_t *tile, size_t strip_bytes,
                                size_t first, size_t columns, spk_panel *panel) {
    unsigned span = (unsigned)shape.source.kind.span;
    unsigned count = shape.columns / span;
    size_t at = first / shape.columns * shape.block_bytes;
    size_t panel_bytes = SPK_PANEL_COLUMNS / shape.columns * shape.block_bytes;
    panel->due = (spk_due){spk_due_after(tile, strip_bytes, at, panel_bytes), strip_bytes,
                           shape.source.run_bytes};
    for (size_t done = 0; done < columns; done += shape.columns, at += shape.block_bytes) {
        for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
            SPK_FORGET(strip);
            const uint8_t *block = tile + strip * strip_bytes + at;
            SPK_UNROLL
            for (unsigned number = 0; number < count; number++) {
                spk_take_span(shape, block, number, &panel->spans[done / span + number][strip]);
            }
            if (span == SPK_LONG_SPAN) {
                spk_unpack_parts(shape, block, strip, panel);
            }
            spk_unpack_codes(shape, block, &panel->codes[strip][done / 4]);
        }
    }
}

/* A kernel for so many inputs, with so many runs spelled out. */
#define SPK_DEFINE_DIRECT(name, tokens, runs)                                                      \
    static void multiply_##name##_by_##tokens(const uint8_t *tile, size_t strip_bytes,             \
                                              const int8_t *inputs, spk_floats *results) {         \
        spk_shape shape = name##_shape();                                                          \
        shape.source.unrolled = runs;                                                              \
        spk_multiply_body(shape, tile, strip_bytes, inputs, tokens, results);                      \
    }

/* Defines a format's kernels from NAME_codes and NAME_factors, for blocks of so many columns.
 * `words` and `unrolled` are as in spk_source, and the last arguments initialize an spk_span_kind.
 * No format has both a bias and offsets. */
#define SPK_DEFINE_KERNELS(name, columns, words, unrolled, ...)                                    \
    SPK_INLINE spk_shape name##_shape(void) {                                                      \
        spk_source source = {name##_codes, {__VA_ARGS__}, 0, words, unrolled, 0};                  \
        return spk_shape_of(source, name##_factors, columns, sizeof(spk_block_##name));            \
    }                                                                                              \
    static void add_outliers_##name(const uint8_t *tile, size_t strip_bytes,                       \
                                    const spk_outlier *outliers, spk_floats *totals) {             \
        spk_outliers_body(name##_shape(), tile, strip_bytes, outliers, totals);                    \
    }                                                                                              \
    static void unpack_##name(const uint8_t *tile, size_t strip_bytes, size_t first, size_t count, \
                              spk_panel *panel) {                                                  \
        spk_unpack_body(name##_shape(), tile, strip_bytes, first, count, panel);                   \
    }                                                                                              \
    SPK_DEFINE_DIRECT(name, 1, unrolled)

/* Likewise, with spk_NAME_kernels. */
#define SPK_DEFINE_FORMAT(name, columns, words, unrolled, ...)                                     \
    SPK_DEFINE_KERNELS(name, columns, words, unrolled, __VA_ARGS__)                                \
    const spk_tile_kernels spk_##name##_kernels = {                                                \
        {__VA_ARGS__}, {multiply_##name##_by_1}, add_outliers_##name, unpack_##name};

/* Likewise, for the formats that most files are made of: a few inputs, as in speculation or in
 * parallel streams, also go without a panel. Their loop takes `runs` runs a turn. */
#define SPK_DEFINE_COMMON_FORMAT(name, columns, unrolled, runs, ...)                               \
    SPK_DEFINE_KERNELS(name, columns, 1, unrolled, __VA_ARGS__)                                    \
    SPK_DEFINE_DIRECT(name, 2, runs)                                                               \
    SPK_DEFINE_DIRECT(name, 3, runs)                                                               \
    SPK_DEFINE_DIRECT(name, 4, runs)                                                               \
    const spk_tile_kernels spk_##name##_kernels = {                                                \
        {__VA_ARGS__},                                                                             \
        {multiply_##name##_by_1, multiply_##name##_by_2, multiply_##name##_by_3,                   \
         multiply_##name##_by_4},                                                                  \
        add_outliers_##name,                                                                       \
        unpack_##name};

/* The heads of a format's two functions. Not every format needs every argument. */
#define SPK_CODES(name)                                                                            \
    SPK_INLINE void name##_codes(const uint8_t *block, __attribute__((unused)) unsigned run,       \
                                 unsigned word, spk_words *codes)
#define SPK_FACTORS(name)                                                                          \
    SPK_INLINE void name##_factors(const uint8_t *block, __attribute__((unused)) unsigned number,  \
                                   spk_factors *factors)

#endif
