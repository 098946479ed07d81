/* Rotary frequencies under linear, Llama 3 and YaRN scaling. */
#include "core/model/rope.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <string.h>

spk_status spk_rope_scaling_named(const char *name, spk_rope_scaling *scaling, spk_error *error) {
    static const struct {
        const char *name;
        spk_rope_scaling scaling;
    } kinds[] = {{"none", SPK_ROPE_PLAIN},
                 {"default", SPK_ROPE_PLAIN},
                 {"linear", SPK_ROPE_LINEAR},
                 {"llama3", SPK_ROPE_LLAMA3},
                 {"yarn", SPK_ROPE_YARN}};
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (strcmp(name, kinds[i].name) == 0) {
            *scaling = kinds[i].scaling;
            return SPK_OK;
        }
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "the RoPE scaling \"%.100s\" is not supported. Use a model with none, or with "
                    "linear, llama3 or yarn.",
                    name);
}

double spk_rope_yarn_magnitude(double factor, double weight) {
    return factor > 1 ? 0.1 * weight * log(factor) + 1 : 1;
}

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
    return rope->scaling == SPK_ROPE_LINEAR;
}

void spk_rope_frequencies(const spk_rope *rope, float *frequencies) {
    for (uint32_t pair = 0; pair < rope->width / 2; pair++) {
        double frequency = pow(rope->base, -2.0 * pair / rope->width);
        double share = slowed_share(rope, pair, frequency);
        frequencies[pair] = (float)(frequency * (1 - share + share / rope->factor));
    }
}
