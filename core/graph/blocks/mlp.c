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

enum {
    GATE,
    UP,
    DOWN
};

static spk_matrix locate_dense(const spk_mlp *mlp, size_t part, uint32_t rows) {
    /* For each part: its GGUF name, and then what checkpoints call it. */
    static const char *const names[2][3][SPK_MAX_LOCATIONS + 1] = {
        {{"ffn_gate", "mlp.gate_proj"},
         {"ffn_up", "mlp.up_proj", "mixer.up_proj"},
         {"ffn_down", "mlp.down_proj", "mixer.down_proj"}},
        {{"ffn_gate_shexp", "mlp.shared_expert.gate_proj", "mlp.shared_experts.gate_proj",
          "ffn.shared_experts.w1"},
         {"ffn_up_shexp", "mlp.shared_expert.up_proj", "mlp.shared_experts.up_proj",
          "ffn.shared_experts.w3", "mixer.shared_experts.up_proj"},
         {"ffn_down_shexp", "mlp.shared_expert.down_proj", "mlp.shared_experts.down_proj",
          "ffn.shared_experts.w2", "mixer.shared_experts.down_proj"}}};
    const char *const *own = names[mlp->shared][part];
    spk_matrix matrix = {.rows = rows};
    for (size_t i = 0; i < SPK_MAX_LOCATIONS; i++) {
        matrix.at[i].names = SPK_NAMES(i == 0 ? own[0] : NULL, own[i + 1]);
    }
    return matrix;
}

spk_operand spk_build_mlp(spk_builder *builder, const spk_mlp *mlp, spk_operand x) {
    spk_sharding inner =
        spk_by_rows(spk_build_partition(builder, SPK_PARTITION_COLUMNS, mlp->intermediate, 1), 1);
    spk_operand gate =
        mlp->gates_itself
            ? NULL
            : spk_build_projection(builder, locate_dense(mlp, GATE, mlp->intermediate), inner, x);
    spk_operand up =
        spk_build_projection(builder, locate_dense(mlp, UP, mlp->intermediate), inner, x);
    return spk_build_projection(builder, locate_dense(mlp, DOWN, x->tensor.columns),
                                spk_by_columns(inner),
                                spk_build_gate(builder, mlp->gating, gate ? gate : up, up));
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

static spk_experts read_experts(spk_config *config, bool normalize) {
    require_silu(config);
    uint32_t count = spk_config_count(config, SPK_CHECKPOINT("n_routed_experts"), 0);
    count = spk_config_count(config, SPK_CHECKPOINT("num_local_experts"), count);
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

spk_experts spk_experts_read(spk_config *config, bool normalize) {
    require_plain_routing(config);
    return read_experts(config, normalize);
}

static void require_scoring(spk_config *config, uint32_t scoring) {
    bool sigmoid = scoring == SPK_SCORING_SIGMOID;
    uint32_t number = sigmoid ? 2 : 4; /* GGUF's */
    const char *name = sigmoid ? "sigmoid" : "sqrtsoftplus";
    spk_config_refuse(
        config,
        spk_config_count(config, SPK_GGUF("expert_gating_func"), number) != number ||
            strcmp(spk_config_text(config, SPK_CHECKPOINT("scoring_func"), name), name) != 0,
        sigmoid ? "a scoring function other than sigmoid"
                : "a scoring function other than sqrtsoftplus");
}

static void read_groups(spk_config *config, spk_experts *experts) {
    uint32_t groups = spk_config_count(config, SPK_NAMES("expert_group_count", "n_group"), 1);
    uint32_t used = spk_config_count(config, SPK_NAMES("expert_group_used_count", "topk_group"), 1);
    if (groups <= 1 || used == groups) {
        return;
    }
    uint32_t size = experts->count / groups;
    spk_config_require(config, size >= 2 && experts->count % groups == 0,
                       "experts do not divide into equal groups of two or more");
    spk_config_require(config, used < groups && used * size >= experts->used,
                       "groups in use do not exist, or hold fewer experts than a token uses");
    experts->scores.groups = groups;
    experts->scores.groups_used = used;
}

spk_experts spk_scored_experts_read(spk_config *config, uint32_t scoring, double scale) {
    require_scoring(config, scoring);
    spk_experts experts = read_experts(config, true);
    scale = spk_config_number(config, SPK_NAMES("expert_weights_scale", "routed_scaling_factor"),
                              config->metadata ? 1 : scale);
    spk_config_require(config, scale >= 0 && scale < 1e6, "scale of its experts is out of range");
    experts.scores = (spk_scores){.scoring = scoring, .scale = (float)scale};
    read_groups(config, &experts);
    return experts;
}

static spk_operand build_selection_bias(spk_builder *builder, const spk_experts *experts) {
    static const char *const spellings[] = {"block_sparse_moe.e_score_correction_bias",
                                            "mlp.e_score_correction_bias",
                                            "mixer.gate.e_score_correction_bias", "ffn.gate.bias"};
    spk_constant bias = {.names = SPK_NAMES("exp_probs_b.bias", "mlp.gate.e_score_correction_bias"),
                         .columns = experts->count};
    for (size_t i = 0; i < SPK_COUNT(spellings); i++) {
        if (spk_bind_find(&builder->binder, SPK_CHECKPOINT(spellings[i]))) {
            bias.names.checkpoint = spellings[i];
        }
    }
    return spk_build_constant(builder, bias, SPK_WHOLE);
}

/* Some files have a selection bias beside the table, which decides nothing. */
static void route_by_table(spk_builder *builder, const spk_experts *experts, spk_recipe *route) {
    spk_constant table = {.names = SPK_NAMES("ffn_gate_tid2eid.weight", "ffn.gate.tid2eid"),
                          .rows = builder->shape->vocabulary,
                          .columns = experts->used};
    spk_bind_unread(&builder->binder, SPK_NAMES("exp_probs_b.bias", "ffn.gate.bias"));
    route->op = SPK_OP_HASH_ROUTE;
    route->inputs[1] = spk_build_input(builder, SPK_PORT_WHOLE_IDS);
    route->inputs[2] = spk_build_weight(
        builder, spk_bind_indices(&builder->binder, &table, experts->count), SPK_WHOLE);
    route->parameters = (spk_parameters){0};
    route->parameters.hash_route.scale = experts->scores.scale != 0 ? experts->scores.scale : 1;
}

spk_routing spk_build_router(spk_builder *builder, const spk_experts *experts, spk_operand x) {
    spk_matrix router = {
        .rows = experts->count,
        .exact = true,
        .at = {{.names = SPK_NAMES("ffn_gate_inp", "mlp.gate")},
               {.names = SPK_CHECKPOINT("block_sparse_moe.gate")},
               {.names = SPK_CHECKPOINT("mlp.router")},
               {.names = SPK_CHECKPOINT("router.proj")},
               {.names = SPK_CHECKPOINT("mixer.gate")},
               /* By its whole name, as the bias beside it is the selection bias. */
               {.names = SPK_CHECKPOINT("ffn.gate.weight")}}};
    spk_recipe route = {.op = SPK_OP_ROUTE,
                        .inputs = {spk_build_projection(builder, router, SPK_WHOLE, x)},
                        .like = x,
                        .columns = {experts->used, experts->used},
                        .gives_indices = true};
    route.parameters.route.normalize = experts->normalize;
    if (experts->hashed) {
        route_by_table(builder, experts, &route);
    } else if (experts->scores.scoring != SPK_SCORING_SOFTMAX) {
        route.inputs[1] = build_selection_bias(builder, experts);
        route.parameters.route.scoring = experts->scores.scoring;
        route.parameters.route.scale = experts->scores.scale;
        route.parameters.route.groups = experts->scores.groups;
        route.parameters.route.groups_used = experts->scores.groups_used;
    }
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
               {.names = SPK_CHECKPOINT(up ? "ffn.experts.%u.w3" : "ffn.experts.%u.w1")},
               {.names = SPK_CHECKPOINT(up ? "mixer.experts.%u.up_proj" : NULL)},
               {.names = SPK_CHECKPOINT(up ? "block_sparse_moe.experts.%u.up_proj"
                                           : "block_sparse_moe.experts.%u.gate_proj")},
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
               {.names = SPK_CHECKPOINT("ffn.experts.%u.w2")},
               {.names = SPK_CHECKPOINT("experts.down_proj")},
               {.names = SPK_CHECKPOINT("mixer.experts.%u.down_proj")},
               {.names = SPK_CHECKPOINT("block_sparse_moe.experts.%u.down_proj")},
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
    for (size_t i = experts->gates_itself; i < SPK_COUNT(halves); i++) {
        spk_matrix matrix = locate_input(experts, width, i == 1);
        halves[i] = multiply(builder, spk_bind_projection(&builder->binder, &matrix), inner,
                             routing.experts, x);
    }
    spk_operand gated =
        spk_build_gate(builder, experts->gating, halves[experts->gates_itself], halves[1]);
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

spk_mlp spk_counted_shared_experts_read(spk_config *config, const spk_experts *experts) {
    uint32_t count =
        spk_config_count(config, SPK_NAMES("expert_shared_count", "n_shared_experts"), 1);
    count = spk_config_limit(config, "count of shared experts", count, MAX_EXPERTS_USED);
    uint32_t size = spk_config_count(config, SPK_GGUF("expert_shared_feed_forward_length"),
                                     count * experts->intermediate);
    return (spk_mlp){.intermediate =
                         spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE),
                     .gating = experts->gating,
                     .shared = true};
}

spk_operand spk_build_feed_forward(spk_builder *builder, const spk_experts *experts,
                                   const spk_mlp *mlp, spk_operand x) {
    if (experts->count == 0) {
        return spk_build_mlp(builder, mlp, x);
    }
    if (experts->scores.scoring != SPK_SCORING_SOFTMAX) {
        /* A GPU fetches the chosen experts while it runs the shared one. */
        spk_routing routing = spk_build_router(builder, experts, x);
        spk_operand shared = spk_build_mlp(builder, mlp, x);
        return spk_build_add(builder, spk_build_experts(builder, experts, routing, x), shared);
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
