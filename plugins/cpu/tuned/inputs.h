/* The inputs of quantized matmuls, rounded to bytes. A group of inputs lies as [span][token], and
 * then come its outliers: the list of them all, and each input's own. */
#ifndef SPK_CPU_TUNED_INPUTS_H
#define SPK_CPU_TUNED_INPUTS_H

#include "cpu/tuned/outliers.h"

#define SPK_MOST_PARTS (SPK_LONG_SPAN / 16)

/* Inputs are rounded so many at a time, from the start of their group. */
#define SPK_ROUNDED_TOGETHER 4

/* A span is its bytes, and then this. A short span's ends before `sums`. */
typedef struct spk_input_tail {
    float scale;
    float sum; /* of a short span's bytes */
    int8_t padding[8];
    int8_t sums[6][8]; /* of a long span's parts, by fours: first of 32 bytes, then of 16 */
} spk_input_tail;

SPK_INLINE size_t spk_input_bytes(int span) {
    return (size_t)span +
           (span == SPK_LONG_SPAN ? sizeof(spk_input_tail) : offsetof(spk_input_tail, sums));
}

typedef struct spk_rounded {
    int8_t *spans;
    spk_outlier *outliers;
    size_t count;
} spk_rounded;

/* The room that each input of a group takes. */
size_t spk_rounded_bytes(size_t columns, int span);
spk_rounded spk_place_rounded(int8_t *room, size_t count, size_t columns, int span);

/* Rounds SPK_ROUNDED_TOGETHER of a group's inputs, from `first` on, or as many as are left. */
void spk_round_inputs(const spk_rounded *rounded, const float *const *inputs, size_t first,
                      size_t columns, int span);

/* Once all are rounded, makes one list of their outliers. */
void spk_finish_inputs(const spk_rounded *rounded, size_t columns);

#endif
