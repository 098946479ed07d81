/* What a checkpoint's config.json says of its quantization. Each matrix's own tensors tell its
 * format, so this has only what they leave open. */
#ifndef SPK_CORE_QUANTIZED_SCHEME_H
#define SPK_CORE_QUANTIZED_SCHEME_H

#include "core/model/config.h"

#define SPK_QUANTIZED_REMEDY                                                                       \
    "Use a checkpoint in NVFP4, MXFP4, FP8, MXFP8, or AWQ, GPTQ or AutoRound of 4 or 8 bits; a "   \
    "GGUF file; or the 16-bit checkpoint with --quant."

/* What is stated of zero points, for any of the matrices. */
enum {
    SPK_ZEROS_SYMMETRIC = 1 << 0,
    SPK_ZEROS_ASYMMETRIC = 1 << 1,
    SPK_ZEROS_AS_STORED = 1 << 2,
    SPK_ZEROS_LESS_ONE = 1 << 3, /* as in GPTQ's first format */
};

/* Sizes are powers of two, and each member has the bits of all that are stated. */
typedef struct spk_scheme {
    uint32_t group_sizes;
    uint32_t block_rows;
    uint32_t block_columns;
    uint32_t zeros;
} spk_scheme;

/* Refuses by name whatever the binder could not read. */
spk_scheme spk_scheme_read(spk_config *config);

#endif
