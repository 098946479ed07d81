/* Keeps the greatest few of a stream of values whose ids ascend. */
#ifndef SPK_CPU_GENERIC_RANKING_H
#define SPK_CPU_GENERIC_RANKING_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Greatest first, and the lower id on a tie. A NaN ranks last, so the ids are always valid. */
typedef struct spk_ranking {
    int32_t *ids;
    float *values;
    size_t capacity;
    size_t count;
} spk_ranking;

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
