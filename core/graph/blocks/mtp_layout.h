/* Where each kind of file keeps an MTP block, and what it calls the block's tensors. */
#ifndef SPK_CORE_MTP_LAYOUT_H
#define SPK_CORE_MTP_LAYOUT_H

#include "core/model/binder.h"

/* NULL for one that the layout never has. */
typedef struct spk_mtp_names {
    const char *embedding;
    const char *token_norm;
    const char *hidden_norm;
    const char *joint;      /* the matrix for the token and the hidden state together, */
    const char *token_half; /* or its two halves, where there are several streams */
    const char *hidden_half;
    const char *norm;
    const char *head;
} spk_mtp_names;

typedef struct spk_mtp_layout {
    const spk_mtp_names *names;
    const char *prefix;
    const char *suffix; /* unless NULL, the count of the model's layers and then this follow it */
    bool is_in_model;   /* the prefix follows that of the model's own layers */
    const char *layer_prefix; /* of the family's layer; NULL if that is named as one more of them */
    const char *layer_norm;   /* the block's last norm, if it lies where the family's layer ends */
} spk_mtp_layout;

/* NULL if the model's files have no block. */
const spk_mtp_layout *spk_mtp_layout_of(const spk_model *model);
/* From here on, the binder's names are the block's own. */
void spk_mtp_enter(spk_binder *binder, const spk_mtp_layout *layout);

/* A layout is for one kind of file, so its name serves as either. */
static inline spk_names spk_mtp_name(const char *name) {
    return SPK_NAMES(name, name);
}

#endif
