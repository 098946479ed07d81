/* What a family of models gives the core: a reader of its hyperparameters, and its graph. */
#ifndef SPK_CORE_FAMILY_H
#define SPK_CORE_FAMILY_H

#include "core/graph/builder.h"

typedef struct spk_family {
    const char *architectures; /* GGUF's general.architecture, with spaces between */
    const char *model_types;   /* config.json's, in the same order */
    size_t size;               /* of its hyperparameters */
    /* Fills those, which are zeroed. The shape is known but for its vocabulary. No tensor is. */
    void (*read)(spk_config *config, spk_model *model, void *hyperparameters);
    /* From the embedding to the head. */
    void (*build)(spk_builder *builder, const void *hyperparameters);
    /* The layer inside its MTP block; NULL if the family has none. */
    spk_operand (*build_mtp_layer)(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x);
    /* If that layer has hyper-connections, what the block has in place of a final norm. It is
     * then given all the streams. */
    spk_operand (*build_mtp_mixer)(spk_builder *builder, const void *hyperparameters,
                                   spk_operand x);
    /* These two are for a drafter that reads a target's hidden states. Its checkpoints have the
     * model type of their layers, so it tells them by their config.json. `build` is the network
     * that takes the target's states in, and the second one goes on from there. */
    bool (*is_drafter)(const json_t *root);
    void (*build_second)(spk_builder *builder, const void *hyperparameters);
    bool is_encoder;      /* it gives hidden states or scores, and no logits */
    bool norms_less_one;  /* checkpoints store a norm's weight less one */
    bool tied_by_default; /* a checkpoint that does not say has no head but its embedding */
} spk_family;

#endif
