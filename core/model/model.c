/* Opens a model of either kind, and refuses one that holds anything that would go unused. */
#include "core/model/model.h"

#include "core/model/binder.h"
#include "core/model/safetensors.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define MAX_CONFIG_BYTES (16U << 20)

static spk_status name_the_file(const spk_model *model, spk_status status, spk_error *error) {
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", spk_bytes_text(&model->source.path));
    }
    return status;
}

static spk_status describe_checkpoint(spk_model *model, spk_error *error) {
    const char *folder = spk_bytes_text(&model->source.path);
    const char *path = spk_arena_format(&model->arena, "%s/config.json", folder);
    if (!path) {
        return spk_fail_memory(error, "the model's path");
    }
    if (!spk_file_exists(path)) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s has no config.json, so it is no checkpoint. For a GGUF model, name the "
                        "file and not its folder.",
                        folder);
    }
    json_t *config = NULL;
    SPK_TRY(spk_json_read(path, MAX_CONFIG_BYTES, &config, error));
    spk_status status = spk_shape_from_config(config, &model->shape, error);
    json_decref(config);
    SPK_TRY(name_the_file(model, status, error));
    return spk_safetensors_read_set(folder, &model->source.archive, error);
}

/* Vision towers, MTP blocks past the first, and values that are derived or only calibrate. */
static bool may_go_unused(const spk_model *model, const char *name) {
    static const char *const parts[] = {"visual.", "mtp.", ".rotary_emb.", ".input_scale"};
    for (size_t i = 0; i < SPK_COUNT(parts); i++) {
        if (strstr(name, parts[i])) {
            return true;
        }
    }
    return model->shape.mtp_layers > 0 && strncmp(name, "blk.", 4) == 0 &&
           strtoul(name + 4, NULL, 10) >= model->shape.layers;
}

static spk_status check_all_used(const spk_model *model, spk_error *error) {
    const spk_archive *archive = &model->source.archive;
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (!tensor->used && !may_go_unused(model, tensor->name)) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s has no place in the %s architecture, so this variant "
                            "of it is not supported. Use another model.",
                            tensor->name, model->shape.architecture->name);
        }
    }
    return SPK_OK;
}

/* A file stands for its folder, which may hold other weights beside the model's own. */
static spk_status check_named_file(const spk_source *source, const char *name, spk_error *error) {
    bool is_read = !source->checkpoint || !spk_text_ends_with(name, ".safetensors") ||
                   spk_file_is_folder(name);
    for (size_t i = 0; i < source->archive.file_count; i++) {
        is_read |= strcmp(spk_path_name(source->archive.files[i]->path), spk_path_name(name)) == 0;
    }
    return is_read ? SPK_OK
                   : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "%s is no part of its folder's model, whose weights begin in %s. "
                              "Name the folder, or give this file a folder of its own as "
                              "model.safetensors.",
                              name, spk_path_name(source->archive.files[0]->path));
}

static spk_status describe(spk_model *model, const spk_model_options *options,
                           const spk_reporter *reporter, spk_error *error) {
    spk_source *source = &model->source;
    if (source->checkpoint) {
        SPK_TRY(describe_checkpoint(model, error));
    } else {
        spk_status status = spk_shape_from_metadata(&source->metadata, &model->shape, error);
        SPK_TRY(name_the_file(model, status, error));
    }
    SPK_TRY(spk_archive_seal(&source->archive, error));
    spk_binder binder = {.model = model, .quantize = options->quantize, .error = error};
    spk_bind_model(&binder);
    SPK_TRY(name_the_file(model, binder.status, error));
    if (options->quantize && binder.quantized == 0) {
        spk_report(reporter, SPK_LOG_NOTICE,
                   "%s has no float matrices that Q8_0 can hold, so it runs as stored.",
                   spk_bytes_text(&source->path));
    }
    return name_the_file(model, check_all_used(model, error), error);
}

spk_status spk_model_open(const char *name, const spk_model_options *options,
                          const spk_reporter *reporter, spk_model **model, spk_error *error) {
    spk_model *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "the model's description");
    }
    spk_status status = spk_source_open(name, options->offline, reporter, &opened->source, error);
    if (status == SPK_OK) {
        status = describe(opened, options, reporter, error);
    }
    if (status == SPK_OK) {
        status = check_named_file(&opened->source, name, error);
    }
    if (status != SPK_OK) {
        spk_model_close(opened);
        return status;
    }
    *model = opened;
    return SPK_OK;
}

void spk_model_close(spk_model *model) {
    if (model) {
        spk_source_close(&model->source);
        spk_arena_free(&model->arena);
        free(model);
    }
}

bool spk_model_is_recurrent(const spk_model *model) {
    return memchr(model->shape.recurrent, true, model->shape.layers) != NULL;
}

spk_status spk_model_trim_head(spk_model *model, const spk_projection *head, const int32_t *rows,
                               uint32_t count, spk_projection *trimmed, spk_error *error) {
    if (head->bias) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "an output head with a bias cannot be trimmed. Leave "
                        "speculation.vocabulary unset.");
    }
    spk_weight *matrix = spk_arena_allocate(&model->arena, 1, sizeof *matrix);
    if (!matrix) {
        return spk_fail_memory(error, "the draft head");
    }
    *matrix = *head->matrix;
    matrix->rows = count;
    matrix->order.list = rows;
    *trimmed = (spk_projection){.matrix = matrix, .scale = head->scale};
    return SPK_OK;
}
