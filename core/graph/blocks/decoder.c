/* The plain pre-norm decoder, whose layers are all alike. */
#include "core/graph/blocks/blocks.h"

void spk_build_decoder(spk_builder *builder, const void *decoder) {
    const spk_decoder *own = decoder;
    spk_operand x = spk_build_embedding(builder);
    for (uint32_t i = 0; i < builder->shape->layers; i++) {
        spk_enter_layer(builder, i, x);
        spk_operand y =
            spk_build_norm(builder, SPK_NAMES("attn_norm.weight", "input_layernorm.weight"), x);
        x = spk_build_add(builder, x, spk_build_attention(builder, &own->attention, NULL, y));
        y = spk_build_norm(builder, SPK_NAMES("ffn_norm.weight", "post_attention_layernorm.weight"),
                           x);
        y = own->experts.count ? spk_build_moe(builder, &own->experts, y)
                               : spk_build_mlp(builder, &own->mlp, y);
        x = spk_build_add(builder, x, y);
    }
    spk_build_head(builder, 0, x);
}
