/* A tokenizer from a GGUF file's tokenizer.ggml.* keys. */
#include "core/text/tokenizer/parts.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

#define KEY(name) "tokenizer.ggml." name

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
    SPK_TRY(spk_tokenizer_use_family(tokenizer, family, error));
    const spk_metadata_entry *merges =
        spk_metadata_find(metadata, KEY("merges"), SPK_METADATA_STRING);
    if (!merges) {
        return fail_missing(KEY("merges"), error);
    }
    if (!spk_pair_map_reserve(&tokenizer->vocabulary.merges, merges->count)) {
        return spk_fail_memory(error, "the vocabulary's merges");
    }
    for (size_t rank = 0; rank < merges->count; rank++) {
        SPK_TRY(spk_vocabulary_add_merge_line(&tokenizer->vocabulary, (uint32_t)rank,
                                              merges->strings[rank], error));
    }
    return SPK_OK;
}

/* A whole number that falls as the score rises. */
static uint32_t rank_of_score(double score) {
    float value = score == 0 ? 0.0F : (float)score;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

static int32_t read_id(const spk_tokenizer *tokenizer, const spk_metadata *metadata,
                       const char *key, int64_t absent) {
    return spk_tokenizer_checked_id(tokenizer, spk_metadata_integer(metadata, key, absent));
}

static spk_status read_sentencepiece(spk_tokenizer *tokenizer, const spk_metadata *metadata,
                                     spk_error *error) {
    spk_vocabulary *vocabulary = &tokenizer->vocabulary;
    const spk_metadata_entry *scores =
        spk_metadata_find(metadata, KEY("scores"), SPK_METADATA_NUMBER);
    if (!scores || scores->count != vocabulary->size) {
        return fail_missing(KEY("scores"), error);
    }
    for (uint32_t id = 0; id < vocabulary->size; id++) {
        vocabulary->tokens[id].rank = rank_of_score(scores->numbers[id]);
    }
    vocabulary->merges_by_score = vocabulary->byte_fallback = vocabulary->fuses_unknown = true;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), 0);
    tokenizer->facts.adds_bos = true;
    if (spk_metadata_integer(metadata, KEY("add_space_prefix"), true)) {
        spk_text_step prepend = {.kind = SPK_STEP_PREPEND, .text = SPK_SPACE_MARK};
        SPK_TRY(spk_steps_add(&tokenizer->normalizer, prepend, error));
    }
    spk_text_step mark = {.kind = SPK_STEP_MARK_SPACES, .text = SPK_SPACE_MARK};
    return spk_steps_add(&tokenizer->splitter, mark, error);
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
    bool sentencepiece = strcmp(model, "llama") == 0;
    if (!sentencepiece && strcmp(model, "gpt2") != 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the tokenizer \"%.60s\" is not supported. Use a model with byte-level BPE "
                        "(\"gpt2\") or SentencePiece (\"llama\").",
                        model);
    }
    SPK_TRY(read_tokens(&tokenizer->vocabulary, metadata, error));
    SPK_TRY(sentencepiece ? read_sentencepiece(tokenizer, metadata, error)
                          : read_byte_level(tokenizer, metadata, reporter, error));
    spk_vocabulary_facts *facts = &tokenizer->facts;
    facts->bos = read_control_id(tokenizer, metadata, KEY("bos_token_id"), sentencepiece ? 1 : -1);
    facts->eos = read_control_id(tokenizer, metadata, KEY("eos_token_id"), sentencepiece ? 2 : -1);
    facts->adds_bos = spk_metadata_integer(metadata, KEY("add_bos_token"), facts->adds_bos) != 0;
    spk_tokenizer_mark_end(tokenizer,
                           read_control_id(tokenizer, metadata, KEY("eot_token_id"), -1));
    spk_tokenizer_mark_end(tokenizer,
                           read_control_id(tokenizer, metadata, KEY("eom_token_id"), -1));
    return SPK_OK;
}

spk_status spk_tokenizer_from_metadata(const spk_metadata *metadata, const spk_reporter *reporter,
                                       spk_tokenizer **tokenizer, spk_error *error) {
    SPK_TRY(spk_tokenizer_create(tokenizer, error));
    return spk_tokenizer_finish(tokenizer, read_all(*tokenizer, metadata, reporter, error), error);
}
