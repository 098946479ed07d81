/* From the name that a user gives to a model's open files. */
#include "core/model/source.h"

#include "core/hub/hub.h"
#include "core/model/gguf.h"
#include "core/model/shape.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define MAX_CONFIG_BYTES (16U << 20)

static spk_status vet_config(const char *path, spk_error *error) {
    json_t *config = NULL;
    SPK_TRY(spk_json_read(path, MAX_CONFIG_BYTES, &config, error));
    spk_shape shape = {0};
    spk_status status = spk_shape_from_config(config, &shape, error);
    json_decref(config);
    return status;
}

static spk_status vet_tokenizer(const char *folder, spk_error *error) {
    spk_tokenizer *tokenizer = NULL;
    SPK_TRY(spk_tokenizer_from_folder(folder, NULL, &tokenizer, error));
    spk_tokenizer_destroy(tokenizer);
    return SPK_OK;
}

/* Only the layers' tensors count, as a file may also hold parts that are never loaded. */
static spk_status vet_tensor_types(const spk_archive *archive, spk_error *error) {
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (tensor->foreign_type && strncmp(tensor->name, "blk.", 4) == 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s has the type %.40s, which is not supported. Name "
                            "another quant.",
                            tensor->name, tensor->foreign_type);
        }
    }
    return SPK_OK;
}

static spk_status vet_gguf(const spk_source *source, spk_error *error) {
    spk_shape shape = {0};
    SPK_TRY(spk_shape_from_metadata(&source->metadata, &shape, error));
    SPK_TRY(vet_tensor_types(&source->archive, error));
    if (spk_source_has_tokenizer(source)) {
        spk_tokenizer *tokenizer = NULL;
        SPK_TRY(spk_tokenizer_from_metadata(&source->metadata, NULL, &tokenizer, error));
        spk_tokenizer_destroy(tokenizer);
    }
    return SPK_OK;
}

static spk_status vet_gguf_header(const char *path, bool *needs_more, spk_error *error) {
    spk_source source = {0};
    spk_status status = spk_gguf_read(path, &source.metadata, &source.archive, error);
    /* A header that is damaged, and not just cut short, is left to the download's checksum. */
    *needs_more = status == SPK_ERROR_FORMAT;
    if (status == SPK_OK) {
        status = vet_gguf(&source, error);
    }
    spk_source_close(&source);
    return *needs_more ? SPK_OK : status;
}

static spk_status resolve(const char *name, bool offline, const spk_reporter *reporter,
                          spk_bytes *path, spk_error *error) {
    if (strncmp(name, SPK_HUB_PREFIX, strlen(SPK_HUB_PREFIX)) == 0) {
        static const spk_hub_vetter vetter = {vet_config, vet_tokenizer, vet_gguf_header};
        return spk_hub_resolve(name, offline, &vetter, reporter, path, error);
    }
    if (!spk_file_exists(name)) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s: no such model. Name a GGUF file, a checkpoint folder or "
                        "hf:owner/repo.",
                        name);
    }
    if (!spk_text_ends_with(name, ".safetensors") && !spk_text_ends_with(name, ".json")) {
        spk_bytes_append_text(path, name);
    } else if (strchr(name, '/')) {
        spk_bytes_append(path, name, (size_t)(strrchr(name, '/') - name) + 1);
    } else {
        spk_bytes_append_text(path, ".");
    }
    while (path->length > 1 && path->data[path->length - 1] == '/') {
        spk_bytes_truncate(path, path->length - 1);
    }
    return spk_bytes_check(path, "the model's path", error);
}

spk_status spk_source_open(const char *name, bool offline, const spk_reporter *reporter,
                           spk_source *source, spk_error *error) {
    SPK_TRY(resolve(name, offline, reporter, &source->path, error));
    const char *path = spk_bytes_text(&source->path);
    source->checkpoint = spk_file_is_folder(path);
    return source->checkpoint ? SPK_OK
                              : spk_gguf_read_set(path, &source->metadata, &source->archive, error);
}

void spk_source_close(spk_source *source) {
    spk_archive_close(&source->archive);
    spk_arena_free(&source->metadata.arena);
    spk_bytes_free(&source->path);
    memset(source, 0, sizeof *source);
}

bool spk_source_has_tokenizer(const spk_source *source) {
    if (!source->checkpoint) {
        return spk_metadata_find(&source->metadata, "tokenizer.ggml.tokens", SPK_METADATA_STRING);
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tokenizer.json", spk_bytes_text(&source->path));
    return spk_file_exists(path);
}

spk_status spk_source_tokenizer(const spk_source *source, const spk_reporter *reporter,
                                spk_tokenizer **tokenizer, spk_error *error) {
    const char *path = spk_bytes_text(&source->path);
    if (source->checkpoint) {
        return spk_tokenizer_from_folder(path, reporter, tokenizer, error);
    }
    spk_status status = spk_tokenizer_from_metadata(&source->metadata, reporter, tokenizer, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", path);
    }
    return status;
}
