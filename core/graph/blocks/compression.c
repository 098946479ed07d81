/* Compressed attention. What a compressor has of an unfinished block lies in pages of the sliding
 * window, and finished blocks in those of the whole context. So nothing here is recurrent. */
#include "core/graph/blocks/compression.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <math.h>
#include <string.h>

#define MAX_HEADS 1024U
#define MAX_RANK 65536U
#define MAX_BLOCKS 65536U

/* `transformers` names each layer's kind, where the published files have its ratio. */
static int64_t ratio_of_kind(const spk_config *config, const char *kind) {
    static const struct {
        const char *kind;
        spk_compression ratio;
    } kinds[] = {{"sliding_attention", SPK_COMPRESSION_NONE},
                 {"compressed_sparse_attention", SPK_COMPRESSION_LIGHT},
                 {"heavily_compressed_attention", SPK_COMPRESSION_HEAVY}};
    const json_t *rates = json_object_get(config->text, "compress_rates");
    for (size_t i = 0; kind && i < SPK_COUNT(kinds); i++) {
        if (strcmp(kind, kinds[i].kind) == 0 &&
            spk_json_get_number(rates, kind, kinds[i].ratio) == (double)kinds[i].ratio) {
            return kinds[i].ratio;
        }
    }
    return -1;
}

static void read_layers(spk_config *config, uint32_t count, spk_compression *layers) {
    int64_t ratios[SPK_MAX_LAYERS] = {0};
    size_t stated = spk_config_integers(
        config, SPK_NAMES("attention.compress_ratios", "compress_ratios"), ratios, count);
    const json_t *kinds = json_object_get(config->text, "layer_types");
    spk_config_require(config, (json_is_array(kinds) ? json_array_size(kinds) : stated) >= count,
                       "compress_ratios or layer_types are missing for some layers");
    bool usual = spk_config_count(config, SPK_CHECKPOINT("compress_rate_csa"),
                                  SPK_COMPRESSION_LIGHT) == SPK_COMPRESSION_LIGHT &&
                 spk_config_count(config, SPK_CHECKPOINT("compress_rate_hca"),
                                  SPK_COMPRESSION_HEAVY) == SPK_COMPRESSION_HEAVY;
    for (uint32_t i = 0; i < count; i++) {
        int64_t ratio = json_is_array(kinds)
                            ? ratio_of_kind(config, json_string_value(json_array_get(kinds, i)))
                            : ratios[i];
        usual = usual &&
                (ratio == 0 || ratio == SPK_COMPRESSION_LIGHT || ratio == SPK_COMPRESSION_HEAVY);
        layers[i] = usual ? (spk_compression)ratio : SPK_COMPRESSION_NONE;
    }
    spk_config_refuse(config, !usual,
                      "attention that is compressed by another ratio than 4 or 128");
}

/* Only the layers with blocks are scaled, and YaRN leaves their magnitude alone. `transformers`
 * keeps each kind's settings under a name, and the published files keep the scaled kind's base
 * apart. */
static void read_ropes(spk_config *config, spk_shape *shape, spk_compressed_attention *own) {
    const json_t *both = json_object_get(config->text, "rope_parameters");
    const json_t *scaled = json_object_get(both, "compress");
    spk_rope_defaults defaults = {
        .part =
            spk_config_number(config, SPK_CHECKPOINT("qk_rope_head_dim"), own->head_width / 8.0) /
            own->head_width,
        .section = "compress"};
    own->rope = spk_rope_read(config, own->head_width, defaults, &shape->context);
    own->rope.magnitude = 1;
    own->rope.takes_divisors = false;
    double base = spk_config_number(config, SPK_NAMES("rope.freq_base", "rope_theta"), 10000);
    own->plain_rope =
        (spk_rope){.width = own->rope.width,
                   .turning_pairs = UINT32_MAX,
                   .factor = 1,
                   .base = spk_json_get_number(json_object_get(both, "main"), "rope_theta", base)};
    base = spk_config_number(
        config, SPK_NAMES("attention.compress_rope_freq_base", "compress_rope_theta"), 160000);
    own->rope.base = spk_json_get_number(scaled, "rope_theta", base);
    if (config->rope && config->rope->base > 0) {
        own->rope.base = config->rope->base;
    }
    spk_config_require(config,
                       own->rope.base > 1 && own->plain_rope.base > 1 &&
                           isfinite(own->rope.base + own->plain_rope.base) &&
                           own->rope.width <= 2 * SPK_MAX_TAIL_PAIRS,
                       "RoPE parameters are missing or out of range");
    bool magnified = own->rope.scaling == SPK_ROPE_YARN &&
                     spk_json_get_number(scaled, "attention_factor", 1) != 1;
    const char *plain = spk_json_get_text(json_object_get(both, "main"), "rope_type", "default");
    spk_config_refuse(
        config, magnified || strcmp(plain, "default") != 0,
        "a RoPE that changes the size of what it turns, or is scaled in sliding layers");
}

static spk_indexer read_indexer(spk_config *config, uint32_t turning) {
    spk_indexer indexer = {.block = SPK_COMPRESSION_LIGHT};
    indexer.heads =
        spk_config_size(config, "indexer head count",
                        SPK_NAMES("attention.indexer.head_count", "index_n_heads"), MAX_HEADS);
    indexer.width = spk_config_size(config, "indexer head width",
                                    SPK_NAMES("attention.indexer.key_length", "index_head_dim"),
                                    SPK_MAX_HEAD_WIDTH);
    indexer.blocks =
        spk_config_size(config, "indexer budget, in blocks,",
                        SPK_NAMES("attention.indexer.top_k", "index_topk"), MAX_BLOCKS);
    spk_config_require(config, indexer.width % 2 == 0 && indexer.width >= turning,
                       "indexer heads are not whole pairs, or are narrower than what RoPE turns");
    return indexer;
}

void spk_compressed_attention_read(spk_config *config, spk_shape *shape,
                                   spk_compressed_attention *attention) {
    attention->heads = spk_config_size(
        config, "head count", SPK_NAMES("attention.head_count", "num_attention_heads"), MAX_HEADS);
    uint32_t width = spk_config_size(
        config, "head width", SPK_NAMES("attention.key_length", "head_dim"), SPK_MAX_HEAD_WIDTH);
    attention->head_width = width;
    attention->window =
        spk_config_size(config, "sliding window",
                        SPK_NAMES("attention.sliding_window", "sliding_window"), SPK_MAX_CONTEXT);
    attention->query_rank = spk_config_size(
        config, "rank of the queries", SPK_NAMES("attention.q_lora_rank", "q_lora_rank"), MAX_RANK);
    attention->groups =
        spk_config_size(config, "count of output groups",
                        SPK_NAMES("attention.output_group_count", "o_groups"), attention->heads);
    attention->output_rank =
        spk_config_size(config, "rank of the output",
                        SPK_NAMES("attention.output_lora_rank", "o_lora_rank"), MAX_RANK);
    spk_config_require(config, attention->heads % attention->groups == 0 && width % 2 == 0,
                       "heads are not whole pairs, or do not divide into its output groups");
    spk_config_refuse(
        config,
        spk_config_count(config, SPK_NAMES("attention.head_count_kv", "num_key_value_heads"), 1) !=
                1 ||
            spk_config_count(config, SPK_GGUF("attention.value_length"), width) != width,
        "compressed attention with more than one vector for a position");
    read_layers(config, shape->layers, attention->layers);
    read_ropes(config, shape, attention);
    attention->indexer = read_indexer(config, attention->rope.width);
}

/* The positions, and after them each token's row of a page table, and that table. */
static void add_pages(spk_builder *builder, spk_port table, spk_recipe *recipe) {
    recipe->inputs[3] = spk_build_input(builder, SPK_PORT_POSITIONS);
    recipe->inputs[4] = spk_build_input(builder, SPK_PORT_TABLE_ROWS);
    recipe->inputs[5] = spk_build_input(builder, table);
}

typedef struct compressor {
    spk_names values;
    spk_names gates;
    spk_names biases;
    spk_names norm;
} compressor;

#define COMPRESSOR(gguf, checkpoint)                                                               \
    ((compressor){{gguf "_compressor_kv", checkpoint ".compressor.wkv"},                           \
                  {gguf "_compressor_gate", checkpoint ".compressor.wgate"},                       \
                  {gguf "_compressor_ape.weight", checkpoint ".compressor.ape"},                   \
                  {gguf "_compressor_norm.weight", checkpoint ".compressor.norm.weight"}})

static spk_operand compress(spk_builder *builder, compressor names, spk_compression block,
                            uint32_t width, spk_operand frequencies, spk_operand x) {
    uint32_t columns = block == SPK_COMPRESSION_LIGHT ? 2 * width : width;
    spk_recipe recipe = {.op = SPK_OP_COMPRESS, .like = x, .columns = {width}};
    recipe.inputs[0] = spk_build_linear(builder, names.values, columns, x);
    recipe.inputs[1] = spk_build_linear(builder, names.gates, columns, x);
    recipe.inputs[2] = spk_build_constant(
        builder, (spk_constant){.names = names.biases, .rows = block, .columns = columns},
        SPK_WHOLE);
    add_pages(builder, SPK_PORT_WINDOW_TABLE, &recipe);
    recipe.inputs[6] =
        spk_build_paged_rows(builder, SPK_CACHE_WINDOW, SPK_TYPE_F32, 1, 2 * columns);
    recipe.inputs[7] = spk_build_constant(
        builder, (spk_constant){.names = names.norm, .columns = width}, SPK_WHOLE);
    recipe.inputs[8] = frequencies;
    recipe.parameters.compress.epsilon = (float)builder->shape->epsilon;
    return spk_build_node(builder, &recipe, NULL);
}

/* The factors of its scores are positive, and so are left out. */
static spk_operand select_blocks(spk_builder *builder, const spk_indexer *indexer,
                                 spk_operand frequencies, spk_operand low, spk_operand x) {
    spk_operand keys = compress(builder, COMPRESSOR("indexer", "attn.indexer"),
                                SPK_COMPRESSION_LIGHT, indexer->width, frequencies, x);
    spk_operand weights = spk_build_linear(
        builder, SPK_NAMES("indexer.proj", "attn.indexer.weights_proj"), indexer->heads, x);
    spk_recipe turn = {
        .op = SPK_OP_TAIL_ROPE, .like = x, .columns = {indexer->heads * indexer->width}};
    turn.inputs[0] = spk_build_linear(builder, SPK_NAMES("indexer.attn_q_b", "attn.indexer.wq_b"),
                                      turn.columns[0], low);
    turn.inputs[1] = spk_build_input(builder, SPK_PORT_POSITIONS);
    turn.inputs[2] = frequencies;
    turn.parameters.tail_rope.head_width = indexer->width;
    return spk_build_selection(builder, indexer, spk_build_node(builder, &turn, NULL), keys,
                               weights);
}

/* A tensor split deals out the groups of heads. Every rank has the caches and the indexer whole. */
static spk_operand attend(spk_builder *builder, const spk_compressed_attention *attention,
                          const spk_partition *groups, spk_operand x) {
    spk_compression block = attention->layers[builder->layer];
    uint32_t width = attention->head_width;
    uint32_t each = attention->heads / attention->groups;
    spk_recipe recipe = {
        .op = SPK_OP_COMPRESSED_ATTENTION, .like = x, .columns = {attention->heads * width}};
    spk_operand *in = recipe.inputs;
    spk_operand low =
        spk_build_linear(builder, SPK_NAMES("attn_q_a", "attn.wq_a"), attention->query_rank, x);
    in[1] = spk_build_linear(builder, SPK_NAMES("attn_kv", "attn.wkv"), width, x);
    low = spk_build_norm(builder, SPK_NAMES("attn_q_a_norm.weight", "attn.q_norm.weight"), low);
    spk_names norm =
        spk_bind_either(&builder->binder, SPK_NAMES("attn_kv_a_norm.weight", "attn.kv_norm.weight"),
                        "attn.norm.weight");
    in[1] = spk_build_norm(builder, norm, in[1]);
    spk_matrix queries = {.rows = recipe.columns[0],
                          .at = {{.names = SPK_NAMES("attn_q_b", "attn.wq_b")}}};
    in[0] = spk_build_projection(builder, queries, spk_by_rows(groups, each * width), low);
    in[2] = spk_build_frequencies(builder, block ? &attention->rope : &attention->plain_rope);
    add_pages(builder, SPK_PORT_WINDOW_TABLE, &recipe);
    in[6] = spk_build_paged_rows(builder, SPK_CACHE_WINDOW, SPK_TYPE_F16, 1, width);
    spk_constant sinks = {.names = SPK_NAMES("attn_sinks.weight", "attn.attn_sink"),
                          .columns = attention->heads};
    in[7] = spk_build_constant(builder, sinks, spk_by_columns(spk_by_rows(groups, each)));
    if (block) {
        in[8] = compress(builder, COMPRESSOR("attn", "attn"), block, width, in[2], x);
        in[9] = spk_build_input(builder, SPK_PORT_PAGE_TABLE);
        in[10] = spk_build_paged_rows(builder, SPK_CACHE_FULL, SPK_TYPE_F16, block, width);
    }
    if (block == SPK_COMPRESSION_LIGHT) {
        in[11] = select_blocks(builder, &attention->indexer, in[2], low, x);
    }
    recipe.parameters.compressed_attention.scale = (float)(1 / sqrt(width));
    recipe.parameters.compressed_attention.window = attention->window;
    recipe.parameters.compressed_attention.epsilon = (float)builder->shape->epsilon;
    recipe.parameters.compressed_attention.block = block;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_compressed_attention(spk_builder *builder,
                                           const spk_compressed_attention *attention,
                                           spk_operand x) {
    if (builder->network->capacity.kv_type == SPK_TYPE_I8 && builder->binder.status == SPK_OK) {
        builder->binder.status = spk_fail(
            builder->binder.error, SPK_ERROR_SETTINGS,
            "this model's KV cache is compressed, and is kept only as f16. Leave out --kv int8.");
    }
    const spk_partition *groups =
        spk_build_partition(builder, SPK_PARTITION_HEADS, attention->groups, 1);
    spk_operand y = spk_build_narrowing(builder, attend(builder, attention, groups, x));
    spk_matrix inner = {.rows = attention->output_rank,
                        .columns = attention->heads / attention->groups * attention->head_width,
                        .planes = attention->groups,
                        .at = {{.names = SPK_NAMES("attn_output_a", "attn.wo_a")}}};
    y = spk_build_grouped_projection(builder, inner, false, groups, y);
    spk_matrix outer = {.rows = x->tensor.columns,
                        .at = {{.names = SPK_NAMES("attn_output_b", "attn.wo_b")}}};
    return spk_build_projection(builder, outer,
                                spk_by_columns(spk_by_rows(groups, attention->output_rank)), y);
}
