/* EAGLE-3: one Llama layer that predicts the token after next, from the next token and a state.
 * That is a projection of three of the target's hidden states, or for later drafts its own. */
#include "core/families/families.h"

#include "loader/base/json.h"

#define TAPS 3U

typedef struct eagle3 {
    spk_attention attention;
    spk_mlp mlp;
    bool norm_before_fc;
    bool norm_before_residual;
} eagle3;

static bool is_eagle3(const json_t *root) {
    return json_object_get(root, "draft_vocab_size") &&
           spk_json_get_number(spk_config_of_json(root, NULL).text, "num_hidden_layers", 0) == 1;
}

/* The `speculators` library keeps these beside the layer's own configuration. */
static bool read_flag(spk_config *config, const char *name) {
    return spk_json_get_flag(config->root, name,
                             spk_config_flag(config, SPK_NAMES(name, name), false));
}

static void read_eagle3(spk_config *config, spk_model *model, void *hyperparameters) {
    eagle3 *own = hyperparameters;
    spk_draft_traits *draft = &model->draft;
    own->attention = spk_attention_read(config, &model->shape, (spk_rope_defaults){0});
    own->attention.adjacent_pairs = true;
    own->mlp = spk_mlp_read(config);
    own->norm_before_fc = read_flag(config, "norm_before_fc");
    own->norm_before_residual = read_flag(config, "norm_before_residual");
    spk_config_refuse(config, read_flag(config, "fc_norm") || read_flag(config, "norm_output"),
                      "fc_norm or norm_output");
    spk_config_require(config, model->shape.layers == 1, "layer count is not 1");
    const spk_names width = SPK_NAMES("target_hidden_size", "target_hidden_size");
    draft->target_width = spk_count_of(
        spk_json_get_number(config->root, width.checkpoint, spk_config_count(config, width, 0)));
    const json_t *inner = json_object_get(config->root, "eagle_config");
    spk_read_taps(config, inner, "eagle_aux_hidden_state_layer_ids", 0, &draft->taps);
    spk_config_require(config, draft->taps.count == 0 || draft->taps.count == TAPS,
                       "target layers are not three");
}

static void enter_layer(spk_builder *builder, spk_operand x) {
    spk_leave_layers(builder);
    bool is_midlayer = spk_bind_find(&builder->binder, SPK_CHECKPOINT("midlayer.hidden_norm"));
    spk_enter_layer(builder, 0, x);
    if (is_midlayer) {
        spk_bind_prefix(&builder->binder, "%smidlayer.", builder->root);
    }
}

static void build_from(spk_builder *builder, const eagle3 *own, spk_operand state) {
    spk_operand token = spk_build_draft_embedding(builder, true);
    enter_layer(builder, state);
    token = spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), token);
    spk_operand normed =
        spk_build_norm(builder, SPK_NAMES("attn_norm_2.weight", "hidden_norm.weight"), state);
    spk_operand x = builder->residual = own->norm_before_residual ? normed : state;
    spk_operand y = spk_build_concat(builder, token, normed);
    x = spk_build_add(builder, x, spk_build_attention(builder, &own->attention, NULL, y));
    y = spk_build_norm(builder, SPK_NAMES("ffn_norm.weight", "post_attention_layernorm.weight"), x);
    x = spk_build_add(builder, x, spk_build_mlp(builder, &own->mlp, y));
    spk_build_output(builder, x, SPK_PORT_HIDDEN_OUT);
    spk_leave_layers(builder);
    x = spk_build_norm(builder, SPK_NAMES("output_norm.weight", "norm.weight"), x);
    spk_build_draft_logits(builder, 0, x);
}

static void build_first_draft(spk_builder *builder, const void *hyperparameters) {
    const eagle3 *own = hyperparameters;
    spk_operand x = spk_build_tapped_states(builder);
    if (own->norm_before_fc) {
        x = spk_build_norm(builder, SPK_NAMES("enc.output_norm.weight", "input_norm.weight"), x);
    }
    build_from(builder, own,
               spk_build_linear(builder, SPK_NAMES("fc", "fc"), builder->shape->width, x));
}

static void build_later_draft(spk_builder *builder, const void *hyperparameters) {
    build_from(builder, hyperparameters, spk_build_given_states(builder, builder->shape->width));
}

const spk_family spk_family_eagle3 = {
    .architectures = "eagle3",
    .model_types = "eagle3",
    .is_drafter = is_eagle3,
    .size = sizeof(eagle3),
    .read = read_eagle3,
    .build = build_first_draft,
    .build_second = build_later_draft,
};
