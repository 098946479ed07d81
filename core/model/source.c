/* From the name that a user gives to a model's open files. */
#include "core/model/source.h"

#include "core/files/gguf.h"
#include "loader/base/file.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* A checkpoint's file stands for its folder. A link to one stands for the first folder on the way
 * to its target that has a config.json. */
static void append_folder(const char *name, spk_bytes *path) {
    char file[PATH_MAX];
    char config[PATH_MAX + 16];
    snprintf(file, sizeof file, "%s", name);
    for (int links = 0; links < SPK_MAX_LINKS; links++) {
        snprintf(config, sizeof config, "%.*sconfig.json", (int)(spk_path_name(file) - file), file);
        if (spk_file_exists(config)) {
            name = file;
            break;
        }
        if (!spk_path_follow(file)) {
            break;
        }
    }
    size_t length = (size_t)(spk_path_name(name) - name);
    spk_bytes_append(path, length ? name : ".", length ? length : 1);
}

static spk_status resolve(const char *name, spk_fetching fetching, const spk_hub_vetter *vetter,
                          const spk_reporter *reporter, spk_source *source, spk_error *error) {
    spk_bytes *path = &source->path;
    if (strncmp(name, SPK_HUB_PREFIX, strlen(SPK_HUB_PREFIX)) == 0) {
        return spk_hub_resolve_outline(name, fetching == SPK_FETCH_NOTHING, vetter, reporter, path,
                                       fetching == SPK_FETCH_HEADERS ? &source->outline : NULL,
                                       &source->mmproj, error);
    }
    if (!spk_file_exists(name)) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s: no such model. Name a GGUF file, a checkpoint folder or "
                        "hf:owner/repo.",
                        name);
    }
    if (!spk_text_ends_with(name, ".safetensors") && !spk_text_ends_with(name, ".json")) {
        spk_bytes_append_text(path, name);
    } else {
        append_folder(name, path);
    }
    while (path->length > 1 && path->data[path->length - 1] == '/') {
        spk_bytes_truncate(path, path->length - 1);
    }
    return spk_bytes_check(path, "the model's path", error);
}

spk_status spk_source_open(const char *name, spk_fetching fetching, const spk_hub_vetter *vetter,
                           const spk_reporter *reporter, spk_source *source, spk_error *error) {
    SPK_TRY(resolve(name, fetching, vetter, reporter, source, error));
    const char *path = spk_bytes_text(&source->path);
    source->checkpoint = spk_file_is_folder(path);
    return source->checkpoint ? SPK_OK
                              : spk_gguf_read_set(path, &source->metadata, &source->archive, error);
}

void spk_source_close(spk_source *source) {
    spk_archive_close(&source->archive);
    spk_arena_free(&source->metadata.arena);
    if (source->outline.length > 0) {
        spk_hub_remove_outline(spk_bytes_text(&source->outline));
    }
    spk_bytes_free(&source->outline);
    spk_bytes_free(&source->mmproj);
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
