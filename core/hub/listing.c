/* Learning a commit's files, from the hub or from the cache. */
#include "core/hub/listing.h"

#include "core/hub/cache.h"
#include "core/hub/retry.h"
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ANSWER_LIMIT ((size_t)64 << 20)
#define CACHED_PATIENCE_SECONDS 2L
#define PAGE_LIMIT 200
#define DEPTH_LIMIT 16
#define TREE_FORMAT 1

const char *spk_listing_checksum(const json_t *entry) {
    const json_t *large = json_object_get(entry, "lfs_sha256");
    const char *text = json_string_value(large ? large : json_object_get(entry, "blob_id"));
    return spk_hub_is_hash(text, large ? SPK_SHA256_LENGTH : SPK_SHA1_LENGTH) ? text : NULL;
}

static bool is_size(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool is_usable(json_t *files) {
    const char *path = NULL;
    json_t *entry = NULL;
    json_object_foreach(files, path, entry) {
        if (!spk_hub_is_safe_path(path) || !spk_listing_checksum(entry) ||
            !is_size(json_object_get(entry, "size"))) {
            return false;
        }
    }
    return json_object_size(files) > 0;
}

static const char *tree_path(spk_repository *repository) {
    return spk_repository_format(repository, "%s/trees/%s.json", repository->folder,
                                 repository->commit);
}

static void replace_files(spk_repository *repository, json_t *files) {
    json_decref(repository->files);
    repository->files = files;
}

bool spk_listing_load(spk_repository *repository) {
    json_t *root = NULL;
    spk_error ignored;
    bool usable = spk_json_read(tree_path(repository), ANSWER_LIMIT, &root, &ignored) == SPK_OK &&
                  json_integer_value(json_object_get(root, "format_version")) == TREE_FORMAT &&
                  is_usable(json_object_get(root, "files"));
    if (usable) {
        replace_files(repository, json_incref(json_object_get(root, "files")));
    }
    json_decref(root);
    return usable;
}

/* A cache that cannot be written still serves what it holds, so a failure only warns. */
static void save(spk_repository *repository) {
    json_t *root =
        json_pack("{s:i,s:O}", "format_version", TREE_FORMAT, "files", repository->files);
    char *text = json_dumps(root, JSON_INDENT(1) | JSON_SORT_KEYS);
    spk_error error;
    if (text && spk_cache_write(repository, tree_path(repository), text, &error) != SPK_OK) {
        spk_report(repository->reporter, SPK_LOG_WARNING, "%s", error.message);
    }
    free(text);
    json_decref(root);
}

static spk_status collect(void *context, uint64_t position, const char *data, size_t length,
                          spk_error *error) {
    if (position + length > ANSWER_LIMIT) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the hub's answer is longer than %s. Check HF_ENDPOINT.",
                        spk_label_size(ANSWER_LIMIT).text);
    }
    spk_bytes_append(context, data, length);
    return spk_bytes_check(context, "the hub's answer", error);
}

static spk_status fail_answer(const spk_repository *repository, spk_error *error) {
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "the answer about %s is not what a hub gives. Check HF_ENDPOINT, any proxy, "
                    "and whether the network wants a login.",
                    repository->name);
}

/* Fetches *url and moves it on to the next page. What is not JSON leaves *answer NULL. */
static spk_status ask(spk_repository *repository, const char **url, json_t **answer,
                      spk_error *error) {
    spk_bytes body = {0};
    spk_http_request request = {
        .url = *url, .subject = repository->name, .context = &body, .receive = collect};
    spk_status status = spk_http_get(repository, &request, error);
    spk_retry retry = {.patience_seconds = repository->patience_seconds};
    if (repository->has_cached_copy) { /* which should get its turn at once */
        retry.patience_seconds =
            repository->reached ? SPK_MIN(retry.patience_seconds, CACHED_PATIENCE_SECONDS) : 0;
    }
    while (status != SPK_OK &&
           (status = spk_retry_wait(repository, &retry, &request, error)) == SPK_OK) {
        spk_bytes_truncate(&body, 0);
        status = spk_http_get(repository, &request, error);
    }
    *answer = NULL;
    if (status == SPK_OK) {
        status = spk_json_parse(spk_bytes_text(&body), body.length, 0, answer, NULL, error);
    }
    *url = request.next_page;
    spk_bytes_free(&body);
    return status;
}

static spk_status add_file(spk_repository *repository, const json_t *item, spk_error *error) {
    const char *type = json_string_value(json_object_get(item, "type"));
    const char *path = json_string_value(json_object_get(item, "path"));
    json_t *size = json_object_get(item, "size");
    if (type && strcmp(type, "file") != 0) {
        return SPK_OK;
    }
    if (!path || !is_size(size)) {
        return fail_answer(repository, error);
    }
    if (!spk_hub_is_safe_path(path)) {
        spk_report(repository->reporter, SPK_LOG_WARNING,
                   "%s lists a file whose name is not safe to store (%.200s). It is left out.",
                   repository->name, spk_http_escape(repository, path));
        return SPK_OK;
    }
    const json_t *large = json_object_get(item, "lfs");
    json_t *entry = json_pack(
        "{s:O,s:O*,s:O*,s:O*,s:O*}", "size", size, "blob_id", json_object_get(item, "oid"),
        "lfs_sha256", json_object_get(large, "oid"), "lfs_size", json_object_get(large, "size"),
        "xet_hash", json_object_get(item, "xetHash"));
    return json_object_set_new(repository->files, path, entry) == 0
               ? SPK_OK
               : spk_fail_memory(error, "the list of files");
}

static spk_status fetch_tree(spk_repository *repository, spk_error *error) {
    const char *url =
        spk_repository_format(repository, "%s/api/models/%s/tree/%s?recursive=true&expand=false",
                              repository->endpoint, repository->name, repository->commit);
    replace_files(repository, json_object());
    for (int page = 0; url; page++) {
        if (page == PAGE_LIMIT) {
            return spk_fail(error, SPK_ERROR_LIMIT,
                            "%s lists more than %d pages of files. Fetch the model by hand, and "
                            "give its path.",
                            repository->name, PAGE_LIMIT);
        }
        json_t *items = NULL;
        SPK_TRY(ask(repository, &url, &items, error));
        spk_status status = json_is_array(items) ? SPK_OK : fail_answer(repository, error);
        for (size_t at = 0; status == SPK_OK && at < json_array_size(items); at++) {
            status = add_file(repository, json_array_get(items, at), error);
        }
        json_decref(items);
        SPK_TRY(status);
        /* A mirror passes on links to the hub that it mirrors; ask the mirror for those too. */
        const char *route = url ? strstr(url, "/api/models/") : NULL;
        url = route ? spk_repository_format(repository, "%s%s", repository->endpoint, route) : url;
    }
    /* Without access the checksums are masked, and that list must not outlast the refusal. */
    if (is_usable(repository->files)) {
        save(repository);
    }
    return SPK_OK;
}

spk_status spk_listing_fetch(spk_repository *repository, spk_error *error) {
    const char *url = spk_repository_format(repository, "%s/api/models/%s/revision/main",
                                            repository->endpoint, repository->name);
    json_t *facts = NULL;
    SPK_TRY(ask(repository, &url, &facts, error));
    const char *commit = json_string_value(json_object_get(facts, "sha"));
    bool valid = spk_hub_is_hash(commit, SPK_SHA1_LENGTH);
    repository->commit = valid ? spk_repository_format(repository, "%s", commit) : NULL;
    json_decref(facts);
    if (!valid) {
        return fail_answer(repository, error);
    }
    return spk_listing_load(repository) ? SPK_OK : fetch_tree(repository, error);
}

static bool scan_folder(spk_repository *repository, const char *prefix, int depth) {
    DIR *folder = opendir(spk_cache_snapshot_path(repository, prefix));
    if (!folder) {
        return true;
    }
    bool added = true;
    for (const struct dirent *item; added && (item = readdir(folder));) {
        const char *path = spk_repository_format(repository, "%s%s", prefix, item->d_name);
        struct stat facts;
        if (!spk_hub_is_safe_path(path) || fstatat(dirfd(folder), item->d_name, &facts, 0) != 0) {
            continue;
        }
        if (S_ISREG(facts.st_mode)) {
            json_t *entry = json_pack("{s:I}", "size", (json_int_t)facts.st_size);
            added = json_object_set_new_nocheck(repository->files, path, entry) == 0;
        } else if (S_ISDIR(facts.st_mode) && depth < DEPTH_LIMIT) {
            added =
                scan_folder(repository, spk_repository_format(repository, "%s/", path), depth + 1);
        }
    }
    closedir(folder);
    return added;
}

spk_status spk_listing_scan(spk_repository *repository, spk_error *error) {
    replace_files(repository, json_object());
    return scan_folder(repository, "", 0) ? SPK_OK : spk_fail_memory(error, "the list of files");
}
