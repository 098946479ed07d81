/* How an engine drafts. */
#ifndef SPK_CORE_SPECULATION_H
#define SPK_CORE_SPECULATION_H

#include "core/generate/history.h"
#include "core/generate/selector.h"
#include "core/generate/tuner.h"
#include "core/graph/network.h"

typedef enum spk_draft_source {
    SPK_DRAFT_NONE,
    SPK_DRAFT_NGRAM,
    SPK_DRAFT_MTP,
    SPK_DRAFT_MODEL,
    SPK_DRAFT_EAGLE3,
    SPK_DRAFT_DFLASH,
    SPK_DRAFT_DFLASH2,
} spk_draft_source;

/* The rows of the drafter's head that it drafts among. */
typedef struct spk_draft_head {
    spk_head_rows rows; /* none without a network */
    int32_t *ids;       /* the token of each, if it is trimmed */
    uint32_t lowest;    /* then it has so many of the lowest ids, and the control tokens */
    /* Above 0, the whole head is at hand too. It is the share of a target's step that trimming
     * saves a draft. */
    double saving;
} spk_draft_head;

typedef struct spk_speculation {
    spk_draft_source source;
    uint32_t most; /* drafts in a step */
    bool adaptive;
    bool unasked;     /* no setting asks for drafts, so they get only memory that is spare */
    bool looks_up;    /* as its source, or beside that */
    spk_model *model; /* --draft-model, unless that is an MTP block */
    spk_draft_head head;
    spk_selector selector;
    spk_history history;
    spk_tuner tuner;
} spk_speculation;

/* As speculation.source has it; NULL for none. */
const char *spk_draft_source_name(spk_draft_source source);
void spk_speculation_free(spk_speculation *speculation);

#endif
