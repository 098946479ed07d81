/* Qwen2, whose attention has biases, and Qwen3, which instead normalizes each head of its queries
 * and keys, and may have experts. */
#include "core/families/families.h"

#include <string.h>

static void read_qwen(spk_config *config, spk_model *model, void *hyperparameters) {
    spk_decoder *own = hyperparameters;
    spk_config_refuse(config, spk_config_flag(config, SPK_CHECKPOINT("use_sliding_window"), false),
                      "use_sliding_window");
    own->attention = spk_attention_read(config, &model->shape, (spk_rope_defaults){0});
    own->attention.head_norms = strcmp(model->architecture, "qwen2") != 0;
    if (strcmp(model->architecture, "qwen3moe") == 0) {
        own->experts = spk_experts_read(config, false);
    } else {
        own->mlp = spk_mlp_read(config);
    }
}

const spk_family spk_family_qwen = {
    .architectures = "qwen2 qwen3 qwen3moe",
    .model_types = "qwen2 qwen3 qwen3_moe",
    .size = sizeof(spk_decoder),
    .read = read_qwen,
    .build = spk_build_decoder,
};
