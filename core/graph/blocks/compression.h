/* Attention to a short window, and to the whole context in blocks that are each compressed into one
 * row. All heads share one vector, which is both key and value. An indexer, with a compressor of
 * its own, may pick the blocks. The queries and the result each pass through a narrower matrix. */
#ifndef SPK_CORE_BLOCKS_COMPRESSION_H
#define SPK_CORE_BLOCKS_COMPRESSION_H

#include "core/graph/blocks/blocks.h"

/* Positions in a block. Light ones overlap, and have the indexer. */
typedef enum spk_compression {
    SPK_COMPRESSION_NONE = 0,
    SPK_COMPRESSION_LIGHT = 4,
    SPK_COMPRESSION_HEAVY = 128,
} spk_compression;

typedef struct spk_compressed_attention {
    uint32_t heads;
    uint32_t head_width;
    uint32_t window;
    uint32_t query_rank;
    uint32_t groups;      /* of heads, each of whose results is projected by itself, */
    uint32_t output_rank; /* to so many columns */
    spk_rope plain_rope;  /* of the layers without blocks */
    spk_rope rope;
    spk_indexer indexer;
    spk_compression layers[SPK_MAX_LAYERS + 1]; /* and after them, the MTP block's */
} spk_compressed_attention;

void spk_compressed_attention_read(spk_config *config, spk_shape *shape,
                                   spk_compressed_attention *attention);
spk_operand spk_build_compressed_attention(spk_builder *builder,
                                           const spk_compressed_attention *attention,
                                           spk_operand x);

#endif
