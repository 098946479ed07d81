/* Finds a model's tower, in its checkpoint or in an mmproj file, and holds its tensors to it. */
#include "core/families/towers/open.h"

#include "core/families/towers/towers.h"
#include "core/files/gguf.h"
#include "loader/base/file.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#define MAX_CONFIG_BYTES (16U << 20)

#define ADDRESS(name) &spk_tower_##name,
static const spk_tower_kind *const kinds[] = {SPK_TOWERS(ADDRESS)};

static bool is_of_tower(const spk_model *model, const char *name) {
    static const char *const patterns[] = {"*visual.*",
                                           "*vision_tower.*",
                                           "*embed_vision.*",
                                           "*vision_model.*",
                                           "*.connector.*",
                                           "*vision_embedder.*",
                                           "v.*"};
    for (size_t i = 0; i < SPK_COUNT(patterns); i++) {
        if (fnmatch(patterns[i], name, 0) == 0) {
            return !strstr(name, "rotary") && !strstr(name, "input_scale");
        }
    }
    return !model->source.checkpoint && fnmatch("mm.[!a]*", name, 0) == 0;
}

static const spk_archive *archive_of(const spk_model *model) {
    return model->source.checkpoint ? &model->source.archive : &model->projector.archive;
}

/* The first of the tower's tensors, or of those among them that have no place; or NULL. */
static const char *find_tensor(const spk_model *model, bool unused) {
    const spk_archive *archive = archive_of(model);
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (!(unused && tensor->used) && is_of_tower(model, tensor->name)) {
            return tensor->name;
        }
    }
    return NULL;
}

static spk_status bind(spk_model *model, spk_error *error) {
    spk_network network = {0};
    spk_status status = spk_network_of_tower(model, &(spk_capacity){0}, &network, error);
    spk_network_free(&network);
    const char *unused = status == SPK_OK ? find_tensor(model, true) : NULL;
    return unused ? spk_fail(error, SPK_ERROR_UNSUPPORTED,
                             "tensor %.200s has no place in the %s tower, so this variant of it is "
                             "not supported.",
                             unused, model->tower.kind->projector)
                  : status;
}

static spk_status describe(spk_model *model, const spk_tower_kind *kind,
                           const spk_tower_files *files, spk_error *error) {
    spk_tower *tower = &model->tower;
    *tower = (spk_tower){.kind = kind, .root = "", .stand_in = -1};
    if (model->source.checkpoint) {
        const char *name = find_tensor(model, false);
        const char *other = kind->roots[1];
        tower->root = other && strncmp(name, other, strlen(other)) == 0 ? other : kind->roots[0];
    }
    kind->read(files, tower);
    SPK_TRY(spk_config_close(files->vision));
    uint32_t most = SPK_MAX_PATCHES / (tower->merge * tower->merge);
    if (tower->view_tokens > most) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "this tower gives a picture at most %u tokens. Lower --image-max-tokens.",
                        most);
    }
    return bind(model, error);
}

/* A file that is absent leaves *root NULL. */
static spk_status read_json(const spk_model *model, const char *name, json_t **root,
                            spk_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", spk_bytes_text(&model->source.path), name);
    return spk_file_exists(path) ? spk_json_read(path, MAX_CONFIG_BYTES, root, error) : SPK_OK;
}

/* `roots` is room for three files. The image processor has one of its own, or part of another. */
static spk_status read_checkpoint(spk_model *model, uint32_t tokens, json_t **roots,
                                  spk_error *error) {
    SPK_TRY(read_json(model, "config.json", &roots[0], error));
    SPK_TRY(read_json(model, "processor_config.json", &roots[1], error));
    SPK_TRY(read_json(model, "preprocessor_config.json", &roots[2], error));
    spk_config config = spk_config_of_json(roots[0], error);
    config.text = json_object_get(roots[0], "vision_config");
    const json_t *inner = json_object_get(roots[1], "image_processor");
    spk_tower_files files = {&config, inner ? inner : roots[2], model, tokens};
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (json_is_object(config.text) &&
            spk_words_have(kinds[i]->model_types, config.architecture)) {
            return describe(model, kinds[i], &files, error);
        }
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED, "the tower of \"%.100s\" is not supported.",
                    config.architecture);
}

static spk_status find_projector(const spk_metadata *metadata, const spk_tower_kind **kind,
                                 spk_error *error) {
    const char *type = spk_metadata_text(metadata, "clip.vision.projector_type",
                                         spk_metadata_text(metadata, "clip.projector_type", NULL));
    if (!type) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "it has no vision tower. Name the model's file with mmproj in its name.");
    }
    char known[128] = "";
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (strcmp(type, kinds[i]->projector) == 0) {
            *kind = kinds[i];
            return SPK_OK;
        }
        spk_words_add(known, sizeof known, kinds[i]->projector);
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "the projector \"%.100s\" is not supported. These are: %s.", type, known);
}

static spk_status read_mmproj(spk_model *model, uint32_t tokens, spk_error *error) {
    const spk_metadata *metadata = &model->projector.metadata;
    const spk_tower_kind *kind = NULL;
    SPK_TRY(find_projector(metadata, &kind, error));
    int64_t width =
        spk_metadata_integer(metadata, "clip.vision.projection_dim", model->shape.width);
    if (!kind || !spk_words_have(kind->architectures, model->architecture) ||
        width != model->shape.width) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "it is not the tower of a %s model of width %u. Use the mmproj file that "
                        "was made for this model.",
                        model->architecture, model->shape.width);
    }
    SPK_TRY(spk_archive_seal(&model->projector.archive, error));
    spk_config config = spk_config_of_gguf(metadata, error);
    spk_config_text(&config, SPK_GGUF("projector_type"), NULL);
    spk_config_flag(&config, SPK_GGUF("has_vision_encoder"), true);
    spk_config_flag(&config, SPK_GGUF("has_audio_encoder"), false);
    return describe(model, kind, &(spk_tower_files){&config, NULL, model, tokens}, error);
}

static spk_status vet_header(const char *path, bool *needs_more, spk_error *error) {
    spk_source *source = calloc(1, sizeof *source);
    if (!source) {
        return spk_fail_memory(error, "the tower's description");
    }
    spk_status status = spk_gguf_read(path, &source->metadata, &source->archive, error);
    *needs_more = status == SPK_ERROR_FORMAT;
    const spk_tower_kind *kind = NULL;
    status = status == SPK_OK ? find_projector(&source->metadata, &kind, error) : status;
    spk_source_close(source);
    free(source);
    return *needs_more ? SPK_OK : status;
}

static spk_status refuse_checkpoint(const char *path, spk_error *error) {
    (void)path;
    return spk_fail(error, SPK_ERROR_SETTINGS,
                    "it is a checkpoint. Name an mmproj file, as hf:owner/repo:FILE.");
}

static spk_status open_mmproj(spk_model *model, const char *name, const spk_tower_options *options,
                              const spk_reporter *reporter, spk_error *error) {
    static const spk_hub_vetter vetter = {refuse_checkpoint, refuse_checkpoint, vet_header};
    if (model->source.checkpoint) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "a checkpoint has its own tower, and takes no mmproj file. Leave out "
                        "--mmproj, or use the model's GGUF file.");
    }
    spk_fetching fetching = options->offline      ? SPK_FETCH_NOTHING
                            : model->headers_only ? SPK_FETCH_HEADERS
                                                  : SPK_FETCH_ALL;
    SPK_TRY(spk_source_open(name, fetching, &vetter, reporter, &model->projector, error));
    spk_status status = read_mmproj(model, options->tokens, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", spk_bytes_text(&model->projector.path));
    }
    return status;
}

static bool may_have_tower(const spk_model *model) {
    for (size_t i = 0; i < SPK_COUNT(kinds); i++) {
        if (spk_words_have(kinds[i]->architectures, model->architecture)) {
            return true;
        }
    }
    return false;
}

spk_status spk_model_add_tower(spk_model *model, const spk_tower_options *options,
                               const spk_reporter *reporter, spk_error *error) {
    const char *offered = may_have_tower(model) ? model->source.mmproj.data : NULL;
    spk_status status = SPK_OK;
    if (options->mmproj || offered) {
        status = open_mmproj(model, options->mmproj ? options->mmproj : offered, options, reporter,
                             error);
    } else if (find_tensor(model, false)) {
        json_t *roots[3] = {0};
        status = read_checkpoint(model, options->tokens, roots, error);
        for (size_t i = 0; i < SPK_COUNT(roots); i++) {
            json_decref(roots[i]);
        }
    }
    if (status != SPK_OK) {
        spk_model_remove_tower(model);
    }
    return status;
}

/* Its file stays open, as the model's set of weights may still have views of it. */
void spk_model_remove_tower(spk_model *model) {
    model->tower = (spk_tower){0};
}
