/* A checkpoint says how it pools in sentence-transformers' files: modules.json lists the steps
 * after the model, and each step has a folder. */
#include "core/model/pooling.h"

#include "core/model/config.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define FILE_LIMIT ((size_t)64 << 20)

static const struct {
    const char *name; /* in the settings */
    const char *mode; /* in sentence-transformers, */
    const char *flag; /* and in its earlier versions */
} kinds[] = {
    [SPK_POOLING_NONE] = {"none", "", ""},
    [SPK_POOLING_MEAN] = {"mean", "mean", "pooling_mode_mean_tokens"},
    [SPK_POOLING_CLS] = {"cls", "cls", "pooling_mode_cls_token"},
    [SPK_POOLING_LAST] = {"last", "lasttoken", "pooling_mode_lasttoken"},
    [SPK_POOLING_RANK] = {"rank", "", ""},
};

enum {
    CONFIG,
    MODULES,
    LIMITS,
    OPTIONS,
    TOKENIZER,
    POOLING,
    FILES
};

/* Leaves it NULL if there is no such file. */
static spk_status read_file(const spk_source *source, const char *folder, const char *name,
                            json_t **root, spk_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", spk_bytes_text(&source->path), folder, name);
    if (!spk_file_exists(path)) {
        return SPK_OK;
    }
    spk_bytes text = {0};
    json_error_t fault;
    spk_status status = spk_file_read_text(path, FILE_LIMIT, &text, error);
    if (status == SPK_OK) {
        status = spk_json_parse(spk_bytes_text(&text), text.length, 0, root, &fault, error);
    }
    spk_bytes_free(&text);
    return status != SPK_OK || *root
               ? status
               : spk_fail(error, SPK_ERROR_FORMAT, "%s, line %d: %s. Fetch the model again.", name,
                          fault.line, fault.text);
}

/* NONE unless it has just one mode, of those that we know. */
static spk_pooling_kind kind_of_module(json_t *module) {
    size_t modes = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(module, key, value) {
        modes += strncmp(key, "pooling_mode_", strlen("pooling_mode_")) == 0 && json_is_true(value);
    }
    const char *mode = spk_json_get_text(module, "pooling_mode", NULL);
    for (spk_pooling_kind kind = SPK_POOLING_MEAN; kind <= SPK_POOLING_LAST; kind++) {
        if (mode ? strcmp(mode, kinds[kind].mode) == 0
                 : modes == 1 && spk_json_get_flag(module, kinds[kind].flag, false)) {
            return kind;
        }
    }
    return SPK_POOLING_NONE;
}

static spk_status read_modules(const spk_source *source, json_t **files, bool is_asked,
                               spk_pooling *pooling, spk_error *error) {
    pooling->normalizes = !files[MODULES];
    for (size_t i = 0; i < json_array_size(files[MODULES]); i++) {
        const json_t *module = json_array_get(files[MODULES], i);
        const char *type = spk_json_get_text(module, "type", "");
        const char *folder = spk_json_get_text(module, "path", "");
        if (spk_text_ends_with(type, ".Normalize")) {
            pooling->normalizes = true;
        } else if (spk_text_ends_with(type, ".LogitScore")) {
            pooling->kind = SPK_POOLING_RANK;
        } else if (spk_text_ends_with(type, ".Pooling") && !files[POOLING] &&
                   !strstr(folder, "..")) {
            SPK_TRY(read_file(source, folder, "config.json", &files[POOLING], error));
            if (!(pooling->kind = kind_of_module(files[POOLING])) && !is_asked) {
                return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                                "%.100s/config.json is missing, or pools by another way than the "
                                "mean, the first token or the last. Fetch it, or give --pooling.",
                                folder);
            }
        } else if (!spk_text_ends_with(type, ".Transformer")) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "modules.json has the module \"%.100s\", which is not supported. Use "
                            "another model.",
                            type);
        }
    }
    return SPK_OK;
}

static const char *find_activation(json_t *const *files) {
    const char *name = spk_json_get_text(files[CONFIG], "sbert_ce_default_activation_function", "");
    name = spk_json_get_text(json_object_get(files[CONFIG], "sentence_transformers"),
                             "activation_fn", name);
    return spk_json_get_text(files[OPTIONS], "activation_fn", name);
}

static spk_status read_folder(spk_source *source, json_t **files, bool is_asked,
                              spk_pooling *pooling, spk_error *error) {
    static const char *const names[POOLING] = {
        "config.json", "modules.json", "sentence_bert_config.json",
        "config_sentence_transformers.json", "tokenizer_config.json"};
    for (size_t i = 0; i <= MODULES; i++) {
        SPK_TRY(read_file(source, ".", names[i], &files[i], error));
    }
    SPK_TRY(read_modules(source, files, is_asked, pooling, error));
    const char *class =
        json_string_value(json_array_get(json_object_get(files[CONFIG], "architectures"), 0));
    if (class && spk_text_ends_with(class, "ForSequenceClassification") && !pooling->kind) {
        pooling->kind = SPK_POOLING_RANK;
    }
    for (size_t i = LIMITS; (pooling->kind || pooling->is_encoder || is_asked) && i < POOLING;
         i++) {
        SPK_TRY(read_file(source, ".", names[i], &files[i], error));
    }
    pooling->gives_logit = spk_text_ends_with(find_activation(files), "Identity");
    pooling->lowercases = spk_json_get_flag(files[LIMITS], "do_lower_case", false);
    double usual = spk_json_get_number(files[TOKENIZER], "model_max_length", 0);
    pooling->usual_tokens =
        spk_count_of(spk_json_get_number(files[LIMITS], "max_seq_length", usual));
    const char *prompt =
        spk_json_get_text(json_object_get(files[OPTIONS], "prompts"),
                          spk_json_get_text(files[OPTIONS], "default_prompt_name", ""), "");
    if (*prompt && !spk_json_get_flag(files[POOLING], "include_prompt", true)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the model leaves its prompt out of its pooling, which is not supported. "
                        "Use another model.");
    }
    pooling->prompt = spk_arena_format(&source->archive.arena, "%s", prompt);
    return pooling->prompt ? SPK_OK : spk_fail_memory(error, "the model's description");
}

static spk_status read_gguf(const spk_source *source, spk_pooling *pooling, spk_error *error) {
    const char *architecture = spk_metadata_text(&source->metadata, "general.architecture", "");
    char key[128];
    snprintf(key, sizeof key, "%.64s.pooling_type", architecture);
    int64_t kind = spk_metadata_integer(&source->metadata, key, SPK_POOLING_NONE);
    if (kind > SPK_POOLING_RANK) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "its %s is not supported. Use the model's checkpoint.", key);
    }
    bool classifies = false;
    for (size_t i = 0; i < source->archive.tensor_count; i++) {
        classifies |= strncmp(source->archive.tensors[i].name, "cls.", strlen("cls.")) == 0;
    }
    snprintf(key, sizeof key, "%.64s.classifier.output_labels", architecture);
    const spk_metadata_entry *labels =
        spk_metadata_find(&source->metadata, key, SPK_METADATA_STRING);
    pooling->yes_is_first = labels && labels->count > 0 && !strcmp(labels->strings[0].data, "yes");
    pooling->kind = classifies ? SPK_POOLING_RANK : (spk_pooling_kind)SPK_MAX(kind, 0);
    pooling->normalizes = true;
    pooling->prompt = "";
    return SPK_OK;
}

static spk_status choose(const char *asked, spk_pooling *pooling, spk_error *error) {
    spk_pooling_kind own = pooling->kind == SPK_POOLING_NONE && pooling->is_encoder
                               ? SPK_POOLING_MEAN /* as in sentence-transformers */
                               : pooling->kind;
    spk_pooling_kind kind = own;
    for (size_t i = 0; asked && i < SPK_COUNT(kinds); i++) {
        kind = strcmp(asked, kinds[i].name) == 0 ? (spk_pooling_kind)i : kind;
    }
    pooling->kind = kind;
    if (own && kind && (own == SPK_POOLING_RANK) != (kind == SPK_POOLING_RANK)) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "it is a model for %s. Use it for that.",
                        own == SPK_POOLING_RANK ? "reranking, and gives no vectors"
                                                : "embedding, and gives no scores");
    }
    if (kind == (pooling->is_encoder ? SPK_POOLING_NONE : SPK_POOLING_CLS)) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "%s. Give another --pooling.",
                        kind ? "its first token sees no other, so that cannot stand for a text"
                             : "it is an encoder, which cannot generate");
    }
    return SPK_OK;
}

spk_status spk_pooling_read(spk_source *source, const char *asked, spk_pooling *pooling,
                            spk_error *error) {
    if (asked && strcmp(asked, kinds[SPK_POOLING_NONE].name) == 0) {
        return choose(asked, pooling, error);
    }
    json_t *files[FILES] = {0};
    spk_status status = source->checkpoint ? read_folder(source, files, asked, pooling, error)
                                           : read_gguf(source, pooling, error);
    for (size_t i = 0; i < FILES; i++) {
        json_decref(files[i]);
    }
    return status == SPK_OK ? choose(asked, pooling, error) : status;
}
