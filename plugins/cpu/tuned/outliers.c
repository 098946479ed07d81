/* Chooses the outliers of a matmul's inputs (outliers.h). */
#include "cpu/tuned/outliers.h"

#include <math.h>

/* An outlier is over this many times the mean magnitude of its row's other values. Normally
 * distributed rows have none. A lower ratio is more precise, and slower. */
#define OUTLIER_RATIO 8.0F

enum {
    STRIDE = 32,          /* the columns of every quantized format are a multiple of this */
    SORTED_COLUMNS = 256, /* in one round of the merge */
};

/* Of any more, the least stay in their spans. */
static size_t most_outliers(size_t columns) {
    return 24 + columns / 512;
}

size_t spk_outlier_room(size_t columns) {
    return most_outliers(columns) + 1;
}

/* Magnitudes over `bound`, unless that is NULL, count as zero. */
SPK_INLINE float mean_magnitude(const float *values, size_t columns, const float *bound) {
    spk_floats sums[2] = {0};
    for (size_t at = 0; at < columns; at += STRIDE) {
        SPK_UNROLL
        for (size_t vector = 0; vector < STRIDE / SPK_LANES; vector++) {
            spk_floats size = spk_abs(spk_load(values + at + vector * SPK_LANES));
            sums[vector % 2] += bound ? (spk_floats)((spk_ints)size & (size <= *bound)) : size;
        }
    }
    return spk_sum_lanes(sums[0] + sums[1]) / (float)columns;
}

/* The greatest values can make up most of the mean, and would hide the lesser outliers. So the mean
 * is taken again without them, until it settles. A row that is not finite has no outliers. */
static float outlier_bound(const float *values, size_t columns) {
    float bound = OUTLIER_RATIO * mean_magnitude(values, columns, NULL);
    for (float before = INFINITY; bound < before / 2;) {
        before = bound;
        bound = OUTLIER_RATIO * mean_magnitude(values, columns, &before);
    }
    return bound;
}

/* A bit for each of STRIDE values whose magnitude is over the bound. */
SPK_INLINE uint32_t bits_over(const float *values, float bound) {
    uint32_t bits = 0;
    SPK_UNROLL
    for (unsigned at = 0; at < STRIDE; at += SPK_LANES) {
        bits |= spk_lane_bits(spk_abs(spk_load(values + at)) > bound) << at;
    }
    return bits;
}

static size_t place_of_least(const spk_outlier *list, size_t count) {
    size_t place = 0;
    float least = INFINITY;
    for (size_t at = 0; at < count; at++) {
        float size = fabsf(list[at].value);
        place = size < least ? at : place;
        least = size < least ? size : least;
    }
    return place;
}

void spk_find_outliers(const float *values, size_t columns, uint32_t token, spk_outlier *list) {
    float bound = outlier_bound(values, columns);
    size_t most = most_outliers(columns);
    size_t count = 0;
    for (size_t start = 0; start < columns; start += STRIDE) {
        for (uint32_t bits = bits_over(values + start, bound); bits; bits &= bits - 1) {
            size_t column = start + (size_t)__builtin_ctz(bits);
            list[count++] = (spk_outlier){(uint32_t)column, token, values[column]};
            if (count > most) {
                size_t least = place_of_least(list, count--);
                float size = fabsf(list[least].value);
                bound = size > bound ? size : bound;
                memmove(list + least, list + least + 1, (count - least) * sizeof *list);
            }
        }
    }
    list[count].column = SPK_NO_COLUMN;
}

/* A counting sort, of a stretch of the columns at a time. */
void spk_merge_outliers(const spk_outlier *lists, size_t count, size_t columns,
                        spk_outlier *merged) {
    const spk_outlier *heads[SPK_GROUP_TOKENS];
    for (size_t token = 0; token < count; token++) {
        heads[token] = lists + token * spk_outlier_room(columns);
    }
    for (size_t first = 0; first < columns; first += SORTED_COLUMNS) {
        size_t end = first + SORTED_COLUMNS;
        uint16_t places[SORTED_COLUMNS] = {0};
        for (size_t token = 0; token < count; token++) {
            for (const spk_outlier *next = heads[token]; next->column < end; next++) {
                places[next->column - first]++;
            }
        }
        uint16_t total = 0;
        for (size_t column = 0; column < SORTED_COLUMNS; column++) {
            uint16_t here = places[column];
            places[column] = total;
            total += here;
        }
        for (size_t token = 0; token < count; token++) {
            for (; heads[token]->column < end; heads[token]++) {
                merged[places[heads[token]->column - first]++] = *heads[token];
            }
        }
        merged += total;
    }
    merged->column = SPK_NO_COLUMN;
}
