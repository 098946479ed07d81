/* Rounds the inputs of quantized products (inputs.h). What a row becomes depends on it alone. */
#include "cpu/tuned/inputs.h"

#include "cpu/tuned/matrix_kernels.h"

#include <stdlib.h>

/* An outlier is this many times the mean, over its row, of the greatest of 32 values. Normally
 * distributed rows have next to none, and SmolLM2's have three in a thousand. */
#define OUTLIER_RATIO 2.0F

/* Any more stay in their spans. */
static size_t most_outliers(size_t columns) {
    return 4 + columns / 128;
}

static size_t list_bytes(size_t columns) {
    return spk_round_up(sizeof(spk_outliers) + most_outliers(columns) * sizeof(spk_outlier), 16);
}

static size_t spans_bytes(size_t columns, int span) {
    return columns / (size_t)span * spk_input_bytes(span);
}

size_t spk_rounded_bytes(size_t columns, int span) {
    return spans_bytes(columns, span) + list_bytes(columns);
}

spk_rounded spk_place_rounded(int8_t *room, size_t count, size_t columns, int span) {
    return (spk_rounded){room, (spk_outliers *)(room + count * spans_bytes(columns, span)), count};
}

/* Until they are merged, each token has a list of its own. */
static spk_outliers *list_of(const spk_rounded *rounded, size_t token, size_t columns) {
    return (spk_outliers *)((int8_t *)rounded->outliers + token * list_bytes(columns));
}

SPK_INLINE spk_floats greatest_by_lane(const float *values, int count) {
    spk_floats greatest = spk_abs(spk_load(values));
    SPK_UNROLL
    for (int at = SPK_LANES; at < count; at += SPK_LANES) {
        greatest = spk_max(greatest, spk_abs(spk_load(values + at)));
    }
    return greatest;
}

static float outlier_bound(const float *values, size_t columns) {
    float sum = 0;
    for (size_t at = 0; at < columns; at += 32) {
        sum += spk_max_lane(greatest_by_lane(values + at, 32));
    }
    return OUTLIER_RATIO * 32 * sum / (float)columns;
}

SPK_INLINE void round_span(const float *values, int span, int8_t *rounded) {
    spk_input_tail *tail = (spk_input_tail *)(rounded + span);
    int32_t sums[SPK_MOST_PARTS / 2 + SPK_MOST_PARTS]; /* as in the tail */
    int32_t *sixteens = sums + SPK_MOST_PARTS / 2;
    tail->scale = spk_round_to_bytes(values, span, rounded, sixteens);
    if (span != SPK_LONG_SPAN) {
        tail->sum = (float)(sixteens[0] + (span == 32 ? sixteens[1] : 0));
        return;
    }
    for (size_t part = 0; part < SPK_MOST_PARTS / 2; part++) {
        sums[part] = sixteens[2 * part] + sixteens[2 * part + 1];
    }
    for (size_t four = 0; four < sizeof tail->sums / sizeof tail->sums[0]; four++) {
        spk_store_sums(tail->sums[four], sums + 4 * four);
    }
}

typedef struct row {
    const float *values;
    size_t columns;
    uint32_t token;
    float bound;
    spk_outliers *outliers;
} row;

/* Copies a span, with its outliers moved to the list. */
static void take_outliers(const row *own, size_t first, size_t count, float *rest) {
    memcpy(rest, own->values + first, count * sizeof *rest);
    for (size_t start = 0; start < count; start += SPK_LANES) {
        if (!spk_any(spk_abs(spk_load(rest + start)) > own->bound)) {
            continue;
        }
        for (size_t at = start; at < start + SPK_LANES; at++) {
            if (__builtin_fabsf(rest[at]) > own->bound &&
                own->outliers->count < most_outliers(own->columns)) {
                own->outliers->list[own->outliers->count++] =
                    (spk_outlier){(uint32_t)(first + at), own->token, rest[at]};
                rest[at] = 0;
            }
        }
    }
}

SPK_INLINE void round_row(const row *own, int span, int8_t *target, size_t stride) {
    for (size_t first = 0; first < own->columns; first += (size_t)span, target += stride) {
        const float *values = own->values + first;
        float rest[SPK_LONG_SPAN];
        if (spk_any(greatest_by_lane(values, span) > own->bound)) {
            take_outliers(own, first, (size_t)span, rest);
            values = rest;
        }
        round_span(values, span, target);
    }
}

void spk_round_inputs(const spk_rounded *rounded, const float *const *inputs, size_t first,
                      size_t columns, int span) {
    size_t bytes = spk_input_bytes(span);
    size_t stride = rounded->count * bytes;
    for (size_t token = first; token < spk_least(first + SPK_ROUNDED_TOGETHER, rounded->count);
         token++) {
        row own = {inputs[token], columns, (uint32_t)token, outlier_bound(inputs[token], columns),
                   list_of(rounded, token, columns)};
        own.outliers->count = 0;
        int8_t *target = rounded->spans + token * bytes;
        if (span == SPK_LONG_SPAN) {
            round_row(&own, SPK_LONG_SPAN, target, stride);
        } else if (span == 32) {
            round_row(&own, 32, target, stride);
        } else {
            round_row(&own, 16, target, stride);
        }
    }
    size_t arranged = first + SPK_ROUNDED_TOGETHER <= spk_matrix_tokens(rounded->count)
                          ? columns / (size_t)span
                          : 0;
    for (size_t number = 0; number < arranged; number++) {
        spk_arrange_inputs(rounded->spans + number * stride + first * bytes, SPK_ROUNDED_TOGETHER,
                           span);
    }
}

static int by_column(const void *first, const void *second) {
    uint32_t one = ((const spk_outlier *)first)->column;
    uint32_t other = ((const spk_outlier *)second)->column;
    return (one > other) - (one < other);
}

void spk_merge_outliers(const spk_rounded *rounded, size_t columns) {
    spk_outliers *merged = rounded->outliers;
    for (size_t token = 1; token < rounded->count; token++) {
        const spk_outliers *own = list_of(rounded, token, columns);
        uint32_t count = own->count;
        memmove(merged->list + merged->count, own->list, count * sizeof(spk_outlier));
        merged->count += count;
    }
    if (rounded->count > 1) {
        qsort(merged->list, merged->count, sizeof(spk_outlier), by_column);
    }
}
