/* Keeps the greatest few of a stream of values whose ids ascend. */
#ifndef SPK_CPU_GENERIC_RANKING_H
#define SPK_CPU_GENERIC_RANKING_H

#include "cpu/kernels.h"

#include <math.h>
#include <stdbool.h>

/* Greatest first, and the lower id on a tie. A NaN ranks last, so the ids are always valid. */
typedef struct spk_ranking {
    int32_t *ids;
    float *values;
    size_t capacity;
    size_t count;
} spk_ranking;

/* An empty one, over a row of a step's first two outputs. */
static inline spk_ranking spk_ranking_of_row(const spk_call *call, size_t row) {
    size_t kept = call->nodes[0]->outputs[0]->columns;
    return (spk_ranking){(int32_t *)spk_output(call, 0) + row * kept,
                         (float *)spk_output(call, 1) + row * kept, kept, 0};
}

static inline bool spk_outranks(float value, float other) {
    return value > other || (isnan(other) && !isnan(value));
}

static inline void spk_ranking_offer(spk_ranking *ranking, size_t id, float value) {
    if (ranking->count < ranking->capacity) {
        ranking->count++;
    } else if (!spk_outranks(value, ranking->values[ranking->count - 1])) {
        return;
    }
    size_t place = ranking->count - 1;
    for (; place > 0 && spk_outranks(value, ranking->values[place - 1]); place--) {
        ranking->ids[place] = ranking->ids[place - 1];
        ranking->values[place] = ranking->values[place - 1];
    }
    ranking->ids[place] = (int32_t)id;
    ranking->values[place] = value;
}

#endif
