/* Looks hyperparameters up in either kind of file, and notes which GGUF keys were asked for. */
#include "core/model/config.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Keys under the architecture's name that do not bear on the logits of text. With one position a
 * token, the sections of multimodal RoPE are plain RoPE. */
static const char *const harmless[] = {
    "vocab_size",
    "*_token_id",
    "vision.*",
    "audio.*",
    "mm.*",
    "*mrope_*",
    "pooling_type",
    "classifier.*",
    "tensor_data_layout",
    "rope.dimension_sections",
    "rope.section_order",
    "rope.scaling.finetuned",
};

/* Keys elsewhere that do. Publishers add many of their own there, which only describe the file. */
static const char *const harmful[] = {"prism.*", "adapter.*", "xielu.*", "diffusion.*",
                                      "*hadamard*"};

spk_config spk_config_of_gguf(const spk_metadata *metadata, spk_error *error) {
    spk_config config = {
        .metadata = metadata,
        .architecture = spk_metadata_text(metadata, "general.architecture", "(none is stated)"),
        .asked = calloc(metadata->count + 1, sizeof(bool)),
        .error = error};
    config.status = config.asked ? SPK_OK : spk_fail_memory(error, "the model's description");
    return config;
}

spk_config spk_config_of_json(const json_t *root, spk_error *error) {
    const json_t *inner = json_object_get(root, "text_config");
    inner = inner ? inner : json_object_get(root, "transformer_layer_config"); /* a drafter's */
    return (spk_config){.architecture = spk_json_get_text(root, "model_type", "(none is stated)"),
                        .root = root,
                        .text = json_is_object(inner) ? inner : root,
                        .error = error};
}

/* What follows the architecture's name in a key; NULL if it begins otherwise. */
static const char *own_part(const spk_config *config, const char *key) {
    size_t length = strlen(config->architecture);
    bool own = strncmp(key, config->architecture, length) == 0 && key[length] == '.';
    return own ? key + length + 1 : NULL;
}

static bool matches_any(const char *key, const char *const *patterns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(patterns[i], key, 0) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_numeric(const spk_metadata_entry *entry) {
    return entry->kind == SPK_METADATA_INTEGER || entry->kind == SPK_METADATA_NUMBER;
}

static double number_at(const spk_metadata_entry *entry, size_t index) {
    return entry->kind == SPK_METADATA_INTEGER ? (double)entry->integers[index]
                                               : entry->numbers[index];
}

/* Writers state 0 for a feature that a model does not have. */
static bool may_change_arithmetic(const spk_config *config, const spk_metadata_entry *entry) {
    const char *own = own_part(config, entry->key);
    if (!own) {
        return matches_any(entry->key, harmful, SPK_COUNT(harmful));
    }
    bool off = is_numeric(entry) && entry->count == 1 && number_at(entry, 0) == 0;
    return !off && !matches_any(own, harmless, SPK_COUNT(harmless));
}

spk_status spk_config_close(spk_config *config) {
    for (size_t i = 0; config->metadata && i < config->metadata->count; i++) {
        const spk_metadata_entry *entry = &config->metadata->entries[i];
        if (config->status == SPK_OK && !config->asked[i] && may_change_arithmetic(config, entry)) {
            config->status =
                spk_fail(config->error, SPK_ERROR_UNSUPPORTED,
                         "the key %.200s may change the model's arithmetic in a way that Sparkplug "
                         "does not implement. Use a file without it, or another model.",
                         entry->key);
        }
    }
    free(config->asked);
    config->asked = NULL;
    return config->status;
}

/* An entry of the wrong kind stays unasked, and so refuses the model. */
static const spk_metadata_entry *ask(spk_config *config, const char *name, bool numeric) {
    for (size_t i = 0; name && config->asked && i < config->metadata->count; i++) {
        const spk_metadata_entry *entry = &config->metadata->entries[i];
        const char *own = own_part(config, entry->key);
        if (own && strcmp(own, name) == 0 && entry->count > 0 &&
            (numeric ? is_numeric(entry) : entry->kind == SPK_METADATA_STRING)) {
            config->asked[i] = true;
            return entry;
        }
    }
    return NULL;
}

double spk_config_number(spk_config *config, spk_names names, double absent) {
    const spk_metadata_entry *entry = ask(config, names.gguf, true);
    if (!entry) {
        return names.checkpoint ? spk_json_get_number(config->text, names.checkpoint, absent)
                                : absent;
    }
    double greatest = number_at(entry, 0);
    for (size_t i = 1; i < entry->count; i++) {
        greatest = SPK_MAX(greatest, number_at(entry, i));
    }
    return greatest;
}

bool spk_config_flag(spk_config *config, spk_names names, bool absent) {
    if (config->root && names.checkpoint) {
        return spk_json_get_flag(config->text, names.checkpoint, absent);
    }
    return spk_config_number(config, names, absent) != 0;
}

const char *spk_config_text(spk_config *config, spk_names names, const char *absent) {
    const spk_metadata_entry *entry = ask(config, names.gguf, false);
    if (entry) {
        return entry->strings[0].data;
    }
    return names.checkpoint ? spk_json_get_text(config->text, names.checkpoint, absent) : absent;
}

uint32_t spk_count_of(double value) {
    return value >= 0 && value <= UINT32_MAX ? (uint32_t)value : UINT32_MAX;
}

uint32_t spk_config_count(spk_config *config, spk_names names, uint32_t absent) {
    return spk_count_of(spk_config_number(config, names, absent));
}

/* `transformers` pads the layers' numbers with zeros, so that they sort. */
static const json_t *layer_overrides(const spk_config *config, uint32_t layer) {
    const char *key = NULL;
    json_t *overrides = NULL;
    json_object_foreach(json_object_get(config->text, "per_layer_config"), key, overrides) {
        if (strtoul(key, NULL, 10) == layer) {
            return overrides;
        }
    }
    return NULL;
}

uint32_t spk_config_layer_count(spk_config *config, spk_names names, uint32_t layer,
                                uint32_t absent) {
    const spk_metadata_entry *entry = ask(config, names.gguf, true);
    if (entry && entry->count > 1) {
        return layer < entry->count ? spk_count_of(number_at(entry, layer)) : absent;
    }
    double common = spk_config_number(config, names, absent);
    return spk_count_of(names.checkpoint ? spk_json_get_number(layer_overrides(config, layer),
                                                               names.checkpoint, common)
                                         : common);
}

bool spk_config_layer_is(spk_config *config, spk_names kind, uint32_t layer, bool absent) {
    if (config->metadata) {
        const spk_metadata_entry *entry = ask(config, kind.gguf, true);
        return entry && layer < entry->count ? number_at(entry, layer) != 0 : absent;
    }
    const char *stated =
        json_string_value(json_array_get(json_object_get(config->text, "layer_types"), layer));
    bool is = stated ? strcmp(stated, kind.checkpoint) == 0 : absent;
    if (stated && !is && strcmp(stated, "full_attention") != 0 &&
        (!config->full_attention || strcmp(stated, config->full_attention) != 0)) {
        char feature[96];
        snprintf(feature, sizeof feature, "layers of the type \"%.60s\"", stated);
        spk_config_refuse(config, true, feature);
    }
    return is;
}

size_t spk_config_integers(spk_config *config, spk_names names, int64_t *values, size_t most) {
    const spk_metadata_entry *entry = ask(config, names.gguf, true);
    const json_t *stated =
        names.checkpoint ? json_object_get(config->text, names.checkpoint) : NULL;
    size_t count = entry ? entry->count : json_is_number(stated) ? 1 : json_array_size(stated);
    for (size_t i = 0; i < SPK_MIN(count, most); i++) {
        const json_t *item = json_is_array(stated) ? json_array_get(stated, i) : stated;
        bool whole = entry ? entry->kind == SPK_METADATA_INTEGER : json_is_integer(item);
        spk_config_require(config, whole, "description has something else in a list of integers");
        values[i] = entry && whole ? entry->integers[i] : json_integer_value(item);
    }
    return count;
}

uint32_t spk_config_limit(spk_config *config, const char *what, uint32_t value, uint32_t most) {
    if (value > 0 && value <= most) {
        return value;
    }
    if (config->status == SPK_OK) {
        config->status = spk_fail(config->error, SPK_ERROR_FORMAT,
                                  "the model's %s is %s: it must be from 1 to %u. Download or "
                                  "convert the model again.",
                                  what, value ? "out of range" : "missing", most);
    }
    return 1;
}

uint32_t spk_config_size(spk_config *config, const char *what, spk_names names, uint32_t most) {
    return spk_config_limit(config, what, spk_config_count(config, names, 0), most);
}

void spk_config_require(spk_config *config, bool holds, const char *fault) {
    if (!holds && config->status == SPK_OK) {
        config->status = spk_fail(config->error, SPK_ERROR_FORMAT,
                                  "the model's %s. Download or convert the model again.", fault);
    }
}

void spk_config_refuse(spk_config *config, bool present, const char *feature) {
    if (present && config->status == SPK_OK) {
        config->status = spk_fail(config->error, SPK_ERROR_UNSUPPORTED,
                                  "the model has %s, which is not supported. Use another file of "
                                  "it, or another model.",
                                  feature);
    }
}
