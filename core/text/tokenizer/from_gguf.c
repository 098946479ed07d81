/* A tokenizer from a GGUF file's tokenizer.ggml.* keys. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define KEY(name) "tokenizer.ggml." name

/* Ids that a file need not state. */
#define BERT_UNKNOWN 100
#define BERT_CLS 101
#define ROBERTA_UNKNOWN 3

/* The values of tokenizer.ggml.token_type. */
enum {
    TYPE_NORMAL = 1,
    TYPE_UNKNOWN,
    TYPE_CONTROL,
    TYPE_USER_DEFINED,
    TYPE_UNUSED,
    TYPE_BYTE
};

static uint32_t flags_of_type(int64_t type) {
    switch (type) {
    case TYPE_UNKNOWN:
    case TYPE_CONTROL:
        return SPK_TOKEN_ADDED | SPK_TOKEN_CONTROL;
    case TYPE_USER_DEFINED:
        return SPK_TOKEN_ADDED;
    case TYPE_UNUSED:
        return 0;
    default:
        return SPK_TOKEN_LEARNED;
    }
}

static spk_status fail_missing(const char *key, spk_error *error) {
    return spk_fail(
        error, SPK_ERROR_FORMAT,
        "the tokenizer's %s is missing or incomplete. Fetch or convert the model again.", key);
}

static spk_status read_tokens(spk_vocabulary *vocabulary, const spk_metadata *metadata,
                              spk_error *error) {
    const spk_metadata_entry *tokens =
        spk_metadata_find(metadata, KEY("tokens"), SPK_METADATA_STRING);
    const spk_metadata_entry *types =
        spk_metadata_find(metadata, KEY("token_type"), SPK_METADATA_INTEGER);
    if (!tokens || (types && types->count != tokens->count)) {
        return fail_missing(tokens ? KEY("token_type") : KEY("tokens"), error);
    }
    SPK_TRY(spk_vocabulary_create(vocabulary, tokens->count, error));
    for (size_t id = 0; id < tokens->count; id++) {
        uint32_t flags = flags_of_type(types ? types->integers[id] : TYPE_NORMAL);
        SPK_TRY(spk_vocabulary_set(vocabulary, (int64_t)id, tokens->strings[id], flags, error));
    }
    return SPK_OK;
}

static int32_t read_id(const spk_tokenizer *tokenizer, const spk_metadata *metadata,
                       const char *key, int64_t absent) {
    return spk_tokenizer_checked_id(tokenizer, spk_metadata_integer(metadata, key, absent));
}

static spk_status read_normalizer(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                                  bool composes, spk_error *error) {
    if (spk_metadata_integer(metadata, KEY("normalizer.strip_accents"), false)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "%s is not supported. Use another model.",
                        KEY("normalizer.strip_accents"));
    }
    if (spk_metadata_integer(metadata, KEY("normalizer.nfc"), composes)) {
        spk_text_step step = {.kind = SPK_STEP_UNICODE, .option = UTF8PROC_COMPOSE};
        SPK_TRY(spk_steps_add(&tokenizer->normalizer, step, error));
    }
    if (spk_metadata_integer(metadata, KEY("normalizer.lowercase"), false)) {
        spk_text_step step = {.kind = SPK_STEP_LOWERCASE};
        SPK_TRY(spk_steps_add(&tokenizer->normalizer, step, error));
    }
    return SPK_OK;
}

static spk_status read_merges(spk_vocabulary *vocabulary, const spk_metadata *metadata,
                              spk_error *error) {
    const spk_metadata_entry *merges =
        spk_metadata_find(metadata, KEY("merges"), SPK_METADATA_STRING);
    if (!merges) {
        return fail_missing(KEY("merges"), error);
    }
    if (!spk_pair_map_reserve(&vocabulary->merges, merges->count)) {
        return spk_fail_memory(error, "the vocabulary's merges");
    }
    for (uint32_t rank = 0; rank < merges->count; rank++) {
        SPK_TRY(spk_vocabulary_add_merge_line(vocabulary, rank, merges->strings[rank], error));
    }
    return SPK_OK;
}

static spk_status read_byte_level(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                                  const spk_reporter *reporter, spk_error *error) {
    const char *family = spk_metadata_text(metadata, KEY("pre"), "default");
    if (strcmp(family, "default") == 0) {
        family = "gpt-2";
        spk_report(reporter, SPK_LOG_WARNING,
                   "The model does not name its pre-tokenizer (%s), so GPT-2's is used, and "
                   "replies may be worse for it. Convert the model again, or use its checkpoint "
                   "folder.",
                   KEY("pre"));
    }
    bool composes = false;
    SPK_TRY(spk_tokenizer_use_family(tokenizer, family, &composes, error));
    SPK_TRY(read_normalizer(tokenizer, metadata, composes, error));
    return read_merges(&tokenizer->vocabulary, metadata, error);
}

/* SentencePiece's spelling and byte tokens, with a ranked list of merges in place of scores. */
static spk_status read_gemma4(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                              spk_error *error) {
    /* These are special in the checkpoint. The converter demotes them so that llama.cpp shows them
     * to its reply parser, which would let a user's text or a tool's result spell them. */
    static const char *const CONTROLS[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                           "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                           "<|\"|>"};
    spk_vocabulary *vocabulary = &tokenizer->vocabulary;
    for (size_t at = 0; at < SPK_COUNT(CONTROLS); at++) {
        int32_t id = spk_vocabulary_find(vocabulary, CONTROLS[at], strlen(CONTROLS[at]));
        if (id >= 0) {
            vocabulary->tokens[id].flags = SPK_TOKEN_ADDED | SPK_TOKEN_CONTROL;
        }
    }
    vocabulary->byte_fallback = vocabulary->fuses_unknown = true;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), -1);
    SPK_TRY(read_normalizer(tokenizer, metadata, false, error));
    const char *scheme = spk_metadata_text(metadata, KEY("metaspace.prepend_scheme"), "never");
    SPK_TRY(spk_steps_add_metaspace(&tokenizer->splitter, scheme, error));
    return read_merges(vocabulary, metadata, error);
}

/* A whole number that falls as the score rises. */
static uint32_t rank_of_score(double score) {
    float value = score == 0 ? 0.0F : (float)score;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

static bool is_run_of_spaces(spk_string spelling) {
    size_t at = 0;
    while (strncmp(spelling.data + at, SPK_SPACE_MARK, strlen(SPK_SPACE_MARK)) == 0) {
        at += strlen(SPK_SPACE_MARK);
    }
    return at == spelling.length;
}

/* A file converted from a tokenizer.json has one score for all its tokens. SentencePiece numbers
 * tokens in the order of their scores, except that runs of spaces merge last. */
static void rank_by_id(spk_vocabulary *vocabulary) {
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        spk_vocabulary_entry *token = &vocabulary->tokens[id];
        token->rank = is_run_of_spaces(token->spelling) ? vocabulary->size : id;
    }
}

static spk_status read_scores(spk_vocabulary *vocabulary, const spk_metadata *metadata,
                              spk_error *error) {
    const spk_metadata_entry *numbers =
        spk_metadata_find(metadata, KEY("scores"), SPK_METADATA_NUMBER);
    const spk_metadata_entry *scores =
        numbers ? numbers : spk_metadata_find(metadata, KEY("scores"), SPK_METADATA_INTEGER);
    if (!scores || scores->count != vocabulary->size) {
        return fail_missing(KEY("scores"), error);
    }
    bool differ = false;
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        double score = numbers ? scores->numbers[id] : (double)scores->integers[id];
        vocabulary->tokens[id].rank = rank_of_score(score);
        differ |= vocabulary->tokens[id].rank != vocabulary->tokens[0].rank;
    }
    if (!differ) {
        rank_by_id(vocabulary);
    }
    return SPK_OK;
}

static spk_status read_sentencepiece(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                                     spk_error *error) {
    spk_vocabulary *vocabulary = &tokenizer->vocabulary;
    SPK_TRY(read_scores(vocabulary, metadata, error));
    vocabulary->merges_by_score = vocabulary->byte_fallback = vocabulary->fuses_unknown = true;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), 0);
    tokenizer->facts.adds_bos = true;
    SPK_TRY(read_normalizer(tokenizer, metadata, false, error));
    const char *scheme =
        spk_metadata_integer(metadata, KEY("add_space_prefix"), true)
            ? spk_metadata_text(metadata, KEY("metaspace.prepend_scheme"), "always")
            : "never";
    if (strcmp(scheme, "always") == 0) { /* as SentencePiece: even before a space */
        spk_text_step prepend = {.kind = SPK_STEP_PREPEND, .text = SPK_SPACE_MARK};
        SPK_TRY(spk_steps_add(&tokenizer->normalizer, prepend, error));
        scheme = "never";
    }
    return spk_steps_add_metaspace(&tokenizer->splitter, scheme, error);
}

/* The converter marks a word's first token, where the checkpoint marks its others. */
static spk_status read_wordpiece(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                                 spk_error *error) {
    spk_vocabulary *vocabulary = &tokenizer->vocabulary;
    vocabulary->model = SPK_MODEL_WORDPIECE;
    vocabulary->prefixes[0] = SPK_SPACE_MARK;
    vocabulary->prefixes[1] = "";
    vocabulary->longest_word = SPK_LONGEST_WORD;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), BERT_UNKNOWN);
    bool lowercases = spk_metadata_integer(metadata, KEY("normalizer.lowercase"), true);
    bool strips = spk_metadata_integer(metadata, KEY("normalizer.strip_accents"), lowercases);
    SPK_TRY(spk_steps_add_bert_normalizer(
        &tokenizer->normalizer, (spk_bert_normalizer){true, true, strips, lowercases}, error));
    return spk_steps_add_bert_splitter(&tokenizer->splitter, error);
}

static spk_status read_map(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                           spk_error *error) {
    const spk_metadata_entry *map =
        spk_metadata_find(metadata, KEY("precompiled_charsmap"), SPK_METADATA_INTEGER);
    if (!map || map->count == 0) {
        return SPK_OK;
    }
    uint8_t *bytes = malloc(map->count);
    if (!bytes) {
        return spk_fail_memory(error, "the tokenizer");
    }
    for (size_t at = 0; at < map->count; at++) {
        bytes[at] = (uint8_t)map->integers[at];
    }
    spk_status status = spk_steps_add_map(&tokenizer->normalizer, bytes, map->count, error);
    free(bytes);
    return status;
}

static spk_status read_unigram(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                               spk_error *error) {
    spk_vocabulary *vocabulary = &tokenizer->vocabulary;
    const spk_metadata_entry *scores =
        spk_metadata_find(metadata, KEY("scores"), SPK_METADATA_NUMBER);
    if (!scores || scores->count != vocabulary->size) {
        return fail_missing(KEY("scores"), error);
    }
    SPK_TRY(spk_vocabulary_use_scores(vocabulary, error));
    memcpy(vocabulary->scores, scores->numbers, scores->count * sizeof(double));
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), ROBERTA_UNKNOWN);
    SPK_TRY(read_map(tokenizer, metadata, error));
    spk_text_step split = {.kind = SPK_STEP_SPLIT, .option = SPK_SPLIT_REMOVED};
    if (spk_metadata_integer(metadata, KEY("remove_extra_whitespaces"), true)) {
        SPK_TRY(spk_steps_add_pattern(&tokenizer->splitter, split, "\\s+", true, error));
    }
    bool prefixed = spk_metadata_integer(metadata, KEY("add_space_prefix"), true);
    SPK_TRY(spk_steps_add_metaspace(&tokenizer->splitter, prefixed ? "always" : "never", error));
    split.option = SPK_SPLIT_JOINS_NEXT;
    return spk_steps_add_pattern(&tokenizer->splitter, split, SPK_SPACE_MARK, false, error);
}

/* BERT's [CLS] and [SEP], or XLM-RoBERTa's <s> and </s>. */
static spk_status read_encoder(spk_tokenizer *tokenizer, const spk_metadata *metadata, bool is_bert,
                               spk_error *error) {
    SPK_TRY(read_tokens(&tokenizer->vocabulary, metadata, error));
    SPK_TRY((is_bert ? read_wordpiece : read_unigram)(tokenizer, metadata, error));
    spk_vocabulary_facts *facts = &tokenizer->facts;
    facts->bos = read_id(tokenizer, metadata, KEY("cls_token_id"), is_bert ? BERT_CLS : 0);
    facts->bos = read_id(tokenizer, metadata, KEY("bos_token_id"), facts->bos);
    facts->eos = read_id(tokenizer, metadata, KEY("eos_token_id"), is_bert ? BERT_CLS + 1 : 2);
    facts->eos = read_id(tokenizer, metadata, KEY("seperator_token_id"), facts->eos);
    facts->adds_bos = true;
    spk_tokenizer_set_frames(tokenizer, facts->bos, facts->eos,
                             is_bert ? SPK_FRAME_BERT : SPK_FRAME_ROBERTA);
    return SPK_OK;
}

/* Converters sometimes leave such a token typed as normal, though templates spell it out. */
static int32_t read_control_id(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                               const char *key, int64_t absent) {
    int32_t id = read_id(tokenizer, metadata, key, absent);
    spk_vocabulary_entry *token = id >= 0 ? &tokenizer->vocabulary.tokens[id] : NULL;
    if (token && token->spelling.length > 2 && strchr("<[", token->spelling.data[0])) {
        token->flags |= SPK_TOKEN_ADDED | SPK_TOKEN_CONTROL;
    }
    return id;
}

static spk_status read_all(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                           const spk_reporter *reporter, spk_error *error) {
    const char *model = spk_metadata_text(metadata, KEY("model"), NULL);
    if (!model) {
        return fail_missing(KEY("model"), error);
    }
    if (strcmp(model, "bert") == 0 || strcmp(model, "t5") == 0) {
        return read_encoder(tokenizer, metadata, strcmp(model, "bert") == 0, error);
    }
    /* Ollama's files of Gemma 4 say "llama", and tell the truth only in the pre-tokenizer. */
    bool gemma4 = strcmp(model, "gemma4") == 0 ||
                  strcmp(spk_metadata_text(metadata, KEY("pre"), ""), "gemma4") == 0;
    bool sentencepiece = !gemma4 && strcmp(model, "llama") == 0;
    if (!sentencepiece && !gemma4 && strcmp(model, "gpt2") != 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the tokenizer \"%.60s\" is not supported. Use a model with byte-level BPE "
                        "(\"gpt2\"), SentencePiece (\"llama\"), \"gemma4\", WordPiece "
                        "(\"bert\") or Unigram (\"t5\").",
                        model);
    }
    SPK_TRY(read_tokens(&tokenizer->vocabulary, metadata, error));
    SPK_TRY(sentencepiece ? read_sentencepiece(tokenizer, metadata, error)
            : gemma4      ? read_gemma4(tokenizer, metadata, error)
                          : read_byte_level(tokenizer, metadata, reporter, error));
    spk_vocabulary_facts *facts = &tokenizer->facts;
    facts->bos = read_control_id(tokenizer, metadata, KEY("bos_token_id"), sentencepiece ? 1 : -1);
    facts->eos = read_control_id(tokenizer, metadata, KEY("eos_token_id"), sentencepiece ? 2 : -1);
    /* Gemma 4 needs its BOS, though its first conversions say otherwise. */
    facts->adds_bos =
        gemma4 || spk_metadata_integer(metadata, KEY("add_bos_token"), facts->adds_bos) != 0;
    spk_tokenizer_mark_end(tokenizer,
                           read_control_id(tokenizer, metadata, KEY("eot_token_id"), -1));
    spk_tokenizer_mark_end(tokenizer,
                           read_control_id(tokenizer, metadata, KEY("eom_token_id"), -1));
    bool adds_eos = spk_metadata_integer(metadata, KEY("add_eos_token"), false);
    spk_tokenizer_set_frames(tokenizer, facts->adds_bos ? facts->bos : -1,
                             adds_eos ? facts->eos : -1, SPK_FRAME_PLAIN);
    return SPK_OK;
}

spk_status spk_tokenizer_from_metadata(const spk_metadata *metadata, const spk_reporter *reporter,
                                       spk_tokenizer **tokenizer, spk_error *error) {
    SPK_TRY(spk_tokenizer_create(tokenizer, error));
    return spk_tokenizer_finish(tokenizer, read_all(*tokenizer, metadata, reporter, error), error);
}
