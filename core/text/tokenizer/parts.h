/* What a tokenizer is made of, for the readers that fill one in. */
#ifndef SPK_CORE_TOKENIZER_PARTS_H
#define SPK_CORE_TOKENIZER_PARTS_H

#include "core/text/tokenizer/added.h"

#include <jansson.h>

#define SPK_GPT2_PATTERN                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

struct spk_tokenizer {
    spk_vocabulary vocabulary;
    spk_added_tokens added[2]; /* those found before the normalizer, and those found after */
    spk_steps normalizer;
    spk_steps splitter;
    spk_vocabulary_facts facts;
    spk_text_frame frames[2]; /* for one text, and for a pair */
};

spk_status spk_tokenizer_create(spk_tokenizer **tokenizer, spk_error *error);

/* Takes the status of the reading. On success, completes the tokenizer; on any failure, destroys
 * it and leaves NULL. */
spk_status spk_tokenizer_finish(spk_tokenizer **tokenizer, spk_status status, spk_error *error);

/* The id, or -1 if the vocabulary has no such token. */
int32_t spk_tokenizer_checked_id(const spk_tokenizer *tokenizer, int64_t id);
/* An id outside the vocabulary is passed over: no model can produce it. */
void spk_tokenizer_mark_end(spk_tokenizer *tokenizer, int64_t id);

/* Sets up the byte-level pipeline that GGUF's tokenizer.ggml.pre names. *composes says whether
 * the family's checkpoints normalize to NFC, which older GGUF files do not state. */
spk_status spk_tokenizer_use_family(spk_tokenizer *tokenizer, const char *name, bool *composes,
                                    spk_error *error);

/* Sets up the normalizer and the splitter from the root of a tokenizer.json. */
spk_status spk_tokenizer_read_pipeline(spk_tokenizer *tokenizer, const json_t *root,
                                       spk_error *error);

/* Frames (frames.c). */

typedef enum spk_frame_style {
    SPK_FRAME_PLAIN,
    SPK_FRAME_BERT,    /* the second text has the token type 1 */
    SPK_FRAME_ROBERTA, /* two closing tokens lie between the texts */
} spk_frame_style;

/* Either token may be -1. */
void spk_tokenizer_set_frames(spk_tokenizer *tokenizer, int32_t opening, int32_t closing,
                              spk_frame_style style);
/* From a tokenizer.json's post-processor. What that does not give stays as it is. */
void spk_tokenizer_read_frames(spk_tokenizer *tokenizer, const json_t *processor);

#endif
