/* Rotary position embeddings. Every kind of scaling becomes a table of frequencies. */
#ifndef SPK_CORE_ROPE_H
#define SPK_CORE_ROPE_H

#include "core/model/config.h"

#define SPK_MAX_HEAD_WIDTH 1024U

typedef enum spk_rope_scaling {
    SPK_ROPE_PLAIN,
    SPK_ROPE_LINEAR,
    SPK_ROPE_LLAMA3,
    SPK_ROPE_YARN,
    SPK_ROPE_PROPORTIONAL, /* linear, and only the fastest pairs turn at all */
} spk_rope_scaling;

typedef struct spk_rope {
    spk_rope_scaling scaling;
    uint32_t width; /* the elements of a head that are paired */
    uint32_t turning_pairs;
    uint32_t original_context;
    double base;
    double factor;
    double low_frequency_factor; /* Llama 3 */
    double high_frequency_factor;
    double beta_fast; /* YaRN */
    double beta_slow;
    bool truncate;
    bool takes_divisors; /* GGUF's rope_freqs apply, if the file has them */
    double magnitude;    /* multiplies what turns */
} spk_rope;

/* What a family's files mean when they are silent. Zero is the usual. */
typedef struct spk_rope_defaults {
    double base;         /* 10,000 */
    double part;         /* of a checkpoint's head that turns: all */
    bool untruncated;    /* YaRN's ramp, in GGUF */
    bool sliding;        /* read the settings of the sliding layers, where those have their own */
    const char *section; /* of rope_parameters, if it is not named for a kind of layer */
} spk_rope_defaults;

/* What the settings put in place of the files' values. Zero leaves one as it is. */
typedef struct spk_rope_override {
    bool sets_scaling;
    spk_rope_scaling scaling;
    double factor;
    double base;
    uint32_t original_context;
} spk_rope_override;

/* YaRN may lengthen *context. */
spk_rope spk_rope_read(spk_config *config, uint32_t head_width, spk_rope_defaults defaults,
                       uint32_t *context);
/* Fills width / 2 of them. */
void spk_rope_frequencies(const spk_rope *rope, float *frequencies);

#endif
