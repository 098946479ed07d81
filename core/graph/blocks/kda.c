/* Kimi Delta Attention: a short convolution, the delta rule, and a gated norm. */
#include "core/graph/blocks/kda.h"

#include "core/model/stack.h"
#include "loader/base/json.h"

#define MOST 1024U
#define USUAL_FLOOR (-5.0)
#define LENGTH_EPSILON 1e-6F /* of queries and keys, whatever the model's norms have */

/* Published checkpoints have a section of their own, which overrides what `transformers` writes. */
static double read_size(spk_config *config, spk_names names, const char *inner, double usual) {
    return spk_json_get_number(json_object_get(config->text, "linear_attn_config"), inner,
                               spk_config_number(config, names, config->root ? usual : 0));
}

static double read_floor(spk_config *config) {
    const spk_names names = SPK_NAMES("kda.gate_lower_bound", "linear_lower_bound");
    const json_t *section = json_object_get(config->text, "linear_attn_config");
    const json_t *stated = json_object_get(section, "gate_lower_bound");
    if (json_is_null(stated ? stated : json_object_get(config->text, names.checkpoint))) {
        return section && spk_json_get_flag(section, "safe_gate", true) ? USUAL_FLOOR : 0;
    }
    return read_size(config, names, "gate_lower_bound", USUAL_FLOOR);
}

spk_kda spk_kda_read(spk_config *config) {
    double heads =
        read_size(config, SPK_NAMES("attention.head_count", "linear_num_heads"), "num_heads", 64);
    double width = read_size(config, SPK_NAMES("kda.head_dim", "linear_head_dim"), "head_dim", 128);
    double kernel = read_size(config, SPK_NAMES("ssm.conv_kernel", "linear_conv_kernel_dim"),
                              "short_conv_kernel_size", 4);
    double floor = read_floor(config);
    spk_config_require(config, floor <= 0 && floor > -1e6, "lower bound of decay is out of range");
    spk_kda kda = {.floor = config->status == SPK_OK ? (float)floor : 0};
    kda.heads = spk_config_limit(config, "recurrent head count", spk_count_of(heads), MOST);
    kda.width = spk_config_limit(config, "recurrent head width", spk_count_of(width), MOST);
    kda.kernel = spk_config_limit(config, "convolution length", spk_count_of(kernel), 16);
    return kda;
}

/* Queries, keys and values have a projection and a kernel each, which run as one of each. */
static spk_operand mix(spk_builder *builder, const spk_kda *kda, spk_sharding by_head,
                       spk_operand x) {
    const spk_names matrices[] = {SPK_NAMES("attn_q", "self_attn.q_proj"),
                                  SPK_NAMES("attn_k", "self_attn.k_proj"),
                                  SPK_NAMES("attn_v", "self_attn.v_proj")};
    const spk_names kernels[] = {SPK_NAMES("ssm_conv1d_q.weight", "self_attn.q_conv1d.weight"),
                                 SPK_NAMES("ssm_conv1d_k.weight", "self_attn.k_conv1d.weight"),
                                 SPK_NAMES("ssm_conv1d_v.weight", "self_attn.v_conv1d.weight")};
    uint32_t rows = kda->heads * kda->width;
    spk_sharding by_channel = by_head;
    by_channel.sections[0].count = 3;
    spk_matrix merged = {.rows = 3 * rows, .at = {{.names = SPK_GGUF("attn_qkv")}}};
    x = spk_bind_find(&builder->binder, merged.at[0].names)
            ? spk_build_projection(builder, merged, by_channel, x)
            : spk_build_projections(builder, matrices, 3, rows, by_head, x);
    const spk_weight *parts[3];
    for (size_t i = 0; i < 3; i++) {
        spk_constant kernel = {.names = kernels[i], .rows = rows, .columns = kda->kernel};
        parts[i] = spk_bind_constant(&builder->binder, &kernel);
    }
    const spk_weight *kernel = spk_bind_stack(&builder->binder, parts, 3);
    return spk_build_convolution(builder, spk_build_weight(builder, kernel, by_channel), 0, false,
                                 x);
}

static spk_operand by_heads(spk_builder *builder, spk_names names, spk_sharding sharding,
                            spk_operand x) {
    spk_matrix matrix = {.rows = sharding.partition->items * sharding.sections[0].width,
                         .at = {{.names = names}}};
    return spk_build_projection(builder, matrix, sharding, x);
}

/* The recipe has its first three inputs. */
static spk_operand apply_rule(spk_builder *builder, const spk_kda *kda, const spk_partition *heads,
                              spk_recipe *rule) {
    spk_sharding one_each = spk_by_rows(heads, 1);
    rule->columns[0] = kda->heads * kda->width;
    spk_constant decay = {.names = SPK_NAMES("ssm_a", "self_attn.A_log"),
                          .columns = kda->heads,
                          .change = SPK_CHANGE_NEGATIVE_EXP};
    spk_constant bias = {.names = SPK_NAMES("ssm_dt.bias", "self_attn.dt_bias"),
                         .columns = rule->columns[0]};
    rule->inputs[3] = spk_build_constant(builder, decay, spk_by_columns(one_each));
    rule->inputs[4] =
        spk_build_constant(builder, bias, spk_by_columns(spk_by_rows(heads, kda->width)));
    rule->inputs[5] = spk_build_input(builder, SPK_PORT_SPANS);
    rule->inputs[6] = spk_build_input(builder, SPK_PORT_TARGETS);
    rule->inputs[7] = spk_build_cache(builder, SPK_CACHE_RECURRENT, kda->heads,
                                      kda->width * kda->width, one_each);
    spk_build_journal(builder, kda->heads, 3 * kda->width + 1, one_each, rule->inputs + 8);
    rule->parameters.delta_rule.key_heads = kda->heads;
    rule->parameters.delta_rule.key_width = kda->width;
    rule->parameters.delta_rule.value_run = 1;
    rule->parameters.delta_rule.epsilon = LENGTH_EPSILON;
    rule->parameters.delta_rule.per_channel = 1;
    rule->parameters.delta_rule.floor = kda->floor;
    return spk_build_node(builder, rule, NULL);
}

spk_operand spk_build_kda(spk_builder *builder, const spk_kda *kda, spk_operand x) {
    const spk_partition *heads =
        spk_build_partition(builder, SPK_PARTITION_RECURRENT_HEADS, kda->heads, 1);
    if (!heads) {
        return &builder->placeholder;
    }
    spk_sharding by_head = spk_by_rows(heads, kda->width);
    spk_recipe rule = {.op = SPK_OP_DELTA_RULE, .like = x};
    spk_operand forget =
        spk_build_linear(builder, SPK_NAMES("ssm_f_a", "self_attn.f_a_proj"), kda->width, x);
    spk_operand gate =
        spk_build_linear(builder, SPK_NAMES("ssm_g_a", "self_attn.g_a_proj"), kda->width, x);
    rule.inputs[2] =
        by_heads(builder, SPK_NAMES("ssm_beta", "self_attn.b_proj"), spk_by_rows(heads, 1), x);
    rule.inputs[0] = mix(builder, kda, by_head, x);
    rule.inputs[1] = by_heads(builder, SPK_NAMES("ssm_f_b", "self_attn.f_b_proj"), by_head, forget);
    gate = by_heads(builder, SPK_NAMES("ssm_g_b", "self_attn.g_b_proj"), by_head, gate);
    spk_operand y =
        spk_build_run_norm(builder, SPK_NAMES("ssm_norm.weight", "self_attn.o_norm.weight"),
                           kda->width, apply_rule(builder, kda, heads, &rule));
    y = spk_build_gate(builder, (spk_gating){.activation = SPK_ACTIVATION_SIGMOID}, gate, y);
    spk_matrix output = {.rows = builder->shape->width,
                         .at = {{.names = SPK_NAMES("attn_output", "self_attn.o_proj")}}};
    return spk_build_projection(builder, output, spk_by_columns(by_head),
                                spk_build_narrowing(builder, y));
}
