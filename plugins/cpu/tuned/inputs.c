/* Rounds the inputs of quantized matmuls (inputs.h). What a row becomes depends on it alone. */
#include "cpu/tuned/inputs.h"

#include "cpu/tuned/matrix_kernels.h"

static size_t spans_bytes(size_t columns, int span) {
    return columns / (size_t)span * spk_input_bytes(span);
}

size_t spk_rounded_bytes(size_t columns, int span) {
    return spans_bytes(columns, span) +
           spk_round_up(2 * spk_outlier_room(columns) * sizeof(spk_outlier), 16);
}

spk_rounded spk_place_rounded(int8_t *room, size_t count, size_t columns, int span) {
    return (spk_rounded){room, (spk_outlier *)(room + count * spans_bytes(columns, span)), count};
}

/* The list of a lone input is already its group's. */
static spk_outlier *list_of(const spk_rounded *rounded, size_t token, size_t columns) {
    size_t before = rounded->count > 1 ? rounded->count + token : 0;
    return rounded->outliers + before * spk_outlier_room(columns);
}

SPK_INLINE void round_span(const float *values, int span, int8_t *rounded) {
    spk_input_tail *tail = (spk_input_tail *)(rounded + span);
    int32_t sums[SPK_MOST_PARTS / 2 + SPK_MOST_PARTS]; /* as in the tail */
    int32_t *sixteens = sums + SPK_MOST_PARTS / 2;
    tail->scale = spk_round_to_bytes(values, span, rounded, sixteens);
    if (span != SPK_LONG_SPAN) {
        int32_t sum = 0;
        for (int part = 0; part < span / 16; part++) {
            sum += sixteens[part];
        }
        tail->sum = (float)sum;
        return;
    }
    for (size_t part = 0; part < SPK_MOST_PARTS / 2; part++) {
        sums[part] = sixteens[2 * part] + sixteens[2 * part + 1];
    }
    for (size_t four = 0; four < sizeof tail->sums / sizeof tail->sums[0]; four++) {
        spk_store_sums(tail->sums[four], sums + 4 * four);
    }
}

SPK_INLINE void round_row(const float *row, size_t columns, const spk_outlier *outlier, int span,
                          int8_t *target, size_t stride) {
    for (size_t first = 0; first < columns; first += (size_t)span, target += stride) {
        const float *values = row + first;
        float rest[SPK_LONG_SPAN];
        if (outlier->column < first + (size_t)span) {
            values = memcpy(rest, values, (size_t)span * sizeof *rest);
        }
        for (; outlier->column < first + (size_t)span; outlier++) {
            rest[outlier->column - first] = 0;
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
        spk_outlier *outliers = list_of(rounded, token, columns);
        spk_find_outliers(inputs[token], columns, (uint32_t)token, outliers);
        int8_t *target = rounded->spans + token * bytes;
        if (span == SPK_LONG_SPAN) {
            round_row(inputs[token], columns, outliers, SPK_LONG_SPAN, target, stride);
        } else if (span == 128) {
            round_row(inputs[token], columns, outliers, 128, target, stride);
        } else if (span == 32) {
            round_row(inputs[token], columns, outliers, 32, target, stride);
        } else {
            round_row(inputs[token], columns, outliers, 16, target, stride);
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

void spk_finish_inputs(const spk_rounded *rounded, size_t columns) {
    if (rounded->count > 1) {
        spk_merge_outliers(list_of(rounded, 0, columns), rounded->count, columns,
                           rounded->outliers);
    }
}
