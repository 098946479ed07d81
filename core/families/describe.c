/* What all families' files state alike, and the choice of the family that reads the rest. */
#include "core/families/describe.h"

#include "core/families/families.h"
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define MAX_CONFIG_BYTES (16U << 20)
#define MAX_WIDTH 65536U

#define ADDRESS(name) &spk_family_##name,
static const spk_family *const families[] = {SPK_FAMILIES(ADDRESS)};

/* The text model of a multimodal checkpoint has its wrapper's type, with a suffix. */
static bool is_model_type(const char *name, const char *model_type) {
    size_t length = strlen(model_type);
    return strncmp(name, model_type, length) == 0 &&
           (name[length] == '\0' || strcmp(name + length, "_text") == 0);
}

static spk_status join_family(spk_model *model, const spk_family *family, const char *architecture,
                              spk_error *error) {
    spk_arena *arena = &model->weights.arena;
    model->family = family;
    model->architecture = spk_arena_format(arena, "%s", architecture);
    model->hyperparameters = spk_arena_allocate(arena, 1, family->size);
    return model->architecture && model->hyperparameters
               ? SPK_OK
               : spk_fail_memory(error, "the model's description");
}

static spk_status find_family(const spk_config *config, spk_model *model, spk_error *error) {
    for (size_t i = 0; config->root && i < SPK_COUNT(families); i++) {
        if (families[i]->is_drafter && families[i]->is_drafter(config->root)) {
            return join_family(model, families[i], families[i]->architectures, error);
        }
    }
    char known[400] = "";
    for (size_t i = 0; i < SPK_COUNT(families); i++) {
        const char *architectures = families[i]->architectures;
        const char *types = families[i]->model_types;
        spk_word architecture;
        spk_word type;
        while (spk_words_next(&architectures, &architecture) && spk_words_next(&types, &type)) {
            if (config->root ? is_model_type(config->architecture, type.text)
                             : strcmp(config->architecture, architecture.text) == 0) {
                return join_family(model, families[i], architecture.text, error);
            }
            if (!families[i]->is_drafter) {
                spk_words_add(known, sizeof known, config->root ? type.text : architecture.text);
            }
        }
    }
    return spk_fail(
        error, SPK_ERROR_UNSUPPORTED,
        "the architecture \"%.100s\" is not supported. Use a model of one of these: %s.",
        config->architecture, known);
}

static bool has_tensors(const spk_archive *archive, uint32_t block, const char *part) {
    char prefix[48];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "blk.%u.%s", block, part);
    for (size_t i = 0; i < archive->tensor_count; i++) {
        if (strncmp(archive->tensors[i].name, prefix, length) == 0) {
            return true;
        }
    }
    return false;
}

/* GGUF counts MTP blocks among its blocks. Some files state them and have none: their last blocks
 * are then either absent, or layers of the model itself. */
static void read_layer_count(spk_config *config, const spk_archive *archive, spk_shape *shape) {
    uint32_t listed = (uint32_t)json_array_size(json_object_get(config->text, "layers_block_type"));
    shape->blocks = spk_config_count(config, SPK_NAMES("block_count", "num_hidden_layers"), listed);
    uint32_t first_mtp = spk_count_of(
        (double)shape->blocks - spk_config_count(config, SPK_GGUF("nextn_predict_layers"), 0));
    bool are_layers =
        has_tensors(archive, first_mtp, "") && !has_tensors(archive, first_mtp, "nextn.");
    shape->layers = spk_config_limit(config, "layer count", are_layers ? shape->blocks : first_mtp,
                                     SPK_MAX_LAYERS);
}

static void read_shape(spk_config *config, spk_model *model) {
    spk_shape *shape = &model->shape;
    read_layer_count(config, &model->source.archive, shape);
    uint32_t width = spk_config_count(config, SPK_NAMES("embedding_length", "hidden_size"), 0);
    shape->width = spk_config_limit(config, "width", width, MAX_WIDTH);
    shape->streams = 1;
    shape->context =
        spk_config_count(config, SPK_NAMES("context_length", "max_position_embeddings"), 0);
    bool is_encoder = model->pooling.is_encoder = model->family->is_encoder;
    shape->epsilon =
        is_encoder
            ? spk_config_number(config, SPK_NAMES("attention.layer_norm_epsilon", "layer_norm_eps"),
                                1e-12)
            : spk_config_number(config,
                                SPK_NAMES("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
                                config->root ? 1e-6 : 0);
    shape->tied = spk_json_get_flag(config->root, "tie_word_embeddings",
                                    spk_config_flag(config, SPK_CHECKPOINT("tie_word_embeddings"),
                                                    model->family->tied_by_default));
    bool causal = spk_config_flag(config, SPK_NAMES("attention.causal", "is_causal"), true);
    spk_config_refuse(config, !causal && !is_encoder && !model->family->is_drafter,
                      "attention in both directions");
}

static spk_status describe(spk_config *config, spk_model *model) {
    if (config->status == SPK_OK) {
        config->status = find_family(config, model, config->error);
    }
    if (config->status == SPK_OK) {
        config->rope = &model->rope;
        read_shape(config, model);
        model->family->read(config, model, model->hyperparameters);
        spk_config_require(config, isfinite(model->shape.epsilon) && model->shape.epsilon > 0,
                           "norm epsilon is missing or not positive");
        model->shape.context =
            spk_config_limit(config, "context length", model->shape.context, SPK_MAX_CONTEXT);
    }
    return spk_config_close(config);
}

spk_status spk_describe_gguf(spk_model *model, spk_error *error) {
    spk_config config = spk_config_of_gguf(&model->source.metadata, error);
    return describe(&config, model);
}

spk_status spk_describe_checkpoint(spk_model *model, const char *config_path, spk_error *error) {
    json_t *root = NULL;
    SPK_TRY(spk_json_read(config_path, MAX_CONFIG_BYTES, &root, error));
    spk_config config = spk_config_of_json(root, error);
    model->scheme = spk_scheme_read(&config);
    spk_status status = describe(&config, model);
    json_decref(root);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", config_path);
    }
    return status;
}
