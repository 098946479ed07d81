/* Opens a model of either kind, and refuses one that holds anything that would go unused. */
#include "core/families/open.h"

#include "core/families/attach.h"
#include "core/families/describe.h"
#include "core/families/vet.h"
#include "core/files/safetensors.h"
#include "core/graph/blocks/mtp_layout.h"
#include "core/graph/family.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_VOCABULARY (1U << 21)

static spk_status name_the_file(const spk_model *model, spk_status status, spk_error *error) {
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", spk_bytes_text(&model->source.path));
    }
    return status;
}

static spk_status describe_checkpoint(spk_model *model, spk_error *error) {
    const char *folder = spk_bytes_text(&model->source.path);
    spk_arena *arena = &model->source.archive.arena;
    const char *config = spk_arena_format(arena, "%s/config.json", folder);
    const char *folding = spk_arena_format(arena, "%s/hadamard_packing.json", folder);
    if (!config || !folding) {
        return spk_fail_memory(error, "the model's path");
    }
    if (!spk_file_exists(config)) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s has no config.json, so it is no checkpoint. For a GGUF model, name the "
                        "file and not its folder.",
                        folder);
    }
    if (spk_file_exists(folding)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s says that the weights are folded with a Hadamard transform, which is "
                        "not supported. Use the model that they were made from.",
                        folding);
    }
    SPK_TRY(spk_describe_checkpoint(model, config, error));
    return spk_safetensors_read_set(folder, &model->source.archive, error);
}

/* Towers for pictures and sound, and values that are derived or that only calibrate an engine's
 * own rounding of activations, keys and values. */
static bool may_go_unused(const spk_model *model, const char *name) {
    static const char *const patterns[] = {"*visual.*",
                                           "*vision_tower.*",
                                           "*vision_model.*",
                                           "model.connector.*",
                                           "*audio_tower.*",
                                           "*embed_vision.*",
                                           "*embed_audio.*",
                                           "*vision_embedder.*",
                                           "v.*",
                                           "a.*",
                                           "mm.*",
                                           "mtp.*",
                                           "model.mtp.*",
                                           "*.rotary_emb.*",
                                           "*[._]input_scale",
                                           "*.input_global_scale",
                                           "*.input_zero_point",
                                           "*[._]activation_scale",
                                           "*.[qkv]_scale",
                                           "*.[qkv]_zero_point"};
    for (size_t i = 0; i < SPK_COUNT(patterns); i++) {
        if (fnmatch(patterns[i], name, 0) == 0) {
            return true;
        }
    }
    /* What a model that pools was trained with, and has no use for. */
    static const char *const heads[] = {
        "*embeddings.position_ids", "*pooler.dense.*", "cls.predictions.*",
        "cls.seq_relationship.*",   "lm_head.*",       "output.weight"};
    for (size_t i = 0; model->pooling.kind && i < SPK_COUNT(heads); i++) {
        if (fnmatch(heads[i], name, 0) == 0) {
            return true;
        }
    }
    unsigned long block = strncmp(name, "blk.", 4) == 0 ? strtoul(name + 4, NULL, 10) : 0;
    return block >= model->shape.layers && block < model->shape.blocks;
}

static spk_status check_all_used(const spk_model *model, spk_error *error) {
    const spk_archive *archive = &model->source.archive;
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (!tensor->used && !may_go_unused(model, tensor->name)) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s has no place in the %s architecture, so this variant "
                            "of it is not supported. Use another model.",
                            tensor->name, model->architecture);
        }
    }
    return SPK_OK;
}

static bool is_same_file(const char *path, const spk_model_file *file) {
    struct stat named;
    struct stat opened;
    return stat(path, &named) == 0 && fstat(file->descriptor, &opened) == 0 &&
           named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

/* A file stands for its folder, which may hold other weights beside the model's own. */
static spk_status check_named_file(const spk_source *source, const char *name, spk_error *error) {
    bool is_read = !source->checkpoint || !spk_text_ends_with(name, ".safetensors") ||
                   spk_file_is_folder(name);
    for (size_t i = 0; !is_read && i < source->archive.file_count; i++) {
        is_read = is_same_file(name, source->archive.files[i]);
    }
    return is_read ? SPK_OK
                   : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "%s is no part of its folder's model, whose weights begin in %s. "
                              "Name the folder, or give this file a folder of its own as "
                              "model.safetensors.",
                              name, spk_path_name(source->archive.files[0]->path));
}

/* The tensors themselves say how large the vocabulary is, and whether there is an MTP block. */
static spk_status survey_tensors(spk_model *model, spk_error *error) {
    spk_binder binder = {.model = model, .error = error};
    spk_bind_prefix(&binder, "%s", spk_text_model_prefix(model));
    const spk_stored_tensor *table = spk_bind_find(&binder, spk_bind_embedding(&binder));
    if (table && (table->shape[1] == 0 || table->shape[1] > MAX_VOCABULARY)) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the vocabulary must have 1 to %u tokens. Use another model.",
                        MAX_VOCABULARY);
    }
    model->shape.vocabulary = table ? (uint32_t)table->shape[1] : 1;
    model->has_mtp =
        model->family->build_mtp_layer && !model->pooling.kind && spk_mtp_layout_of(model);
    return SPK_OK;
}

/* Building the graph once finds every weight. */
static spk_status bind(spk_model *model, spk_error *error) {
    SPK_TRY(model->draft.target ? SPK_OK : survey_tensors(model, error));
    const spk_capacity any = {0};
    spk_network network = {0};
    spk_status status = spk_network_of_model(model, (spk_head_rows){0}, &any, &network, error);
    if (status == SPK_OK) {
        spk_network_find_traits(&network, &model->traits);
    }
    spk_network_free(&network);
    if (status == SPK_OK && (model->has_mtp || model->draft.target)) {
        status = (model->has_mtp ? spk_network_of_mtp : spk_network_of_second)(
            model, (spk_head_rows){0}, &any, &network, error);
        spk_network_free(&network);
    }
    return status == SPK_OK ? check_all_used(model, error) : status;
}

static bool has_tensor(const spk_archive *archive, const char *pattern) {
    for (size_t i = 0; i < archive->tensor_count; i++) {
        if (fnmatch(pattern, archive->tensors[i].name, 0) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_mtp_file(const spk_source *source) {
    return has_tensor(&source->archive, "blk.*.nextn.eh_proj.weight") &&
           !has_tensor(&source->archive, "blk.0.*");
}

static spk_status attach(spk_model *model, spk_model *target, spk_error *error) {
    if (!model->family->is_drafter) {
        return SPK_OK;
    }
    return target ? spk_drafter_attach(model, target, error)
                  : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                             "it is a drafter of the kind %s. Name its model with -m, and this "
                             "with --draft-model.",
                             model->architecture);
}

static spk_status describe(spk_model *model, const spk_model_options *options,
                           const spk_reporter *reporter, spk_error *error) {
    spk_source *source = &model->source;
    if (is_mtp_file(source)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s has only an MTP block. Name its model with -m, and this file with "
                        "--draft-model.",
                        spk_bytes_text(&source->path));
    }
    SPK_TRY(source->checkpoint ? describe_checkpoint(model, error)
                               : name_the_file(model, spk_describe_gguf(model, error), error));
    SPK_TRY(spk_archive_seal(&source->archive, error));
    SPK_TRY(name_the_file(model, spk_pooling_read(source, options->pooling, &model->pooling, error),
                          error));
    SPK_TRY(name_the_file(model, attach(model, options->target, error), error));
    SPK_TRY(name_the_file(model, bind(model, error), error));
    if (model->mix && model->quantized == 0) {
        spk_report(reporter, SPK_LOG_NOTICE,
                   "%s has no float matrices that --quant can quantize, so it runs as stored.",
                   spk_bytes_text(&source->path));
    }
    return SPK_OK;
}

static spk_fetching fetching_of(const spk_model *model, bool offline) {
    return offline ? SPK_FETCH_NOTHING : model->headers_only ? SPK_FETCH_HEADERS : SPK_FETCH_ALL;
}

spk_status spk_model_open(const char *name, const spk_model_options *options,
                          const spk_reporter *reporter, spk_model **model, spk_error *error) {
    spk_model *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "the model's description");
    }
    opened->headers_only = options->headers_only;
    opened->for_gpus = options->for_gpus;
    opened->mix = options->mix;
    opened->rope = options->rope;
    const spk_hub_vetter *vetter = options->target ? &spk_drafter_vetter : &spk_model_vetter;
    spk_status status = spk_source_open(name, fetching_of(opened, options->offline), vetter,
                                        reporter, &opened->source, error);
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

static spk_status bind_mtp_file(spk_model *model, spk_error *error) {
    const char *architecture = spk_metadata_text(&model->mtp.metadata, "general.architecture", "");
    if (model->source.checkpoint) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "an MTP block in GGUF cannot draft for a checkpoint. Use the model's GGUF "
                        "file.");
    }
    SPK_TRY(spk_archive_seal(&model->mtp.archive, error));
    SPK_TRY(survey_tensors(model, error));
    if (!model->has_mtp || strcmp(architecture, model->architecture) != 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "it is not the MTP block of a %s model of %u layers. Use the one that was "
                        "made for this model.",
                        model->architecture, model->shape.layers);
    }
    return bind(model, error);
}

spk_status spk_model_add_mtp(spk_model *model, const char *name, bool offline,
                             const spk_reporter *reporter, bool *added, spk_error *error) {
    spk_status status = spk_source_open(name, fetching_of(model, offline), &spk_drafter_vetter,
                                        reporter, &model->mtp, error);
    *added = status == SPK_OK && is_mtp_file(&model->mtp);
    if (!*added) {
        spk_source_close(&model->mtp);
        return status;
    }
    status = bind_mtp_file(model, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", spk_bytes_text(&model->mtp.path));
    }
    return status;
}

void spk_model_close(spk_model *model) {
    if (model) {
        spk_source_close(&model->mtp);
        spk_source_close(&model->source);
        spk_source_close(&model->projector);
        spk_arena_free(&model->weights.arena);
        free(model);
    }
}
