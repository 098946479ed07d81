/* The gated MLP: dense, or as a mixture of experts. */
#include "core/graph/blocks/blocks.h"
#include "loader/base/array.h"

#include <string.h>

#define MAX_EXPERTS 4096U
#define MAX_EXPERTS_USED 64U

#define INTERMEDIATE SPK_NAMES("feed_forward_length", "intermediate_size")

static void require_silu(spk_config *config) {
    const char *activation = spk_config_text(config, SPK_CHECKPOINT("hidden_act"), "silu");
    spk_config_refuse(config, strcmp(activation, "silu") != 0, "a hidden_act other than silu");
}

spk_mlp spk_mlp_read(spk_config *config) {
    require_silu(config);
    uint32_t size = spk_config_count(config, INTERMEDIATE, 0);
    return (spk_mlp){
        .intermediate = spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE)};
}

spk_operand spk_build_mlp(spk_builder *builder, const spk_mlp *mlp, spk_operand x) {
    const spk_names dense[] = {SPK_NAMES("ffn_gate", "mlp.gate_proj"),
                               SPK_NAMES("ffn_up", "mlp.up_proj"),
                               SPK_NAMES("ffn_down", "mlp.down_proj")};
    const spk_names shared[] = {SPK_NAMES("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
                                SPK_NAMES("ffn_up_shexp", "mlp.shared_expert.up_proj"),
                                SPK_NAMES("ffn_down_shexp", "mlp.shared_expert.down_proj")};
    const spk_names *names = mlp->shared ? shared : dense;
    spk_sharding inner =
        spk_by_rows(spk_build_partition(builder, SPK_PARTITION_COLUMNS, mlp->intermediate, 1), 1);
    spk_matrix matrix = {.rows = mlp->intermediate, .at = {{.names = names[0]}}};
    spk_operand gate = spk_build_projection(builder, matrix, inner, x);
    matrix.at[0].names = names[1];
    spk_operand up = spk_build_projection(builder, matrix, inner, x);
    matrix = (spk_matrix){.rows = x->tensor.columns, .at = {{.names = names[2]}}};
    return spk_build_projection(builder, matrix, spk_by_columns(inner),
                                spk_build_gate(builder, mlp->gating, gate, up));
}

/* GGUF states these for every mixture; other values belong to other families' routers. */
static void require_plain_routing(spk_config *config) {
    spk_config_refuse(config, spk_config_count(config, SPK_GGUF("expert_gating_func"), 1) > 1,
                      "an expert_gating_func other than softmax");
    spk_config_refuse(config,
                      spk_config_count(config, SPK_GGUF("expert_group_count"), 1) > 1 ||
                          spk_config_count(config, SPK_GGUF("expert_group_used_count"), 1) > 1,
                      "an expert_group_count above 1");
    double scale = spk_config_number(config, SPK_GGUF("expert_weights_scale"), 1);
    spk_config_refuse(config, scale != 0 && scale != 1, "an expert_weights_scale other than 1");
    spk_config_refuse(config,
                      json_array_size(json_object_get(config->text, "mlp_only_layers")) > 0 ||
                          spk_config_count(config, SPK_CHECKPOINT("decoder_sparse_step"), 1) != 1,
                      "dense layers among expert layers");
}

spk_experts spk_experts_read(spk_config *config, bool normalize) {
    require_silu(config);
    require_plain_routing(config);
    uint32_t count = spk_config_count(config, SPK_CHECKPOINT("num_local_experts"), 0);
    count = spk_config_count(config, SPK_NAMES("expert_count", "num_experts"), count);
    uint32_t used = spk_config_count(config, SPK_CHECKPOINT("top_k_experts"), 0);
    used = spk_config_count(config, SPK_NAMES("expert_used_count", "num_experts_per_tok"), used);
    uint32_t size = spk_config_count(config, INTERMEDIATE, 0);
    size = spk_config_count(config,
                            SPK_NAMES("expert_feed_forward_length", "moe_intermediate_size"), size);
    spk_experts experts = {.count = spk_config_limit(config, "expert count", count, MAX_EXPERTS)};
    experts.used = spk_config_limit(config, "count of experts used", used,
                                    SPK_MIN(experts.count, MAX_EXPERTS_USED));
    experts.intermediate = spk_config_limit(config, "expert width", size, SPK_MAX_INTERMEDIATE);
    normalize = spk_config_flag(config, SPK_GGUF("norm_top_k_prob"), normalize || config->metadata);
    experts.normalize =
        spk_config_flag(config, SPK_NAMES("expert_weights_norm", "norm_topk_prob"), normalize);
    return experts;
}

spk_routing spk_build_router(spk_builder *builder, const spk_experts *experts, spk_operand x) {
    spk_matrix router = {.rows = experts->count,
                         .exact = true,
                         .at = {{.names = SPK_NAMES("ffn_gate_inp", "mlp.gate")},
                                {.names = SPK_CHECKPOINT("block_sparse_moe.gate")},
                                {.names = SPK_CHECKPOINT("mlp.router")},
                                {.names = SPK_CHECKPOINT("router.proj")}}};
    spk_recipe route = {.op = SPK_OP_ROUTE,
                        .inputs = {spk_build_projection(builder, router, SPK_WHOLE, x)},
                        .like = x,
                        .columns = {experts->used, experts->used},
                        .gives_indices = true};
    route.parameters.route.normalize = experts->normalize;
    spk_operand results[SPK_MAX_OUTPUTS] = {0};
    spk_build_node(builder, &route, results);
    return (spk_routing){results[0], results[1]};
}

/* Experts come stacked, as a tensor each, or stacked with gate and up in one. */
static spk_matrix locate_input(const spk_experts *experts, uint32_t width, bool up) {
    uint32_t rows = experts->intermediate;
    spk_row_order half = {.spans = {{.first = up ? rows : 0}}};
    spk_row_order alternate = {.spans = {{.first = up, .run = 1, .stride = 2}}};
    return (spk_matrix){
        .rows = rows,
        .columns = width,
        .planes = experts->count,
        .at = {{.names = up ? SPK_NAMES("ffn_up_exps", "mlp.experts.%u.up_proj")
                            : SPK_NAMES("ffn_gate_exps", "mlp.experts.%u.gate_proj")},
               {.names = up ? SPK_NAMES("ffn_up.%u", "block_sparse_moe.experts.%u.w3")
                            : SPK_NAMES("ffn_gate.%u", "block_sparse_moe.experts.%u.w1")},
               {.names = SPK_CHECKPOINT(up ? "experts.%u.up_proj" : "experts.%u.gate_proj")},
               {SPK_NAMES("ffn_gate_up_exps", "experts.gate_up_proj"), 2 * rows, half, false},
               {SPK_CHECKPOINT("mlp.experts.gate_up_proj"), 2 * rows,
                experts->interleaved ? alternate : half, experts->interleaved}}};
}

static spk_matrix locate_output(const spk_experts *experts, uint32_t width) {
    return (spk_matrix){
        .rows = width,
        .columns = experts->intermediate,
        .planes = experts->count,
        .at = {{.names = SPK_NAMES("ffn_down_exps", "mlp.experts.%u.down_proj")},
               {.names = SPK_NAMES("ffn_down.%u", "block_sparse_moe.experts.%u.w2")},
               {.names = SPK_CHECKPOINT("experts.%u.down_proj")},
               {.names = SPK_CHECKPOINT("experts.down_proj")},
               {.names = SPK_CHECKPOINT("mlp.experts.down_proj"),
                .by_columns = experts->interleaved}}};
}

static spk_operand multiply(spk_builder *builder, spk_projection projection, spk_sharding sharding,
                            spk_operand chosen, spk_operand x) {
    spk_recipe recipe =
        spk_recipe_of_projection(builder, SPK_OP_EXPERT_MATMUL, projection, sharding, x);
    recipe.inputs[2] = chosen;
    recipe.columns[0] *= chosen->tensor.columns;
    return spk_build_node(builder, &recipe, NULL);
}

/* A checkpoint keeps with the router what the converter stores as the scale of this matrix. */
static spk_projection bind_output(spk_builder *builder, const spk_experts *experts,
                                  uint32_t width) {
    spk_matrix matrix = locate_output(experts, width);
    spk_projection down = spk_bind_projection(&builder->binder, &matrix);
    spk_constant scale = {.names = SPK_CHECKPOINT("router.per_expert_scale"),
                          .columns = experts->count};
    if (spk_bind_find(&builder->binder, scale.names)) {
        down.scale = spk_bind_product(&builder->binder, down.scale,
                                      spk_bind_constant(&builder->binder, &scale));
    }
    return down;
}

spk_operand spk_build_experts(spk_builder *builder, const spk_experts *experts, spk_routing routing,
                              spk_operand x) {
    uint32_t width = x->tensor.columns;
    spk_sharding inner = spk_by_rows(
        spk_build_partition(builder, SPK_PARTITION_EXPERT_COLUMNS, experts->intermediate, 1), 1);
    spk_operand halves[2];
    for (size_t i = 0; i < SPK_COUNT(halves); i++) {
        spk_matrix matrix = locate_input(experts, width, i == 1);
        halves[i] = multiply(builder, spk_bind_projection(&builder->binder, &matrix), inner,
                             routing.experts, x);
    }
    spk_operand gated = spk_build_gate(builder, experts->gating, halves[0], halves[1]);
    spk_operand each = multiply(builder, bind_output(builder, experts, width),
                                spk_by_columns(inner), routing.experts, gated);
    spk_recipe sum = {
        .op = SPK_OP_EXPERT_SUM, .inputs = {each, routing.weights}, .like = x, .columns = {width}};
    return spk_build_node(builder, &sum, NULL);
}

spk_operand spk_build_moe(spk_builder *builder, const spk_experts *experts, spk_operand x) {
    return spk_build_experts(builder, experts, spk_build_router(builder, experts, x), x);
}

spk_mlp spk_shared_expert_read(spk_config *config) {
    uint32_t size = spk_config_count(config, SPK_GGUF("feed_forward_length"), 0);
    size = spk_config_count(
        config, SPK_NAMES("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
        size);
    return (spk_mlp){.intermediate =
                         spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE),
                     .shared = true};
}

spk_operand spk_build_feed_forward(spk_builder *builder, const spk_experts *experts,
                                   const spk_mlp *mlp, spk_operand x) {
    if (experts->count == 0) {
        return spk_build_mlp(builder, mlp, x);
    }
    spk_operand routed = spk_build_moe(builder, experts, x);
    spk_operand shared = spk_build_mlp(builder, mlp, x);
    spk_matrix matrix = {
        .rows = 1,
        .exact = true,
        .at = {{.names = SPK_NAMES("ffn_gate_inp_shexp", "mlp.shared_expert_gate")}}};
    spk_operand gate = spk_build_projection(builder, matrix, SPK_WHOLE, x);
    shared =
        spk_build_gate(builder, (spk_gating){.activation = SPK_ACTIVATION_SIGMOID}, gate, shared);
    return spk_build_add(builder, routed, shared);
}
