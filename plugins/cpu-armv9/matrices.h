/* Multiplies a panel (cpu/tuned/tiles.h) with smmla, which takes eight columns of two tokens and of
 * two rows. So a vector of sums is a square: {token 0 by rows 0 and 1, token 1 by the same}. The
 * integers are exact and the float steps are those of span.h, so the bits are the same as sdot's.
 */
#ifndef SPK_CPU_ARMV9_MATRICES_H
#define SPK_CPU_ARMV9_MATRICES_H

#include "cpu/tuned/tiles.h"

enum {
    SPK_ROW_PAIRS = SPK_TILE_ROWS / 2,
    SPK_TOKEN_PAIRS = 2,
    SPK_SQUARES = SPK_TOKEN_PAIRS * SPK_ROW_PAIRS,
    SPK_MATRIX_LEAST = 8, /* tokens that repay the arranging of a panel */
};

/* Two tokens' spans become one: their bytes, eight of each in turn, and then this. */
typedef struct spk_pair_tail {
    float scales[4]; /* as a square */
    float short_sums[4];
    int8_t sums[3][2][16]; /* [eight parts][low or high bits][token][part] */
} spk_pair_tail;

/* A panel's factors, as squares. Only a long span has steps, and a panel has only one of those. */
typedef struct spk_square_factors {
    spk_floats scales[SPK_MOST_PARTS][SPK_ROW_PAIRS];
    spk_floats offsets[SPK_MOST_PARTS][SPK_ROW_PAIRS];
    spk_ints steps[SPK_MOST_PARTS][SPK_ROW_PAIRS];
    spk_words offset_steps[2][SPK_ROW_PAIRS];
} spk_square_factors;

SPK_INLINE size_t spk_matrix_tokens(size_t count) {
    return count < SPK_MATRIX_LEAST ? 0 : count - count % (2 * SPK_TOKEN_PAIRS);
}

static inline void spk_arrange_inputs(int8_t *input, size_t count, int span) {
    size_t bytes = spk_input_bytes(span);
    size_t columns = (size_t)span;
    for (size_t pair = 0; pair < count / 2; pair++, input += 2 * bytes) {
        _Alignas(16) int8_t both[2 * (SPK_LONG_SPAN + sizeof(spk_input_tail))];
        memcpy(both, input, 2 * bytes);
        spk_pair_tail *paired = (spk_pair_tail *)(input + 2 * columns);
        for (size_t token = 0; token < 2; token++) {
            const int8_t *own = both + token * bytes;
            const spk_input_tail *tail = (const spk_input_tail *)(own + columns);
            for (size_t column = 0; column < columns; column += 8) {
                memcpy(input + 2 * column + 8 * token, own + column, 8);
            }
            paired->scales[2 * token] = paired->scales[2 * token + 1] = tail->scale;
            if (span != SPK_LONG_SPAN) {
                paired->short_sums[2 * token] = paired->short_sums[2 * token + 1] = tail->sum;
                continue;
            }
            for (size_t four = 0; four < 6; four++) {
                size_t place = 8 * token + four % 2 * 4;
                memcpy(&paired->sums[four / 2][0][place], tail->sums[four], 4);
                memcpy(&paired->sums[four / 2][1][place], tail->sums[four] + 4, 4);
            }
        }
    }
}

/* From two words of four rows to eight bytes of two rows, and of the other two. */
SPK_INLINE void spk_pair_rows(spk_words first, spk_words second, spk_words pairs[2]) {
    pairs[0] = (spk_words)vzip1q_u32((uint32x4_t)first, (uint32x4_t)second);
    pairs[1] = (spk_words)vzip2q_u32((uint32x4_t)first, (uint32x4_t)second);
}

/* The low (`which` is 0) or high half of one vector, and then that of the other. */
SPK_INLINE spk_floats spk_halves(spk_floats first, spk_floats second, size_t which) {
    return (spk_floats)(which ? vzip2q_u64((uint64x2_t)first, (uint64x2_t)second)
                              : vzip1q_u64((uint64x2_t)first, (uint64x2_t)second));
}

SPK_INLINE void spk_arrange_panel(spk_panel *panel, size_t spans, spk_span_kind kind,
                                  spk_square_factors *factors) {
    int parts = kind.span == SPK_LONG_SPAN ? kind.span / kind.part : 0;
    for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
        spk_words *codes = panel->codes[strip];
        for (size_t word = 0; word < spans * (size_t)kind.span / 4; word += 2) {
            spk_pair_rows(codes[word], codes[word + 1], codes + word);
        }
        const spk_span *span = &panel->spans[0][strip];
        for (int eight = 0; kind.offsets && eight < parts / 8; eight++) {
            spk_pair_rows(span->offset_steps[2 * eight][0], span->offset_steps[2 * eight + 1][0],
                          &factors->offset_steps[eight][2 * strip]);
        }
    }
    SPK_UNROLL
    for (size_t rows = 0; rows < SPK_ROW_PAIRS; rows++) {
        for (size_t number = 0; number < spans; number++) {
            const spk_span *span = &panel->spans[number][rows / 2];
            factors->scales[number][rows] = spk_halves(span->scale, span->scale, rows % 2);
            if (kind.offsets) {
                factors->offsets[number][rows] = spk_halves(span->offset, span->offset, rows % 2);
            }
        }
        for (int part = 0; part < parts; part++) {
            spk_floats step = (spk_floats)panel->spans[0][rows / 2].steps[part];
            factors->steps[part][rows] = (spk_ints)spk_halves(step, step, rows % 2);
        }
    }
}

SPK_INLINE spk_ints spk_mmla(spk_ints sums, const int8_t *tokens, spk_words rows) {
    return (spk_ints)vmmlaq_s32((int32x4_t)sums, vld1q_s8(tokens), (int8x16_t)rows);
}

/* The products of one part. Squares lie as [token pair][row pair]. */
SPK_INLINE void spk_multiply_part(const spk_words *codes, const int8_t *input, spk_span_kind kind,
                                  spk_ints squares[SPK_SQUARES]) {
    SPK_UNROLL
    for (size_t eight = 0; eight < (size_t)kind.part / 8; eight++) {
        SPK_UNROLL
        for (size_t at = 0; at < SPK_SQUARES; at++) {
            size_t rows = at % SPK_ROW_PAIRS;
            const int8_t *tokens = input + at / SPK_ROW_PAIRS * 2 * spk_input_bytes(kind.span);
            squares[at] =
                spk_mmla(eight ? squares[at] : spk_fresh_zero(), tokens + 16 * eight,
                         codes[rows / 2 * (SPK_PANEL_COLUMNS / 4) + 2 * eight + rows % 2]);
        }
    }
}

SPK_INLINE spk_floats spk_square_offset_sum(const spk_square_factors *factors, size_t rows,
                                            const spk_pair_tail *tail, spk_span_kind kind) {
    if (kind.span != SPK_LONG_SPAN) {
        return spk_load(tail->short_sums);
    }
    int eights = SPK_LONG_SPAN / kind.part / 8;
    spk_ints sum = spk_fresh_zero();
    SPK_UNROLL
    for (int bits = 1; bits >= 0; bits--) {
        sum *= bits ? 1 : 64;
        SPK_UNROLL
        for (int eight = 0; eight < eights; eight++) {
            sum = spk_mmla(sum, tail->sums[eights - 1 + eight][bits],
                           factors->offset_steps[eight][rows]);
        }
    }
    return spk_to_floats(sum);
}

SPK_INLINE void spk_add_squares(const spk_words *codes, const spk_square_factors *factors,
                                size_t number, const int8_t *input, spk_span_kind kind,
                                spk_floats totals[SPK_SQUARES]) {
    spk_ints sums[SPK_SQUARES] = {0};
    if (kind.span == SPK_LONG_SPAN) {
        SPK_KEEP_LOOP
        for (size_t part = 0; part < (size_t)(SPK_LONG_SPAN / kind.part); part++) {
            spk_ints squares[SPK_SQUARES];
            spk_multiply_part(codes + part * (size_t)kind.part / 4,
                              input + 2 * part * (size_t)kind.part, kind, squares);
            SPK_UNROLL
            for (size_t at = 0; at < SPK_SQUARES; at++) {
                sums[at] += squares[at] * factors->steps[part][at % SPK_ROW_PAIRS];
            }
        }
    } else {
        spk_multiply_part(codes, input, kind, sums);
    }
    SPK_UNROLL
    for (size_t at = 0; at < SPK_SQUARES; at++) {
        size_t rows = at % SPK_ROW_PAIRS;
        const spk_pair_tail *tail =
            (const void *)(input + at / SPK_ROW_PAIRS * 2 * spk_input_bytes(kind.span) +
                           2 * kind.span);
        spk_floats term = spk_to_floats(sums[at]) * factors->scales[number][rows];
        if (kind.offsets) {
            term = spk_fma(spk_square_offset_sum(factors, rows, tail, kind),
                           factors->offsets[number][rows], term);
        }
        totals[at] = spk_fma(term, spk_load(tail->scales), totals[at]);
    }
}

/* For the first spk_matrix_tokens(count) tokens, whose totals stay squares until
 * spk_finish_matrices. It rearranges the panel, so the other tokens must have had their turn. */
SPK_INLINE void spk_multiply_matrices(spk_panel *panel, size_t spans, const int8_t *inputs,
                                      size_t count, spk_span_kind kind) {
    size_t tokens = spk_matrix_tokens(count);
    if (tokens == 0) {
        return;
    }
    spans = kind.span == SPK_LONG_SPAN ? 1 : spans;
    size_t held = kind.span == SPK_LONG_SPAN ? 0 : SPK_SQUARES; /* totals that stay in registers */
    for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
        spk_prefetch(panel->due.start + strip * panel->due.strip_bytes,
                     SPK_PANEL_COLUMNS * SPK_LANES);
    }
    spk_square_factors arranged;
    spk_arrange_panel(panel, spans, kind, &arranged);
    for (size_t token = 0; token < tokens; token += 2 * SPK_TOKEN_PAIRS) {
        const spk_square_factors *factors = &arranged;
        SPK_FORGET(factors);
        spk_floats *restrict kept = (spk_floats *)panel->totals + token * SPK_STRIPS;
        spk_floats totals[SPK_SQUARES];
        SPK_UNROLL
        for (size_t at = 0; at < held; at++) {
            totals[at] = kept[at];
        }
        for (size_t number = 0; number < spans; number++) {
            spk_add_squares((const spk_words *)panel->codes + number * (size_t)kind.span / 4,
                            factors, number,
                            inputs + (number * count + token) * spk_input_bytes(kind.span), kind,
                            held ? totals : kept);
        }
        SPK_UNROLL
        for (size_t at = 0; at < held; at++) {
            kept[at] = totals[at];
        }
    }
}

static inline void spk_finish_matrices(spk_panel *panel, size_t tokens) {
    for (size_t token = 0; token < tokens; token += 2) {
        spk_floats squares[SPK_ROW_PAIRS];
        memcpy(squares, (const spk_floats *)panel->totals + token * SPK_STRIPS, sizeof squares);
        for (size_t strip = 0; strip < SPK_STRIPS; strip++) {
            panel->totals[token][strip] = spk_halves(squares[2 * strip], squares[2 * strip + 1], 0);
            panel->totals[token + 1][strip] =
                spk_halves(squares[2 * strip], squares[2 * strip + 1], 1);
        }
    }
}

#endif
