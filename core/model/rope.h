/* Rotary frequencies. Every kind of scaling comes down to a table, so plugins know none of them. */
#ifndef SPK_CORE_ROPE_H
#define SPK_CORE_ROPE_H

#include "core/model/shape.h"

/* Takes the names of both GGUF and config.json. */
spk_status spk_rope_scaling_named(const char *name, spk_rope_scaling *scaling, spk_error *error);
double spk_rope_yarn_magnitude(double factor, double weight);
/* Fills rope->width / 2 frequencies, in radians a position. */
void spk_rope_frequencies(const spk_rope *rope, float *frequencies);

#endif
