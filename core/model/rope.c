/* Rotary frequencies under linear, Llama 3, YaRN and proportional scaling. */
#include "core/model/rope.h"

#include <math.h>

static double clamp_unit(double value) {
    return fmin(fmax(value, 0), 1);
}

/* The pair that makes so many turns over the original context. */
static double pair_with_turns(const spk_rope *rope, double turns) {
    return rope->width * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->base));
}

/* From 0, for a pair that keeps its frequency, to 1, for one that is slowed by the whole factor. */
static double slowed_share(const spk_rope *rope, uint32_t pair, double frequency) {
    if (rope->scaling == SPK_ROPE_LLAMA3) {
        double turns = rope->original_context * frequency / (2 * M_PI);
        return clamp_unit((rope->high_frequency_factor - turns) /
                          (rope->high_frequency_factor - rope->low_frequency_factor));
    }
    if (rope->scaling == SPK_ROPE_YARN) {
        double first = pair_with_turns(rope, rope->beta_fast);
        double last = pair_with_turns(rope, rope->beta_slow);
        first = fmax(rope->truncate ? floor(first) : first, 0);
        last = fmin(rope->truncate ? ceil(last) : last, rope->width - 1);
        return clamp_unit((pair - first) / fmax(last - first, 0.001));
    }
    return rope->scaling != SPK_ROPE_PLAIN;
}

void spk_rope_frequencies(const spk_rope *rope, float *frequencies) {
    for (uint32_t pair = 0; pair < rope->width / 2; pair++) {
        double frequency = pow(rope->base, -2.0 * pair / rope->width);
        double share = slowed_share(rope, pair, frequency);
        frequencies[pair] = pair >= rope->turning_pairs
                                ? 0
                                : (float)(frequency * (1 - share + share / rope->factor));
    }
}
