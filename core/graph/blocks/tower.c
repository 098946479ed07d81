/* The parts that vision towers share. A tower's tokens are patches, in the order in which they
 * merge, and its outputs are the text model's tokens. */
#include "core/graph/blocks/vision.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define MAX_WIDTH 65536U
#define MAX_INTERMEDIATE (1U << 20)
#define MAX_PATCH 64U

static const spk_tower *tower_of(const spk_builder *builder) {
    return &builder->network->model->tower;
}

static void read_colours(const spk_tower_files *files, spk_names names, float *values) {
    const spk_metadata *metadata = files->vision->metadata;
    const spk_metadata_entry *entry =
        metadata ? spk_metadata_find(metadata, names.gguf, SPK_METADATA_NUMBER) : NULL;
    const json_t *list = json_object_get(files->processor, names.checkpoint);
    for (size_t i = 0; i < 3; i++) {
        values[i] = entry && entry->count == 3   ? (float)entry->numbers[i]
                    : json_array_size(list) == 3 ? (float)spk_json_number(json_array_get(list, i))
                                                 : 0.5F;
        spk_config_require(files->vision, isfinite(values[i]), "colours are not numbers");
    }
}

static void read_processor(const spk_tower_files *files, spk_tower *tower) {
    read_colours(files, SPK_NAMES("clip.vision.image_mean", "image_mean"), tower->mean);
    read_colours(files, SPK_NAMES("clip.vision.image_std", "image_std"), tower->deviation);
    for (size_t i = 0; i < 3; i++) {
        spk_config_require(files->vision, tower->deviation[i] > 0, "image_std is not positive");
    }
    double resample = spk_json_get_number(files->processor, "resample", tower->resample);
    bool known = resample >= SPK_RESAMPLE_LANCZOS && resample <= SPK_RESAMPLE_BICUBIC;
    spk_config_refuse(files->vision, !known, "another resampling than Lanczos, linear or cubic");
    tower->resample = known ? (spk_resample)resample : tower->resample;
}

void spk_tower_read(const spk_tower_files *files, const char *layers, const char *heads,
                    spk_tower *tower) {
    spk_config *config = files->vision;
    const struct {
        uint32_t *value;
        const char *what;
        spk_names names;
        uint32_t most;
    } sizes[] = {
        {&tower->layers, "tower's layer count", {"vision.block_count", layers}, SPK_MAX_LAYERS},
        {&tower->width, "tower's width", {"vision.embedding_length", "hidden_size"}, MAX_WIDTH},
        {&tower->heads, "tower's head count", {"vision.attention.head_count", heads}, MAX_WIDTH},
        {&tower->intermediate,
         "tower's feed-forward width",
         {"vision.feed_forward_length", "intermediate_size"},
         MAX_INTERMEDIATE},
        {&tower->patch, "patch size", {"vision.patch_size", "patch_size"}, MAX_PATCH},
    };
    for (size_t i = 0; i < SPK_COUNT(sizes); i++) {
        uint32_t stated = spk_config_count(config, sizes[i].names, *sizes[i].value);
        *sizes[i].value = spk_config_limit(config, sizes[i].what, stated, sizes[i].most);
    }
    uint32_t head_width = spk_config_count(
        config, SPK_NAMES("vision.attention.head_dim", "head_dim"), tower->width / tower->heads);
    tower->head_width =
        spk_config_limit(config, "tower's head width", head_width, SPK_MAX_HEAD_WIDTH);
    tower->rope_base = spk_json_get_number(json_object_get(config->text, "rope_parameters"),
                                           "rope_theta", tower->rope_base);
    spk_config_require(config, tower->rope_base == 0 || tower->head_width % 4 == 0,
                       "tower has heads that RoPE cannot divide");
    spk_config_require(config, isfinite(tower->epsilon) && tower->epsilon > 0,
                       "tower's norm epsilon is not positive");
    read_processor(files, tower);
}

void spk_tower_expect_tanh_gelu(spk_config *vision, const char *key) {
    const char *usual = "gelu_pytorch_tanh";
    spk_config_refuse(vision,
                      strcmp(spk_config_text(vision, SPK_CHECKPOINT(key), usual), usual) != 0 ||
                          !spk_config_flag(vision, SPK_GGUF("use_gelu"), true),
                      "a tower with another activation than gelu_pytorch_tanh");
}

void spk_enter_tower_layer(spk_builder *builder, const char *list, uint32_t layer) {
    bool checkpoint = builder->network->model->source.checkpoint;
    spk_bind_prefix(&builder->binder, "%s%s.%u.", builder->root, checkpoint ? list : "v.blk",
                    layer);
    builder->layer = layer;
}

static spk_operand for_patches(spk_builder *builder, spk_port port, spk_tensor form) {
    form.extent = SPK_EXTENT_TOKENS;
    form.rows = builder->network->capacity.tokens;
    return spk_build_port(builder, port, form);
}

static spk_operand for_tokens(spk_builder *builder, spk_port port, spk_tensor form) {
    form.extent = SPK_EXTENT_OUTPUTS;
    form.rows = builder->network->capacity.outputs;
    form.columns = tower_of(builder)->merge * tower_of(builder)->merge;
    return spk_build_port(builder, port, form);
}

static spk_operand finish(spk_builder *builder, spk_recipe *recipe, spk_operand like,
                          uint32_t columns) {
    recipe->like = like;
    recipe->columns[0] = columns;
    return spk_build_node(builder, recipe, NULL);
}

spk_operand spk_build_pixels(spk_builder *builder) {
    uint32_t patch = tower_of(builder)->patch;
    return for_patches(builder, SPK_PORT_PIXELS,
                       (spk_tensor){.columns = 3 * patch * patch, .name = "pixels"});
}

spk_projection spk_bind_flattened(spk_builder *builder, spk_names names, uint32_t rows,
                                  uint32_t columns) {
    spk_stored_tensor *stored = spk_bind_find(&builder->binder, names);
    if (stored && spk_stored_is_float(stored) &&
        spk_stored_elements(stored) == (uint64_t)rows * columns) {
        for (size_t i = 0; i < SPK_MAX_STORED_RANK; i++) {
            stored->shape[i] = i == 0 ? columns : i == 1 ? rows : 1;
        }
        stored->rank = 2;
    }
    spk_matrix matrix = {.rows = rows, .columns = columns, .at = {{.names = names}}};
    return spk_bind_projection(&builder->binder, &matrix);
}

spk_operand spk_build_places(spk_builder *builder, const spk_weight *table, uint32_t count) {
    uint32_t width = tower_of(builder)->width;
    spk_operand all = NULL;
    for (uint32_t i = 0; i < count; i++) {
        spk_operand ids =
            for_patches(builder, (spk_port)(SPK_PORT_PLACES + i),
                        (spk_tensor){.type = SPK_TYPE_I32, .columns = 1, .name = "places"});
        spk_recipe embed = {.op = SPK_OP_EMBED,
                            .inputs = {spk_build_weight(builder, table, SPK_WHOLE), ids}};
        spk_operand rows = finish(builder, &embed, ids, width);
        all = all ? spk_build_concat(builder, all, rows) : rows;
    }
    if (count == 1) {
        return all;
    }
    spk_operand weights = for_patches(builder, SPK_PORT_PLACE_WEIGHTS,
                                      (spk_tensor){.columns = count, .name = "place weights"});
    return finish(builder, &(spk_recipe){.op = SPK_OP_EXPERT_SUM, .inputs = {all, weights}},
                  weights, width);
}

static spk_operand parameter(spk_builder *builder, spk_names stems, const char *name,
                             uint32_t columns) {
    char gguf[96];
    char checkpoint[96];
    snprintf(gguf, sizeof gguf, "%s.%s", stems.gguf, name);
    snprintf(checkpoint, sizeof checkpoint, "%s.%s", stems.checkpoint, name);
    spk_constant constant = {.names = {gguf, checkpoint}, .columns = columns};
    return spk_build_constant(builder, constant, SPK_WHOLE);
}

spk_operand spk_build_layer_norm(spk_builder *builder, spk_names stems, spk_operand x) {
    spk_operand weight = parameter(builder, stems, "weight", x->tensor.columns);
    spk_operand bias = parameter(builder, stems, "bias", x->tensor.columns);
    return spk_build_layer_norm_with(builder, weight, bias, builder->shape->epsilon, x);
}

spk_operand spk_build_patch_attention(spk_builder *builder, double scale, spk_operand query,
                                      spk_operand key, spk_operand value) {
    const spk_tower *tower = tower_of(builder);
    spk_recipe recipe = {.op = SPK_OP_FULL_ATTENTION, .inputs = {query, key, value}};
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_SPANS);
    recipe.parameters.full_attention.head_width = tower->head_width;
    recipe.parameters.full_attention.scale = (float)scale;
    if (tower->rope_base > 0) {
        recipe.inputs[4] = for_patches(builder, SPK_PORT_TURNS,
                                       (spk_tensor){.columns = tower->head_width, .name = "turns"});
        recipe.parameters.full_attention.pairs =
            tower->head_width / (tower->kind->turns_by_halves ? 4 : 2);
    }
    return finish(builder, &recipe, query, query->tensor.columns);
}

spk_operand spk_build_joined_patches(spk_builder *builder, spk_operand x) {
    spk_operand groups = for_tokens(builder, SPK_PORT_GROUPS,
                                    (spk_tensor){.type = SPK_TYPE_I32, .name = "merged patches"});
    return finish(builder, &(spk_recipe){.op = SPK_OP_JOIN_ROWS, .inputs = {x, groups}}, groups,
                  groups->tensor.columns * x->tensor.columns);
}

spk_operand spk_build_pooled_patches(spk_builder *builder, spk_operand x) {
    spk_recipe sum = {.op = SPK_OP_EXPERT_SUM, .inputs = {spk_build_joined_patches(builder, x)}};
    sum.inputs[1] = for_tokens(builder, SPK_PORT_GROUP_WEIGHTS, (spk_tensor){.name = "pooling"});
    return finish(builder, &sum, sum.inputs[1], x->tensor.columns);
}

static spk_operand vit_attention(spk_builder *builder, const spk_vit_names *names, spk_operand x) {
    static const char *const gguf[] = {"attn_q", "attn_k", "attn_v"};
    const spk_tower *tower = tower_of(builder);
    uint32_t rows = tower->heads * tower->head_width;
    spk_operand parts[3];
    for (uint32_t i = 0; i < 3; i++) {
        spk_location apart = {.names = {gguf[i], names->projections[i]}};
        spk_location merged = {.names = {"attn_qkv", names->projections[0]},
                               .stored_rows = 3 * rows,
                               .order = {.spans = {{.first = i * rows}}}};
        spk_matrix matrix = {.rows = rows, .at = {names->projections[1] ? apart : merged}};
        parts[i] = spk_build_projection(builder, matrix, SPK_WHOLE, x);
    }
    x = spk_build_patch_attention(builder, 1 / sqrt(tower->head_width), parts[0], parts[1],
                                  parts[2]);
    return spk_build_linear(builder, SPK_NAMES("attn_out", names->output), tower->width, x);
}

/* Early mmproj files call each of the two matrices by the other's name. */
static spk_operand vit_mlp(spk_builder *builder, const spk_vit_names *names, spk_operand x) {
    const spk_tower *tower = tower_of(builder);
    const spk_stored_tensor *down = spk_bind_find(&builder->binder, SPK_GGUF("ffn_down"));
    bool swapped = down && down->shape[0] == tower->width && tower->width != tower->intermediate;
    x = spk_build_linear(builder, SPK_NAMES(swapped ? "ffn_down" : "ffn_up", names->up),
                         tower->intermediate, x);
    return spk_build_linear(builder, SPK_NAMES(swapped ? "ffn_up" : "ffn_down", names->down),
                            tower->width, spk_build_gelu(builder, true, x));
}

spk_operand spk_build_vit(spk_builder *builder, const spk_vit_names *names, spk_operand x) {
    for (uint32_t i = 0; i < tower_of(builder)->layers; i++) {
        spk_enter_tower_layer(builder, names->list, i);
        spk_operand y = spk_build_layer_norm(builder, SPK_NAMES("ln1", names->norms[0]), x);
        x = spk_build_add(builder, x, vit_attention(builder, names, y));
        y = spk_build_layer_norm(builder, SPK_NAMES("ln2", names->norms[1]), x);
        x = spk_build_add(builder, x, vit_mlp(builder, names, y));
    }
    spk_leave_layers(builder);
    return x;
}

/* --quant leaves a tower as it is stored: it is small, and rounding costs it more. */
spk_status spk_network_of_tower(spk_model *model, const spk_capacity *capacity,
                                spk_network *network, spk_error *error) {
    const spk_tower *tower = &model->tower;
    spk_shape shape = {.layers = tower->layers, .width = tower->width, .epsilon = tower->epsilon};
    spk_builder builder;
    spk_builder_start(&builder, model, (spk_head_rows){0}, capacity, network, error);
    network->is_tower = true;
    builder.shape = &shape;
    builder.root = tower->root;
    builder.binder.keeps_types = true;
    spk_leave_layers(&builder);
    spk_build_output(&builder, tower->kind->build(&builder, tower), SPK_PORT_HIDDEN_OUT);
    return builder.binder.status;
}
