/* Finding a model's chat templates, and the special tokens that they name. */
#include "core/text/chat/sources.h"

#include "core/text/chat/named_templates.h"
#include "core/text/template/template.h"
#include "loader/base/array.h"
#include "loader/base/encoding.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define CONFIG_LIMIT ((size_t)64 << 20)

static const struct {
    const char *name;
    const char *key;
    const char *file;
} variants[SPK_CHAT_VARIANTS] = {
    {"default", "tokenizer.chat_template", "chat_template.jinja"},
    {"tool_use", "tokenizer.chat_template.tool_use", "additional_chat_templates/tool_use.jinja"},
};

static bool find_file(const char *folder, const char *name, char path[PATH_MAX]) {
    return folder && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
           spk_file_exists(path);
}

/* Leaves *root NULL if the folder has no such file. */
static spk_status read_config(const char *folder, const char *name, json_t **root,
                              spk_error *error) {
    char path[PATH_MAX];
    *root = NULL;
    return find_file(folder, name, path) ? spk_json_read(path, CONFIG_LIMIT, root, error) : SPK_OK;
}

/* "chat_template" is one template, a list of {name, template}, or an object by name. */
static void take_from_config(const json_t *config, spk_bytes texts[SPK_CHAT_VARIANTS]) {
    const json_t *entry = json_object_get(config, "chat_template");
    for (size_t variant = 0; variant < SPK_CHAT_VARIANTS; variant++) {
        const json_t *text = json_is_string(entry) && variant == SPK_CHAT_DEFAULT
                                 ? entry
                                 : json_object_get(entry, variants[variant].name);
        for (size_t index = 0; index < json_array_size(entry); index++) {
            const json_t *item = json_array_get(entry, index);
            const char *name = json_string_value(json_object_get(item, "name"));
            if (name && strcmp(name, variants[variant].name) == 0) {
                text = json_object_get(item, "template");
            }
        }
        if (texts[variant].length == 0) {
            spk_bytes_append(&texts[variant], json_string_value(text), json_string_length(text));
        }
    }
}

/* DeepSeek-V4's checkpoints have a Python program in place of a template. */
static spk_status write_for_model_type(const char *folder, spk_bytes *text, spk_error *error) {
    json_t *config = NULL;
    SPK_TRY(read_config(folder, "config.json", &config, error));
    bool known = strcmp(spk_json_get_text(config, "model_type", ""), "deepseek_v4") == 0;
    json_decref(config);
    return known ? spk_named_template_write("deepseek4", text, error) : SPK_OK;
}

static spk_status read_folder(const char *folder, spk_bytes texts[SPK_CHAT_VARIANTS],
                              spk_error *error) {
    static const char *const configs[] = {"tokenizer_config.json", "chat_template.json"};
    for (size_t variant = 0; variant < SPK_CHAT_VARIANTS; variant++) {
        char path[PATH_MAX];
        if (find_file(folder, variants[variant].file, path)) {
            SPK_TRY(spk_file_read_text(path, SPK_TEMPLATE_SOURCE_LIMIT, &texts[variant], error));
        }
    }
    for (size_t index = 0; index < SPK_COUNT(configs) && texts[SPK_CHAT_DEFAULT].length == 0;
         index++) {
        json_t *config = NULL;
        SPK_TRY(read_config(folder, configs[index], &config, error));
        take_from_config(config, texts);
        json_decref(config);
    }
    spk_bytes *usual = &texts[SPK_CHAT_DEFAULT];
    return usual->length ? SPK_OK : write_for_model_type(folder, usual, error);
}

/* A template, or a JSON file that has one, such as another model's tokenizer_config.json. */
static spk_status read_file(const char *path, spk_bytes texts[SPK_CHAT_VARIANTS],
                            spk_error *error) {
    const char *extension = strrchr(path, '.');
    if (extension && strcasecmp(extension, ".json") == 0) {
        json_t *config = NULL;
        SPK_TRY(spk_json_read(path, CONFIG_LIMIT, &config, error));
        take_from_config(config, texts);
        json_decref(config);
    } else {
        SPK_TRY(
            spk_file_read_text(path, SPK_TEMPLATE_SOURCE_LIMIT, &texts[SPK_CHAT_DEFAULT], error));
    }
    const spk_bytes *text = &texts[SPK_CHAT_DEFAULT];
    if (!text->failed && !strstr(spk_bytes_text(text), "{{")) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s holds no chat template. Give a Jinja file, or a .json file that has a "
                        "\"chat_template\".",
                        path);
    }
    return SPK_OK;
}

/* Text with no Jinja in it would be the same prompt for every conversation, so it is a name. */
static spk_status read_given(const spk_chat_source *source, spk_bytes *text, spk_error *error) {
    if (source->file) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "give --chat-template or --chat-template-file, and not both.");
    }
    if (!strstr(source->text, "{{")) {
        return spk_named_template_write(source->text, text, error);
    }
    spk_bytes_append_text(text, source->text);
    return SPK_OK;
}

spk_status spk_chat_read_templates(const spk_chat_source *source,
                                   spk_bytes texts[SPK_CHAT_VARIANTS], spk_error *error) {
    if (source->text) {
        SPK_TRY(read_given(source, &texts[SPK_CHAT_DEFAULT], error));
    } else if (source->file) {
        SPK_TRY(read_file(source->file, texts, error));
    } else if (source->metadata) {
        for (size_t variant = 0; variant < SPK_CHAT_VARIANTS; variant++) {
            spk_bytes_append_text(&texts[variant],
                                  spk_metadata_text(source->metadata, variants[variant].key, ""));
        }
    } else {
        SPK_TRY(read_folder(source->folder, texts, error));
    }
    for (size_t variant = 0; variant < SPK_CHAT_VARIANTS; variant++) {
        SPK_TRY(spk_bytes_check(&texts[variant], "a chat template", error));
    }
    return SPK_OK;
}

spk_status spk_chat_read_special_tokens(const spk_chat_source *source,
                                        const spk_tokenizer *tokenizer, json_t *variables,
                                        spk_error *error) {
    spk_vocabulary_facts facts = spk_tokenizer_facts(tokenizer);
    const struct {
        const char *name;
        const char *key;
        int64_t id;
    } tokens[] = {
        {"bos_token", NULL, facts.bos},
        {"eos_token", NULL, facts.eos},
        {"unk_token", "tokenizer.ggml.unknown_token_id", -1},
        {"pad_token", "tokenizer.ggml.padding_token_id", -1},
        {"sep_token", "tokenizer.ggml.seperator_token_id", -1}, /* GGUF's own spelling */
    };
    json_t *config = NULL;
    SPK_TRY(read_config(source->folder, "tokenizer_config.json", &config, error));
    int failed = 0;
    for (size_t index = 0; index < SPK_COUNT(tokens); index++) {
        const char *name = tokens[index].name;
        json_t *named = json_object_get(config, name);
        named = json_is_object(named) ? json_object_get(named, "content") : named;
        int64_t id = source->metadata && tokens[index].key
                         ? spk_metadata_integer(source->metadata, tokens[index].key, -1)
                         : tokens[index].id;
        if (json_is_string(named)) {
            failed |= json_object_set(variables, name, named);
        } else if (!json_is_null(named) && id >= 0 && id < facts.size) {
            spk_string piece = spk_tokenizer_piece(tokenizer, (int32_t)id);
            if (spk_utf8_valid_length(piece.data, piece.length) == piece.length) {
                failed |=
                    json_object_set_new(variables, name, json_stringn(piece.data, piece.length));
            }
        }
    }
    json_decref(config);
    return failed ? spk_fail_memory(error, "a chat template") : SPK_OK;
}
