/* The mixes. Q4_K_M is llama.cpp's, as its quantizer makes it of a dense model. */
#include "core/model/mix.h"

#include "loader/base/words.h"
#include "support/format.h"

#include <string.h>

#define FEW_ROWS 64U

static const char *const names[SPK_MIXES] = {"", "q8_0", "q4_k_m"};

spk_mix spk_mix_named(const char *name) {
    spk_mix mix = SPK_MIXES - 1;
    while (mix != SPK_MIX_NONE && (!name || strcmp(name, names[mix]) != 0)) {
        mix--;
    }
    return mix;
}

const char *spk_mix_name(spk_mix mix) {
    return names[mix];
}

spk_grade spk_grade_in_layer(const char *part, uint32_t rows, uint32_t layer, uint32_t layers) {
    static const char low_rank[] =
        "attn_q_a attn_q_b attn_kv_a_mqa attn_k_b attn_v_b indexer.attn_q_b indexer.attn_k "
        "indexer_compressor_gate ssm_f_a ssm_f_b ssm_g_a ssm_g_b "
        "attn_kv attn_compressor_kv attn_compressor_gate indexer_compressor_kv";
    if (rows <= FEW_ROWS || spk_words_have(low_rank, part)) {
        return SPK_GRADE_SMALL;
    }
    /* The first and the last eighth of the layers, and every third of those between. */
    uint32_t eighth = layers / 8;
    bool chosen = layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2;
    return chosen && spk_words_have("attn_v attn_qkv ffn_down ffn_down_exps ffn_down_shexp", part)
               ? SPK_GRADE_SENSITIVE
               : SPK_GRADE_USUAL;
}

uint32_t spk_mix_type(spk_mix mix, spk_grade grade, uint32_t type, uint32_t columns) {
    /* The first whose blocks fit. */
    static const uint32_t choices[][2] = {[SPK_GRADE_USUAL] = {SPK_TYPE_Q4_K, SPK_TYPE_Q5_0},
                                          [SPK_GRADE_SENSITIVE] = {SPK_TYPE_Q6_K, SPK_TYPE_Q8_0},
                                          [SPK_GRADE_SMALL] = {SPK_TYPE_Q8_0, SPK_TYPE_Q8_0}};
    for (size_t i = 0; mix != SPK_MIX_NONE && grade != SPK_GRADE_KEPT && i < 2; i++) {
        uint32_t choice = mix == SPK_MIX_Q8_0 ? SPK_TYPE_Q8_0 : choices[grade][i];
        if (columns % spk_format_of(choice)->block_elements == 0) {
            return choice;
        }
    }
    return type;
}
