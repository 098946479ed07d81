/* Kimi Delta Attention: a gated delta net whose state decays channel by channel. */
#ifndef SPK_CORE_BLOCKS_KDA_H
#define SPK_CORE_BLOCKS_KDA_H

#include "core/graph/builder.h"

typedef struct spk_kda {
    uint32_t heads;
    uint32_t width; /* of a head's keys and values, and the rank of its two gates */
    uint32_t kernel;
    float floor; /* of the logarithm of a decay; 0 for none */
} spk_kda;

spk_kda spk_kda_read(spk_config *config);
spk_operand spk_build_kda(spk_builder *builder, const spk_kda *kda, spk_operand x);

#endif
