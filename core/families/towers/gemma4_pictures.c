/* Every picture is scaled to about the same count of tokens. */
#include "core/families/towers/gemma4_pictures.h"

#include <math.h>
#include <string.h>

/* GGUF does not say. Of the published models, those with embeddings for each layer do not. */
static bool attends_both_ways(const spk_tower_files *files) {
    const json_t *text = json_object_get(files->vision->root, "text_config");
    return text ? strcmp(spk_json_get_text(text, "use_bidirectional_attention", ""), "vision") == 0
                : !spk_archive_find(&files->model->source.archive, "per_layer_token_embd.weight");
}

void spk_gemma4_read_pictures(const spk_tower_files *files, spk_names positions, spk_tower *tower) {
    spk_config *config = files->vision;
    tower->by_pixel = config->root != NULL;
    uint32_t merge = spk_config_count(
        config, SPK_NAMES("vision.projector.scale_factor", "pooling_kernel_size"), 3);
    tower->merge = spk_config_limit(config, "pooling size", merge, SPK_MAX_MERGE);
    spk_binder binder = {.model = (spk_model *)files->model};
    spk_bind_prefix(&binder, "%s", tower->root);
    const spk_stored_tensor *table = spk_bind_find(&binder, positions);
    double places = table ? (double)spk_stored_elements(table) / 2 / tower->width : 0;
    tower->places =
        spk_config_limit(config, "table of positions", spk_count_of(places), SPK_MAX_TABLE_SIDE);
    spk_config_require(config, tower->places >= tower->merge, "table of positions is too short");
    uint32_t usual = spk_count_of(spk_json_get_number(files->processor, "max_soft_tokens", 280));
    tower->picture_tokens = tower->view_tokens = spk_config_limit(
        config, "max_soft_tokens", files->asked_tokens ? files->asked_tokens : usual, UINT16_MAX);
    tower->both_ways = attends_both_ways(files);
    tower->stand_in =
        (int32_t)SPK_MIN(spk_count_of(spk_json_get_number(
                             json_object_get(config->root, "text_config"), "pad_token_id", 0)),
                         files->model->shape.vocabulary - 1);
}

spk_picture_layout spk_gemma4_lay_out(const spk_tower *tower, spk_size picture) {
    double side = tower->patch * tower->merge;
    double factor =
        sqrt(tower->view_tokens * side * side / ((double)picture.width * picture.height));
    double across = floor(factor * picture.width / side);
    double down = floor(factor * picture.height / side);
    if (down == 0) {
        across = floor((double)picture.width / picture.height);
    } else if (across == 0) {
        down = floor((double)picture.height / picture.width);
    }
    uint32_t longest = SPK_MIN(tower->view_tokens, tower->places / tower->merge);
    longest = SPK_MIN(longest, (uint32_t)(SPK_IMAGE_SIDE_LIMIT / side));
    spk_size size = {(uint32_t)(fmin(fmax(across, 1), longest) * side),
                     (uint32_t)(fmin(fmax(down, 1), longest) * side)};
    return (spk_picture_layout){.whole = size, .view = size};
}

void spk_gemma4_frame(const spk_picture_layout *layout, spk_bytes *text) {
    (void)layout;
    spk_bytes_append_text(text, "<|image>" SPK_GEMMA4_PLACEHOLDER "<image|>");
}
