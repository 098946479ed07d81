/* The tower of Gemma 4, whose layers are much like the text model's. Each square of nine patches is
 * averaged into a token. */
#include "core/families/towers/gemma4_pictures.h"

#include <math.h>
#include <stdio.h>

#define POSITIONS                                                                                  \
    SPK_NAMES("v.position_embd", "vision_tower.patch_embedder.position_embedding_table")

static void read_tower(const spk_tower_files *files, spk_tower *tower) {
    spk_config *config = files->vision;
    tower->epsilon = spk_config_number(
        config, SPK_NAMES("vision.attention.layer_norm_epsilon", "rms_norm_eps"), 1e-6);
    tower->rope_base = 100;
    tower->resample = SPK_RESAMPLE_BICUBIC;
    spk_tower_read(files, "num_hidden_layers", "num_attention_heads", tower);
    spk_tower_expect_tanh_gelu(config, "hidden_activation");
    /* The processor leaves colours from 0 to 1, and the tower itself centres them. */
    for (size_t i = 0; i < 3; i++) {
        tower->mean[i] = tower->deviation[i] = 0.5F;
    }
    spk_gemma4_read_pictures(files, POSITIONS, tower);
}

static void place(const spk_tower *tower, spk_patch patch, int32_t *rows, float *weights) {
    rows[0] = (int32_t)patch.x;
    rows[1] = (int32_t)(tower->places + patch.y);
    weights[0] = weights[1] = 1;
}

static spk_operand clamp(spk_builder *builder, spk_recipe *recipe, float low, float high) {
    recipe->op = SPK_OP_CLAMP;
    recipe->like = recipe->inputs[0];
    recipe->columns[0] = recipe->like->tensor.columns;
    recipe->parameters.clamp.low = low;
    recipe->parameters.clamp.high = high;
    return spk_build_node(builder, recipe, NULL);
}

/* `end` is "input" or "output". A range that is left open is stored as infinite. */
static spk_operand clip(spk_builder *builder, spk_names stems, const char *end, spk_operand x) {
    float range[] = {-INFINITY, INFINITY};
    for (size_t i = 0; i < 2; i++) {
        char gguf[64];
        char checkpoint[64];
        snprintf(gguf, sizeof gguf, "%s.%s_%s", stems.gguf, end, i ? "max" : "min");
        snprintf(checkpoint, sizeof checkpoint, "%s.%s_%s", stems.checkpoint, end,
                 i ? "max" : "min");
        spk_binder *binder = &builder->binder;
        spk_constant limit = {.names = {gguf, checkpoint}, .columns = 1};
        const spk_weight *weight =
            spk_bind_find(binder, limit.names) ? spk_bind_constant(binder, &limit) : NULL;
        if (weight) {
            binder->status = spk_weight_read(weight, 0, 0, 1, &range[i], binder->error);
        }
    }
    return isinf(range[0]) && isinf(range[1])
               ? x
               : clamp(builder, &(spk_recipe){.inputs = {x}}, range[0], range[1]);
}

/* The small models keep what enters and leaves each matrix within the ranges of their training. */
static spk_operand linear(spk_builder *builder, spk_names stems, uint32_t rows, spk_operand x) {
    char checkpoint[64];
    snprintf(checkpoint, sizeof checkpoint, "%s.linear", stems.checkpoint);
    x = clip(builder, stems, "input", x);
    x = spk_build_linear(builder, SPK_NAMES(stems.gguf, checkpoint), rows, x);
    return clip(builder, stems, "output", x);
}

static spk_operand norm_plainly(spk_builder *builder, uint32_t width, spk_operand x) {
    return spk_build_norm_with(builder, spk_bind_ones(&builder->binder, width), x);
}

static spk_operand attend(spk_builder *builder, const spk_tower *tower, spk_operand x) {
    uint32_t head = tower->head_width;
    uint32_t rows = tower->heads * head;
    spk_operand query = linear(builder, SPK_NAMES("attn_q", "self_attn.q_proj"), rows, x);
    spk_operand key = linear(builder, SPK_NAMES("attn_k", "self_attn.k_proj"), rows, x);
    spk_operand value = linear(builder, SPK_NAMES("attn_v", "self_attn.v_proj"), rows, x);
    query = spk_build_run_norm(builder, SPK_NAMES("attn_q_norm.weight", "self_attn.q_norm.weight"),
                               head, query);
    key = spk_build_run_norm(builder, SPK_NAMES("attn_k_norm.weight", "self_attn.k_norm.weight"),
                             head, key);
    x = spk_build_patch_attention(builder, 1, query, key, norm_plainly(builder, head, value));
    return linear(builder, SPK_NAMES("attn_out", "self_attn.o_proj"), tower->width, x);
}

static spk_operand feed_forward(spk_builder *builder, const spk_tower *tower, spk_operand x) {
    spk_operand gate =
        linear(builder, SPK_NAMES("ffn_gate", "mlp.gate_proj"), tower->intermediate, x);
    x = linear(builder, SPK_NAMES("ffn_up", "mlp.up_proj"), tower->intermediate, x);
    x = spk_build_gate(builder, (spk_gating){.activation = SPK_ACTIVATION_GELU}, gate, x);
    return linear(builder, SPK_NAMES("ffn_down", "mlp.down_proj"), tower->width, x);
}

static spk_operand build_layer(spk_builder *builder, const spk_tower *tower, spk_operand x) {
    spk_operand y = spk_build_norm(builder, SPK_NAMES("ln1.weight", "input_layernorm.weight"), x);
    y = spk_build_norm(builder,
                       SPK_NAMES("attn_post_norm.weight", "post_attention_layernorm.weight"),
                       attend(builder, tower, y));
    x = spk_build_add(builder, x, y);
    y = spk_build_norm(builder, SPK_NAMES("ln2.weight", "pre_feedforward_layernorm.weight"), x);
    y = spk_build_norm(builder,
                       SPK_NAMES("ffn_post_norm.weight", "post_feedforward_layernorm.weight"),
                       feed_forward(builder, tower, y));
    return spk_build_add(builder, x, y);
}

static spk_operand standardize(spk_builder *builder, spk_operand x) {
    spk_constant centres = {.names = SPK_NAMES("v.std_bias", "vision_tower.std_bias"),
                            .columns = x->tensor.columns};
    spk_constant factors = {.names = SPK_NAMES("v.std_scale", "vision_tower.std_scale"),
                            .columns = x->tensor.columns};
    if (!spk_bind_find(&builder->binder, centres.names)) {
        return x;
    }
    spk_recipe recipe = {.inputs = {x, spk_build_constant(builder, centres, SPK_WHOLE)}};
    recipe.inputs[2] = spk_build_constant(builder, factors, SPK_WHOLE);
    return clamp(builder, &recipe, -INFINITY, INFINITY);
}

static spk_operand build(spk_builder *builder, const spk_tower *tower) {
    uint32_t text_width = builder->network->model->shape.width;
    spk_operand x = spk_build_pixels(builder);
    spk_projection patches = spk_bind_flattened(
        builder, SPK_NAMES("v.patch_embd", "vision_tower.patch_embedder.input_proj"), tower->width,
        x->tensor.columns);
    spk_projection table = spk_bind_flattened(builder, POSITIONS, 2 * tower->places, tower->width);
    spk_operand places = spk_build_places(builder, table.matrix, 2);
    x = spk_build_add(builder, places, spk_build_matmul(builder, patches, x));
    for (uint32_t i = 0; i < tower->layers; i++) {
        spk_enter_tower_layer(builder, "vision_tower.encoder.layers", i);
        x = build_layer(builder, tower, x);
    }
    spk_leave_layers(builder);
    x = standardize(builder, spk_build_pooled_patches(builder, x));
    x = spk_build_linear(builder,
                         SPK_NAMES("mm.input_projection", "embed_vision.embedding_projection"),
                         text_width, norm_plainly(builder, tower->width, x));
    /* The text model scales its embeddings up, and a picture's are not to be. */
    return spk_build_scale(builder, 1 / sqrt(text_width), 0, x);
}

const spk_tower_kind spk_tower_gemma4 = {
    .projector = "gemma4v",
    .model_types = "gemma4",
    .architectures = "gemma4",
    .roots = {"model."},
    .placeholder = SPK_GEMMA4_PLACEHOLDER,
    .mark = SPK_GEMMA4_PLACEHOLDER,
    .turns_by_halves = true,
    .read = read_tower,
    .lay_out = spk_gemma4_lay_out,
    .frame = spk_gemma4_frame,
    .place = place,
    .build = build,
};
