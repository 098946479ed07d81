/* MiniMax-M2: attention whose query and key norms span all heads, and experts that are chosen by
 * sigmoid scores. */
#include "core/families/families.h"

static void read_minimax_m2(spk_config *config, spk_model *model, void *hyperparameters) {
    spk_decoder *own = hyperparameters;
    /* The published checkpoints give the part of a head that turns only as its width. */
    spk_rope_defaults rope = {.base = 5e6,
                              .part = spk_config_number(config, SPK_CHECKPOINT("rotary_dim"), 0) /
                                      spk_config_number(config, SPK_CHECKPOINT("head_dim"), 128)};
    own->attention = spk_attention_read(config, &model->shape, rope);
    own->attention.wide_norms = true;
    own->experts = spk_scored_experts_read(config, SPK_SCORING_SIGMOID, 1);
}

const spk_family spk_family_minimax_m2 = {
    .architectures = "minimax-m2",
    .model_types = "minimax_m2",
    .size = sizeof(spk_decoder),
    .read = read_minimax_m2,
    .build = spk_build_decoder,
};
