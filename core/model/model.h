/* A model: its files, its family and its hyperparameters. Its weights are found as its graph is
 * built, and none has been read. core/families/families.h opens one. */
#ifndef SPK_CORE_MODEL_H
#define SPK_CORE_MODEL_H

#include "core/model/pooling.h"
#include "core/model/rope.h"
#include "core/model/source.h"
#include "core/model/tower.h"
#include "core/model/weight_set.h"

#define SPK_MAX_LAYERS 512U
#define SPK_MAX_CONTEXT (1U << 24)

/* What every family has. */
typedef struct spk_shape {
    uint32_t layers;
    uint32_t blocks; /* those, and the MTP blocks that a GGUF file numbers after them */
    uint32_t width;
    uint32_t streams;    /* of that width, in the residual */
    uint32_t vocabulary; /* rows of the embedding table */
    uint32_t context;    /* as trained */
    double epsilon;
    bool tied; /* the head is the embedding table, even if the file also holds a copy */
} spk_shape;

/* What the engine needs to know before it builds a network, as the model's own graph shows it. */
typedef struct spk_traits {
    bool recurrent;
    bool experts;
    bool compressed; /* its KV cache is, and has only one type */
    /* The matrix that most of its work is like: an MLP's input, or that of a token's experts. */
    uint32_t typical_type;
    uint32_t typical_rows;
    uint64_t step_bytes;         /* of the matrices that one token is multiplied with, */
    uint64_t head_bytes;         /* and the head's part of that */
    uint32_t window;             /* the widest of its sliding layers; 0 if it has none */
    bool joined[SPK_MAX_LAYERS]; /* it shares a cache with earlier layers, so no cut precedes it */
} spk_traits;

#define SPK_MAX_TAPS 16U

/* The layers whose inputs a drafter reads, side by side. */
typedef struct spk_taps {
    uint32_t count;
    uint32_t layers[SPK_MAX_TAPS];
} spk_taps;

/* Of a drafter that is no model by itself, but reads a target's hidden states. */
typedef struct spk_draft_traits {
    struct spk_model *target; /* NULL for any other model */
    uint32_t target_width;    /* 0 if its files do not say */
    spk_taps taps;
    const int32_t *head_ids; /* the token of each row of a reduced head; or NULL */
    uint32_t head_rows;
    uint32_t block; /* a token and the masks that it fills in at once; 0 if it drafts one by one */
    uint32_t mask;
    /* A selector scores a token after another by their rows of the two codebooks. */
    uint32_t selector_rank; /* 0 without one */
    uint32_t selector_candidates;
    const spk_weight *codebooks[2]; /* of the token before, and of the candidate */
} spk_draft_traits;

typedef struct spk_model {
    spk_source source;
    spk_source mtp;       /* a file that has only the MTP block; otherwise closed */
    spk_source projector; /* an mmproj file, which has the tower; otherwise closed */
    spk_tower tower;
    const struct spk_family *family;
    const char *architecture; /* by its name in GGUF */
    void *hyperparameters;    /* the family's own */
    spk_shape shape;
    spk_traits traits;
    spk_pooling pooling;
    spk_taps taps; /* those of its drafter */
    spk_draft_traits draft;
    spk_scheme scheme; /* a checkpoint's */
    spk_rope_override rope;
    bool has_mtp;
    bool headers_only; /* as it was opened */
    bool for_gpus;     /* likewise */
    spk_mix mix;       /* what float matrices become as they are read */
    size_t quantized;  /* how many that has changed */
    spk_weight_set weights;
} spk_model;

/* The floats of its tower's results that are kept for pictures that may come again. */
static inline size_t spk_tower_resting_states(const spk_model *model) {
    return 4 * (size_t)model->tower.picture_tokens * model->shape.width;
}

#endif
