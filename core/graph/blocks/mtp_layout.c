/* A layout is known by the tensor that takes the block's input. */
#include "core/graph/blocks/mtp_layout.h"

#include "loader/base/array.h"

static const spk_mtp_names gguf_names = {.embedding = "embed_tokens",
                                         .token_norm = "enorm.weight",
                                         .hidden_norm = "hnorm.weight",
                                         .joint = "eh_proj",
                                         .norm = "shared_head_norm.weight",
                                         .head = "shared_head_head"};
static const spk_mtp_names deepseek_names = {.embedding = "embed_tokens",
                                             .token_norm = "enorm.weight",
                                             .hidden_norm = "hnorm.weight",
                                             .joint = "eh_proj",
                                             .token_half = "e_proj",
                                             .hidden_half = "h_proj",
                                             .norm = "shared_head.norm.weight",
                                             .head = "shared_head.head"};
static const spk_mtp_names qwen_names = {.token_norm = "pre_fc_norm_embedding.weight",
                                         .hidden_norm = "pre_fc_norm_hidden.weight",
                                         .joint = "fc",
                                         .token_half = "fc_embedding",
                                         .hidden_half = "fc_hidden",
                                         .norm = "norm.weight"};

static const spk_mtp_layout gguf = {&gguf_names, "blk.", .suffix = "nextn."};
static const spk_mtp_layout checkpoints[] = {
    /* DeepSeek-V4 */
    {&deepseek_names, "mtp.0.", .layer_prefix = "mtp.0."},
    /* GLM */
    {&deepseek_names, "layers.", .suffix = "", .is_in_model = true},
    /* Nemotron */
    {&deepseek_names, "mtp.layers.0.", .layer_prefix = "mtp.layers.0.",
     .layer_norm = "final_layernorm.weight"},
    /* Qwen */
    {&qwen_names, "mtp.", .layer_prefix = "mtp.layers.0."},
};

void spk_mtp_enter(spk_binder *binder, const spk_mtp_layout *layout) {
    const spk_model *model = binder->model;
    if (layout->suffix) {
        spk_bind_prefix(binder, "%s%s%u.%s",
                        layout->is_in_model ? spk_text_model_prefix(model) : "", layout->prefix,
                        model->shape.layers, layout->suffix);
    } else {
        spk_bind_prefix(binder, "%s", layout->prefix);
    }
}

static bool has_layout(const spk_model *model, const spk_mtp_layout *layout) {
    spk_binder binder = {.model = (spk_model *)model};
    spk_mtp_enter(&binder, layout);
    return spk_bind_find(&binder, spk_mtp_name(layout->names->joint)) ||
           spk_bind_find(&binder, spk_mtp_name(layout->names->token_half));
}

const spk_mtp_layout *spk_mtp_layout_of(const spk_model *model) {
    if (!model->source.checkpoint) {
        return has_layout(model, &gguf) ? &gguf : NULL;
    }
    for (size_t i = 0; i < SPK_COUNT(checkpoints); i++) {
        if (has_layout(model, &checkpoints[i])) {
            return &checkpoints[i];
        }
    }
    return NULL;
}
