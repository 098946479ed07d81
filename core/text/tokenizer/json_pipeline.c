/* The normalizer and the pre-tokenizer of a tokenizer.json, as lists of steps. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *type;
    spk_text_step step;
} PLAIN_NORMALIZERS[] = {
    {"NFC", {.kind = SPK_STEP_UNICODE, .option = UTF8PROC_COMPOSE}},
    {"NFD", {.kind = SPK_STEP_UNICODE, .option = UTF8PROC_DECOMPOSE}},
    {"NFKC", {.kind = SPK_STEP_UNICODE, .option = UTF8PROC_COMPOSE | UTF8PROC_COMPAT}},
    {"NFKD", {.kind = SPK_STEP_UNICODE, .option = UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}},
    {"Lowercase", {.kind = SPK_STEP_LOWERCASE}},
};

static const char *const RULE_NAMES[] = {
    [SPK_SPLIT_ISOLATED] = "Isolated",
    [SPK_SPLIT_REMOVED] = "Removed",
    [SPK_SPLIT_JOINS_PREVIOUS] = "MergedWithPrevious",
    [SPK_SPLIT_JOINS_NEXT] = "MergedWithNext",
    [SPK_SPLIT_CONTIGUOUS] = "Contiguous",
};

static bool is_type(const json_t *node, const char *type) {
    return strcmp(spk_json_get_text(node, "type", ""), type) == 0;
}

static spk_status fail_field(const json_t *node, const char *key, spk_error *error) {
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "the step \"%s\" has no usable \"%s\". Fetch the model again.",
                    spk_json_get_text(node, "type", ""), key);
}

static spk_status fail_type(const json_t *node, const char *role, spk_error *error) {
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "the %s \"%.60s\" is not supported. Use a GGUF file of the model, or another "
                    "model.",
                    role, spk_json_get_text(node, "type", ""));
}

static spk_status read_text(const json_t *node, const char *key, spk_text_step *step,
                            spk_error *error) {
    const char *text = spk_json_get_text(node, key, NULL);
    if (!text || strlen(text) >= sizeof step->text) {
        return fail_field(node, key, error);
    }
    memcpy(step->text, text, strlen(text) + 1);
    return SPK_OK;
}

static spk_status read_rule(const json_t *node, spk_text_step *step, spk_error *error) {
    for (step->option = 0; step->option < SPK_COUNT(RULE_NAMES); step->option++) {
        if (strcmp(spk_json_get_text(node, "behavior", "Isolated"), RULE_NAMES[step->option]) ==
            0) {
            return SPK_OK;
        }
    }
    return fail_field(node, "behavior", error);
}

static spk_status add_with_pattern(spk_steps *steps, spk_text_step step, const json_t *node,
                                   spk_error *error) {
    const json_t *pattern = json_object_get(node, "pattern");
    const json_t *expression = json_object_get(pattern, "Regex");
    const json_t *source = expression ? expression : json_object_get(pattern, "String");
    spk_pattern_syntax syntax = expression ? SPK_SYNTAX_ONIGURUMA : SPK_SYNTAX_LITERAL;
    if (json_is_object(expression)) { /* version 2.0 */
        const char *name = spk_json_get_text(expression, "syntax", "fancy_regex");
        syntax = strcmp(name, "fancy_regex") == 0 ? SPK_SYNTAX_RUST : SPK_SYNTAX_ONIGURUMA;
        bool known = syntax == SPK_SYNTAX_RUST || strcmp(name, "oniguruma") == 0;
        source = known ? json_object_get(expression, "pattern") : NULL;
    }
    if (!json_is_string(source)) {
        return fail_field(node, "pattern", error);
    }
    spk_string text = {json_string_value(source), json_string_length(source)};
    SPK_TRY(spk_pattern_compile(text, syntax, &step.pattern, error));
    return spk_steps_add(steps, step, error);
}

static spk_status read_precompiled(spk_steps *steps, const json_t *node, spk_error *error) {
    const char *key = "precompiled_charsmap";
    const char *text = spk_json_get_text(node, key, "");
    size_t length = strlen(text);
    if (length == 0) {
        return json_object_get(node, key) ? SPK_OK : fail_field(node, key, error);
    }
    uint8_t *bytes = malloc(length);
    if (!bytes) {
        return spk_fail_memory(error, "the tokenizer");
    }
    int count = EVP_DecodeBlock(bytes, (const uint8_t *)text, (int)length);
    spk_status status = count < 0 ? fail_field(node, key, error)
                                  : spk_steps_add_map(steps, bytes, (size_t)count, error);
    free(bytes);
    return status;
}

static spk_status read_bert_normalizer(spk_steps *steps, const json_t *node, spk_error *error) {
    bool lowercases = spk_json_get_flag(node, "lowercase", true);
    spk_bert_normalizer options = {spk_json_get_flag(node, "clean_text", true),
                                   spk_json_get_flag(node, "handle_chinese_chars", true),
                                   spk_json_get_flag(node, "strip_accents", lowercases),
                                   lowercases};
    return spk_steps_add_bert_normalizer(steps, options, error);
}

static spk_status read_normalizer(spk_steps *steps, const json_t *node, spk_error *error) {
    for (size_t at = 0; at < SPK_COUNT(PLAIN_NORMALIZERS); at++) {
        if (is_type(node, PLAIN_NORMALIZERS[at].type)) {
            return spk_steps_add(steps, PLAIN_NORMALIZERS[at].step, error);
        }
    }
    if (is_type(node, "Precompiled")) {
        return read_precompiled(steps, node, error);
    }
    if (is_type(node, "BertNormalizer")) {
        return read_bert_normalizer(steps, node, error);
    }
    if (is_type(node, "Prepend")) {
        spk_text_step step = {.kind = SPK_STEP_PREPEND};
        SPK_TRY(read_text(node, "prepend", &step, error));
        return spk_steps_add(steps, step, error);
    }
    if (is_type(node, "Replace")) {
        spk_text_step step = {.kind = SPK_STEP_REPLACE};
        SPK_TRY(read_text(node, "content", &step, error));
        return add_with_pattern(steps, step, node, error);
    }
    if (!is_type(node, "Strip")) {
        return fail_type(node, "normalizer", error);
    }
    if (spk_json_get_flag(node, "strip_left", true)) {
        SPK_TRY(spk_steps_add(steps, (spk_text_step){.kind = SPK_STEP_STRIP_LEFT}, error));
    }
    if (spk_json_get_flag(node, "strip_right", true)) {
        SPK_TRY(spk_steps_add(steps, (spk_text_step){.kind = SPK_STEP_STRIP_RIGHT}, error));
    }
    return SPK_OK;
}

static spk_status read_byte_level(spk_steps *steps, const json_t *node, spk_error *error) {
    if (spk_json_get_flag(node, "add_prefix_space", true)) {
        SPK_TRY(spk_steps_add(steps, (spk_text_step){.kind = SPK_STEP_PREFIX, .text = " "}, error));
    }
    if (spk_json_get_flag(node, "use_regex", true)) {
        spk_text_step split = {.kind = SPK_STEP_SPLIT};
        SPK_TRY(spk_steps_add_pattern(steps, split, SPK_GPT2_PATTERN, true, error));
    }
    return spk_steps_add(steps, (spk_text_step){.kind = SPK_STEP_ALPHABET}, error);
}

static spk_status mark_spaces(spk_steps *steps, const json_t *node, const char *scheme,
                              spk_error *error) {
    if (strcmp(spk_json_get_text(node, "replacement", ""), SPK_SPACE_MARK) != 0) {
        return fail_field(node, "replacement", error);
    }
    return spk_steps_add_metaspace(steps, scheme, error);
}

static spk_status read_metaspace(spk_steps *steps, const json_t *node, spk_error *error) {
    const char *scheme = spk_json_get_flag(node, "add_prefix_space", true)
                             ? spk_json_get_text(node, "prepend_scheme", "always")
                             : "never";
    SPK_TRY(mark_spaces(steps, node, scheme, error));
    if (!spk_json_get_flag(node, "split", true)) {
        return SPK_OK;
    }
    spk_text_step step = {.kind = SPK_STEP_SPLIT, .option = SPK_SPLIT_JOINS_NEXT};
    return spk_steps_add_pattern(steps, step, SPK_SPACE_MARK, false, error);
}

/* In version 2.0, what rewrites each stretch of text between added tokens before it is split. */
static spk_status read_piece_normalizer(spk_steps *steps, const json_t *node, spk_error *error) {
    if (is_type(node, "PrefixSpace")) {
        return spk_steps_add(steps, (spk_text_step){.kind = SPK_STEP_PREFIX, .text = " "}, error);
    }
    if (!is_type(node, "Metaspace")) {
        return fail_type(node, "piece normalizer", error);
    }
    if (strcmp(spk_json_get_text(node, "whitespace_match", "only_space"), "only_space") != 0) {
        return fail_field(node, "whitespace_match", error);
    }
    return mark_spaces(steps, node, spk_json_get_text(node, "prepend", "always"), error);
}

static spk_status read_pre_tokenizer(spk_steps *steps, const json_t *node, spk_error *error) {
    spk_text_step split = {.kind = SPK_STEP_SPLIT,
                           .inverted = spk_json_get_flag(node, "invert", false)};
    SPK_TRY(read_rule(node, &split, error));
    if (is_type(node, "ByteLevel")) {
        return read_byte_level(steps, node, error);
    }
    if (is_type(node, "Metaspace")) {
        return read_metaspace(steps, node, error);
    }
    if (is_type(node, "Split")) {
        return add_with_pattern(steps, split, node, error);
    }
    if (is_type(node, "Punctuation")) {
        return spk_steps_add_pattern(steps, split, SPK_PUNCTUATION, true, error);
    }
    if (is_type(node, "BertPreTokenizer")) {
        return spk_steps_add_bert_splitter(steps, error);
    }
    if (is_type(node, "Digits")) {
        const char *digits =
            spk_json_get_flag(node, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
        return spk_steps_add_pattern(steps, split, digits, true, error);
    }
    if (is_type(node, "WhitespaceSplit")) {
        split.option = SPK_SPLIT_REMOVED;
        return spk_steps_add_pattern(steps, split, "\\s+", true, error);
    }
    return fail_type(node, "pre-tokenizer", error);
}

typedef spk_status step_reader(spk_steps *steps, const json_t *node, spk_error *error);

/* The JSON parser bounds the depth. */
static spk_status read_steps(spk_steps *steps, const json_t *node, const char *list_key,
                             step_reader *read_one, spk_error *error) {
    if (!node || json_is_null(node)) {
        return SPK_OK;
    }
    if (!is_type(node, "Sequence")) {
        return read_one(steps, node, error);
    }
    const json_t *list = json_object_get(node, list_key);
    if (!json_is_array(list)) {
        return fail_field(node, list_key, error);
    }
    for (size_t at = 0; at < json_array_size(list); at++) {
        SPK_TRY(read_steps(steps, json_array_get(list, at), list_key, read_one, error));
    }
    return SPK_OK;
}

spk_status spk_tokenizer_read_pipeline(spk_tokenizer *tokenizer, const json_t *root,
                                       spk_error *error) {
    SPK_TRY(read_steps(&tokenizer->normalizer, json_object_get(root, "normalizer"), "normalizers",
                       read_normalizer, error));
    SPK_TRY(read_steps(&tokenizer->splitter, json_object_get(root, "piece_normalizer"),
                       "piece_normalizers", read_piece_normalizer, error));
    SPK_TRY(read_steps(&tokenizer->splitter, json_object_get(root, "pre_tokenizer"),
                       "pretokenizers", read_pre_tokenizer, error));
    if (spk_json_get_flag(json_object_get(root, "model"), "byte_level", false)) {
        spk_text_step alphabet = {.kind = SPK_STEP_ALPHABET};
        SPK_TRY(spk_steps_add(&tokenizer->splitter, alphabet, error));
    }
    size_t alphabets = 0;
    for (size_t at = 0; at < tokenizer->splitter.count; at++) {
        alphabets += tokenizer->splitter.items[at].kind == SPK_STEP_ALPHABET;
    }
    if (alphabets > 1) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the pre-tokenizer has \"ByteLevel\" more than once, so its tokens cannot "
                        "be read back. Use another model.");
    }
    return SPK_OK;
}
