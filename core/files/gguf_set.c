/* Sharded GGUF: NAME-00001-of-00003.gguf and its siblings, read as one model. */
#include "core/files/gguf.h"

#include "loader/base/file.h"
#include "loader/base/path.h"
#include "support/fail.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct shard_place {
    int64_t number; /* from 0 */
    int64_t count;
    int64_t tensors; /* in the whole set */
} shard_place;

static shard_place place_of(const spk_metadata *metadata) {
    return (shard_place){spk_metadata_integer(metadata, "split.no", 0),
                         spk_metadata_integer(metadata, "split.count", 1),
                         spk_metadata_integer(metadata, "split.tensors.count", -1)};
}

static spk_status sibling_path(const char *path, shard_place own, int64_t number,
                               char sibling[PATH_MAX], spk_error *error) {
    char ending[64];
    size_t ending_length = (size_t)snprintf(
        ending, sizeof ending, "-%05" PRId64 "-of-%05" PRId64 ".gguf", own.number + 1, own.count);
    size_t length = strlen(path);
    if (length < ending_length || length >= PATH_MAX ||
        strcmp(path + length - ending_length, ending) != 0) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s is shard %" PRId64 " of %" PRId64 ", and the others are found by its "
                        "name. Rename it to end in %s.",
                        path, own.number + 1, own.count, ending);
    }
    snprintf(sibling, PATH_MAX, "%.*s-%05" PRId64 "-of-%05" PRId64 ".gguf",
             (int)(length - ending_length), path, number + 1, own.count);
    return SPK_OK;
}

static spk_status read_shard(const char *path, shard_place expected, spk_metadata *metadata,
                             spk_archive *archive, spk_error *error) {
    if (!spk_file_exists(path)) {
        return spk_fail(error, SPK_ERROR_IO,
                        "%s is missing: the model has %" PRId64 " shards. Download it into the "
                        "same folder.",
                        path, expected.count);
    }
    SPK_TRY(spk_gguf_read(path, metadata, archive, error));
    shard_place found = place_of(metadata);
    if (found.number != expected.number || found.count != expected.count ||
        found.tensors != expected.tensors) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s is not shard %" PRId64 " of this model. Download it again, from the "
                        "same place as the others.",
                        path, expected.number + 1);
    }
    return SPK_OK;
}

/* A link stands for its target, unless the other shards lie beside the link itself. In a download
 * cache that is so for one link of a chain, and the file at its end has no telling name. */
static void find_set(const char *path, shard_place own, char found[PATH_MAX]) {
    char sibling[PATH_MAX];
    spk_error ignored;
    snprintf(found, PATH_MAX, "%s", path);
    for (int links = 0; links < SPK_MAX_LINKS; links++) {
        bool named = sibling_path(found, own, own.number == 0, sibling, &ignored) == SPK_OK;
        if (named && spk_file_exists(sibling)) {
            return;
        }
        snprintf(sibling, sizeof sibling, "%s", found);
        if (!spk_path_follow(found) ||
            (named && sibling_path(found, own, 0, (char[PATH_MAX]){0}, &ignored) != SPK_OK)) {
            snprintf(found, PATH_MAX, "%s", sibling);
            return;
        }
    }
}

spk_status spk_gguf_read_set(const char *path, spk_metadata *metadata, spk_archive *archive,
                             spk_error *error) {
    SPK_TRY(spk_gguf_read(path, metadata, archive, error));
    shard_place own = place_of(metadata);
    if (own.count <= 1) {
        return SPK_OK;
    }
    if (own.count > SPK_MAX_MODEL_FILES || own.number < 0 || own.number >= own.count) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s is damaged: it calls itself shard %" PRId64 " of %" PRId64
                        ". Download it again.",
                        path, own.number, own.count);
    }
    char found[PATH_MAX];
    find_set(path, own, found);
    for (int64_t number = 0; number < own.count; number++) {
        if (number == own.number) {
            continue;
        }
        char sibling[PATH_MAX];
        SPK_TRY(sibling_path(found, own, number, sibling, error));
        spk_metadata other = {0};
        spk_status status = read_shard(sibling, (shard_place){number, own.count, own.tensors},
                                       &other, archive, error);
        spk_arena_free(number == 0 ? &metadata->arena : &other.arena);
        if (number == 0) {
            *metadata = other;
        }
        SPK_TRY(status);
    }
    if (own.tensors >= 0 && (uint64_t)own.tensors != archive->tensor_count) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s: the shards hold %zu tensors and should hold %" PRId64
                        ", so they are of different models. Download them again.",
                        path, archive->tensor_count, own.tensors);
    }
    return SPK_OK;
}
