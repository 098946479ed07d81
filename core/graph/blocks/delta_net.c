/* Gated DeltaNet: a short convolution, the gated delta rule, and a gated norm. */
#include "core/graph/blocks/blocks.h"
#include "loader/base/array.h"

#define MOST 1024U

spk_delta_net spk_delta_net_read(spk_config *config) {
    bool checkpoint = config->root != NULL;
    uint32_t value_heads = spk_config_count(
        config, SPK_NAMES("ssm.time_step_rank", "linear_num_value_heads"), checkpoint ? 32 : 0);
    uint32_t key_heads = spk_config_count(
        config, SPK_NAMES("ssm.group_count", "linear_num_key_heads"), checkpoint ? 16 : 0);
    uint32_t key_width = spk_config_count(
        config, SPK_NAMES("ssm.state_size", "linear_key_head_dim"), checkpoint ? 128 : 0);
    uint32_t value_width =
        checkpoint
            ? spk_config_count(config, SPK_CHECKPOINT("linear_value_head_dim"), 128)
            : spk_config_count(config, SPK_GGUF("ssm.inner_size"), 0) / SPK_MAX(value_heads, 1);
    uint32_t kernel = spk_config_count(
        config, SPK_NAMES("ssm.conv_kernel", "linear_conv_kernel_dim"), checkpoint ? 4 : 0);
    spk_delta_net delta = {0};
    delta.value_heads = spk_config_limit(config, "recurrent value head count", value_heads, MOST);
    delta.key_heads =
        spk_config_limit(config, "recurrent key head count", key_heads, delta.value_heads);
    delta.key_width = spk_config_limit(config, "recurrent key width", key_width, MOST);
    delta.value_width = spk_config_limit(config, "recurrent value width", value_width, MOST);
    delta.kernel = spk_config_limit(config, "convolution length", kernel, 16);
    spk_config_require(config, delta.value_heads % delta.key_heads == 0,
                       "recurrent value heads are no multiple of its key heads");
    return delta;
}

/* Files list the recurrent layers, or give them no KV heads, or say how often the others come. */
void spk_read_recurrent_layers(spk_config *config, uint32_t layers, bool *recurrent) {
    uint32_t interval = spk_config_count(
        config, SPK_NAMES("full_attention_interval", "full_attention_interval"), 4);
    for (uint32_t i = 0; i < layers; i++) {
        bool usual = interval == 0 || (i + 1) % interval != 0 ||
                     spk_config_layer_count(config, SPK_GGUF("attention.head_count_kv"), i, 1) == 0;
        recurrent[i] = spk_config_layer_is(
            config, SPK_NAMES("attention.recurrent_layers", "linear_attention"), i, usual);
    }
}

typedef struct projections {
    spk_matrix mixed; /* queries, keys and values */
    spk_matrix gate;
    spk_matrix alpha;
    spk_matrix beta;
} projections;

/* Each is a tensor of its own; or they are merged in pairs, one after the other; or, in Qwen3-Next,
 * merged with all that belongs to one key head together. */
static projections locate(const spk_delta_net *delta) {
    uint32_t heads = delta->value_heads;
    uint32_t run = heads / delta->key_heads;
    uint32_t key = delta->key_width;
    uint32_t keys = delta->key_heads * key;
    uint32_t values = heads * delta->value_width;
    uint32_t value = run * delta->value_width;
    uint32_t channels = 2 * keys + values;
    uint32_t all = channels + values;
    uint32_t stride = 2 * key + 2 * value;
    const spk_names inputs = SPK_GGUF("attn_qkv_gate");
    const spk_names rates = SPK_GGUF("ssm_beta_alpha");
    const spk_names grouped_inputs = SPK_NAMES("ssm_in", "linear_attn.in_proj_qkvz");
    const spk_names grouped_rates = SPK_NAMES("ssm_ba", "linear_attn.in_proj_ba");
    spk_row_order mixed = {
        .spans = {{0, key, stride, keys}, {key, key, stride, keys}, {2 * key, value, stride, 0}}};
    spk_row_order gate = {.spans = {{2 * key + value, value, stride, 0}}};
    return (projections){
        .mixed = {.rows = channels,
                  .at = {{.names = SPK_NAMES("attn_qkv", "linear_attn.in_proj_qkv")},
                         {.names = inputs, .stored_rows = all},
                         {grouped_inputs, all, mixed, false}}},
        .gate = {.rows = values,
                 .at = {{.names = SPK_NAMES("attn_gate", "linear_attn.in_proj_z")},
                        {inputs, all, {.spans = {{.first = channels}}}, false},
                        {grouped_inputs, all, gate, false}}},
        .alpha = {.rows = heads,
                  .at = {{.names = SPK_NAMES("ssm_alpha", "linear_attn.in_proj_a")},
                         {rates, 2 * heads, {.spans = {{.first = heads}}}, false},
                         {grouped_rates, 2 * heads, {.spans = {{run, run, 2 * run, 0}}}, false}}},
        .beta = {.rows = heads,
                 .at = {{.names = SPK_NAMES("ssm_beta", "linear_attn.in_proj_b")},
                        {.names = rates, .stored_rows = 2 * heads},
                        {grouped_rates, 2 * heads, {.spans = {{0, run, 2 * run, 0}}}, false}}}};
}

/* A rank takes some key heads and their value heads: one run of those, or one in each tile. */
static spk_sharding by_value_head(const spk_delta_net *delta, const spk_partition *key_heads,
                                  uint32_t width) {
    uint32_t repeats = delta->value_heads / delta->key_heads;
    uint32_t tiles = delta->tiled ? repeats : 1;
    return (spk_sharding){.partition = key_heads, .sections = {{tiles, repeats / tiles * width}}};
}

static spk_sharding by_channel(const spk_delta_net *delta, const spk_partition *key_heads) {
    spk_sharding sharding = by_value_head(delta, key_heads, delta->value_width);
    sharding.sections[1] = sharding.sections[0];
    sharding.sections[0].count = 2;
    sharding.sections[0].width = delta->key_width;
    return sharding;
}

static spk_operand convolve(spk_builder *builder, const spk_delta_net *delta,
                            const spk_partition *key_heads, spk_operand x) {
    uint32_t channels = x->tensor.columns;
    spk_sharding sharding = by_channel(delta, key_heads);
    spk_constant kernel = {.names = SPK_NAMES("ssm_conv1d.weight", "linear_attn.conv1d.weight"),
                           .rows = channels,
                           .columns = delta->kernel};
    return spk_build_convolution(builder, spk_build_constant(builder, kernel, sharding), 0, false,
                                 x);
}

/* The recipe has its first three inputs. */
static spk_operand apply_rule(spk_builder *builder, const spk_delta_net *delta,
                              const spk_partition *key_heads, spk_recipe *rule) {
    uint32_t heads = delta->value_heads;
    spk_sharding by_head = by_value_head(delta, key_heads, 1);
    spk_constant decay = {.names = SPK_NAMES("ssm_a", "linear_attn.A_log"),
                          .columns = heads,
                          .change = SPK_CHANGE_NEGATIVE_EXP};
    bool bare = spk_bind_find(&builder->binder, SPK_GGUF("ssm_dt")); /* as Ollama spells it */
    spk_constant bias = {.names = SPK_NAMES(bare ? "ssm_dt" : "ssm_dt.bias", "linear_attn.dt_bias"),
                         .columns = heads};
    rule->inputs[3] = spk_build_constant(builder, decay, spk_by_columns(by_head));
    rule->inputs[4] = spk_build_constant(builder, bias, spk_by_columns(by_head));
    rule->inputs[5] = spk_build_input(builder, SPK_PORT_SPANS);
    rule->inputs[6] = spk_build_input(builder, SPK_PORT_TARGETS);
    rule->inputs[7] = spk_build_cache(builder, SPK_CACHE_RECURRENT, heads,
                                      delta->key_width * delta->value_width, by_head);
    spk_build_journal(builder, delta->key_heads,
                      delta->key_width + heads / delta->key_heads * (delta->value_width + 2),
                      spk_by_rows(key_heads, 1), rule->inputs + 8);
    rule->columns[0] = heads * delta->value_width;
    rule->parameters.delta_rule.key_heads = delta->key_heads;
    rule->parameters.delta_rule.key_width = delta->key_width;
    rule->parameters.delta_rule.value_run = delta->tiled ? 1 : heads / delta->key_heads;
    rule->parameters.delta_rule.epsilon = (float)builder->shape->epsilon;
    return spk_build_node(builder, rule, NULL);
}

spk_operand spk_build_delta_net(spk_builder *builder, const spk_delta_net *delta, spk_operand x) {
    const spk_partition *key_heads =
        spk_build_partition(builder, SPK_PARTITION_RECURRENT_HEADS, delta->key_heads, 1);
    spk_sharding by_head = by_value_head(delta, key_heads, 1);
    spk_sharding by_value = by_value_head(delta, key_heads, delta->value_width);
    projections matrices = locate(delta);
    spk_recipe rule = {.op = SPK_OP_DELTA_RULE, .like = x};
    spk_operand mixed =
        spk_build_projection(builder, matrices.mixed, by_channel(delta, key_heads), x);
    spk_operand gate = spk_build_projection(builder, matrices.gate, by_value, x);
    rule.inputs[1] = spk_build_projection(builder, matrices.alpha, by_head, x);
    rule.inputs[2] = spk_build_projection(builder, matrices.beta, by_head, x);
    rule.inputs[0] = convolve(builder, delta, key_heads, mixed);
    spk_operand y = apply_rule(builder, delta, key_heads, &rule);
    spk_constant norm = {.names = SPK_NAMES("ssm_norm.weight", "linear_attn.norm.weight"),
                         .columns = delta->value_width};
    y = spk_build_norm_with(builder, spk_bind_constant(&builder->binder, &norm), y);
    y = spk_build_gate(builder, delta->gating, gate, y);
    spk_matrix output = {.rows = builder->shape->width,
                         .at = {{.names = SPK_NAMES("ssm_out", "linear_attn.out_proj")}}};
    return spk_build_projection(builder, output, spk_by_columns(by_value),
                                spk_build_narrowing(builder, y));
}
