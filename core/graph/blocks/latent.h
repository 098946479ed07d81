/* Multi-head latent attention, without RoPE, over the pools of positions that an indexer picks. */
#ifndef SPK_CORE_BLOCKS_LATENT_H
#define SPK_CORE_BLOCKS_LATENT_H

#include "core/graph/blocks/blocks.h"

typedef struct spk_latent_attention {
    uint32_t heads;
    uint32_t query_rank;
    uint32_t rank; /* of the latent, from which each head's key and value follow */
    uint32_t key_width;
    uint32_t value_width;
    spk_indexer indexer;
    double indexer_epsilon;
} spk_latent_attention;

spk_latent_attention spk_latent_attention_read(spk_config *config);

/* With `blocks` that are set, the layer has no indexer, and attends to those. Otherwise they
 * receive its own indexer's. */
spk_operand spk_build_latent_attention(spk_builder *builder, const spk_latent_attention *attention,
                                       spk_operand *blocks, spk_operand x);

#endif
