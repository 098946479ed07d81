/* Mamba2: a short convolution, the selective scan, and a gate before a norm. A tensor split deals
 * out whole groups of heads. */
#include "core/graph/blocks/mamba.h"

#include "loader/base/array.h"
#include "loader/base/json.h"

#include <math.h>
#include <string.h>

#define MOST 1024U

/* `transformers` 5 writes an infinite limit as an object, which counts as no number. */
static bool limits_steps(const spk_config *config) {
    const json_t *limits = json_object_get(config->text, "time_step_limit");
    limits = limits ? limits : json_object_get(config->text, "mamba_dt_limit");
    const json_t *most = json_array_get(limits, 1);
    return spk_json_number(json_array_get(limits, 0)) > 0 ||
           (spk_json_is_number(most) && isfinite(spk_json_number(most)));
}

spk_mamba spk_mamba_read(spk_config *config) {
    bool checkpoint = config->root != NULL;
    const char *activation = spk_config_text(config, SPK_CHECKPOINT("mamba_hidden_act"), "silu");
    spk_config_refuse(config, strcmp(activation, "silu") != 0,
                      "a mamba_hidden_act other than silu");
    spk_config_refuse(config, limits_steps(config), "a time_step_limit");
    uint32_t heads = spk_config_count(config, SPK_NAMES("ssm.time_step_rank", "mamba_num_heads"),
                                      checkpoint ? 128 : 0);
    uint32_t width =
        checkpoint ? spk_config_count(config, SPK_CHECKPOINT("mamba_head_dim"), 64)
                   : spk_config_count(config, SPK_GGUF("ssm.inner_size"), 0) / SPK_MAX(heads, 1);
    uint32_t groups =
        spk_config_count(config, SPK_NAMES("ssm.group_count", "n_groups"), checkpoint ? 8 : 0);
    groups = spk_config_count(config, SPK_CHECKPOINT("mamba_n_groups"), groups);
    uint32_t size = spk_config_count(config, SPK_NAMES("ssm.state_size", "ssm_state_size"),
                                     checkpoint ? 128 : 0);
    uint32_t kernel =
        spk_config_count(config, SPK_NAMES("ssm.conv_kernel", "conv_kernel"), checkpoint ? 4 : 0);
    kernel = spk_config_count(config, SPK_CHECKPOINT("mamba_d_conv"), kernel);
    spk_mamba mamba = {.heads = spk_config_limit(config, "recurrent head count", heads, MOST)};
    mamba.head_width = spk_config_limit(config, "recurrent head width", width, MOST);
    mamba.groups = spk_config_limit(config, "recurrent group count", groups, mamba.heads);
    mamba.state_size = spk_config_limit(config, "recurrent state size", size, MOST);
    mamba.kernel = spk_config_limit(config, "convolution length", kernel, 16);
    spk_config_require(config, mamba.heads % mamba.groups == 0,
                       "recurrent heads are no multiple of its groups");
    return mamba;
}

/* One matrix gives the gate, the convolution's channels and the steps, in this order. */
static spk_operand project(spk_builder *builder, spk_range rows, uint32_t all,
                           spk_sharding sharding, spk_operand x) {
    spk_matrix matrix = {.rows = rows.count,
                         .at = {{SPK_NAMES("ssm_in", "mixer.in_proj"),
                                 all,
                                 {.spans = {{.first = rows.first}}},
                                 false}}};
    return spk_build_projection(builder, matrix, sharding, x);
}

/* GGUF gives some of these rows other shapes. */
static spk_operand build_row(spk_builder *builder, spk_names names, uint32_t columns,
                             spk_weight_change change, spk_sharding sharding) {
    spk_constant row = {.names = names, .columns = columns, .change = change, .any_shape = true};
    return spk_build_constant(builder, row, spk_by_columns(sharding));
}

static spk_operand convolve(spk_builder *builder, const spk_mamba *mamba, spk_sharding by_channel,
                            spk_operand x) {
    const spk_names biases = SPK_NAMES("ssm_conv1d.bias", "mixer.conv1d.bias");
    spk_constant taps = {.names = SPK_NAMES("ssm_conv1d.weight", "mixer.conv1d.weight"),
                         .rows = x->tensor.columns,
                         .columns = mamba->kernel};
    spk_operand kernel = spk_build_constant(builder, taps, by_channel);
    spk_operand bias = spk_bind_find(&builder->binder, biases)
                           ? build_row(builder, biases, taps.rows, SPK_CHANGE_NONE, by_channel)
                           : NULL;
    return spk_build_biased_convolution(builder, kernel, bias, x);
}

static spk_operand scan(spk_builder *builder, const spk_mamba *mamba, const spk_partition *groups,
                        spk_operand steps, spk_operand x) {
    uint32_t heads = mamba->heads;
    uint32_t run = heads / mamba->groups;
    spk_sharding by_head = spk_by_rows(groups, run);
    spk_recipe recipe = {
        .op = SPK_OP_SCAN, .inputs = {x, steps}, .like = x, .columns = {heads * mamba->head_width}};
    recipe.inputs[2] = build_row(builder, SPK_NAMES("ssm_a", "mixer.A_log"), heads,
                                 SPK_CHANGE_NEGATIVE_EXP, by_head);
    recipe.inputs[3] = build_row(builder, SPK_NAMES("ssm_dt.bias", "mixer.dt_bias"), heads,
                                 SPK_CHANGE_NONE, by_head);
    recipe.inputs[4] =
        build_row(builder, SPK_NAMES("ssm_d", "mixer.D"), heads, SPK_CHANGE_NONE, by_head);
    recipe.inputs[5] = spk_build_input(builder, SPK_PORT_SPANS);
    recipe.inputs[6] = spk_build_input(builder, SPK_PORT_TARGETS);
    recipe.inputs[7] = spk_build_cache(builder, SPK_CACHE_RECURRENT, heads,
                                       mamba->head_width * mamba->state_size, by_head);
    spk_build_journal(builder, mamba->groups, run * (mamba->head_width + 1) + mamba->state_size,
                      spk_by_rows(groups, 1), recipe.inputs + 8);
    return spk_build_node(builder, &recipe, NULL);
}

static spk_operand norm_groups(spk_builder *builder, spk_sharding by_value, spk_operand x) {
    spk_operand weight = build_row(builder, SPK_NAMES("ssm_norm.weight", "mixer.norm.weight"),
                                   x->tensor.columns, SPK_CHANGE_NONE, by_value);
    spk_recipe recipe = {
        .op = SPK_OP_RMS_NORM, .inputs = {x, weight}, .like = x, .columns = {x->tensor.columns}};
    recipe.parameters.rms_norm.epsilon = (float)builder->shape->epsilon;
    recipe.parameters.rms_norm.run = by_value.sections[0].width;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_mamba(spk_builder *builder, const spk_mamba *mamba, spk_operand x) {
    const spk_partition *groups =
        spk_build_partition(builder, SPK_PARTITION_RECURRENT_HEADS, mamba->groups, 1);
    uint32_t values = mamba->heads * mamba->head_width;
    uint32_t channels = values + 2 * mamba->groups * mamba->state_size;
    uint32_t all = values + channels + mamba->heads;
    spk_sharding by_value = spk_by_rows(groups, values / mamba->groups);
    spk_sharding by_channel = by_value;
    by_channel.sections[1].count = 2;
    by_channel.sections[1].width = mamba->state_size;
    spk_operand gate = project(builder, (spk_range){0, values}, all, by_value, x);
    spk_operand mixed = project(builder, (spk_range){values, channels}, all, by_channel, x);
    spk_operand steps = project(builder, (spk_range){values + channels, mamba->heads}, all,
                                spk_by_rows(groups, mamba->heads / mamba->groups), x);
    spk_operand y =
        scan(builder, mamba, groups, steps, convolve(builder, mamba, by_channel, mixed));
    y = norm_groups(builder, by_value, spk_build_gate(builder, (spk_gating){0}, gate, y));
    spk_matrix output = {.rows = builder->shape->width,
                         .at = {{.names = SPK_NAMES("ssm_out", "mixer.out_proj")}}};
    return spk_build_projection(builder, output, spk_by_columns(by_value),
                                spk_build_narrowing(builder, y));
}
