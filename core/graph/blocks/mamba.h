/* The Mamba2 block. */
#ifndef SPK_CORE_MAMBA_H
#define SPK_CORE_MAMBA_H

#include "core/graph/builder.h"

typedef struct spk_mamba {
    uint32_t heads;
    uint32_t head_width;
    uint32_t groups; /* of heads, which share their keys, their queries and a norm */
    uint32_t state_size;
    uint32_t kernel;
} spk_mamba;

spk_mamba spk_mamba_read(spk_config *config);
spk_operand spk_build_mamba(spk_builder *builder, const spk_mamba *mamba, spk_operand x);

#endif
