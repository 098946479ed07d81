/* An input's parts are a checkpoint's files, in the order below. An empty one is absent. */
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "loader/base/text.h"
#include "tests/fuzz/fuzz.h"

static const char *const names[] = {
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
};

/* A header that is bare JSON gets its length, which a mutation would seldom get right. */
static void write_weights(const char *name, spk_string header) {
    spk_bytes file = {0};
    uint64_t length = header.length;
    if (header.data[0] == '{') {
        spk_bytes_append(&file, &length, sizeof length);
    }
    spk_bytes_append(&file, header.data, header.length);
    fuzz_write(name, (spk_string){file.data, file.length}, FUZZ_WEIGHT_BYTES);
    spk_bytes_free(&file);
}

bool fuzz_try(spk_string input) {
    for (size_t i = 0; i < SPK_COUNT(names); i++) {
        spk_string part = fuzz_take_part(&input);
        if (part.length == 0) {
            fuzz_remove(names[i]);
        } else if (spk_text_ends_with(names[i], ".safetensors")) {
            write_weights(names[i], part);
        } else {
            fuzz_write(names[i], part, 0);
        }
    }
    return fuzz_run_model(fuzz_folder());
}
