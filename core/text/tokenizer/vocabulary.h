/* The tokens of a model, and the rules by which two of them merge. */
#ifndef SPK_CORE_VOCABULARY_H
#define SPK_CORE_VOCABULARY_H

#include "core/text/tokenizer/character.h"
#include "core/text/tokenizer/pair_map.h"
#include "core/text/tokenizer/tokenizer.h"

#define SPK_VOCABULARY_LIMIT (1 << 22)
#define SPK_LONGEST_WORD 100 /* WordPiece's usual limit, in characters */

enum {
    SPK_TOKEN_LEARNED = 1 << 0, /* BPE may produce it */
    SPK_TOKEN_ADDED = 1 << 1,   /* found in the text before BPE runs */
    SPK_TOKEN_CONTROL = 1 << 2,
    SPK_TOKEN_END = 1 << 3,
    /* How an added token is found: */
    SPK_TOKEN_NORMALIZED = 1 << 4, /* after the normalizer, not before */
    SPK_TOKEN_STRIPS_LEFT = 1 << 5,
    SPK_TOKEN_STRIPS_RIGHT = 1 << 6,
    SPK_TOKEN_WHOLE_WORD = 1 << 7,
};

typedef struct spk_vocabulary_entry {
    spk_string spelling; /* as the file has it */
    spk_string piece;    /* the bytes that it stands for */
    uint32_t flags;
    uint32_t rank; /* with merges_by_score: the lowest merges first */
} spk_vocabulary_entry;

typedef enum spk_word_model {
    SPK_MODEL_BPE,
    SPK_MODEL_WORDPIECE,
    SPK_MODEL_UNIGRAM,
} spk_word_model;

typedef struct spk_vocabulary {
    spk_word_model model;
    spk_arena arena;
    spk_vocabulary_entry *tokens;
    uint32_t size;
    uint32_t *index; /* a hash table of id + 1, by spelling */
    size_t index_mask;
    spk_pair_map merges;
    int32_t character_ids[SPK_ALPHABET_END]; /* spares a search for the commonest characters */
    int32_t byte_ids[256];                   /* <0x00> and so on; -1 without byte_fallback */
    int32_t unknown;                         /* -1 if there is none */
    bool byte_fallback;
    bool fuses_unknown;
    bool prefers_whole_words; /* a word that is a token is not merged up from its characters */
    bool merges_by_score;     /* SentencePiece: any two neighbours that spell a token may merge */
    size_t longest;           /* bytes of a learned token */
    const char *prefixes[2];  /* WordPiece: those of a word's first token, and of its others */
    size_t longest_word;      /* WordPiece: in characters; a longer one is unknown */
    double *scores;           /* Unigram: each token's log-probability */
    double least_score;
} spk_vocabulary;

/* Makes room for ids below `size`, in a zeroed struct. */
spk_status spk_vocabulary_create(spk_vocabulary *vocabulary, size_t size, spk_error *error);
void spk_vocabulary_free(spk_vocabulary *vocabulary);

spk_status spk_vocabulary_set(spk_vocabulary *vocabulary, int64_t id, spk_string spelling,
                              uint32_t flags, spk_error *error);
/* The id with this spelling, or -1. */
int32_t spk_vocabulary_find(const spk_vocabulary *vocabulary, const char *text, size_t length);
int32_t spk_vocabulary_find_joined(const spk_vocabulary *vocabulary, spk_string head,
                                   spk_string tail);

/* A control token never comes of a word, so that text which only spells one stays text. */
static inline bool spk_vocabulary_may_produce(const spk_vocabulary *vocabulary, int32_t id) {
    return id >= 0 && (vocabulary->tokens[id].flags & (SPK_TOKEN_LEARNED | SPK_TOKEN_CONTROL)) ==
                          SPK_TOKEN_LEARNED;
}

/* Makes it Unigram, with room for the scores. */
spk_status spk_vocabulary_use_scores(spk_vocabulary *vocabulary, spk_error *error);

/* Merges come after the tokens; those of lower rank apply first. */
spk_status spk_vocabulary_add_merge(spk_vocabulary *vocabulary, uint32_t rank, spk_string left,
                                    spk_string right, spk_error *error);
/* The same, written as "left right". */
spk_status spk_vocabulary_add_merge_line(spk_vocabulary *vocabulary, uint32_t rank, spk_string line,
                                         spk_error *error);

/* Works out the pieces and the tables, once all tokens are set. */
spk_status spk_vocabulary_finish(spk_vocabulary *vocabulary, bool byte_level, spk_error *error);

#endif
