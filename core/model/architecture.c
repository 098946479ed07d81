/* The table of architectures. */
#include "core/model/architecture.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <string.h>

static const spk_architecture architectures[] = {
    {"llama", "llama", .adjacent_pairs = true},
    {"qwen2", "qwen2", .head_norms = false},
    {"qwen3", "qwen3", .head_norms = true},
    {"qwen3moe", "qwen3_moe", .head_norms = true, .experts = true},
    {"qwen35", "qwen3_5", .head_norms = true, .hybrid = true},
    {"qwen35moe", "qwen3_5_moe", .head_norms = true, .experts = true, .hybrid = true},
};

/* The text model of a multimodal checkpoint has its wrapper's type, with a suffix. */
static bool is_model_type(const char *name, const char *model_type) {
    size_t length = strlen(model_type);
    return strncmp(name, model_type, length) == 0 &&
           (name[length] == '\0' || strcmp(name + length, "_text") == 0);
}

spk_status spk_architecture_find(const char *name, bool checkpoint,
                                 const spk_architecture **architecture, spk_error *error) {
    for (size_t i = 0; i < SPK_COUNT(architectures); i++) {
        *architecture = &architectures[i];
        if (checkpoint ? is_model_type(name, architectures[i].model_type)
                       : strcmp(name, architectures[i].name) == 0) {
            return SPK_OK;
        }
    }
    spk_error_set(
        error, SPK_ERROR_UNSUPPORTED,
        "the architecture \"%.100s\" is not supported. Use a model of one of these:", name);
    for (size_t i = 0; i < SPK_COUNT(architectures); i++) {
        spk_error_append(error, " %s%s",
                         checkpoint ? architectures[i].model_type : architectures[i].name,
                         i + 1 < SPK_COUNT(architectures) ? "," : ".");
    }
    return SPK_ERROR_UNSUPPORTED;
}
