/* DFlash: a few Qwen3 layers that fill in a masked block of tokens at once. Their keys and values
 * of the text before the block come from the target's hidden states, and not from its tokens.
 * DFlash2 adds a convolution around each sublayer, and a selector among the block's candidates. */
#include "core/families/families.h"

#include "loader/base/array.h"
#include "loader/base/json.h"

#include <math.h>
#include <string.h>

#define WIDEST_KERNEL 16U
#define MOST_RANK 4096U

typedef struct dflash {
    spk_attention attention;
    spk_mlp mlp;
    uint32_t windows[SPK_MAX_LAYERS];
    uint32_t kernel; /* 0 without convolutions */
    uint32_t group;  /* columns that share a weight of the token's own */
    bool has_table;
    double embedding_scale; /* 0 for the target's */
    double value_scale;
    double logit_scale;
    double logit_cap;
} dflash;

static bool is_dflash(const json_t *root) {
    const char *name = json_string_value(json_array_get(json_object_get(root, "architectures"), 0));
    return name &&
           (strcmp(name, "DFlashDraftModel") == 0 || strcmp(name, "DFlash2DraftModel") == 0);
}

/* A checkpoint states these in `dflash_config`, or beside that. */
static double read_number(spk_config *config, spk_names names, double absent) {
    return spk_json_get_number(json_object_get(config->text, "dflash_config"), names.checkpoint,
                               spk_config_number(config, names, absent));
}

static uint32_t read_count(spk_config *config, const char *name, uint32_t absent) {
    return spk_count_of(read_number(config, SPK_NAMES(name, name), absent));
}

static void read_windows(spk_config *config, const spk_shape *shape, dflash *own) {
    const json_t *inner = json_object_get(config->text, "dflash_config");
    bool all = spk_json_get_flag(inner, "use_swa", false);
    bool any = all || spk_config_flag(config, SPK_CHECKPOINT("use_sliding_window"), !config->root);
    uint32_t window =
        spk_config_count(config, SPK_NAMES("attention.sliding_window", "sliding_window"), 0);
    window = spk_count_of(spk_json_get_number(inner, "swa_window_size", window));
    const spk_names kind = SPK_NAMES("attention.sliding_window_pattern", "sliding_attention");
    for (uint32_t i = 0; i < shape->layers; i++) {
        own->windows[i] = (spk_config_layer_is(config, kind, i, false) || all) && any ? window : 0;
    }
}

static void read_selector(spk_config *config, spk_model *model, dflash *own) {
    spk_draft_traits *draft = &model->draft;
    if (read_count(config, "conv_kernel_size", 0) == 0) {
        return;
    }
    own->kernel = spk_config_limit(config, "conv_kernel_size",
                                   read_count(config, "conv_kernel_size", 0), WIDEST_KERNEL);
    own->group = spk_config_limit(config, "conv_group_size",
                                  read_count(config, "conv_group_size", 0), model->shape.width);
    spk_config_require(config, model->shape.width % own->group == 0,
                       "width is no multiple of its conv_group_size");
    draft->selector_rank = spk_config_limit(config, "selector_rank",
                                            read_count(config, "selector_rank", 0), MOST_RANK);
    draft->selector_candidates = spk_config_limit(
        config, "selector_top_k", read_count(config, "selector_top_k", 0), SPK_MAX_CANDIDATES);
}

static void read_dflash(spk_config *config, spk_model *model, void *hyperparameters) {
    dflash *own = hyperparameters;
    spk_draft_traits *draft = &model->draft;
    const json_t *inner = json_object_get(config->text, "dflash_config");
    own->attention = spk_attention_read(config, &model->shape, (spk_rope_defaults){0});
    own->attention.head_norms = own->attention.keeps_all = true;
    own->attention.bidirectional =
        !spk_config_flag(config, SPK_NAMES("attention.causal", "is_causal"),
                         spk_json_get_flag(inner, "causal", false));
    spk_config_refuse(config, !spk_config_flag(config, SPK_CHECKPOINT("rope_is_neox_style"), true),
                      "RoPE in adjacent pairs");
    own->mlp = spk_mlp_read(config);
    read_windows(config, &model->shape, own);
    read_selector(config, model, own);
    own->has_table = spk_config_flag(config, SPK_CHECKPOINT("has_embed_tokens"), true);
    own->embedding_scale =
        read_number(config, SPK_NAMES("embedding_scale", "input_embedding_scale"), 0);
    own->value_scale =
        read_number(config, SPK_NAMES("attention.value_scale", "attention_value_scale"), 1);
    own->logit_scale = read_number(config, SPK_NAMES("logit_scale", "output_multiplier"), 1);
    own->logit_cap =
        read_number(config, SPK_NAMES("final_logit_softcapping", "final_logit_softcapping"), 0);
    draft->block = read_count(config, "block_size", 16);
    spk_config_require(config, draft->block >= 2, "block_size is below 2");
    draft->mask = spk_count_of(
        config->root ? read_number(config, SPK_CHECKPOINT("mask_token_id"), -1)
                     : spk_metadata_number(config->metadata, "tokenizer.ggml.mask_token_id", -1));
    spk_config_require(config, draft->mask != UINT32_MAX, "mask token is not stated");
    /* A checkpoint counts the layers whose outputs it takes, and GGUF those that they enter. */
    spk_read_taps(config, inner, "target_layer_ids", config->root ? 1 : 0, &draft->taps);
    spk_config_require(config, draft->taps.count > 0, "target layers are not stated");
}

static spk_attention attention_of(const dflash *own, uint32_t layer) {
    spk_attention attention = own->attention;
    attention.window = own->windows[layer];
    return attention;
}

static void build_context(spk_builder *builder, const void *hyperparameters) {
    const dflash *own = hyperparameters;
    spk_operand x = spk_build_linear(builder, SPK_NAMES("fc", "fc"), builder->shape->width,
                                     spk_build_tapped_states(builder));
    x = spk_build_norm(builder, SPK_NAMES("enc.output_norm.weight", "hidden_norm.weight"), x);
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        spk_build_keys_and_values(builder, &own->attention, x);
    }
}

typedef struct convolution {
    spk_operand weights; /* each token's, for both sides of the sublayer; NULL without one */
    const spk_weight *kernels;
} convolution;

static convolution bind_convolution(spk_builder *builder, const dflash *own, spk_names projection,
                                    spk_names base, spk_operand x) {
    if (own->kernel == 0) {
        return (convolution){0};
    }
    uint32_t width = builder->shape->width;
    spk_constant kernels = {.names = base, .rows = 2 * own->kernel, .columns = width};
    return (convolution){
        spk_build_linear(builder, projection, 2 * own->kernel * width / own->group, x),
        spk_bind_constant(&builder->binder, &kernels)};
}

static spk_operand convolve(spk_builder *builder, const dflash *own, convolution both,
                            uint32_t side, spk_operand x) {
    if (!both.kernels) {
        return x;
    }
    uint32_t count = both.weights->tensor.columns / 2;
    const spk_weight *kernel =
        spk_bind_part(&builder->binder, both.kernels, (spk_range){side * own->kernel, own->kernel});
    spk_recipe recipe = {.op = SPK_OP_BLOCK_CONVOLUTION,
                         .inputs = {x,
                                    spk_build_columns(builder, side * count, count, both.weights),
                                    spk_build_weight(builder, kernel, SPK_WHOLE)},
                         .like = x,
                         .columns = {x->tensor.columns}};
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_TABLE_ROWS);
    return spk_build_node(builder, &recipe, NULL);
}

static spk_operand build_layer(spk_builder *builder, const dflash *own, spk_operand x) {
    spk_attention attention = attention_of(own, builder->layer);
    spk_operand y =
        spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), x);
    convolution around = bind_convolution(
        builder, own, SPK_NAMES("attn_conv_proj", "attention_conv.kernel_projection"),
        SPK_NAMES("attn_conv_base", "attention_conv.base_kernel"), y);
    y = spk_build_attention(builder, &attention, NULL, convolve(builder, own, around, 0, y));
    y = spk_build_scale(builder, own->value_scale, 0, y);
    x = spk_build_add(builder, x, convolve(builder, own, around, 1, y));
    y = spk_build_norm(builder, SPK_NAMES("ffn_norm.weight", "post_attention_layernorm.weight"), x);
    around =
        bind_convolution(builder, own, SPK_NAMES("ffn_conv_proj", "mlp_conv.kernel_projection"),
                         SPK_NAMES("ffn_conv_base", "mlp_conv.base_kernel"), y);
    y = spk_build_mlp(builder, &own->mlp, convolve(builder, own, around, 0, y));
    return spk_build_add(builder, x, convolve(builder, own, around, 1, y));
}

static const spk_weight *bind_codebook(spk_builder *builder, spk_names names) {
    spk_matrix codebook = {.rows = builder->shape->vocabulary,
                           .columns = builder->network->model->draft.selector_rank,
                           .at = {{.names = names}}};
    return spk_bind_projection(&builder->binder, &codebook).matrix;
}

/* The host walks the candidates. The network gives it each row's gate. */
static void build_selector(spk_builder *builder, spk_operand x) {
    spk_draft_traits *draft = &builder->network->model->draft;
    const spk_names names = SPK_NAMES("selector_hidden", "candidate_selector.hidden_projection");
    spk_build_output(builder, spk_build_linear(builder, names, draft->selector_rank, x),
                     SPK_PORT_HIDDEN_OUT);
    draft->codebooks[0] = bind_codebook(
        builder, SPK_NAMES("selector_predecessor", "candidate_selector.predecessor_codebook"));
    draft->codebooks[1] = bind_codebook(
        builder, SPK_NAMES("selector_successor", "candidate_selector.successor_codebook"));
}

static void build_block(spk_builder *builder, const void *hyperparameters) {
    const dflash *own = hyperparameters;
    const spk_model *target = builder->network->model->draft.target;
    double scale = own->embedding_scale > 0                         ? own->embedding_scale
                   : strncmp(target->architecture, "gemma", 5) == 0 ? sqrt(target->shape.width)
                                                                    : 1;
    spk_operand x =
        spk_build_scale(builder, scale, 0, spk_build_draft_embedding(builder, own->has_table));
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        builder->narrows = false; /* a convolution needs the block's first row too */
        x = build_layer(builder, own, x);
    }
    spk_leave_layers(builder);
    x = spk_build_norm(builder, SPK_NAMES("output_norm.weight", "norm.weight"),
                       spk_build_output_rows(builder, x));
    if (own->kernel > 0) {
        build_selector(builder, x);
    }
    spk_build_draft_logits(builder, own->logit_cap,
                           spk_build_scale(builder, own->logit_scale, 0, x));
}

const spk_family spk_family_dflash = {
    .architectures = "dflash",
    .model_types = "dflash",
    .is_drafter = is_dflash,
    .size = sizeof(dflash),
    .read = read_dflash,
    .build = build_context,
    .build_second = build_block,
};
