/* Llama, and Mistral and Mixtral, which GGUF also calls `llama`. Mistral may add a sliding window,
 * and Mixtral has experts. SmolVLM's and Idefics3's text models are Llamas too. */
#include "core/families/families.h"

#include <string.h>

static void read_llama(spk_config *config, spk_model *model, void *hyperparameters) {
    spk_decoder *own = hyperparameters;
    bool mixtral = strcmp(config->architecture, "mixtral") == 0;
    bool mistral = strcmp(config->architecture, "mistral") == 0;
    own->attention =
        spk_attention_read(config, &model->shape, (spk_rope_defaults){.base = mixtral ? 1e6 : 0});
    own->attention.adjacent_pairs = true;
    if (config->metadata || mistral || mixtral) {
        /* null means none, and silence means the first Mistral's. */
        bool silent = mistral && !json_object_get(config->text, "sliding_window");
        uint32_t window = spk_config_count(
            config, SPK_NAMES("attention.sliding_window", "sliding_window"), silent ? 4096 : 0);
        own->attention.window = window < model->shape.context ? window : 0;
    }
    if (mixtral || spk_config_count(config, SPK_GGUF("expert_count"), 0) > 0) {
        own->experts = spk_experts_read(config, true);
    } else {
        own->mlp = spk_mlp_read(config);
    }
}

const spk_family spk_family_llama = {
    .architectures = "llama llama llama llama llama",
    .model_types = "llama mistral mixtral idefics3 smolvlm",
    .size = sizeof(spk_decoder),
    .read = read_llama,
    .build = spk_build_decoder,
};
