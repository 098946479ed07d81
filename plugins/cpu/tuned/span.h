/* The one inner loop of all quantized matmuls: a span of a tile times a span of a few inputs.
 * Whether the weights come from their blocks or from a panel, and however many inputs there are,
 * each product is rounded in just these steps. That is what makes them row-invariant. */
#ifndef SPK_CPU_TUNED_SPAN_H
#define SPK_CPU_TUNED_SPAN_H

#include "cpu/tuned/tiles.h"

#define SPK_PREFETCH_BYTES 1024 /* how far the reads of a strip run ahead of the arithmetic */

/* What is due while the piece `at` bytes into a tile's strips is worked on: in those strips, or in
 * the next tile's. A piece is not read in order, so the whole of the next one must be on its way.
 */
SPK_INLINE const uint8_t *spk_due_after(const uint8_t *tile, size_t strip_bytes, size_t at,
                                        size_t piece_bytes) {
    at += piece_bytes + (piece_bytes > SPK_PREFETCH_BYTES ? piece_bytes : SPK_PREFETCH_BYTES);
    return tile + at + (at < strip_bytes ? 0 : (SPK_STRIPS - 1) * strip_bytes);
}

/* A run is 32 columns, or a shorter span. */
SPK_INLINE unsigned spk_run_columns(spk_span_kind kind) {
    return kind.span < 32 ? (unsigned)kind.span : 32;
}

/* Gives the codes of a strip's block from this word of this run on. */
typedef void spk_codes_function(const uint8_t *block, unsigned run, unsigned word,
                                spk_words *codes);

/* Where a kernel takes its weights from. All of it is constant. */
typedef struct spk_source {
    spk_codes_function *codes;
    spk_span_kind kind; /* of those codes */
    uint8_t shift;      /* added to each of them, to make them native */
    unsigned words;     /* that one call gives: 1 or 2 */
    unsigned unrolled;  /* runs of a long span that are spelled out */
    size_t run_bytes;   /* of a strip in its block; 0 in a panel */
} spk_source;

/* The weights in hand. */
typedef struct spk_place {
    const uint8_t *block; /* of the first strip */
    size_t strip_bytes;
    spk_due due;
} spk_place;

SPK_INLINE void spk_take_codes(spk_source source, const uint8_t *block, unsigned run, unsigned word,
                               spk_words *codes) {
    source.codes(block, run, word, codes);
    SPK_UNROLL
    for (unsigned index = 0; index < source.words; index++) {
        codes[index] = (spk_words)((spk_bytes)codes[index] + source.shift);
    }
}

/* Requests go out a run at a time. In a burst they would fill the core's queue, and stall it. */
SPK_INLINE void spk_prefetch_run(spk_source source, spk_due due, unsigned strip, unsigned run) {
    if (!source.run_bytes) {
        if (due.start) { /* no format takes a whole bit more than its codes */
            spk_prefetch(due.start + strip * due.strip_bytes + run * due.run_bytes,
                         SPK_LANES * spk_run_columns(source.kind) * (size_t)(source.kind.bits + 1) /
                             8);
        }
        return;
    }
    const uint8_t *start = due.start + strip * due.strip_bytes;
    SPK_FORGET(start);
    size_t first = run * source.run_bytes;
    size_t end = first + source.run_bytes;
    if (source.unrolled == 8) { /* the run is a constant, so each line can be asked for once */
        first = spk_round_up(first, SPK_CACHE_LINE);
    }
    spk_prefetch(start + first, end > first ? end - first : 0);
}

/* `dots` is [token][strip]. `run` counts within the block, and `part` within the span. */
SPK_INLINE void spk_dot_run(spk_source source, spk_place place, unsigned run, const spk_span *spans,
                            unsigned part, const int8_t *input, unsigned tokens, spk_dot *dots) {
    spk_span_kind kind = spk_native_kind(source.kind);
    const uint8_t *blocks[SPK_STRIPS];
    SPK_UNROLL
    for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
        blocks[strip] = place.block + strip * place.strip_bytes;
        SPK_FORGET(blocks[strip]);
        spk_prefetch_run(source, place.due, strip, run);
    }
    unsigned words = spk_run_columns(kind) / 4;
    SPK_UNROLL
    for (unsigned first = 0; first < words; first += source.words) {
        spk_words codes[SPK_STRIPS][2];
        SPK_UNROLL
        for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
            spk_take_codes(source, blocks[strip], run, first, codes[strip]);
        }
        SPK_UNROLL
        for (unsigned token = 0; token < tokens; token++) {
            SPK_UNROLL
            for (unsigned at = 0; at < source.words * SPK_STRIPS; at++) {
                unsigned word = first + at / SPK_STRIPS;
                unsigned strip = at % SPK_STRIPS;
                spk_dot_word(&dots[token * SPK_STRIPS + strip], codes[strip][word - first],
                             input + token * spk_input_bytes(kind.span), (int)word,
                             &spans[strip].steps[part + word * 4 / (unsigned)kind.part], kind);
            }
        }
    }
}

SPK_INLINE spk_floats spk_offset_sum(const spk_span *span, const spk_input_tail *tail,
                                     spk_span_kind kind) {
    if (kind.span != SPK_LONG_SPAN) {
        return spk_splat(tail->sum);
    }
    int fours = SPK_LONG_SPAN / kind.part / 4;
    spk_dot dot = {0};
    SPK_UNROLL
    for (int four = 0; four < fours; four++) {
        spk_dot_sums(&dot, span->offset_steps[four], tail->sums[fours - 2 + four]);
    }
    return spk_to_floats(spk_sums_total(&dot));
}

/* Adds to `totals`, which is [token][strip], the products of the span that starts at this run of
 * the block. `spans` are its factors, by strip. */
SPK_INLINE void spk_add_span(spk_source source, spk_place place, unsigned first_run,
                             const spk_span *spans, const int8_t *input, unsigned tokens,
                             spk_floats *totals) {
    spk_span_kind kind = spk_native_kind(source.kind);
    unsigned columns = spk_run_columns(kind);
    unsigned runs = (unsigned)kind.span / columns;
    unsigned unrolled = runs == 1 ? 1 : source.unrolled;
    spk_dot dots[SPK_TOKENS * SPK_STRIPS] = {0};
    SPK_KEEP_LOOP
    for (unsigned turn = 0; turn < runs / unrolled; turn++) {
        SPK_UNROLL
        for (unsigned next = 0; next < unrolled; next++) {
            unsigned run = turn * unrolled + next;
            spk_dot_run(source, place, first_run + run, spans,
                        run * (columns / (unsigned)kind.part), input + (size_t)run * columns,
                        tokens, dots);
        }
    }
    SPK_UNROLL
    for (unsigned token = 0; token < tokens; token++) {
        const spk_input_tail *tail =
            (const void *)(input + token * spk_input_bytes(kind.span) + kind.span);
        spk_floats sums[SPK_STRIPS];
        SPK_UNROLL
        for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
            unsigned at = token * SPK_STRIPS + strip;
            spk_floats term = spk_dot_total(&dots[at], kind) * spans[strip].scale;
            if (kind.offsets) {
                term =
                    spk_fma(spk_offset_sum(&spans[strip], tail, kind), spans[strip].offset, term);
            }
            sums[strip] = spk_fma(term, spk_splat(tail->scale), totals[at]);
        }
        SPK_UNROLL
        for (unsigned strip = 0; strip < SPK_STRIPS; strip++) {
            totals[token * SPK_STRIPS + strip] = sums[strip];
        }
    }
}

/* Adds to `totals`, which is [token][strip], the products of one column's weights with all the
 * outliers in that column. Gives the outlier after those. */
SPK_INLINE const spk_outlier *spk_add_column(const spk_floats *weights, const spk_outlier *outlier,
                                             spk_floats *totals) {
    uint32_t column = outlier->column;
    do {
        spk_floats value = spk_splat(outlier->value);
        spk_floats *own = totals + (size_t)outlier->token * SPK_STRIPS;
        SPK_UNROLL
        for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
            own[strip] = spk_fma(weights[strip], value, own[strip]);
        }
    } while ((++outlier)->column == column);
    return outlier;
}

#endif
