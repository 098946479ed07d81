/* The unified Gemma 4 has no layers for pictures. A token is one projection of its pixels, and the
 * text model does the rest. */
#include "core/families/towers/gemma4_pictures.h"

#include <math.h>

#define POSITIONS SPK_NAMES("v.position_embd", "vision_embedder.pos_embedding")
#define MAX_WIDTH 65536U
#define MAX_PATCH 64U

static void read_tower(const spk_tower_files *files, spk_tower *tower) {
    spk_config *config = files->vision;
    uint32_t width =
        spk_config_count(config, SPK_NAMES("vision.embedding_length", "mm_embed_dim"), 3840);
    uint32_t patch = spk_config_count(config, SPK_NAMES("vision.patch_size", "patch_size"), 16);
    tower->width = spk_config_limit(config, "tower's width", width, MAX_WIDTH);
    tower->epsilon = 1e-5;
    tower->resample = SPK_RESAMPLE_BICUBIC;
    tower->deviation[0] = tower->deviation[1] = tower->deviation[2] = 1;
    spk_config_flag(config, SPK_GGUF("use_gelu"), true);
    spk_gemma4_read_pictures(files, POSITIONS, tower);
    tower->patch = tower->merge * spk_config_limit(config, "patch size", patch, MAX_PATCH);
    tower->merge = 1;
}

/* A checkpoint, which is what has its pixels' colours together, interleaves the two tables. */
static void place(const spk_tower *tower, spk_patch patch, int32_t *rows, float *weights) {
    rows[0] = (int32_t)(tower->by_pixel ? 2 * patch.x : patch.x);
    rows[1] = (int32_t)(tower->by_pixel ? 2 * patch.y + 1 : tower->places + patch.y);
    weights[0] = weights[1] = 1;
}

static spk_operand build(spk_builder *builder, const spk_tower *tower) {
    spk_operand x =
        spk_build_layer_norm(builder, SPK_NAMES("v.patch_norm.1", "vision_embedder.patch_ln1"),
                             spk_build_pixels(builder));
    x = spk_build_linear(builder, SPK_NAMES("v.patch_embd", "vision_embedder.patch_dense"),
                         tower->width, x);
    x = spk_build_layer_norm(builder, SPK_NAMES("v.patch_norm.2", "vision_embedder.patch_ln2"), x);
    spk_projection table = spk_bind_flattened(builder, POSITIONS, 2 * tower->places, tower->width);
    x = spk_build_add(builder, x, spk_build_places(builder, table.matrix, 2));
    x = spk_build_layer_norm(builder, SPK_NAMES("v.patch_norm.3", "vision_embedder.pos_norm"), x);
    /* The last norm has the text model's epsilon, and what follows is as in gemma4.c. */
    builder->shape = &builder->network->model->shape;
    x = spk_build_norm_with(builder, spk_bind_ones(&builder->binder, tower->width), x);
    x = spk_build_linear(builder,
                         SPK_NAMES("mm.input_projection", "embed_vision.embedding_projection"),
                         builder->shape->width, x);
    return spk_build_scale(builder, 1 / sqrt(builder->shape->width), 0, x);
}

const spk_tower_kind spk_tower_gemma4_unified = {
    .projector = "gemma4uv",
    .model_types = "gemma4_unified",
    .architectures = "gemma4",
    .roots = {"model."},
    .placeholder = SPK_GEMMA4_PLACEHOLDER,
    .mark = SPK_GEMMA4_PLACEHOLDER,
    .read = read_tower,
    .lay_out = spk_gemma4_lay_out,
    .frame = spk_gemma4_frame,
    .place = place,
    .build = build,
};
