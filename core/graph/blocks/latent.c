/* No head's keys and values are ever made. The keys' matrix takes each query into the latent's
 * space, all heads attend to the cached latents themselves, and the values' matrix is applied last.
 */
#include "core/graph/blocks/latent.h"

#include <math.h>

#define MAX_HEADS 1024U
#define MAX_RANK 65536U

static spk_indexer read_indexer(spk_config *config) {
    spk_config_refuse(config,
                      !spk_config_flag(config,
                                       SPK_NAMES("attention.indexer.kpool_select_tail",
                                                 "index_kpool_always_select_tail"),
                                       true),
                      "an indexer that leaves out the last tokens");
    return spk_indexer_of(
        config,
        spk_config_count(config, SPK_NAMES("attention.indexer.head_count", "index_n_heads"), 0),
        spk_config_count(config, SPK_NAMES("attention.indexer.key_length", "index_head_dim"), 0),
        spk_config_count(config, SPK_NAMES("attention.indexer.kpool", "index_kpool"), 0),
        spk_config_count(config, SPK_NAMES("attention.indexer.top_k", "index_topk"), 0));
}

spk_latent_attention spk_latent_attention_read(spk_config *config) {
    spk_latent_attention own = {0};
    own.heads = spk_config_size(
        config, "head count", SPK_NAMES("attention.head_count", "num_attention_heads"), MAX_HEADS);
    own.query_rank = spk_config_size(config, "query rank",
                                     SPK_NAMES("attention.q_lora_rank", "q_lora_rank"), MAX_RANK);
    own.rank =
        spk_config_size(config, "latent rank", SPK_NAMES("attention.kv_lora_rank", "kv_lora_rank"),
                        SPK_MAX_HEAD_WIDTH);
    own.key_width = spk_config_size(config, "key width",
                                    SPK_NAMES("attention.key_length_mla", "qk_nope_head_dim"),
                                    SPK_MAX_HEAD_WIDTH);
    own.value_width =
        spk_config_size(config, "value width",
                        SPK_NAMES("attention.value_length_mla", "v_head_dim"), SPK_MAX_HEAD_WIDTH);
    spk_config_refuse(
        config, spk_config_count(config, SPK_NAMES("rope.dimension_count", "qk_rope_head_dim"), 0),
        "latent attention with RoPE");
    spk_config_number(config, SPK_GGUF("rope.freq_base"), 0); /* which then turns nothing */
    spk_config_require(
        config,
        spk_config_count(config, SPK_GGUF("attention.key_length"), own.rank) == own.rank &&
            spk_config_count(config, SPK_GGUF("attention.value_length"), own.rank) == own.rank,
        "cached keys or values are not as wide as its latent");
    own.indexer = read_indexer(config);
    own.indexer_epsilon = spk_config_number(config, SPK_GGUF("attention.layer_norm_epsilon"), 1e-6);
    return own;
}

static spk_operand norm_key(spk_builder *builder, double epsilon, spk_operand key) {
    uint32_t width = key->tensor.columns;
    spk_constant weight = {
        .names = SPK_NAMES("indexer.k_norm.weight", "self_attn.indexer.k_norm.weight"),
        .columns = width};
    spk_constant bias = {.names = SPK_NAMES("indexer.k_norm.bias", "self_attn.indexer.k_norm.bias"),
                         .columns = width};
    spk_operand weights = spk_build_constant(builder, weight, SPK_WHOLE);
    spk_operand biases = spk_build_constant(builder, bias, SPK_WHOLE);
    return spk_build_layer_norm_with(builder, weights, biases, epsilon, key);
}

/* Each token gets the pool of the last so many, which at a block's end is the block's key. */
static spk_operand pool(spk_builder *builder, const spk_indexer *indexer, spk_operand keys,
                        spk_operand gates) {
    spk_constant biases = {.names = SPK_NAMES("indexer_compressor_ape.weight",
                                              "self_attn.indexer.index_kpool_compress_ape"),
                           .rows = indexer->block,
                           .columns = indexer->width};
    spk_recipe recipe = {.op = SPK_OP_GATED_POOL,
                         .inputs = {spk_build_concat(builder, keys, gates)},
                         .like = keys,
                         .columns = {indexer->width}};
    recipe.inputs[1] = spk_build_constant(builder, biases, SPK_WHOLE);
    recipe.inputs[2] = spk_build_input(builder, SPK_PORT_SPANS);
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_TARGETS);
    recipe.inputs[4] = spk_build_cache(builder, SPK_CACHE_RECURRENT, indexer->block - 1,
                                       2 * indexer->width, SPK_WHOLE);
    spk_build_journal(builder, 1, 2 * indexer->width, SPK_WHOLE, recipe.inputs + 5);
    return spk_build_node(builder, &recipe, NULL);
}

/* The constant factors of the scores are left out, as they change no ranking. */
static spk_operand select_blocks(spk_builder *builder, const spk_latent_attention *attention,
                                 spk_operand low_query, spk_operand x) {
    const spk_indexer *indexer = &attention->indexer;
    spk_operand keys = spk_build_linear(
        builder, SPK_NAMES("indexer.attn_k", "self_attn.indexer.wk"), indexer->width, x);
    spk_operand gates = spk_build_linear(
        builder,
        SPK_NAMES("indexer_compressor_gate", "self_attn.indexer.index_kpool_compress_gate"),
        indexer->width, x);
    spk_operand weights = spk_build_linear(
        builder, SPK_NAMES("indexer.proj", "self_attn.indexer.weights_proj"), indexer->heads, x);
    spk_operand queries =
        spk_build_linear(builder, SPK_NAMES("indexer.attn_q_b", "self_attn.indexer.wq_b"),
                         indexer->heads * indexer->width, low_query);
    keys = pool(builder, indexer, norm_key(builder, attention->indexer_epsilon, keys), gates);
    return spk_build_selection(builder, indexer, queries, keys, weights);
}

/* GGUF has the two as planes, the keys' transposed. A checkpoint has both in one, head by head. */
static spk_operand expand(spk_builder *builder, const spk_latent_attention *attention,
                          const spk_partition *heads, bool values, spk_operand x) {
    uint32_t both = attention->key_width + attention->value_width;
    uint32_t width = values ? attention->value_width : attention->key_width;
    spk_row_order own = {.spans = {{values ? attention->key_width : 0, width, both, 0}}};
    spk_matrix matrix = {
        .rows = width,
        .columns = attention->rank,
        .planes = attention->heads,
        .at = {{.names = SPK_GGUF(values ? "attn_v_b" : "attn_k_b")},
               {SPK_CHECKPOINT("self_attn.kv_b_proj"), attention->heads * both, own, false}}};
    bool checkpoint = builder->network->model->source.checkpoint;
    if (!values && !checkpoint) {
        matrix.rows = attention->rank;
        matrix.columns = width;
    }
    return spk_build_grouped_projection(builder, matrix, !values && checkpoint, heads, x);
}

spk_operand spk_build_latent_attention(spk_builder *builder, const spk_latent_attention *attention,
                                       spk_operand *blocks, spk_operand x) {
    const spk_partition *heads =
        spk_build_partition(builder, SPK_PARTITION_HEADS, attention->heads, 1);
    spk_operand query = spk_build_linear(builder, SPK_NAMES("attn_q_a", "self_attn.q_a_proj"),
                                         attention->query_rank, x);
    spk_operand latent = spk_build_linear(
        builder, SPK_NAMES("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"), attention->rank, x);
    query = spk_build_norm(
        builder, SPK_NAMES("attn_q_a_norm.weight", "self_attn.q_a_layernorm.weight"), query);
    if (!*blocks) {
        *blocks = select_blocks(builder, attention, query, x);
    }
    spk_matrix up = {.rows = attention->heads * attention->key_width,
                     .at = {{.names = SPK_NAMES("attn_q_b", "self_attn.q_b_proj")}}};
    query = spk_build_projection(builder, up, spk_by_rows(heads, attention->key_width), query);
    spk_recipe recipe = {.op = SPK_OP_ATTENTION,
                         .inputs = {expand(builder, attention, heads, false, query)},
                         .like = x,
                         .columns = {attention->heads * attention->rank}};
    recipe.inputs[1] = spk_build_norm(
        builder, SPK_NAMES("attn_kv_a_norm.weight", "self_attn.kv_a_layernorm.weight"), latent);
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_POSITIONS);
    recipe.inputs[4] = spk_build_input(builder, SPK_PORT_TABLE_ROWS);
    recipe.inputs[5] = spk_build_input(builder, SPK_PORT_PAGE_TABLE);
    recipe.inputs[6] = spk_build_latent_cache(builder, SPK_CACHE_FULL, attention->rank);
    recipe.inputs[8] = *blocks;
    recipe.parameters.attention.scale = (float)(1 / sqrt(attention->key_width));
    recipe.parameters.attention.block = attention->indexer.block;
    spk_operand y = spk_build_narrowing(builder, spk_build_node(builder, &recipe, NULL));
    spk_matrix output = {.rows = builder->shape->width,
                         .at = {{.names = SPK_NAMES("attn_output", "self_attn.o_proj")}}};
    return spk_build_projection(builder, output,
                                spk_by_columns(spk_by_rows(heads, attention->value_width)),
                                expand(builder, attention, heads, true, y));
}
