/* How a model that embeds or reranks turns a text's hidden states into its result. */
#ifndef SPK_CORE_POOLING_H
#define SPK_CORE_POOLING_H

#include "core/model/source.h"

/* As GGUF numbers them. */
typedef enum spk_pooling_kind {
    SPK_POOLING_NONE, /* the model generates */
    SPK_POOLING_MEAN,
    SPK_POOLING_CLS,
    SPK_POOLING_LAST,
    SPK_POOLING_RANK, /* a classifier scores a query and a document */
} spk_pooling_kind;

typedef struct spk_pooling {
    spk_pooling_kind kind;
    bool is_encoder;       /* its attention goes both ways, so a text cannot be cut into chunks */
    bool normalizes;       /* a vector has the length 1 */
    bool gives_logit;      /* a score is not made a probability */
    bool lowercases;       /* before its tokenizer */
    uint32_t usual_tokens; /* the longest text that its makers give it; or 0 */
    const char *prompt;    /* goes before each text */
    bool yes_is_first;     /* of a classifier's two labels */
    int32_t answers[2];    /* the tokens "no" and "yes", where the head is the classifier */
} spk_pooling;

/* From sentence-transformers' files or GGUF's keys. The name of a kind, unless NULL, stands over
 * theirs. `is_encoder` is set before. */
spk_status spk_pooling_read(spk_source *source, const char *asked, spk_pooling *pooling,
                            spk_error *error);

static inline bool spk_pooling_takes_first(const spk_pooling *pooling) {
    return pooling->kind == SPK_POOLING_CLS ||
           (pooling->kind == SPK_POOLING_RANK && pooling->is_encoder);
}

#endif
