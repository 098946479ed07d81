/* Lists of steps, and the room in which they run. */
#include "core/text/tokenizer/pipeline.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

spk_status spk_steps_add(spk_steps *steps, spk_text_step step, spk_error *error) {
    if (steps->count == SPK_STEP_LIMIT) {
        pcre2_code_free(step.pattern);
        free(step.map);
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the tokenizer has more than %d steps in a row. Is the file damaged?",
                        SPK_STEP_LIMIT);
    }
    steps->items[steps->count++] = step;
    return SPK_OK;
}

spk_status spk_steps_add_pattern(spk_steps *steps, spk_text_step step, const char *source,
                                 bool is_expression, spk_error *error) {
    spk_string text = {source, strlen(source)};
    SPK_TRY(spk_pattern_compile(text, is_expression ? SPK_SYNTAX_ONIGURUMA : SPK_SYNTAX_LITERAL,
                                &step.pattern, error));
    return spk_steps_add(steps, step, error);
}

spk_status spk_steps_add_metaspace(spk_steps *steps, const char *scheme, spk_error *error) {
    spk_text_step step = {.kind = SPK_STEP_MARK_SPACES, .text = SPK_SPACE_MARK};
    SPK_TRY(spk_steps_add(steps, step, error));
    if (strcmp(scheme, "never") == 0) {
        return SPK_OK;
    }
    step.kind = SPK_STEP_PREFIX;
    step.option = strcmp(scheme, "first") == 0;
    if (!step.option && strcmp(scheme, "always") != 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the tokenizer's prepend scheme \"%.60s\" is not supported. Use another "
                        "model.",
                        scheme);
    }
    return spk_steps_add(steps, step, error);
}

spk_status spk_steps_add_map(spk_steps *steps, const uint8_t *bytes, size_t length,
                             spk_error *error) {
    spk_text_step step = {.kind = SPK_STEP_MAP};
    SPK_TRY(spk_character_map_create(bytes, length, &step.map, error));
    return spk_steps_add(steps, step, error);
}

#define IDEOGRAPH                                                                                  \
    "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}"              \
    "\\x{2A700}-\\x{2B81F}\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]"

spk_status spk_steps_add_bert_normalizer(spk_steps *steps, spk_bert_normalizer options,
                                         spk_error *error) {
    spk_text_step removal = {.kind = SPK_STEP_REPLACE};
    spk_text_step space = {.kind = SPK_STEP_REPLACE, .text = " "};
    if (options.cleans) {
        const char *controls = "(?![\\t\\n\\r])[\\p{Cc}\\p{Cf}\\p{Co}\\x{FFFD}]";
        SPK_TRY(spk_steps_add_pattern(steps, removal, controls, true, error));
        SPK_TRY(spk_steps_add_pattern(steps, space, "(?! )\\s", true, error));
    }
    removal.spares_ascii = space.spares_ascii = true;
    if (options.parts_chinese) {
        const char *edges = "(?=" IDEOGRAPH ")|(?<=" IDEOGRAPH ")";
        SPK_TRY(spk_steps_add_pattern(steps, space, edges, true, error));
    }
    if (options.strips_accents) {
        spk_text_step apart = {
            .kind = SPK_STEP_UNICODE, .option = UTF8PROC_DECOMPOSE, .spares_ascii = true};
        SPK_TRY(spk_steps_add(steps, apart, error));
        SPK_TRY(spk_steps_add_pattern(steps, removal, "\\p{Mn}", true, error));
    }
    return options.lowercases
               ? spk_steps_add(steps, (spk_text_step){.kind = SPK_STEP_LOWERCASE}, error)
               : SPK_OK;
}

spk_status spk_steps_add_bert_splitter(spk_steps *steps, spk_error *error) {
    spk_text_step split = {.kind = SPK_STEP_SPLIT, .option = SPK_SPLIT_REMOVED};
    SPK_TRY(spk_steps_add_pattern(steps, split, "\\s+", true, error));
    split.option = SPK_SPLIT_ISOLATED;
    return spk_steps_add_pattern(steps, split, SPK_PUNCTUATION, true, error);
}

void spk_steps_free(spk_steps *steps) {
    for (size_t at = 0; at < steps->count; at++) {
        pcre2_code_free(steps->items[at].pattern);
        free(steps->items[at].map);
    }
}

void spk_workspace_free(spk_workspace *workspace) {
    spk_matcher_free(&workspace->matcher);
    spk_merger_free(&workspace->merger);
    for (size_t at = 0; at < SPK_COUNT(workspace->drafts); at++) {
        spk_bytes_free(&workspace->drafts[at].data);
        spk_bytes_free(&workspace->drafts[at].marks);
    }
    for (size_t at = 0; at < SPK_STEP_LIMIT; at++) {
        spk_bytes_free(&workspace->words[at]);
    }
    free(workspace->lattice.cuts);
    free(workspace->points);
}
