/* The tower of Qwen3.5 to Flash-Next. It takes a whole picture at about its own size. Positions are
 * a table that is stretched over the picture, and RoPE on both axes. The text model then numbers a
 * picture's tokens by their rows and columns. */
#include "core/families/towers/towers.h"

#include <math.h>

#define PLACEHOLDER "<|image_pad|>"
/* An mmproj file does not keep the processor's limits. The first is that of the published ones.
 * They allow 16,384 tokens, for which the tower alone would need 4 GB to work in. */
#define USUAL_LEAST_TOKENS 64U
#define USUAL_MOST_TOKENS 4096U

static double count_pixels(const spk_tower_files *files, spk_names names, const char *edge,
                           double absent) {
    double stated = spk_json_get_number(json_object_get(files->processor, "size"), edge, absent);
    return spk_config_number(files->vision, SPK_GGUF(names.gguf),
                             spk_json_get_number(files->processor, names.checkpoint, stated));
}

static void read_limits(const spk_tower_files *files, spk_tower *tower) {
    double pixels = pow(tower->patch * tower->merge, 2);
    double least = count_pixels(files, SPK_NAMES("vision.image_min_pixels", "min_pixels"),
                                "shortest_edge", USUAL_LEAST_TOKENS * pixels);
    double most = count_pixels(files, SPK_NAMES("vision.image_max_pixels", "max_pixels"),
                               "longest_edge", USUAL_MOST_TOKENS * pixels);
    uint32_t usual = SPK_MAX(SPK_MIN(spk_count_of(most / pixels), USUAL_MOST_TOKENS), 1);
    tower->picture_tokens = tower->view_tokens = files->asked_tokens ? files->asked_tokens : usual;
    tower->least_tokens = SPK_MIN(spk_count_of(least / pixels), tower->view_tokens);
}

static void read_sections(const spk_tower_files *files, spk_tower *tower) {
    const json_t *text = json_object_get(files->vision->root, "text_config");
    const json_t *rope = json_object_get(text, "rope_parameters");
    const json_t *list =
        json_object_get(rope ? rope : json_object_get(text, "rope_scaling"), "mrope_section");
    char key[64];
    snprintf(key, sizeof key, "%s.rope.dimension_sections", files->model->architecture);
    const spk_metadata_entry *entry =
        spk_metadata_find(&files->model->source.metadata, key, SPK_METADATA_INTEGER);
    for (size_t i = 0; i < 2; i++) {
        double stated = entry && entry->count > 2   ? (double)entry->integers[i + 1]
                        : json_array_size(list) > 2 ? spk_json_number(json_array_get(list, i + 1))
                                                    : 11.0 - (double)i;
        tower->sections[i] = spk_config_limit(files->vision, "section of RoPE",
                                              spk_count_of(stated), SPK_MAX_HEAD_WIDTH);
    }
}

static void read_tower(const spk_tower_files *files, spk_tower *tower) {
    spk_config *config = files->vision;
    tower->epsilon = 1e-6;
    tower->rope_base = 10000;
    tower->resample = SPK_RESAMPLE_BICUBIC;
    spk_tower_read(files, "depth", "num_heads", tower);
    spk_tower_expect_tanh_gelu(config, "hidden_act");
    uint32_t merge =
        spk_config_count(config, SPK_NAMES("vision.spatial_merge_size", "spatial_merge_size"), 2);
    tower->merge = spk_config_limit(config, "merge size", merge, SPK_MAX_MERGE);
    double places =
        config->root
            ? sqrt(spk_config_count(config, SPK_CHECKPOINT("num_position_embeddings"), 2304))
            : spk_config_number(config, SPK_GGUF("vision.image_size"), 0) / tower->patch;
    tower->places = spk_config_limit(config, "table of positions", spk_count_of(places), 4096);
    read_limits(files, tower);
    read_sections(files, tower);
}

/* The processor refuses a picture that is 200 times as long as it is wide. Here it is squeezed. */
static spk_picture_layout lay_out(const spk_tower *tower, spk_size picture) {
    double side = tower->patch * tower->merge;
    double area = (double)picture.width * picture.height;
    double across = nearbyint(picture.width / side);
    double down = nearbyint(picture.height / side);
    if (across * down > tower->view_tokens) {
        double shrink = sqrt(area / (tower->view_tokens * side * side));
        across = floor(picture.width / shrink / side);
        down = floor(picture.height / shrink / side);
    } else if (across * down < tower->least_tokens) {
        double growth = sqrt(tower->least_tokens * side * side / area);
        across = ceil(picture.width * growth / side);
        down = ceil(picture.height * growth / side);
    }
    double longest = fmin(tower->view_tokens, floor(SPK_IMAGE_SIDE_LIMIT / side));
    across = fmin(fmax(across, 1), longest);
    down = fmin(fmax(down, 1), longest);
    while (across * down > tower->view_tokens) {
        *(across > down ? &across : &down) -= 1;
    }
    spk_size size = {(uint32_t)(across * side), (uint32_t)(down * side)};
    return (spk_picture_layout){.whole = size, .view = size};
}

static void frame(const spk_picture_layout *layout, spk_bytes *text) {
    (void)layout;
    spk_bytes_append_text(text, PLACEHOLDER);
}

/* Between the four nearest rows, with the table's corners on the picture's. */
static void place(const spk_tower *tower, spk_patch patch, int32_t *rows, float *weights) {
    uint32_t last = tower->places - 1;
    float x = (float)patch.x * (float)last / (float)SPK_MAX(patch.counts.width - 1, 1);
    float y = (float)patch.y * (float)last / (float)SPK_MAX(patch.counts.height - 1, 1);
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t column = (uint32_t)x + i % 2;
        uint32_t row = (uint32_t)y + i / 2;
        rows[i] = (int32_t)(SPK_MIN(row, last) * tower->places + SPK_MIN(column, last));
        weights[i] = (1 - fabsf(x - (float)column)) * (1 - fabsf(y - (float)row));
    }
}

/* A picture is two equal frames of a video. An mmproj file has a kernel for each, and a checkpoint
 * one in which each colour has both. */
static spk_projection bind_frame(spk_builder *builder, const spk_tower *tower, uint32_t frame) {
    uint32_t pixels = tower->patch * tower->patch;
    if (!builder->network->model->source.checkpoint) {
        spk_names names = SPK_GGUF(frame ? "v.patch_embd.weight.1" : "v.patch_embd");
        return spk_bind_flattened(builder, names, tower->width, 3 * pixels);
    }
    spk_projection both =
        spk_bind_flattened(builder, SPK_CHECKPOINT("patch_embed.proj"), tower->width, 6 * pixels);
    spk_range colours[3];
    for (uint32_t i = 0; i < 3; i++) {
        colours[i] = (spk_range){(2 * i + frame) * pixels, pixels};
    }
    return (spk_projection){
        .matrix = spk_bind_columns(&builder->binder, both.matrix, (spk_ranges){colours, 3}),
        .bias = frame ? NULL : both.bias};
}

static spk_operand build(spk_builder *builder, const spk_tower *tower) {
    static const spk_vit_names names = {.list = "blocks",
                                        .norms = {"norm1", "norm2"},
                                        .projections = {"attn.qkv"},
                                        .output = "attn.proj",
                                        .up = "mlp.linear_fc1",
                                        .down = "mlp.linear_fc2"};
    spk_projection table = spk_bind_flattened(builder, SPK_NAMES("v.position_embd", "pos_embed"),
                                              tower->places * tower->places, tower->width);
    spk_operand x = spk_build_places(builder, table.matrix, 4);
    for (uint32_t i = 0; i < 2; i++) {
        spk_projection kernel = bind_frame(builder, tower, i);
        x = spk_build_add(builder, x, spk_build_matmul(builder, kernel, spk_build_pixels(builder)));
    }
    x = spk_build_vit(builder, &names, x);
    x = spk_build_layer_norm(builder, SPK_NAMES("v.post_ln", "merger.norm"), x);
    x = spk_build_joined_patches(builder, x);
    x = spk_build_linear(builder, SPK_NAMES("mm.0", "merger.linear_fc1"), x->tensor.columns, x);
    return spk_build_linear(builder, SPK_NAMES("mm.2", "merger.linear_fc2"),
                            builder->network->model->shape.width,
                            spk_build_gelu(builder, false, x));
}

const spk_tower_kind spk_tower_qwen = {
    .projector = "qwen3vl_merger",
    .model_types = "qwen3_5 qwen3_5_moe qwen4_exp qwen4 qwen4_moe",
    .architectures = "qwen35 qwen35moe qwen4exp",
    .roots = {"model.visual.", "visual."},
    .placeholder = PLACEHOLDER,
    .mark = "<|vision_start|>" PLACEHOLDER "<|vision_end|>",
    .read = read_tower,
    .lay_out = lay_out,
    .frame = frame,
    .place = place,
    .build = build,
};
