/* From a model's name to its files on disk: the hub's newest commit, or else what the cache has. */
#include "core/hub/hub.h"

#include "core/hub/batch.h"
#include "core/hub/cache.h"
#include "core/hub/choose.h"
#include "core/hub/download.h"
#include "core/hub/listing.h"
#include "core/hub/outline.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CONFIG "config.json"
#define WEIGHTS "model.safetensors"
#define WEIGHT_INDEX "model.safetensors.index.json"
#define INDEX_LIMIT ((size_t)64 << 20)

/* Each is taken if the repository has it. */
static const char *const CHECKPOINT_FILES[] = {
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "preprocessor_config.json",
    "processor_config.json",
};

static bool lists(const spk_repository *repository, const char *path) {
    return json_object_get(repository->files, path) != NULL;
}

/* Adds to `weights` each file that the index names, as a key. */
static spk_status list_weight_shards(spk_repository *repository, json_t *weights,
                                     spk_error *error) {
    SPK_TRY(spk_download(repository, WEIGHT_INDEX, error));
    json_t *index = NULL;
    const char *path = spk_cache_snapshot_path(repository, WEIGHT_INDEX);
    SPK_TRY(spk_json_read(path, INDEX_LIMIT, &index, error));
    json_t *map = json_object_get(index, "weight_map");
    spk_status status = SPK_OK;
    if (json_object_size(map) == 0) {
        status =
            spk_fail(error, SPK_ERROR_FORMAT, "%s names no weights. Try another upload.", path);
    }
    for (void *at = json_object_iter(map); at && status == SPK_OK;
         at = json_object_iter_next(map, at)) {
        const char *shard = json_string_value(json_object_iter_value(at));
        if (!spk_hub_is_safe_path(shard)) {
            status = spk_fail(error, SPK_ERROR_FORMAT,
                              "%s names a file outside the model. Try another upload.", path);
        } else if (!lists(repository, shard)) {
            status = spk_download(repository, shard, error); /* says so, before hours are spent */
        } else if (json_object_set(weights, shard, json_null()) != 0) {
            status = spk_fail_memory(error, "the list of files");
        }
    }
    json_decref(index);
    return status;
}

static spk_status list_weights(spk_repository *repository, json_t *weights, spk_error *error) {
    if (!lists(repository, WEIGHTS)) {
        return list_weight_shards(repository, weights, error);
    }
    return json_object_set(weights, WEIGHTS, json_null()) == 0
               ? SPK_OK
               : spk_fail_memory(error, "the list of files");
}

static bool lacks_any(spk_repository *repository, json_t *paths) {
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at)) {
        if (!spk_download_is_done(repository, json_object_iter_key(at))) {
            return true;
        }
    }
    return false;
}

static spk_status name_the_model(const spk_repository *repository, spk_status status,
                                 spk_error *error) {
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", repository->name);
    }
    return status;
}

static spk_status obtain_small_files(spk_repository *repository, bool vet, spk_error *error) {
    const spk_hub_vetter *vetter = repository->vetter;
    SPK_TRY(spk_download(repository, CONFIG, error));
    if (vet) {
        spk_status status = vetter->config(spk_cache_snapshot_path(repository, CONFIG), error);
        SPK_TRY(name_the_model(repository, status, error));
    }
    for (size_t at = 0; at < SPK_COUNT(CHECKPOINT_FILES); at++) {
        if (lists(repository, CHECKPOINT_FILES[at])) {
            SPK_TRY(spk_download(repository, CHECKPOINT_FILES[at], error));
        }
    }
    return vet ? vetter->tokenizer(spk_cache_snapshot_path(repository, ""), error) : SPK_OK;
}

static bool is_outlined(spk_repository *repository, json_t *weights) {
    return repository->wants_outline && !repository->offline &&
           spk_batch_lacking(repository, weights) > 0;
}

static spk_status outline_weights(spk_repository *repository, json_t *weights, spk_error *error) {
    SPK_TRY(spk_outline_make(repository, weights, error));
    spk_report(repository->reporter, SPK_LOG_NOTICE,
               "Only the headers of %s were fetched. To run it, %s more will be.", repository->name,
               spk_label_size(spk_batch_lacking(repository, weights)).text);
    return SPK_OK;
}

static spk_status outline_checkpoint(spk_repository *repository, json_t *weights,
                                     spk_error *error) {
    SPK_TRY(outline_weights(repository, weights, error));
    SPK_TRY(spk_outline_link(repository, CONFIG, error));
    for (size_t at = 0; at < SPK_COUNT(CHECKPOINT_FILES); at++) {
        if (lists(repository, CHECKPOINT_FILES[at])) {
            SPK_TRY(spk_outline_link(repository, CHECKPOINT_FILES[at], error));
        }
    }
    return lists(repository, WEIGHTS) ? SPK_OK : spk_outline_link(repository, WEIGHT_INDEX, error);
}

static spk_status obtain_checkpoint(spk_repository *repository, json_t *weights, const char **path,
                                    spk_error *error) {
    SPK_TRY(list_weights(repository, weights, error));
    bool vet = repository->vetter && !repository->offline && lacks_any(repository, weights);
    SPK_TRY(obtain_small_files(repository, vet, error));
    if (is_outlined(repository, weights)) {
        SPK_TRY(outline_checkpoint(repository, weights, error));
        *path = repository->outline;
        return SPK_OK;
    }
    *path = spk_cache_snapshot_path(repository, "");
    SPK_TRY(spk_batch_check_room(repository, weights, error));
    return spk_batch_download(repository, weights, error);
}

static spk_status obtain_gguf(spk_repository *repository, bool cached_only, json_t *weights,
                              const char **path, spk_error *error) {
    spk_gguf_choice choice;
    SPK_TRY(spk_choose_gguf(repository, cached_only, &choice, error));
    if (choice.others && !repository->offline) {
        spk_report(repository->reporter, SPK_LOG_NOTICE,
                   "Using %s. For another, write hf:%s:NAME with one of: %s.", choice.stem,
                   repository->name, choice.others);
    }
    for (unsigned at = 0; at < SPK_MAX(choice.shards, 1); at++) {
        const char *part = spk_gguf_choice_path(repository, &choice, at);
        if (!lists(repository, part)) {
            return spk_download(repository, part, error); /* says so, before hours are spent */
        }
        if (json_object_set(weights, part, json_null()) != 0) {
            return spk_fail_memory(error, "the list of files");
        }
    }
    const char *first = spk_gguf_choice_path(repository, &choice, 0);
    if (is_outlined(repository, weights)) {
        SPK_TRY(outline_weights(repository, weights, error));
        *path = spk_repository_format(repository, "%s/%s", repository->outline, first);
        return SPK_OK;
    }
    *path = spk_cache_snapshot_path(repository, first);
    SPK_TRY(spk_batch_check_room(repository, weights, error));
    SPK_TRY(lacks_any(repository, weights) ? spk_download_vet_gguf(repository, first, error)
                                           : SPK_OK);
    return spk_batch_download(repository, weights, error);
}

/* Makes the model whole from the repository's current list of files. With `any_cached`, that is any
 * GGUF model which the snapshot holds. */
static spk_status obtain(spk_repository *repository, bool any_cached, const char **path,
                         spk_error *error) {
    bool checkpoint = !any_cached && !repository->quant && lists(repository, CONFIG) &&
                      lists(repository, "tokenizer.json") &&
                      (lists(repository, WEIGHTS) || lists(repository, WEIGHT_INDEX));
    json_t *weights = json_object();
    spk_status status = checkpoint ? obtain_checkpoint(repository, weights, path, error)
                                   : obtain_gguf(repository, any_cached, weights, path, error);
    json_decref(weights);
    if (status != SPK_OK && repository->outline) {
        spk_hub_remove_outline(repository->outline);
        repository->outline = NULL;
    }
    return status;
}

static spk_status obtain_from_snapshot(spk_repository *repository, const char *commit,
                                       const char **path, spk_error *error) {
    repository->commit = commit;
    if (!spk_listing_load(repository)) {
        SPK_TRY(spk_listing_scan(repository, error));
    }
    spk_status status = obtain(repository, false, path, error);
    if (status != SPK_OK && !repository->quant) {
        /* The default is not there, but the user may have fetched another quant. */
        spk_error ignored;
        status = obtain(repository, true, path, &ignored) == SPK_OK ? SPK_OK : status;
    }
    return status;
}

static const char *reference_path(spk_repository *repository) {
    return spk_repository_format(repository, "%s/refs/main", repository->folder);
}

typedef struct snapshot {
    const char *commit;
    int64_t recency;
} snapshot;

static int compare_snapshots(const void *left, const void *right) {
    int64_t first = ((const snapshot *)left)->recency;
    int64_t second = ((const snapshot *)right)->recency;
    return (first < second) - (first > second);
}

/* The one that refs/main names comes first, then the others from the newest. `free` the list. */
static size_t list_snapshots(spk_repository *repository, snapshot **found) {
    DIR *folder = opendir(spk_repository_format(repository, "%s/snapshots", repository->folder));
    if (!folder) {
        return 0;
    }
    spk_bytes current = {0};
    spk_error ignored;
    spk_file_read_text(reference_path(repository), 256, &current, &ignored);
    size_t count = 0;
    size_t capacity = 0;
    for (const struct dirent *item; (item = readdir(folder));) {
        struct stat facts;
        if (spk_hub_is_hash(item->d_name, SPK_SHA1_LENGTH) &&
            fstatat(dirfd(folder), item->d_name, &facts, 0) == 0 &&
            SPK_RESERVE(*found, capacity, count + 1)) {
            bool named = strncmp(spk_bytes_text(&current), item->d_name, SPK_SHA1_LENGTH) == 0;
            (*found)[count++] = (snapshot){spk_repository_format(repository, "%s", item->d_name),
                                           named ? INT64_MAX : facts.st_mtime};
        }
    }
    closedir(folder);
    spk_bytes_free(&current);
    if (*found) {
        qsort(*found, count, sizeof **found, compare_snapshots);
    }
    return count;
}

static spk_status find_in_cache(spk_repository *repository, const char **path, spk_error *error) {
    bool was_offline = repository->offline;
    repository->offline = true;
    snapshot *snapshots = NULL;
    size_t count = list_snapshots(repository, &snapshots);
    spk_status status = spk_fail(error, SPK_ERROR_IO, "none of its files is there.");
    for (size_t at = 0; at < count && status != SPK_OK; at++) {
        spk_error later; /* the first snapshot's reason is the one to give */
        status = obtain_from_snapshot(repository, snapshots[at].commit, path, at ? &later : error);
    }
    free(snapshots);
    repository->offline = was_offline;
    return status;
}

static spk_status obtain_from_cache(spk_repository *repository, const char **path,
                                    spk_error *error) {
    spk_status status = find_in_cache(repository, path, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "the model is not in the cache (%s): ", repository->folder);
        spk_error_append(error, " Run once without --offline and HF_HUB_OFFLINE to fetch it.");
        return error->status;
    }
    if (!repository->quant && !spk_file_is_folder(*path)) {
        spk_report(repository->reporter, SPK_LOG_NOTICE, "Using %s from the cache.",
                   basename(*path));
    }
    return SPK_OK;
}

static spk_status obtain_from_hub(spk_repository *repository, const char **path, spk_error *error) {
    spk_error other;
    repository->has_cached_copy = find_in_cache(repository, path, &other) == SPK_OK;
    spk_status status = spk_listing_fetch(repository, error);
    status = status == SPK_OK ? obtain(repository, false, path, error) : status;
    if (repository->outline) {
        return status;
    }
    if (status == SPK_OK) {
        /* Only now, so that a broken update leaves the old commit in use. */
        if (spk_cache_write(repository, reference_path(repository), repository->commit, &other)) {
            spk_report(repository->reporter, SPK_LOG_WARNING, "%s", other.message);
        }
    } else if (status != SPK_ERROR_CANCELLED &&
               obtain_from_cache(repository, path, &other) == SPK_OK) {
        spk_report(repository->reporter, SPK_LOG_WARNING,
                   "Using the cached copy of %s, which may not be the newest: %s", repository->name,
                   error->message);
        status = SPK_OK;
    }
    return status;
}

spk_status spk_hub_resolve(const char *name, bool offline, const spk_hub_vetter *vetter,
                           const spk_reporter *reporter, spk_bytes *path, spk_error *error) {
    return spk_hub_resolve_outline(name, offline, vetter, reporter, path, NULL, NULL, error);
}

spk_status spk_hub_resolve_outline(const char *name, bool offline, const spk_hub_vetter *vetter,
                                   const spk_reporter *reporter, spk_bytes *path,
                                   spk_bytes *outline, spk_bytes *mmproj, spk_error *error) {
    spk_repository repository = {.vetter = vetter, .wants_outline = outline != NULL};
    spk_error problem; /* some failures on the way are recovered from */
    const char *found = "";
    spk_status status = spk_repository_open(&repository, name, offline, reporter, &problem);
    if (status == SPK_OK) {
        status = repository.offline ? obtain_from_cache(&repository, &found, &problem)
                                    : obtain_from_hub(&repository, &found, &problem);
    }
    if (repository.out_of_memory) {
        status = spk_fail_memory(error, "a download");
    } else if (status != SPK_OK) {
        *error = problem;
    } else {
        spk_bytes_append_text(path, found);
        status = spk_bytes_check(path, "a path", error);
    }
    const char *tower = status == SPK_OK && mmproj && !spk_file_is_folder(found)
                            ? spk_choose_mmproj(&repository)
                            : NULL;
    if (tower) {
        spk_bytes_format(mmproj, SPK_HUB_PREFIX "%s:%s", repository.name, tower);
        status = spk_bytes_check(mmproj, "a path", error);
    }
    if (status == SPK_OK && repository.outline) {
        spk_bytes_append_text(outline, repository.outline);
        status = spk_bytes_check(outline, "a path", error);
    }
    if (status != SPK_OK && repository.outline) {
        spk_hub_remove_outline(repository.outline);
    }
    spk_repository_close(&repository);
    return status;
}
