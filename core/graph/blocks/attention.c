/* Attention, from its projections to its output. */
#include "core/graph/blocks/blocks.h"
#include "core/graph/blocks/vision.h"

#include <math.h>

#define MAX_HEADS 1024U
#define STILL 1e20F /* the converter marks a pair that does not turn with a divisor of 1e30 */

#define KEY SPK_NAMES("attn_k", "self_attn.k_proj")
#define VALUE SPK_NAMES("attn_v", "self_attn.v_proj")
#define QUERY_NORM SPK_NAMES("attn_q_norm.weight", "self_attn.q_norm.weight")
#define KEY_NORM SPK_NAMES("attn_k_norm.weight", "self_attn.k_norm.weight")
#define MERGED SPK_GGUF("attn_qkv")
#define BERT(name)                                                                                 \
    { .names = SPK_CHECKPOINT("attention." name) }
#define MIXER(name)                                                                                \
    { .names = SPK_CHECKPOINT("mixer." name) }

static uint32_t read_heads(spk_config *config) {
    uint32_t heads =
        spk_config_count(config, SPK_NAMES("attention.head_count", "num_attention_heads"), 0);
    return spk_config_limit(config, "head count", heads, MAX_HEADS);
}

spk_attention spk_attention_of(spk_config *config, spk_shape *shape, uint32_t kv_heads,
                               uint32_t head_width, spk_rope_defaults rope) {
    spk_attention attention = {.heads = read_heads(config)};
    attention.kv_heads = spk_config_limit(config, "KV head count", kv_heads, attention.heads);
    attention.head_width = spk_config_limit(config, "head width", head_width, SPK_MAX_HEAD_WIDTH);
    spk_config_require(config, attention.heads % attention.kv_heads == 0,
                       "heads are no multiple of its KV heads");
    attention.scale = 1 / sqrt(attention.head_width);
    attention.rope = spk_rope_read(config, attention.head_width, rope, &shape->context);
    return attention;
}

spk_attention spk_attention_read(spk_config *config, spk_shape *shape, spk_rope_defaults rope) {
    uint32_t heads = read_heads(config);
    uint32_t kv_heads = spk_config_count(
        config, SPK_NAMES("attention.head_count_kv", "num_key_value_heads"), heads);
    uint32_t width = spk_config_count(config, SPK_NAMES("attention.key_length", "head_dim"),
                                      shape->width / heads);
    spk_config_refuse(config,
                      spk_config_count(config, SPK_GGUF("attention.value_length"), width) != width,
                      "values of another width than its keys");
    return spk_attention_of(config, shape, kv_heads, width, rope);
}

spk_attention spk_encoder_attention_read(spk_config *config, const spk_shape *shape) {
    uint32_t heads = read_heads(config);
    uint32_t width =
        spk_config_limit(config, "head width", shape->width / heads, SPK_MAX_HEAD_WIDTH);
    spk_config_require(config, shape->width % heads == 0, "width is no multiple of its heads");
    return (spk_attention){.heads = heads,
                           .kv_heads = heads,
                           .head_width = width,
                           .scale = 1 / sqrt(width),
                           .lacks_rope = true};
}

/* GGUF carries Llama 3's and Gemma's scaling as a divisor for each frequency. */
spk_operand spk_build_frequencies(spk_builder *builder, const spk_rope *rope) {
    float values[SPK_MAX_HEAD_WIDTH / 2];
    float divisors[SPK_MAX_HEAD_WIDTH / 2];
    uint32_t count = rope->width / 2;
    spk_rope_frequencies(rope, values);
    spk_binder top = builder->binder;
    spk_bind_prefix(&top, "%s", "");
    spk_constant stored = {.names = SPK_GGUF("rope_freqs.weight"), .columns = count};
    const spk_weight *weight = rope->takes_divisors && spk_bind_find(&top, stored.names)
                                   ? spk_bind_constant(&top, &stored)
                                   : NULL;
    if (weight && (top.status = spk_weight_read(weight, 0, 0, 1, divisors, top.error)) == SPK_OK) {
        for (uint32_t i = 0; i < count; i++) {
            values[i] = divisors[i] > STILL ? 0 : values[i] / divisors[i];
        }
    }
    builder->binder.status = top.status;
    weight = spk_bind_values(&builder->binder, "rope frequencies", values, count);
    return spk_build_weight(builder, weight, SPK_WHOLE);
}

spk_operand spk_build_rope(spk_builder *builder, const spk_rope *rope, uint32_t head_width,
                           spk_port positions, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_ROPE,
                         .inputs = {x, spk_build_input(builder, positions)},
                         .like = x,
                         .columns = {x->tensor.columns}};
    recipe.inputs[2] = spk_build_frequencies(builder, rope);
    recipe.parameters.rope.head_width = head_width;
    recipe.parameters.rope.scale = (float)rope->magnitude;
    spk_add_picture_positions(builder, positions, &recipe);
    return spk_build_node(builder, &recipe, NULL);
}

static spk_operand rotate(spk_builder *builder, const spk_attention *attention, spk_operand x) {
    return attention->lacks_rope ? x
                                 : spk_build_rope(builder, &attention->rope, attention->head_width,
                                                  SPK_PORT_POSITIONS, x);
}

static spk_operand norm_values(spk_builder *builder, uint32_t width, spk_operand value) {
    return spk_build_norm_with(builder, spk_bind_ones(&builder->binder, width), value);
}

typedef struct projections {
    spk_matrix query;
    spk_matrix gate;
    spk_matrix key;
    spk_matrix value;
} projections;

/* Queries (each head followed by its gate, if there is one), keys and values: three tensors, or in
 * some GGUF files one. */
static projections locate(const spk_attention *attention, bool checkpoint) {
    uint32_t head = attention->head_width;
    uint32_t queries = attention->heads * head * (attention->gated ? 2 : 1);
    uint32_t keys = attention->kv_heads * head;
    uint32_t all = queries + 2 * keys;
    uint32_t paired = attention->adjacent_pairs && !checkpoint ? head : 0;
    spk_row_order query = {.spans = {{.run = attention->gated ? head : 0, .stride = 2 * head}},
                           .paired_head = paired};
    spk_row_order gate = {.spans = {{.first = head, .run = head, .stride = 2 * head}}};
    spk_row_order key = {.paired_head = paired};
    spk_row_order merged_key = {.spans = {{.first = queries}}, .paired_head = paired};
    spk_row_order merged_value = {.spans = {{.first = queries + keys}}};
    const spk_names names = SPK_NAMES("attn_q", "self_attn.q_proj");
    return (projections){
        .query = {.rows = attention->heads * head,
                  .at = {{names, queries, query, false},
                         {MERGED, all, query, false},
                         BERT("self.query"),
                         MIXER("q_proj")}},
        .gate = {.rows = attention->heads * head,
                 .at = {{names, queries, gate, false}, {MERGED, all, gate, false}}},
        .key = {.rows = keys,
                .at = {{KEY, keys, key, false},
                       {MERGED, all, merged_key, false},
                       BERT("self.key"),
                       MIXER("k_proj")}},
        .value = {.rows = keys,
                  .at = {{.names = VALUE},
                         {MERGED, all, merged_value, false},
                         BERT("self.value"),
                         MIXER("v_proj")}}};
}

/* Both pairs are of the queries and the keys. A tensor split sums the means over its ranks. */
static void norm_over_heads(spk_builder *builder, const spk_sharding *shardings,
                            spk_operand *pair) {
    const spk_names names[] = {QUERY_NORM, KEY_NORM};
    spk_recipe squares = {.op = SPK_OP_MEAN_SQUARES, .like = pair[0], .columns = {2}};
    spk_recipe norm = {.op = SPK_OP_NORM_BY, .like = pair[0]};
    for (size_t i = 0; i < 2; i++) {
        spk_constant weight = {.names = names[i], .columns = pair[i]->tensor.columns};
        squares.inputs[i] = norm.inputs[i] = pair[i];
        squares.parameters.mean_squares.scales[i] = 1.0F / (float)weight.columns;
        norm.inputs[3 + i] = spk_build_constant(builder, weight, spk_by_columns(shardings[i]));
        norm.columns[i] = weight.columns;
    }
    norm.inputs[2] = spk_build_node(builder, &squares, NULL);
    norm.parameters.norm_by.epsilon = (float)builder->shape->epsilon;
    spk_build_node(builder, &norm, pair);
}

/* Fills in the recipe's q, k and v, and gives the gate if there is one. */
static spk_operand project(spk_builder *builder, const spk_attention *attention,
                           spk_sharding by_head, spk_operand x, spk_recipe *recipe) {
    projections matrices = locate(attention, builder->network->model->source.checkpoint);
    spk_sharding by_kv_head = by_head;
    by_kv_head.by_group = true;
    uint32_t width = attention->head_width;
    spk_operand query = spk_build_projection(builder, matrices.query, by_head, x);
    spk_operand gate =
        attention->gated ? spk_build_projection(builder, matrices.gate, by_head, x) : NULL;
    spk_operand key = NULL;
    spk_operand value = NULL;
    if (!recipe->parameters.attention.reads_only) {
        key = spk_build_projection(builder, matrices.key, by_kv_head, x);
        value = attention->value_is_key
                    ? key
                    : spk_build_projection(builder, matrices.value, by_kv_head, x);
    }
    if (attention->head_norms) {
        query = spk_build_run_norm(builder, QUERY_NORM, width, query);
        key = key ? spk_build_run_norm(builder, KEY_NORM, width, key) : NULL;
    }
    if (attention->wide_norms && key) {
        spk_operand pair[SPK_MAX_OUTPUTS] = {query, key};
        norm_over_heads(builder, (spk_sharding[]){by_head, by_kv_head}, pair);
        query = pair[0];
        key = pair[1];
    }
    recipe->inputs[2] = value && attention->value_norm ? norm_values(builder, width, value) : value;
    recipe->inputs[0] = rotate(builder, attention, query);
    recipe->inputs[1] = key ? rotate(builder, attention, key) : NULL;
    return gate;
}

static bool slides(const spk_attention *attention) {
    return attention->window > 0 && !attention->keeps_all;
}

static spk_operand own_cache(spk_builder *builder, const spk_attention *attention) {
    const spk_partition *heads = spk_build_partition(builder, SPK_PARTITION_HEADS, attention->heads,
                                                     attention->heads / attention->kv_heads);
    spk_sharding by_kv_head = spk_by_rows(heads, 1);
    by_kv_head.by_group = true;
    return spk_build_cache(builder, slides(attention) ? SPK_CACHE_WINDOW : SPK_CACHE_FULL,
                           attention->kv_heads, attention->head_width, by_kv_head);
}

static void add_cache(spk_builder *builder, const spk_attention *attention, spk_port positions,
                      spk_operand memory, spk_recipe *recipe) {
    recipe->inputs[3] = spk_build_input(builder, positions);
    recipe->inputs[4] = spk_build_input(builder, SPK_PORT_TABLE_ROWS);
    recipe->inputs[5] =
        spk_build_input(builder, slides(attention) ? SPK_PORT_WINDOW_TABLE : SPK_PORT_PAGE_TABLE);
    recipe->inputs[6] = memory;
}

/* A node that stores must also attend. With a window of one that is next to no work, and the values
 * serve as its queries. */
static void store(spk_builder *builder, const spk_attention *attention, spk_operand key,
                  spk_operand value, spk_operand memory) {
    spk_recipe recipe = {.op = SPK_OP_ATTENTION,
                         .inputs = {value, key, value},
                         .like = value,
                         .columns = {value->tensor.columns}};
    recipe.parameters.attention.window = 1;
    add_cache(builder, attention, SPK_PORT_POSITIONS, memory, &recipe);
    spk_build_node(builder, &recipe, NULL);
}

void spk_build_keys_and_values(spk_builder *builder, const spk_attention *attention,
                               spk_operand x) {
    spk_operand memory = own_cache(builder, attention);
    projections matrices = locate(attention, builder->network->model->source.checkpoint);
    spk_operand key = spk_build_projection(builder, matrices.key, SPK_WHOLE, x);
    spk_operand value = spk_build_projection(builder, matrices.value, SPK_WHOLE, x);
    if (attention->head_norms) {
        key = spk_build_run_norm(builder, KEY_NORM, attention->head_width, key);
    }
    store(builder, attention, rotate(builder, attention, key), value, memory);
}

static spk_operand project_output(spk_builder *builder, spk_sharding by_head, spk_operand mixed) {
    spk_matrix output = {.rows = builder->shape->width,
                         .at = {{.names = SPK_NAMES("attn_output", "self_attn.o_proj")},
                                BERT("output.dense"),
                                MIXER("o_proj")}};
    return spk_build_projection(builder, output, spk_by_columns(by_head),
                                spk_build_narrowing(builder, mixed));
}

spk_operand spk_build_encoder_attention(spk_builder *builder, const spk_attention *attention,
                                        spk_operand x) {
    spk_sharding by_head =
        spk_by_rows(spk_build_partition(builder, SPK_PARTITION_HEADS, attention->heads, 1),
                    attention->head_width);
    spk_recipe recipe = {.op = SPK_OP_FULL_ATTENTION,
                         .like = x,
                         .columns = {attention->heads * attention->head_width}};
    project(builder, attention, by_head, x, &recipe);
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_SPANS);
    recipe.parameters.full_attention.head_width = attention->head_width;
    recipe.parameters.full_attention.scale = (float)attention->scale;
    return project_output(builder, by_head, spk_build_node(builder, &recipe, NULL));
}

spk_operand spk_build_attention(spk_builder *builder, const spk_attention *attention,
                                spk_operand *cache, spk_operand x) {
    bool shared = cache && *cache;
    spk_operand memory = shared ? *cache : own_cache(builder, attention);
    if (shared) {
        /* Some files keep these for a layer that never uses them. */
        spk_bind_unread(&builder->binder, KEY);
        spk_bind_unread(&builder->binder, VALUE);
        spk_bind_unread(&builder->binder, KEY_NORM);
    } else if (cache) {
        *cache = memory;
    }
    const spk_partition *heads = memory->sharding.partition;
    spk_sharding by_head = spk_by_rows(heads, attention->head_width);
    spk_recipe recipe = {
        .op = SPK_OP_ATTENTION, .like = x, .columns = {attention->heads * attention->head_width}};
    recipe.parameters.attention.scale = (float)attention->scale;
    recipe.parameters.attention.window = attention->window;
    recipe.parameters.attention.reads_only = shared;
    if (attention->indexer.heads) {
        recipe.inputs[8] = spk_build_indexer(builder, attention, x);
        recipe.parameters.attention.block = attention->indexer.block;
    }
    spk_operand gate = project(builder, attention, by_head, x, &recipe);
    if (attention->bidirectional && recipe.inputs[2]) {
        store(builder, attention, recipe.inputs[1], recipe.inputs[2], memory);
        recipe.inputs[1] = recipe.inputs[2] = NULL;
        recipe.parameters.attention.reads_only = true;
    }
    add_cache(builder, attention,
              attention->bidirectional ? SPK_PORT_LAST_POSITIONS : SPK_PORT_POSITIONS, memory,
              &recipe);
    if (attention->sinks) {
        spk_constant sinks = {.names = SPK_NAMES("attn_sinks.weight", "self_attn.sinks"),
                              .columns = attention->heads};
        recipe.inputs[7] =
            spk_build_constant(builder, sinks, spk_by_columns(spk_by_rows(heads, 1)));
    }
    spk_add_picture_sight(builder, &recipe);
    spk_operand mixed = spk_build_node(builder, &recipe, NULL);
    if (gate) {
        mixed = spk_build_gate(builder, (spk_gating){.activation = SPK_ACTIVATION_SIGMOID}, gate,
                               mixed);
    }
    return project_output(builder, by_head, mixed);
}
