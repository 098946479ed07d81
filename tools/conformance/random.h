/* Repeatable random numbers, and random weights in any format. */
#ifndef SPK_CONFORMANCE_RANDOM_H
#define SPK_CONFORMANCE_RANDOM_H

#include "support/format.h"

typedef struct spk_dice {
    uint64_t state;
} spk_dice;

uint64_t spk_dice_bits(spk_dice *dice);
/* Both ends included. */
uint32_t spk_dice_between(spk_dice *dice, uint32_t least, uint32_t most);
bool spk_dice_one_in(spk_dice *dice, uint32_t count);
/* In [0, 1). */
float spk_dice_uniform(spk_dice *dice);
/* Bell-shaped, with mean 0 and deviation 1, and never beyond 3.5. */
float spk_dice_normal(spk_dice *dice);
/* A random order of 0 to count - 1. */
void spk_dice_order(spk_dice *dice, int32_t *order, uint32_t count);

/* `count` elements in valid blocks whose every field varies, with about this root mean square. */
void spk_dice_weights(spk_dice *dice, const spk_format *format, float deviation, void *blocks,
                      size_t count);

#endif
