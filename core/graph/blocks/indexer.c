/* The indexer of sparse attention. A block's key is the mean of its tokens' own, which is
 * normalized, and turned by the block's first position. */
#include "core/graph/blocks/blocks.h"
#include "support/fail.h"

#include <stdlib.h>

#define MAX_HEADS 1024U
#define MAX_BLOCKS 65536U
#define USUAL_BLOCK 4U

#define BLOCK SPK_NAMES("attention.compress_ratios", "indexer_compress_ratio")
#define MERGED SPK_CHECKPOINT("self_attn.indexer.index_qk_proj")

/* The converter writes 0 for every layer that is called "indexed_attention", as `transformers` now
 * calls them all, and so loses the size. Every published model has the usual one. */
static uint32_t read_block(spk_config *config, const spk_shape *shape) {
    uint32_t block = spk_config_count(config, BLOCK, 0);
    for (uint32_t i = 0; i < shape->layers; i++) {
        uint32_t own = spk_config_layer_count(config, BLOCK, i, 0);
        spk_config_refuse(config, own != 0 && own != block,
                          "indexers with blocks of several sizes");
    }
    return block == 0 && config->metadata ? USUAL_BLOCK : block;
}

spk_indexer spk_indexer_of(spk_config *config, uint32_t heads, uint32_t width, uint32_t block,
                           uint32_t budget) {
    spk_indexer indexer = {.heads =
                               spk_config_limit(config, "indexer head count", heads, MAX_HEADS)};
    indexer.width = spk_config_limit(config, "indexer head width", width, SPK_MAX_HEAD_WIDTH);
    indexer.block = spk_config_limit(config, "indexer block", block, SPK_PAGE_TOKENS);
    spk_config_refuse(config, indexer.block == 1 || SPK_PAGE_TOKENS % indexer.block != 0,
                      "an indexer whose blocks are not 2, 4, 8, 16, 32 or 64 tokens");
    indexer.blocks =
        spk_config_limit(config, "indexer budget, in blocks,", budget / indexer.block, MAX_BLOCKS);
    spk_config_require(config, budget % indexer.block == 0, "indexer budget is not whole blocks");
    return indexer;
}

spk_indexer spk_indexer_read(spk_config *config, const spk_shape *shape, const spk_rope *rope) {
    uint32_t heads =
        spk_config_count(config, SPK_NAMES("attention.indexer.head_count", "indexer_n_heads"), 0);
    uint32_t width =
        spk_config_count(config, SPK_NAMES("attention.indexer.key_length", "indexer_head_dim"), 0);
    uint32_t budget =
        spk_config_count(config, SPK_NAMES("attention.indexer.top_k", "indexer_budget"), 0);
    spk_indexer indexer = spk_indexer_of(config, heads, width, read_block(config, shape), budget);
    spk_config_require(config, rope->width <= indexer.width,
                       "indexer heads are narrower than what RoPE turns");
    spk_config_refuse(config, spk_config_count(config, SPK_CHECKPOINT("indexer_kv_heads"), 1) != 1,
                      "an indexer with several key heads");
    return indexer;
}

/* Each token gets the mean of the last so many, which at a block's end is the block's. */
static spk_operand pool(spk_builder *builder, const spk_indexer *indexer, spk_operand keys) {
    size_t count = (size_t)indexer->width * indexer->block;
    float *taps = builder->binder.status == SPK_OK ? malloc(count * sizeof *taps) : NULL;
    if (!taps) {
        if (builder->binder.status == SPK_OK) {
            builder->binder.status = spk_fail_memory(builder->binder.error, "the model's graph");
        }
        return keys;
    }
    for (size_t i = 0; i < count; i++) {
        taps[i] = 1.0F / (float)indexer->block;
    }
    const spk_weight *kernel =
        spk_bind_rows(&builder->binder, "block means", taps, indexer->width, indexer->block);
    free(taps);
    return spk_build_convolution(builder, spk_build_weight(builder, kernel, SPK_WHOLE), 0, true,
                                 keys);
}

spk_operand spk_build_selection(spk_builder *builder, const spk_indexer *indexer,
                                spk_operand queries, spk_operand keys, spk_operand weights) {
    spk_recipe recipe = {.op = SPK_OP_SELECT_BLOCKS,
                         .inputs = {queries, keys, weights},
                         .like = queries,
                         .columns = {indexer->blocks},
                         .gives_indices = true};
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_POSITIONS);
    recipe.inputs[4] = spk_build_input(builder, SPK_PORT_TABLE_ROWS);
    recipe.inputs[5] = spk_build_input(builder, SPK_PORT_PAGE_TABLE);
    recipe.inputs[6] = spk_build_block_keys(builder, indexer->block, indexer->width);
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_indexer(spk_builder *builder, const spk_attention *attention, spk_operand x) {
    const spk_indexer *indexer = &attention->indexer;
    uint32_t width = indexer->width;
    uint32_t queries = indexer->heads * width;
    spk_matrix query_matrix = {.rows = queries,
                               .at = {{.names = SPK_GGUF("indexer.q_proj")},
                                      {.names = MERGED, .stored_rows = queries + width}}};
    spk_matrix key_matrix = {
        .rows = width,
        .at = {{.names = SPK_GGUF("indexer.k_proj")},
               {MERGED, queries + width, {.spans = {{.first = queries}}}, false}}};
    spk_operand query = spk_build_projection(builder, query_matrix, SPK_WHOLE, x);
    spk_operand key = spk_build_projection(builder, key_matrix, SPK_WHOLE, x);
    query = spk_build_run_norm(
        builder, SPK_NAMES("indexer.q_norm.weight", "self_attn.indexer.q_layernorm.weight"), width,
        query);
    key = spk_build_norm(builder,
                         SPK_NAMES("indexer.k_norm.weight", "self_attn.indexer.k_layernorm.weight"),
                         pool(builder, indexer, key));
    query = spk_build_rope(builder, &attention->rope, width, SPK_PORT_POSITIONS, query);
    key = spk_build_rope(builder, &attention->rope, width, SPK_PORT_BLOCK_STARTS, key);
    return spk_build_selection(builder, indexer, query, key, NULL);
}
