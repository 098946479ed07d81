/* Nemotron-H and Nemotron 3. A layer is one thing alone: Mamba2, attention without RoPE, an MLP or
 * experts. The last two square a ReLU, and the experts may work in a narrower latent. */
#include "core/families/families.h"

#include "core/graph/blocks/mamba.h"
#include "loader/base/array.h"
#include "loader/base/words.h"

#include <stdio.h>
#include <string.h>

#define NORM SPK_NAMES("attn_norm.weight", "norm.weight")

/* As `hybrid_override_pattern` writes them. */
enum {
    MAMBA = 'M',
    ATTENTION = '*',
    MLP = '-',
    EXPERTS = 'E',
};

typedef struct layer {
    char kind;
    uint32_t intermediate; /* of its MLP, or of each expert */
    uint32_t used;
} layer;

typedef struct nemotron {
    spk_attention attention;
    spk_mamba mamba;
    spk_experts experts;
    spk_mlp shared;
    uint32_t latent;                  /* 0 if the experts take the model's own width */
    layer layers[SPK_MAX_LAYERS + 1]; /* and after them, the MTP block's experts */
} nemotron;

static char kind_in_checkpoint(spk_config *config, uint32_t index) {
    static const struct {
        const char *names;
        char kind;
    } kinds[] = {{"linear_attention mamba M", MAMBA},
                 {"full_attention attention *", ATTENTION},
                 {"mlp -", MLP},
                 {"moe E", EXPERTS}};
    const char *pattern = spk_config_text(config, SPK_CHECKPOINT("hybrid_override_pattern"), "");
    const char letter[] = {pattern[SPK_MIN(index, strlen(pattern))], '\0'};
    const char *name = json_string_value(
        json_array_get(json_object_get(config->text, "layers_block_type"), index));
    name = name ? name : letter;
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (spk_words_have(kinds[i].names, name)) {
            return kinds[i].kind;
        }
    }
    spk_config_require(config, *name, "list of the types of its layers is missing or too short");
    char feature[96];
    snprintf(feature, sizeof feature, "layers of the type \"%.60s\"", name);
    spk_config_refuse(config, true, feature);
    return MLP;
}

/* GGUF tells a layer's kind by the sizes that it leaves at 0. */
static char kind_in_gguf(spk_config *config, const nemotron *own, uint32_t index) {
    if (spk_config_layer_count(config, SPK_GGUF("feed_forward_length"), index, 0) > 0) {
        return own->experts.count ? EXPERTS : MLP;
    }
    return spk_config_layer_count(config, SPK_GGUF("attention.head_count_kv"), index, 0) ? ATTENTION
                                                                                         : MAMBA;
}

static void read_experts(spk_config *config, nemotron *own) {
    own->experts = spk_scored_experts_read(config, SPK_SCORING_SIGMOID, 1);
    own->experts.gating.activation = SPK_ACTIVATION_RELU;
    own->experts.gates_itself = true;
    own->shared = spk_counted_shared_experts_read(config, &own->experts);
    own->shared.gates_itself = true;
    uint32_t size = spk_config_count(config, SPK_CHECKPOINT("moe_shared_expert_intermediate_size"),
                                     own->shared.intermediate);
    own->shared.intermediate =
        spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE);
    size = spk_config_count(config, SPK_NAMES("moe_latent_size", "moe_latent_size"), 0);
    own->latent = size ? spk_config_limit(config, "latent width", size, SPK_MAX_INTERMEDIATE) : 0;
}

/* Pruned models have sizes of their own in each layer. */
static void read_sizes(spk_config *config, const nemotron *own, uint32_t index, layer *sized) {
    spk_names width = SPK_NAMES("feed_forward_length", "intermediate_size");
    if (sized->kind == EXPERTS) {
        width = SPK_NAMES("expert_feed_forward_length", "moe_intermediate_size");
        uint32_t used =
            spk_config_layer_count(config, SPK_GGUF("expert_used_count"), index, own->experts.used);
        sized->used = spk_config_limit(config, "count of experts used", used, own->experts.used);
    }
    uint32_t size = spk_config_layer_count(config, width, index, own->experts.intermediate);
    sized->intermediate =
        spk_config_limit(config, "feed-forward width", size, SPK_MAX_INTERMEDIATE);
}

static void read_nemotron(spk_config *config, spk_model *model, void *hyperparameters) {
    nemotron *own = hyperparameters;
    spk_shape *shape = &model->shape;
    shape->epsilon =
        spk_config_number(config, SPK_NAMES("attention.layer_norm_epsilon", "layer_norm_epsilon"),
                          config->root ? 1e-5 : shape->epsilon);
    const char *activation = spk_config_text(config, SPK_CHECKPOINT("mlp_hidden_act"), "relu2");
    spk_config_refuse(config, strcmp(activation, "relu2") != 0,
                      "an mlp_hidden_act other than relu2");
    own->attention = spk_attention_read(config, shape, (spk_rope_defaults){0});
    own->attention.lacks_rope = true;
    own->mamba = spk_mamba_read(config);
    bool has_experts = strcmp(model->architecture, "nemotron_h_moe") == 0;
    for (uint32_t i = 0; config->root && i < shape->layers; i++) {
        own->layers[i].kind = kind_in_checkpoint(config, i);
        has_experts |= own->layers[i].kind == EXPERTS;
    }
    if (has_experts) {
        read_experts(config, own);
        own->layers[shape->layers] = (layer){EXPERTS, own->experts.intermediate, own->experts.used};
    } else { /* the converter may state these without any experts */
        spk_config_count(config, SPK_GGUF("expert_group_count"), 0);
        spk_config_count(config, SPK_GGUF("expert_group_used_count"), 0);
    }
    for (uint32_t i = 0; i < shape->layers; i++) {
        layer *each = &own->layers[i];
        each->kind = config->root ? each->kind : kind_in_gguf(config, own, i);
        if (each->kind == MLP || each->kind == EXPERTS) {
            read_sizes(config, own, i, each);
        }
    }
}

/* The router and the shared expert read the whole width. */
static spk_operand build_experts(spk_builder *builder, const nemotron *own, const layer *sizes,
                                 spk_operand x) {
    spk_experts experts = own->experts;
    experts.intermediate = sizes->intermediate;
    experts.used = sizes->used;
    spk_routing routing = spk_build_router(builder, &experts, x);
    spk_operand y = x;
    if (own->latent) {
        y = spk_build_linear(builder, SPK_NAMES("ffn_latent_down", "mixer.fc1_latent_proj"),
                             own->latent, y);
    }
    spk_operand shared = spk_build_mlp(builder, &own->shared, x);
    y = spk_build_experts(builder, &experts, routing, y);
    if (own->latent) {
        y = spk_build_linear(builder, SPK_NAMES("ffn_latent_up", "mixer.fc2_latent_proj"),
                             x->tensor.columns, y);
    }
    return spk_build_add(builder, y, shared);
}

static spk_operand build_layer(spk_builder *builder, const nemotron *own, const layer *each,
                               spk_names norm, spk_operand x) {
    spk_operand y = spk_build_norm(builder, norm, x);
    if (each->kind == MAMBA) {
        y = spk_build_mamba(builder, &own->mamba, y);
    } else if (each->kind == ATTENTION) {
        y = spk_build_attention(builder, &own->attention, NULL, y);
    } else if (each->kind == EXPERTS) {
        y = build_experts(builder, own, each, y);
    } else {
        spk_mlp mlp = {
            each->intermediate, {.activation = SPK_ACTIVATION_RELU}, .gates_itself = true};
        y = spk_build_mlp(builder, &mlp, y);
    }
    return spk_build_add(builder, x, y);
}

static void build(spk_builder *builder, const void *hyperparameters) {
    const nemotron *own = hyperparameters;
    spk_operand x = spk_build_embedding(builder);
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        const layer *each = &own->layers[i];
        spk_enter_layer(builder, i, x);
        if (builder->narrows && (each->kind == MLP || each->kind == EXPERTS)) {
            x = spk_build_output_rows(builder, x);
        }
        x = build_layer(builder, own, each, NORM, x);
    }
    spk_build_head(builder, 0, x);
}

/* Attention and then experts: two layers in a checkpoint, and one block in GGUF. */
static spk_operand build_mtp_layer(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x) {
    const nemotron *own = hyperparameters;
    x = build_layer(builder, own, &(layer){.kind = ATTENTION}, NORM, x);
    if (builder->network->model->source.checkpoint) {
        spk_bind_prefix(&builder->binder, "mtp.layers.1.");
    }
    return build_layer(builder, own, &own->layers[builder->shape->layers],
                       SPK_NAMES("post_attention_norm.weight", "norm.weight"), x);
}

const spk_family spk_family_nemotron_h = {
    .architectures = "nemotron_h nemotron_h_moe",
    .model_types = "nemotron_h nemotron_h",
    .size = sizeof(nemotron),
    .read = read_nemotron,
    .build = build,
    .build_mtp_layer = build_mtp_layer,
};
