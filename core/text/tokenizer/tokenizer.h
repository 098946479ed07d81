/* Text to token ids and back. A tokenizer never changes once made, so threads may share it. */
#ifndef SPK_CORE_TOKENIZER_H
#define SPK_CORE_TOKENIZER_H

#include "core/files/metadata.h"
#include "loader/base/report.h"

typedef struct spk_tokenizer spk_tokenizer;

/* From a GGUF file's tokenizer.* keys. It keeps no pointer into them. */
spk_status spk_tokenizer_from_metadata(const spk_metadata *metadata, const spk_reporter *reporter,
                                       spk_tokenizer **tokenizer, spk_error *error);
/* From a checkpoint folder: tokenizer.json and the files beside it that name special tokens. */
spk_status spk_tokenizer_from_folder(const char *folder, const spk_reporter *reporter,
                                     spk_tokenizer **tokenizer, spk_error *error);
void spk_tokenizer_destroy(spk_tokenizer *tokenizer);

/* A growable list. A zeroed struct is empty; `free` the ids. */
typedef struct spk_token_list {
    int32_t *ids;
    size_t count;
    size_t capacity;
    size_t limit; /* unless 0, encoding gives up with SPK_ERROR_CONTEXT once the list is longer */
} spk_token_list;

spk_status spk_token_list_append(spk_token_list *list, const int32_t *ids, size_t count,
                                 spk_error *error);
spk_status spk_token_list_check_limit(const spk_token_list *list, spk_error *error);

/* Bytes start..end-1 of a text. */
typedef struct spk_span {
    size_t start;
    size_t end;
} spk_span;

/* Appends the ids of these exact bytes, with no BOS. Control strings become their tokens, unless
 * they touch one of the `literal` spans, which ascend: that is what users wrote, and stays text. */
spk_status spk_tokenizer_encode(const spk_tokenizer *tokenizer, const char *text, size_t length,
                                const spk_span *literal, size_t literal_count,
                                spk_token_list *tokens, spk_error *error);

/* The one token that a text encodes to; -1 if it takes another number. */
spk_status spk_tokenizer_find(const spk_tokenizer *tokenizer, const char *text, int32_t *id,
                              spk_error *error);

/* What a byte of a text may be marked as. */
enum {
    SPK_TEXT_LITERAL = 1, /* users wrote it, so no control token may touch it */
    SPK_TEXT_FOREIGN = 2, /* a tool gave it; such a byte is also literal */
    SPK_TEXT_PLAIN = 4,   /* no added token at all may touch it */
};

/* The same, with a mark for each byte. */
spk_status spk_tokenizer_encode_marked(const spk_tokenizer *tokenizer, const char *text,
                                       const char *marks, size_t length, spk_token_list *tokens,
                                       spk_error *error);

/* The bytes that a token stands for, which need not be whole characters; a control token's are its
 * string. Empty for an id outside the vocabulary, as a padded output head can give. */
spk_string spk_tokenizer_piece(const spk_tokenizer *tokenizer, int32_t id);
/* A control token is not shown in a reply. */
bool spk_tokenizer_is_control(const spk_tokenizer *tokenizer, int32_t id);
/* True for every token that ends a reply: end of text, end of turn and the like. */
bool spk_tokenizer_is_end(const spk_tokenizer *tokenizer, int32_t id);

typedef struct spk_vocabulary_facts {
    uint32_t size;
    int32_t bos; /* -1 if there is none */
    int32_t eos;
    bool adds_bos; /* the model expects raw text to begin with BOS */
} spk_vocabulary_facts;

spk_vocabulary_facts spk_tokenizer_facts(const spk_tokenizer *tokenizer);

#define SPK_FIRST_TEXT (-2)
#define SPK_SECOND_TEXT (-3)

/* What an encoder expects around a text or a pair: token ids, and those two for the texts. */
typedef struct spk_text_frame {
    int32_t ids[16];
    uint32_t count;
    uint32_t first_segment; /* so many of them have the token type 0, and the others 1 */
} spk_text_frame;

/* NULL if the files give one that is too long. */
const spk_text_frame *spk_tokenizer_frame(const spk_tokenizer *tokenizer, bool pair);

#endif
