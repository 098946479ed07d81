/* Which of a repository's GGUF files a name means. */
#include "core/hub/choose.h"

#include "core/hub/download.h"
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "loader/base/path.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EXTENSION ".gguf"
#define SHARD_SHAPE "-00000-of-00000"
#define SEPARATORS "-._/ "
#define LIST_LIMIT 1400

/* Small enough for most machines and good enough for most uses first; then what else runs. */
static const char *const DEFAULTS[] = {"Q4_K_M", "Q4_K_S", "Q4_K", "Q5_K_M", "Q5_K_S",
                                       "Q4_0",   "Q5_0",   "Q6_K", "Q8_0",   "BF16",
                                       "F16",    "FP16",   "F32"};

typedef struct candidates {
    spk_gguf_choice *items; /* one for each stem */
    size_t count;
} candidates;

/* Drafters and the like lie beside models, under like names. llama.cpp's converter begins their
 * names with one of these. */
static const char *const COMPANION_PREFIXES[] = {"mtp-",    "dflash-", "dflash2-", "eagle3-",
                                                 "dspark-", "draft-",  "imatrix"};
/* Others put such a word anywhere, but so do whole models, as one that has its MTP block. */
static const char *const COMPANION_WORDS[] = {"mtp",    "dflash", "dflash2", "eagle",     "eagle3",
                                              "dspark", "draft",  "drafter", "assistant", "lora"};

static bool is_named_as_companion(const char *stem) {
    const char *name = spk_path_name(stem);
    for (size_t at = 0; at < SPK_COUNT(COMPANION_PREFIXES); at++) {
        if (strncasecmp(name, COMPANION_PREFIXES[at], strlen(COMPANION_PREFIXES[at])) == 0) {
            return true;
        }
    }
    return strcasestr(name, "mmproj") || spk_text_ends_with(name, "imatrix");
}

static bool has_companion_word(const char *stem) {
    for (const char *word = stem; *word; word += strspn(word, SEPARATORS)) {
        size_t length = strcspn(word, SEPARATORS);
        for (size_t at = 0; at < SPK_COUNT(COMPANION_WORDS); at++) {
            if (strlen(COMPANION_WORDS[at]) == length &&
                strncasecmp(word, COMPANION_WORDS[at], length) == 0) {
                return true;
            }
        }
        word += length;
    }
    return false;
}

/* A file with a companion's word is one if it is smaller than every model without such a word. */
static void mark_companions(candidates *all) {
    uint64_t smallest = UINT64_MAX;
    for (size_t at = 0; at < all->count; at++) {
        spk_gguf_choice *item = &all->items[at];
        item->is_companion = is_named_as_companion(item->stem);
        if (!item->is_companion && !has_companion_word(item->stem)) {
            smallest = SPK_MIN(smallest, item->size);
        }
    }
    for (size_t at = 0; at < all->count && smallest < UINT64_MAX; at++) {
        all->items[at].is_companion |= all->items[at].size < smallest;
    }
}

static spk_gguf_choice describe(spk_repository *repository, const char *path) {
    size_t length = strlen(path) - strlen(EXTENSION);
    size_t suffix = strlen(SHARD_SHAPE);
    bool sharded = length > suffix;
    for (size_t at = 0; sharded && at < suffix; at++) {
        char letter = path[length - suffix + at];
        sharded =
            SHARD_SHAPE[at] == '0' ? letter >= '0' && letter <= '9' : letter == SHARD_SHAPE[at];
    }
    unsigned shards = sharded ? (unsigned)strtoul(path + length - 5, NULL, 10) : 0;
    length -= shards > 0 ? suffix : 0;
    return (spk_gguf_choice){.stem = spk_repository_format(repository, "%.*s", (int)length, path),
                             .path = path,
                             .shards = shards};
}

static int compare_choices(const void *left, const void *right) {
    const spk_gguf_choice *first = left;
    const spk_gguf_choice *second = right;
    int order = strcmp(first->stem, second->stem);
    return order ? order : (int)first->shards - (int)second->shards;
}

/* A model that is there both whole and in shards is taken whole. */
static void gather(spk_repository *repository, candidates *all) {
    size_t count = 0;
    for (void *at = json_object_iter(repository->files); at;
         at = json_object_iter_next(repository->files, at)) {
        if (spk_text_ends_with(json_object_iter_key(at), EXTENSION)) {
            const json_t *size = json_object_get(json_object_iter_value(at), "size");
            all->items[count] = describe(repository, json_object_iter_key(at));
            all->items[count++].size = (uint64_t)json_integer_value(size);
        }
    }
    qsort(all->items, count, sizeof *all->items, compare_choices);
    for (size_t at = 0; at < count; at++) {
        spk_gguf_choice *last = all->count > 0 ? &all->items[all->count - 1] : NULL;
        if (!last || strcmp(last->stem, all->items[at].stem) != 0) {
            all->items[all->count++] = all->items[at];
        } else if (last->shards == all->items[at].shards) {
            last->size += all->items[at].size;
        }
    }
    mark_companions(all);
}

/* How well a file fits what was asked for. */
enum {
    NO_MATCH,
    HAS_VARIANT, /* Q2_K means UD-Q2_K only when there is no plain one */
    HAS_QUANT,   /* Q4_K is not in Q4_K_M, nor F16 in BF16 */
    SAME_NAME,
    SAME_PATH,
};

static int rate(const spk_gguf_choice *choice, const char *quant) {
    const char *stem = choice->stem;
    size_t length = strlen(quant);
    if (length == 0) {
        return NO_MATCH;
    }
    if (strcasecmp(stem, quant) == 0) {
        return SAME_PATH;
    }
    if (strcasecmp(spk_path_name(stem), quant) == 0) {
        return SAME_NAME;
    }
    int best = NO_MATCH;
    for (const char *at = strcasestr(stem, quant); at; at = strcasestr(at + 1, quant)) {
        if ((at == stem || strchr(SEPARATORS, at[-1])) && strchr("-./ ", at[length])) {
            bool variant = at - stem >= 3 && strncasecmp(at - 3, "UD-", 3) == 0;
            best = SPK_MAX(best, variant ? HAS_VARIANT : HAS_QUANT);
        }
    }
    return best;
}

static bool is_cached(spk_repository *repository, const spk_gguf_choice *choice) {
    for (unsigned at = 0; at < SPK_MAX(choice->shards, 1); at++) {
        if (!spk_download_is_done(repository, spk_gguf_choice_path(repository, choice, at))) {
            return false;
        }
    }
    return true;
}

/* A companion is chosen only by its whole name. */
static void keep_eligible(spk_repository *repository, candidates *all, const char *quant,
                          bool cached_only) {
    size_t kept = 0;
    for (size_t at = 0; at < all->count; at++) {
        const spk_gguf_choice *item = &all->items[at];
        if ((!item->is_companion || (quant && rate(item, quant) >= SAME_NAME)) &&
            (!cached_only || is_cached(repository, item))) {
            all->items[kept++] = *item;
        }
    }
    all->count = kept;
}

/* Keeps the best matches alone. With none, it changes nothing. */
static bool narrow(candidates *all, const char *quant) {
    int best = NO_MATCH;
    for (size_t at = 0; at < all->count; at++) {
        best = SPK_MAX(best, rate(&all->items[at], quant));
    }
    if (best == NO_MATCH) {
        return false;
    }
    size_t kept = 0;
    for (size_t at = 0; at < all->count; at++) {
        if (rate(&all->items[at], quant) == best) {
            all->items[kept++] = all->items[at];
        }
    }
    all->count = kept;
    return true;
}

/* The shortest ending of the stem that names it alone: its quant, as a rule. */
static const char *label(const candidates *all, const spk_gguf_choice *choice) {
    for (const char *start = choice->stem + strlen(choice->stem); start > choice->stem; start--) {
        int own = *start && strchr("-./", start[-1]) ? rate(choice, start) : NO_MATCH;
        size_t rivals = 0;
        for (size_t at = 0; own >= HAS_QUANT && at < all->count; at++) {
            rivals += rate(&all->items[at], start) >= own;
        }
        if (rivals == 1) {
            return start;
        }
    }
    return choice->stem;
}

static const char *list(spk_repository *repository, const candidates *all) {
    spk_bytes text = {0};
    size_t at = 0;
    for (; at < all->count && text.length < LIST_LIMIT; at++) {
        spk_bytes_format(&text, "%s%s", at ? ", " : "", label(all, &all->items[at]));
    }
    const char *kept = spk_repository_format(repository, "%s%s", spk_bytes_text(&text),
                                             at < all->count ? " and more" : "");
    spk_bytes_free(&text);
    return kept;
}

static spk_status fail_without_gguf(const spk_repository *repository, spk_error *error) {
    if (repository->offline) {
        return spk_fail(error, SPK_ERROR_IO, "it has neither a GGUF file nor a whole checkpoint.");
    }
    if (repository->quant) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s has no GGUF files, so it has no \"%s\". Leave that out (--quant q8_0 "
                        "quantizes a checkpoint as it loads), or name a GGUF repository.",
                        repository->name, repository->quant);
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "%s has neither GGUF files nor a checkpoint with config.json, tokenizer.json "
                    "and safetensors weights. Look for a GGUF conversion of it.",
                    repository->name);
}

spk_status spk_choose_gguf(spk_repository *repository, bool cached_only, spk_gguf_choice *choice,
                           spk_error *error) {
    candidates all = {.items = spk_arena_allocate(&repository->arena,
                                                  json_object_size(repository->files) + 1,
                                                  sizeof(spk_gguf_choice))};
    if (!all.items) {
        return spk_fail_memory(error, "the list of files");
    }
    gather(repository, &all);
    if (all.count == 0) {
        return fail_without_gguf(repository, error);
    }
    const char *quant = repository->quant;
    if (quant && spk_text_ends_with(quant, EXTENSION)) {
        quant = describe(repository, quant).stem;
    }
    const char *first = all.items[0].path;
    keep_eligible(repository, &all, quant, cached_only);
    if (all.count == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s has no model among its GGUF files, only drafters, projectors or the "
                        "like. To fetch one all the same, name it in full: hf:%s:%s",
                        repository->name, repository->name, first);
    }
    const char *offered = list(repository, &all);
    bool several = all.count > 1;
    if (quant && !narrow(&all, quant)) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "%s has no \"%s\". Name one of: %s.",
                        repository->name, repository->quant, offered);
    }
    for (size_t at = 0; !quant && at < SPK_COUNT(DEFAULTS) && !narrow(&all, DEFAULTS[at]);) {
        at++;
    }
    if (all.count > 1) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "several models in %s fit. Write hf:%s:NAME with one of: %s.",
                        repository->name, repository->name, offered);
    }
    *choice = all.items[0];
    choice->others = !quant && several ? offered : NULL;
    return SPK_OK;
}

/* Floats of 16 bits lose nothing that matters, and a tower suffers more from less. */
static size_t rank_mmproj(const char *path) {
    static const char *const types[] = {"F16", "FP16", "BF16", "F32", "Q8_0"};
    size_t rank = 0;
    while (rank < SPK_COUNT(types) &&
           rate(&(spk_gguf_choice){.stem = path}, types[rank]) == NO_MATCH) {
        rank++;
    }
    return rank;
}

const char *spk_choose_mmproj(const spk_repository *repository) {
    const char *best = NULL;
    for (void *at = json_object_iter(repository->files); at;
         at = json_object_iter_next(repository->files, at)) {
        const char *path = json_object_iter_key(at);
        if (spk_text_ends_with(path, EXTENSION) && strcasestr(spk_path_name(path), "mmproj") &&
            (!best || rank_mmproj(path) < rank_mmproj(best))) {
            best = path;
        }
    }
    return best;
}

const char *spk_gguf_choice_path(spk_repository *repository, const spk_gguf_choice *choice,
                                 unsigned index) {
    const char *extension = choice->path + strlen(choice->path) - strlen(EXTENSION);
    return choice->shards == 0
               ? choice->path
               : spk_repository_format(repository, "%s-%05u-of-%05u%s", choice->stem, index + 1,
                                       choice->shards, extension);
}
