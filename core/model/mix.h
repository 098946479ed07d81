/* Which type each float matrix becomes when a model is quantized as it loads. */
#ifndef SPK_CORE_MIX_H
#define SPK_CORE_MIX_H

#include <stdint.h>

typedef enum spk_mix {
    SPK_MIX_NONE,
    SPK_MIX_Q8_0,
    SPK_MIX_Q4_K_M,
    SPK_MIXES
} spk_mix;

/* How much the rounding of a matrix harms the model. */
typedef enum spk_grade {
    SPK_GRADE_KEPT, /* it is quantized already, or decides a choice */
    SPK_GRADE_USUAL,
    SPK_GRADE_SENSITIVE,
    SPK_GRADE_SMALL, /* so that fewer bits would save nothing */
} spk_grade;

/* As `model.quant` spells them. NULL is none. */
spk_mix spk_mix_named(const char *name);
const char *spk_mix_name(spk_mix mix);

/* `part` is a float matrix's name in GGUF, without its block. */
spk_grade spk_grade_in_layer(const char *part, uint32_t rows, uint32_t layer, uint32_t layers);
/* Gives `type` itself if the mix has none for such rows. */
uint32_t spk_mix_type(spk_mix mix, spk_grade grade, uint32_t type, uint32_t columns);

#endif
