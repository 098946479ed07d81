/* A model's format of fill-in-the-middle is known by the tokens that its vocabulary has. */
#include "core/text/chat/infill.h"

#include "loader/base/array.h"
#include "loader/base/slice.h"
#include "loader/base/words.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

typedef struct infill_format {
    const char *frame[3]; /* before the first text, between the two, and after them */
    bool suffix_first;
    const char *ends;
} infill_format;

static const infill_format formats[] = {
    /* Qwen, and CodeGemma */
    {{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},
     .ends = "<|fim_pad|> <|file_sep|> <|repo_name|> <|file_separator|> <|endoftext|>"},
    /* StarCoder's, which Granite has too */
    {{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
     .ends = "<fim_pad> <file_sep> <|endoftext|>"},
    /* DeepSeek Coder */
    {{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"}, .ends = "<|EOT|>"},
    /* Codestral */
    {{"[SUFFIX]", "[PREFIX]", ""}, .suffix_first = true, .ends = ""},
};

static spk_status add_ends(const spk_tokenizer *tokenizer, const char *words, spk_token_list *ends,
                           spk_error *error) {
    for (spk_word word; spk_words_next(&words, &word);) {
        int32_t id = -1;
        SPK_TRY(spk_tokenizer_find(tokenizer, word.text, &id, error));
        SPK_TRY(spk_token_list_append(ends, &id, id >= 0, error));
    }
    return SPK_OK;
}

/* The format's own tokens are not always control tokens, so they are kept text by name. */
static void add_text(const infill_format *format, spk_string own, spk_bytes *text,
                     spk_bytes *marks) {
    spk_slice rest = {own.data, own.data + own.length};
    spk_bytes_append(text, own.data, own.length);
    for (; rest.start < rest.end; rest.start++) {
        bool spells = false;
        for (size_t i = 0; i < SPK_COUNT(format->frame) && *format->frame[i]; i++) {
            spells |= *rest.start == *format->frame[i] && spk_slice_begins(rest, format->frame[i]);
        }
        spk_bytes_append(marks, &(char){SPK_TEXT_LITERAL | (spells ? SPK_TEXT_PLAIN : 0)}, 1);
    }
}

static spk_status encode(const spk_tokenizer *tokenizer, const infill_format *format,
                         const spk_string texts[3], spk_token_list *tokens, spk_error *error) {
    spk_vocabulary_facts facts = spk_tokenizer_facts(tokenizer);
    SPK_TRY(spk_token_list_append(tokens, &facts.bos, facts.adds_bos && facts.bos >= 0, error));
    spk_bytes text = {0};
    spk_bytes marks = {0};
    for (size_t i = 0; i < SPK_COUNT(format->frame); i++) {
        spk_bytes_append_text(&text, format->frame[i]);
        while (marks.length < text.length && !marks.failed) {
            spk_bytes_append(&marks, "", 1);
        }
        add_text(format, texts[i], &text, &marks);
    }
    spk_status status = text.failed || marks.failed
                            ? spk_fail_memory(error, "a prompt")
                            : spk_tokenizer_encode_marked(tokenizer, text.data, marks.data,
                                                          text.length, tokens, error);
    spk_bytes_free(&text);
    spk_bytes_free(&marks);
    return status;
}

spk_status spk_infill_encode(const spk_tokenizer *tokenizer, spk_string prefix, spk_string suffix,
                             spk_token_list *tokens, spk_token_list *ends, spk_error *error) {
    for (const infill_format *format = formats; format < formats + SPK_COUNT(formats); format++) {
        int32_t first = -1;
        SPK_TRY(spk_tokenizer_find(tokenizer, format->frame[0], &first, error));
        if (first >= 0) {
            spk_string texts[] = {format->suffix_first ? suffix : prefix,
                                  format->suffix_first ? prefix : suffix,
                                  {"", 0}};
            SPK_TRY(add_ends(tokenizer, format->ends, ends, error));
            return encode(tokenizer, format, texts, tokens, error);
        }
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "suffix needs a model with tokens for fill-in-the-middle, such as "
                    "<|fim_prefix|>, and this one has none. Leave suffix out.");
}
