/* Parses the heads of safetensors files, and the index of a sharded set. */
#include "core/files/safetensors.h"

#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/format.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HEAD_BYTES (100U << 20)
#define MOST_PARSERS 8U

static spk_status damaged(const spk_model_file *file, const char *what, spk_error *error) {
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "%s is damaged, or is no safetensors file: %.200s is malformed. Download it "
                    "again (in a Git clone, run `git lfs pull`).",
                    file->path, what);
}

static bool read_shape(const json_t *shape, spk_stored_tensor *tensor) {
    size_t rank = json_array_size(shape);
    for (size_t i = 0; i < SPK_MAX_STORED_RANK; i++) {
        tensor->shape[i] = 1;
    }
    for (size_t i = 0; i < rank && rank <= SPK_MAX_STORED_RANK; i++) {
        const json_t *size = json_array_get(shape, rank - 1 - i);
        if (!json_is_integer(size) || json_integer_value(size) < 0) {
            return false;
        }
        tensor->shape[i] = (uint64_t)json_integer_value(size);
    }
    tensor->rank = (uint32_t)rank;
    return json_is_array(shape) && rank <= SPK_MAX_STORED_RANK;
}

static spk_status add_tensor(spk_archive *archive, spk_model_file *file, uint64_t data_start,
                             const char *name, json_t *entry, spk_error *error) {
    spk_stored_tensor tensor = {.file = file};
    const char *type = spk_json_get_text(entry, "dtype", NULL);
    const json_t *span = json_object_get(entry, "data_offsets");
    json_int_t begin = json_integer_value(json_array_get(span, 0));
    json_int_t end = json_integer_value(json_array_get(span, 1));
    if (!type || !json_is_integer(json_array_get(span, 0)) ||
        !json_is_integer(json_array_get(span, 1)) || begin < 0 || end < begin ||
        !read_shape(json_object_get(entry, "shape"), &tensor)) {
        return damaged(file, name, error);
    }
    tensor.offset = data_start + (uint64_t)begin;
    tensor.name = spk_arena_text(&archive->arena, name, strlen(name));
    const spk_format *format = spk_format_named(type);
    if (format && format->decode && format->block_elements == 1) {
        tensor.type = format->type;
    } else if (!(tensor.foreign_type = spk_arena_text(&archive->arena, type, strlen(type)))) {
        tensor.name = NULL;
    }
    if (!tensor.name) {
        return spk_fail_memory(error, "the model's tensor list");
    }
    if (spk_stored_has_known_size(&tensor) &&
        spk_stored_bytes(&tensor) != (uint64_t)(end - begin)) {
        return damaged(file, name, error);
    }
    return spk_archive_add_tensor(archive, &tensor, error);
}

static spk_status read_head(const spk_model_file *file, uint64_t *length, json_t **head,
                            spk_error *error) {
    if (file->size < sizeof *length) {
        return spk_model_file_truncated(file, sizeof *length, error);
    }
    SPK_TRY(spk_model_file_read(file, 0, length, sizeof *length, error));
    if (*length > MAX_HEAD_BYTES) {
        return damaged(file, "its header, which may have up to 100 MiB,", error);
    }
    if (sizeof *length + *length > file->size) {
        return spk_model_file_truncated(file, sizeof *length + *length, error);
    }
    char *text = malloc(*length + 1);
    if (!text) {
        return spk_fail_memory(error, "the model's header");
    }
    spk_status status = spk_model_file_read(file, sizeof *length, text, *length, error);
    if (status == SPK_OK) {
        status = spk_json_parse(text, *length, 0, head, NULL, error);
    }
    free(text);
    SPK_TRY(status);
    return json_is_object(*head) ? SPK_OK : damaged(file, "its header", error);
}

/* An index may list a few tensors that were dropped later, which the model can do without. */
static spk_status check_listed(const spk_model_file *file, const json_t *head, json_t *map,
                               spk_error *error) {
    const char *name = basename(file->path);
    size_t listed = 0;
    size_t found = 0;
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(map, key, entry) {
        if (json_is_string(entry) && strcmp(json_string_value(entry), name) == 0) {
            listed++;
            found += json_object_get(head, key) != NULL;
        }
    }
    if (2 * found < listed) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s is not a shard of this model: it has %zu of the %zu tensors that the "
                        "index puts in it. Download it again, from the same place as the others.",
                        file->path, found, listed);
    }
    return SPK_OK;
}

static spk_status open_file(spk_archive *archive, const char *folder, const char *name,
                            spk_error *error) {
    const char *path = spk_arena_format(&archive->arena, "%s/%s", folder, name);
    if (!path) {
        return spk_fail_memory(error, "the model's file list");
    }
    if (!spk_file_exists(path)) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s is missing. Download it: weights are read from safetensors files "
                        "alone. For a GGUF model, name the file and not its folder.",
                        path);
    }
    spk_model_file *file = NULL;
    return spk_archive_add_file(archive, path, &file, error);
}

/* A quantized MoE has a hundred thousand tensors, so several threads parse the heads. */
typedef struct parsing {
    spk_archive *archive;
    json_t *map; /* the index's, or NULL */
    size_t threads;
    pthread_mutex_t adding;
} parsing;

static spk_status read_file(parsing *state, spk_model_file *file, spk_error *error) {
    uint64_t length = 0;
    json_t *head = NULL;
    spk_status status = read_head(file, &length, &head, error);
    status = status == SPK_OK ? check_listed(file, head, state->map, error) : status;
    const char *key = NULL;
    json_t *entry = NULL;
    pthread_mutex_lock(&state->adding);
    json_object_foreach(head, key, entry) {
        if (status == SPK_OK && strcmp(key, "__metadata__") != 0) {
            status = add_tensor(state->archive, file, sizeof length + length, key, entry, error);
        }
    }
    pthread_mutex_unlock(&state->adding);
    json_decref(head);
    return status;
}

static spk_status read_some(void *context, size_t index, spk_error *error) {
    parsing *state = context;
    size_t count = state->archive->file_count;
    for (size_t i = count * index / state->threads; i < count * (index + 1) / state->threads; i++) {
        SPK_TRY(read_file(state, state->archive->files[i], error));
    }
    return SPK_OK;
}

static spk_status read_files(spk_archive *archive, json_t *map, spk_error *error) {
    size_t threads = SPK_MIN(SPK_MIN(archive->file_count, MOST_PARSERS), spk_usable_cpus());
    parsing state = {archive, map, SPK_MAX(threads, 1), PTHREAD_MUTEX_INITIALIZER};
    return spk_run_together(read_some, &state, state.threads, error);
}

static bool has_file(const spk_archive *archive, const char *name) {
    for (size_t i = archive->file_count; i-- > 0;) {
        if (strcmp(basename(archive->files[i]->path), name) == 0) {
            return true;
        }
    }
    return false;
}

static spk_status read_shards(spk_archive *archive, const char *folder, const char *index_path,
                              json_t *map, spk_error *error) {
    if (json_object_size(map) == 0) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s is damaged: it lists no tensors. Download it again.", index_path);
    }
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(map, key, entry) {
        const char *name = json_string_value(entry);
        if (!name || strchr(name, '/')) {
            return spk_fail(error, SPK_ERROR_FORMAT,
                            "%s is damaged: it puts %.200s in no file of this folder. Download it "
                            "again.",
                            index_path, key);
        }
        if (!has_file(archive, name)) {
            SPK_TRY(open_file(archive, folder, name, error));
        }
    }
    return read_files(archive, map, error);
}

spk_status spk_safetensors_read_set(const char *folder, spk_archive *archive, spk_error *error) {
    const char *index_path =
        spk_arena_format(&archive->arena, "%s/model.safetensors.index.json", folder);
    const char *single_path = spk_arena_format(&archive->arena, "%s/model.safetensors", folder);
    if (!index_path || !single_path) {
        return spk_fail_memory(error, "the model's file list");
    }
    if (spk_file_exists(single_path) || !spk_file_exists(index_path)) {
        SPK_TRY(open_file(archive, folder, "model.safetensors", error));
        return read_files(archive, NULL, error);
    }
    json_t *index = NULL;
    SPK_TRY(spk_json_read(index_path, MAX_HEAD_BYTES, &index, error));
    spk_status status =
        read_shards(archive, folder, index_path, json_object_get(index, "weight_map"), error);
    json_decref(index);
    return status;
}
