/* A tokenizer from a checkpoint's tokenizer.json, and the files that name its special tokens. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define FILE_LIMIT ((size_t)256 << 20)

enum {
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    GENERATION_CONFIG,
    MODEL_CONFIG,
    FILE_COUNT
};

static const char *const FILE_NAMES[FILE_COUNT] = {"tokenizer.json", "tokenizer_config.json",
                                                   "special_tokens_map.json",
                                                   "generation_config.json", "config.json"};

static spk_string string_of(const json_t *value) {
    return json_is_string(value) ? (spk_string){json_string_value(value), json_string_length(value)}
                                 : (spk_string){"", 0};
}

static int64_t id_of(const json_t *value) {
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

/* A token is named by a string, or by an object with its content. */
static int32_t find_named(const spk_vocabulary *vocabulary, const json_t *value) {
    spk_string name = string_of(json_is_object(value) ? json_object_get(value, "content") : value);
    return name.length > 0 ? spk_vocabulary_find(vocabulary, name.data, name.length) : -1;
}

/* A later version may keep a step under a key that nothing here reads. */
static spk_status check_version(const json_t *root, spk_error *error) {
    const char *version = spk_json_get_text(root, "version", "1.0");
    if (strcmp(version, "1.0") == 0 || strcmp(version, "2.0") == 0) {
        return SPK_OK;
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "its version \"%.60s\" is not supported, only 1.0 and 2.0. Use a GGUF file of "
                    "the model, or a newer Sparkplug.",
                    version);
}

/* Early files do not give the type. */
static spk_status find_model(const json_t *model, spk_word_model *kind, spk_error *error) {
    const char *type = string_of(json_object_get(model, "type")).data;
    if (!*type) {
        type = json_is_array(json_object_get(model, "vocab"))       ? "Unigram"
               : json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                                                                    : "BPE";
    }
    *kind = strcmp(type, "Unigram") == 0     ? SPK_MODEL_UNIGRAM
            : strcmp(type, "WordPiece") == 0 ? SPK_MODEL_WORDPIECE
                                             : SPK_MODEL_BPE;
    if (*kind == SPK_MODEL_BPE && strcmp(type, "BPE") != 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the tokenizer model \"%.60s\" is not supported. Use a model with BPE, "
                        "WordPiece or Unigram.",
                        type);
    }
    const json_t *listed = json_object_get(model, "vocab");
    if (!(*kind == SPK_MODEL_UNIGRAM ? json_is_array(listed) : json_is_object(listed)) ||
        (*kind == SPK_MODEL_BPE && !json_is_array(json_object_get(model, "merges")))) {
        return spk_fail(error, SPK_ERROR_FORMAT, "it has no %s vocabulary%s. Is it the right file?",
                        type, *kind == SPK_MODEL_BPE ? " and merges" : "");
    }
    return SPK_OK;
}

static spk_status check_affixes(const json_t *model, spk_error *error) {
    const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t at = 0; at < SPK_COUNT(affixes); at++) {
        if (string_of(json_object_get(model, affixes[at])).length > 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "BPE with \"%s\" is not supported. Use another model.", affixes[at]);
        }
    }
    return SPK_OK;
}

static size_t count_ids(json_t *learned, const json_t *added, json_t *configured) {
    int64_t highest = (int64_t)json_array_size(learned) - 1;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(learned, key, value) {
        highest = SPK_MAX(highest, id_of(value));
    }
    for (size_t at = 0; at < json_array_size(added); at++) {
        highest = SPK_MAX(highest, id_of(json_object_get(json_array_get(added, at), "id")));
    }
    json_object_foreach(configured, key, value) {
        highest = SPK_MAX(highest, strtoll(key, NULL, 10));
    }
    return (size_t)highest + 1;
}

static spk_status add_token(spk_vocabulary *vocabulary, int64_t id, const json_t *entry,
                            spk_error *error) {
    static const struct {
        const char *key;
        uint32_t flag;
    } OPTIONS[] = {{"special", SPK_TOKEN_CONTROL},
                   {"normalized", SPK_TOKEN_NORMALIZED},
                   {"lstrip", SPK_TOKEN_STRIPS_LEFT},
                   {"rstrip", SPK_TOKEN_STRIPS_RIGHT},
                   {"single_word", SPK_TOKEN_WHOLE_WORD}};
    uint32_t flags = SPK_TOKEN_ADDED;
    for (size_t at = 0; at < SPK_COUNT(OPTIONS); at++) {
        flags |= json_is_true(json_object_get(entry, OPTIONS[at].key)) ? OPTIONS[at].flag : 0;
    }
    int32_t known = find_named(vocabulary, entry);
    if (known < 0) {
        return spk_vocabulary_set(vocabulary, id, string_of(json_object_get(entry, "content")),
                                  flags, error);
    }
    vocabulary->tokens[known].flags |= flags;
    return SPK_OK;
}

static spk_status read_tokens(spk_vocabulary *vocabulary, json_t *const *files, spk_error *error) {
    json_t *learned = json_object_get(json_object_get(files[TOKENIZER], "model"), "vocab");
    const json_t *added = json_object_get(files[TOKENIZER], "added_tokens");
    json_t *configured = json_object_get(files[TOKENIZER_CONFIG], "added_tokens_decoder");
    SPK_TRY(spk_vocabulary_create(vocabulary, count_ids(learned, added, configured), error));
    for (void *at = json_object_iter(learned); at; at = json_object_iter_next(learned, at)) {
        spk_string spelling = {json_object_iter_key(at), json_object_iter_key_len(at)};
        SPK_TRY(spk_vocabulary_set(vocabulary, id_of(json_object_iter_value(at)), spelling,
                                   SPK_TOKEN_LEARNED, error));
    }
    for (size_t id = 0; id < json_array_size(learned); id++) {
        spk_string spelling = string_of(json_array_get(json_array_get(learned, id), 0));
        SPK_TRY(spk_vocabulary_set(vocabulary, (int64_t)id, spelling, SPK_TOKEN_LEARNED, error));
    }
    for (size_t at = 0; at < json_array_size(added); at++) {
        const json_t *entry = json_array_get(added, at);
        SPK_TRY(add_token(vocabulary, id_of(json_object_get(entry, "id")), entry, error));
    }
    /* transformers also adds those that only tokenizer_config.json lists. */
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(configured, key, entry) {
        int64_t id = strtoll(key, NULL, 10);
        if (id >= 0 && !vocabulary->tokens[id].spelling.data) {
            SPK_TRY(add_token(vocabulary, id, entry, error));
        }
    }
    return SPK_OK;
}

static spk_status read_merges(spk_vocabulary *vocabulary, const json_t *merges, spk_error *error) {
    if (!spk_pair_map_reserve(&vocabulary->merges, json_array_size(merges))) {
        return spk_fail_memory(error, "the vocabulary's merges");
    }
    for (uint32_t rank = 0; rank < json_array_size(merges); rank++) {
        const json_t *merge = json_array_get(merges, rank);
        if (json_array_size(merge) == 2) {
            SPK_TRY(spk_vocabulary_add_merge(vocabulary, rank, string_of(json_array_get(merge, 0)),
                                             string_of(json_array_get(merge, 1)), error));
        } else {
            SPK_TRY(spk_vocabulary_add_merge_line(vocabulary, rank, string_of(merge), error));
        }
    }
    return SPK_OK;
}

/* The token that a post-processor puts before a single text, or -1. Version 1.0 gives its name, and
 * 2.0 its id. */
static int32_t find_leading_token(const spk_tokenizer *tokenizer, const json_t *processor) {
    const json_t *first = json_array_get(json_object_get(processor, "single"), 0);
    const json_t *name = json_object_get(json_object_get(first, "SpecialToken"), "id");
    const json_t *number = json_array_get(json_object_get(first, "ids"), 0);
    int32_t id = name ? find_named(&tokenizer->vocabulary, name)
                      : spk_tokenizer_checked_id(tokenizer, id_of(number));
    const json_t *list = json_object_get(processor, "processors");
    for (size_t at = 0; id < 0 && at < json_array_size(list); at++) {
        id = find_leading_token(tokenizer, json_array_get(list, at));
    }
    return id;
}

/* An id or a list of them, from the first file that has one: a fine-tune's config.json may still
 * name its base model's token. A model that also takes images has them under text_config. */
static const json_t *find_ids(json_t *const *files, const char *key) {
    const json_t *places[] = {files[GENERATION_CONFIG], files[MODEL_CONFIG],
                              json_object_get(files[MODEL_CONFIG], "text_config")};
    for (size_t at = 0; at < SPK_COUNT(places); at++) {
        const json_t *value = json_object_get(places[at], key);
        if (json_is_integer(value) || json_is_array(value)) {
            return value;
        }
    }
    return NULL;
}

/* The tokenizer's files name it, which makes it a control token; or the model's give its id. */
static int32_t find_role(spk_tokenizer *tokenizer, json_t *const *files, const char *name_key,
                         const char *id_key) {
    const json_t *places[] = {files[TOKENIZER_CONFIG], files[SPECIAL_TOKENS],
                              json_object_get(files[TOKENIZER], "role_to_token")};
    for (size_t at = 0; at < SPK_COUNT(places); at++) {
        int32_t id = find_named(&tokenizer->vocabulary, json_object_get(places[at], name_key));
        if (id >= 0) {
            tokenizer->vocabulary.tokens[id].flags |= SPK_TOKEN_ADDED | SPK_TOKEN_CONTROL;
            return id;
        }
    }
    const json_t *ids = find_ids(files, id_key);
    return spk_tokenizer_checked_id(tokenizer,
                                    id_of(json_is_array(ids) ? json_array_get(ids, 0) : ids));
}

static void read_roles(spk_tokenizer *tokenizer, json_t *const *files) {
    spk_vocabulary_facts *facts = &tokenizer->facts;
    facts->bos = find_role(tokenizer, files, "bos_token", "bos_token_id");
    facts->eos = find_role(tokenizer, files, "eos_token", "eos_token_id");
    /* The post-processor overrules add_bos_token, as in transformers and llama.cpp's converter. */
    const json_t *processor = json_object_get(files[TOKENIZER], "post_processor");
    int32_t leading = find_leading_token(tokenizer, processor);
    facts->bos = facts->bos < 0 ? leading : facts->bos;
    facts->adds_bos = json_is_object(processor)
                          ? leading == facts->bos
                          : spk_json_get_flag(files[TOKENIZER_CONFIG], "add_bos_token", false);
    const json_t *ends = find_ids(files, "eos_token_id");
    spk_tokenizer_mark_end(tokenizer, id_of(ends));
    for (size_t at = 0; at < json_array_size(ends); at++) {
        spk_tokenizer_mark_end(tokenizer, id_of(json_array_get(ends, at)));
    }
}

static spk_status read_bpe(spk_vocabulary *vocabulary, const json_t *model, spk_error *error) {
    vocabulary->byte_fallback = json_is_true(json_object_get(model, "byte_fallback"));
    vocabulary->fuses_unknown = json_is_true(json_object_get(model, "fuse_unk"));
    vocabulary->prefers_whole_words = json_is_true(json_object_get(model, "ignore_merges"));
    return read_merges(vocabulary, json_object_get(model, "merges"), error);
}

static spk_status read_wordpiece(spk_vocabulary *vocabulary, const json_t *model,
                                 spk_error *error) {
    const char *prefix = spk_json_get_text(model, "continuing_subword_prefix", "##");
    double longest = spk_json_get_number(model, "max_input_chars_per_word", SPK_LONGEST_WORD);
    vocabulary->model = SPK_MODEL_WORDPIECE;
    vocabulary->longest_word = longest > 0 ? (size_t)SPK_MIN(longest, 1e9) : 0;
    vocabulary->prefixes[0] = "";
    vocabulary->prefixes[1] = spk_arena_text(&vocabulary->arena, prefix, strlen(prefix));
    return vocabulary->prefixes[1] ? SPK_OK : spk_fail_memory(error, "the vocabulary");
}

static spk_status read_unigram(spk_vocabulary *vocabulary, const json_t *model, spk_error *error) {
    if (json_is_true(json_object_get(model, "byte_fallback"))) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "Unigram with \"byte_fallback\" is not supported. Use another model.");
    }
    SPK_TRY(spk_vocabulary_use_scores(vocabulary, error));
    const json_t *listed = json_object_get(model, "vocab");
    for (size_t id = 0; id < json_array_size(listed); id++) {
        vocabulary->scores[id] = spk_json_number(json_array_get(json_array_get(listed, id), 1));
    }
    int64_t unknown = id_of(json_object_get(model, "unk_id"));
    vocabulary->unknown = unknown >= 0 && unknown < vocabulary->size ? (int32_t)unknown : -1;
    return SPK_OK;
}

static spk_status read_all(spk_tokenizer *tokenizer, json_t *const *files, spk_error *error) {
    spk_vocabulary *vocabulary = &tokenizer->vocabulary;
    const json_t *model = json_object_get(files[TOKENIZER], "model");
    SPK_TRY(check_version(files[TOKENIZER], error));
    spk_word_model kind = SPK_MODEL_BPE;
    SPK_TRY(find_model(model, &kind, error));
    SPK_TRY(kind == SPK_MODEL_BPE ? check_affixes(model, error) : SPK_OK);
    SPK_TRY(spk_tokenizer_read_pipeline(tokenizer, files[TOKENIZER], error));
    SPK_TRY(read_tokens(vocabulary, files, error));
    vocabulary->unknown = find_named(vocabulary, json_object_get(model, "unk_token"));
    SPK_TRY(kind == SPK_MODEL_BPE         ? read_bpe(vocabulary, model, error)
            : kind == SPK_MODEL_WORDPIECE ? read_wordpiece(vocabulary, model, error)
                                          : read_unigram(vocabulary, model, error));
    read_roles(tokenizer, files);
    const spk_vocabulary_facts *facts = &tokenizer->facts;
    spk_tokenizer_set_frames(tokenizer, facts->adds_bos ? facts->bos : -1, -1, SPK_FRAME_PLAIN);
    spk_tokenizer_read_frames(tokenizer, json_object_get(files[TOKENIZER], "post_processor"));
    return SPK_OK;
}

static spk_status read_file(const char *folder, int file, json_t **root, spk_error *error) {
    spk_bytes path = {0};
    spk_bytes_format(&path, "%s/%s", folder, FILE_NAMES[file]);
    spk_status status = spk_bytes_check(&path, "a path", error);
    if (status == SPK_OK && spk_file_exists(path.data)) {
        status = spk_json_read(path.data, FILE_LIMIT, root, error);
    } else if (status == SPK_OK && file == TOKENIZER) {
        status =
            spk_fail(error, SPK_ERROR_IO,
                     "%s has no tokenizer.json. Fetch it with the model, or write it with "
                     "transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder).",
                     folder);
    }
    spk_bytes_free(&path);
    return status;
}

spk_status spk_tokenizer_from_folder(const char *folder, const spk_reporter *reporter,
                                     spk_tokenizer **tokenizer, spk_error *error) {
    (void)reporter; /* a folder describes its tokenizer in full, so nothing is ever assumed */
    json_t *files[FILE_COUNT] = {0};
    spk_status status = spk_tokenizer_create(tokenizer, error);
    for (int file = 0; file < FILE_COUNT && status == SPK_OK; file++) {
        status = read_file(folder, file, &files[file], error);
    }
    bool parsed = status == SPK_OK;
    status = parsed ? read_all(*tokenizer, files, error) : status;
    status = spk_tokenizer_finish(tokenizer, status, error);
    if (parsed && status != SPK_OK) {
        spk_error_prefix(error, "%s/%s: ", folder, FILE_NAMES[TOKENIZER]);
    }
    for (int file = 0; file < FILE_COUNT; file++) {
        json_decref(files[file]);
    }
#ifdef __GLIBC__
    /* The parsed file was a million small blocks, which the heap would otherwise keep. */
    malloc_trim(0);
#endif
    return status;
}
