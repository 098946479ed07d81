/* Cutting text into words. Each step hands its pieces to the next, and the last to the model. */
#include "core/text/tokenizer/pipeline.h"

#include "support/fail.h"

#include <string.h>

typedef struct stage {
    const spk_steps *steps;
    spk_workspace *workspace;
    spk_token_list *tokens;
    size_t index;
    spk_string text;
    bool first;
    spk_span held; /* of a split: the piece that the next stretch may yet join */
    bool held_matches;
} stage;

static spk_status run(stage *current, spk_error *error);

static spk_status pass_on(const stage *current, spk_string text, bool first, spk_error *error) {
    stage next = {.steps = current->steps,
                  .workspace = current->workspace,
                  .tokens = current->tokens,
                  .index = current->index + 1,
                  .text = text,
                  .first = first};
    return run(&next, error);
}

static spk_status release(const stage *current, spk_error *error) {
    spk_span held = current->held;
    spk_string piece = {current->text.data + held.start, held.end - held.start};
    return pass_on(current, piece, current->first && held.start == 0, error);
}

static bool joins(uint32_t rule, bool previous_matches, bool matches) {
    return (rule == SPK_SPLIT_CONTIGUOUS && previous_matches == matches) ||
           (rule == SPK_SPLIT_JOINS_PREVIOUS && !previous_matches && matches) ||
           (rule == SPK_SPLIT_JOINS_NEXT && previous_matches && !matches);
}

static spk_status split(void *context, spk_span stretch, spk_stretch_kind kind, spk_error *error) {
    stage *current = context;
    const spk_text_step *step = &current->steps->items[current->index];
    bool matches = kind != SPK_STRETCH_INVALID && (kind == SPK_STRETCH_MATCH) != step->inverted;
    if (!joins(step->option, current->held_matches, matches)) {
        SPK_TRY(release(current, error));
        current->held.start =
            matches && step->option == SPK_SPLIT_REMOVED ? stretch.end : stretch.start;
    }
    current->held.end = stretch.end;
    current->held_matches = matches;
    return SPK_OK;
}

static void mark_spaces(spk_string text, const char *mark, spk_bytes *out) {
    const char *end = text.data + text.length;
    const char *at = text.data;
    for (const char *space; (space = memchr(at, ' ', (size_t)(end - at))); at = space + 1) {
        spk_bytes_append(out, at, (size_t)(space - at));
        spk_bytes_append_text(out, mark);
    }
    spk_bytes_append(out, at, (size_t)(end - at));
}

static void spell_in_alphabet(spk_string text, spk_bytes *out) {
    uint8_t block[256];
    size_t length = 0;
    for (size_t at = 0; at < text.length; at++) {
        int32_t point = spk_alphabet_point((uint8_t)text.data[at]);
        if (point >= 0x80) {
            block[length++] = (uint8_t)(0xC0 | point >> 6);
            point = 0x80 | (point & 0x3F);
        }
        block[length++] = (uint8_t)point;
        if (length + 2 > sizeof block || at + 1 == text.length) {
            spk_bytes_append(out, block, length);
            length = 0;
        }
    }
}

static spk_status encode_word(spk_workspace *workspace, spk_string word, spk_token_list *tokens,
                              spk_error *error) {
    const spk_vocabulary *vocabulary = workspace->merger.vocabulary;
    switch (vocabulary->model) {
    case SPK_MODEL_WORDPIECE:
        return spk_wordpiece_encode(vocabulary, word, tokens, error);
    case SPK_MODEL_UNIGRAM:
        return spk_unigram_encode(vocabulary, &workspace->lattice, word, tokens, error);
    default:
        return spk_merger_encode(&workspace->merger, word, tokens, error);
    }
}

static spk_status run(stage *current, spk_error *error) {
    spk_workspace *workspace = current->workspace;
    spk_string text = current->text;
    if (text.length == 0) {
        return SPK_OK;
    }
    if (current->index == current->steps->count) {
        return encode_word(workspace, text, current->tokens, error);
    }
    const spk_text_step *step = &current->steps->items[current->index];
    if (step->kind == SPK_STEP_SPLIT) {
        SPK_TRY(spk_pattern_scan(step->pattern, &workspace->matcher, text, split, current, error));
        return release(current, error);
    }
    spk_bytes *out = &workspace->words[current->index];
    spk_bytes_truncate(out, 0);
    if (step->kind == SPK_STEP_ALPHABET) {
        if (current->index + 1 == current->steps->count) {
            SPK_TRY(spk_merger_check_limit(&workspace->merger, text, current->tokens, error));
        }
        spell_in_alphabet(text, out);
    } else if (step->kind == SPK_STEP_MARK_SPACES) {
        mark_spaces(text, step->text, out);
    } else {
        size_t length = strlen(step->text);
        bool present = text.length >= length && memcmp(text.data, step->text, length) == 0;
        spk_bytes_append(out, step->text,
                         present || (step->option && !current->first) ? 0 : length);
        spk_bytes_append(out, text.data, text.length);
    }
    SPK_TRY(spk_bytes_check(out, "the text's words", error));
    return pass_on(current, (spk_string){out->data, out->length}, current->first, error);
}

spk_status spk_split_and_merge(const spk_steps *splitter, spk_workspace *workspace, spk_string text,
                               bool first, spk_token_list *tokens, spk_error *error) {
    stage start = {
        .steps = splitter, .workspace = workspace, .tokens = tokens, .text = text, .first = first};
    return run(&start, error);
}
