/* SmolVLM and Idefics3: SigLIP over square tiles and one view of the whole picture. A token is one
 * projection of its patches, side by side. */
#include "core/families/towers/towers.h"

#define MOST_TILES 6U /* along a side: the vocabulary names no more rows and columns */
#define BOUNDARY "<fake_token_around_image>"
#define PLACEHOLDER "<image>"

static uint32_t count_tiles(const spk_tower_files *files, uint32_t side) {
    spk_config_refuse(files->vision,
                      !spk_json_get_flag(files->processor, "do_image_splitting", true),
                      "an image processor without do_image_splitting");
    double usual =
        spk_json_get_number(json_object_get(files->processor, "size"), "longest_edge", 4.0 * side);
    uint32_t edge = spk_count_of(
        spk_config_number(files->vision, SPK_GGUF("vision.preproc_image_size"), usual));
    spk_config_refuse(files->vision, edge % side != 0, "pictures that are not whole tiles long");
    return spk_config_limit(files->vision, "count of tiles", edge / side, MOST_TILES);
}

static void read_tower(const spk_tower_files *files, spk_tower *tower) {
    spk_config *config = files->vision;
    tower->layers = 12;
    tower->width = 1152;
    tower->heads = 16;
    tower->intermediate = 3072;
    tower->resample = SPK_RESAMPLE_LANCZOS;
    tower->epsilon = spk_config_number(
        config, SPK_NAMES("vision.attention.layer_norm_epsilon", "layer_norm_eps"), 1e-6);
    spk_tower_read(files, "num_hidden_layers", "num_attention_heads", tower);
    spk_tower_expect_tanh_gelu(config, "hidden_act");
    double merge = spk_config_number(config, SPK_GGUF("vision.projector.scale_factor"),
                                     spk_json_get_number(config->root, "scale_factor", 2));
    tower->merge = spk_config_limit(config, "scale factor", spk_count_of(merge), SPK_MAX_MERGE);
    uint32_t side = spk_config_count(config, SPK_NAMES("vision.image_size", "image_size"), 224);
    side = spk_config_limit(config, "image size", side, SPK_IMAGE_SIDE_LIMIT / MOST_TILES);
    spk_config_refuse(config, side % (tower->patch * tower->merge) != 0,
                      "tiles that are not whole tokens");
    tower->places = side / tower->patch;
    tower->view_tokens = (tower->places / tower->merge) * (tower->places / tower->merge);
    tower->tiles = files->asked_tokens ? MOST_TILES : count_tiles(files, side);
    for (;; tower->tiles--) {
        uint32_t views = tower->tiles > 1 ? tower->tiles * tower->tiles + 1 : 1;
        tower->picture_tokens = views * tower->view_tokens;
        if (views == 1 || !files->asked_tokens || tower->picture_tokens <= files->asked_tokens) {
            break;
        }
    }
}

/* The other side, as the processor rounds it, when the longer one becomes `longest`. */
static uint32_t shorter_side(spk_size size, uint32_t longest) {
    double ratio = (double)size.width / size.height;
    return (uint32_t)(size.width >= size.height ? longest / ratio : longest * ratio);
}

static spk_size oriented(spk_size like, uint32_t longer, uint32_t shorter) {
    shorter = SPK_MAX(shorter, 1);
    return like.width >= like.height ? (spk_size){longer, shorter} : (spk_size){shorter, longer};
}

/* The picture is scaled to the longest edge, and then stretched to whole tiles. */
static spk_picture_layout lay_out(const spk_tower *tower, spk_size picture) {
    uint32_t side = tower->places * tower->patch;
    spk_picture_layout layout = {.view = {side, side}, .whole = {side, side}};
    uint32_t longest = tower->tiles * side;
    uint32_t shorter = shorter_side(picture, longest);
    layout.first = oriented(picture, longest, shorter + shorter % 2);
    if (tower->tiles > 1) {
        uint32_t across = (shorter_side(layout.first, longest) + side - 1) / side;
        layout.tiles = oriented(layout.first, tower->tiles, across);
        layout.whole = (spk_size){layout.tiles.width * side, layout.tiles.height * side};
    }
    return layout;
}

static void frame(const spk_picture_layout *layout, spk_bytes *text) {
    for (uint32_t row = 1; row <= layout->tiles.height; row++) {
        for (uint32_t column = 1; column <= layout->tiles.width; column++) {
            spk_bytes_format(text, BOUNDARY "<row_%u_col_%u>" PLACEHOLDER, row, column);
        }
        spk_bytes_append_text(text, row < layout->tiles.height ? "\n" : "\n\n");
    }
    spk_bytes_append_text(text, BOUNDARY "<global-img>" PLACEHOLDER BOUNDARY);
}

static void place(const spk_tower *tower, spk_patch patch, int32_t *rows, float *weights) {
    rows[0] = (int32_t)(patch.y * tower->places + patch.x);
    weights[0] = 1;
}

static spk_operand build(spk_builder *builder, const spk_tower *tower) {
    static const spk_vit_names names = {
        .list = "vision_model.encoder.layers",
        .norms = {"layer_norm1", "layer_norm2"},
        .projections = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
        .output = "self_attn.out_proj",
        .up = "mlp.fc1",
        .down = "mlp.fc2"};
    spk_operand x = spk_build_pixels(builder);
    spk_projection patches = spk_bind_flattened(
        builder, SPK_NAMES("v.patch_embd", "vision_model.embeddings.patch_embedding"), tower->width,
        x->tensor.columns);
    spk_projection table = spk_bind_flattened(
        builder, SPK_NAMES("v.position_embd", "vision_model.embeddings.position_embedding"),
        tower->places * tower->places, tower->width);
    spk_operand places = spk_build_places(builder, table.matrix, 1);
    x = spk_build_add(builder, places, spk_build_matmul(builder, patches, x));
    x = spk_build_vit(builder, &names, x);
    x = spk_build_layer_norm(builder, SPK_NAMES("v.post_ln", "vision_model.post_layernorm"), x);
    return spk_build_linear(builder, SPK_NAMES("mm.model.fc", "connector.modality_projection.proj"),
                            builder->network->model->shape.width,
                            spk_build_joined_patches(builder, x));
}

const spk_tower_kind spk_tower_smolvlm = {
    .projector = "idefics3",
    .model_types = "idefics3 smolvlm",
    .architectures = "llama",
    .roots = {"model."},
    .placeholder = PLACEHOLDER,
    .mark = PLACEHOLDER,
    .read = read_tower,
    .lay_out = lay_out,
    .frame = frame,
    .place = place,
    .build = build,
};
