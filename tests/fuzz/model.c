/* Takes a model as far as it goes: its tokenizer alone, its description, and then a reply. */
#include "core/families/open.h"
#include "core/sparkplug.h"
#include "loader/base/array.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static spk_settings *settings;

void fuzz_prepare(void) {
    static const char *const keys[][2] = {
        {"model.context", "128"},      {"plugins.threads", "1"},      {"speculation.draft", "1"},
        {"device.own.plugin", "auto"}, {"device.own.memory", "256M"},
    };
    spk_error error;
    FUZZ_REQUIRE(spk_settings_create(&settings, &error) == SPK_OK);
    for (size_t i = 0; i < SPK_COUNT(keys); i++) {
        FUZZ_REQUIRE(spk_settings_set(settings, keys[i][0], keys[i][1], &error) == SPK_OK);
    }
}

static void encode(const spk_tokenizer *tokenizer) {
    static const char text[] = "It's <|im_end|><s> caf\xc3\xa9  12345\n\n~~\xff";
    spk_token_list tokens = {0};
    spk_error error = {0};
    fuzz_succeeded(spk_tokenizer_encode(tokenizer, text, strlen(text), NULL, 0, &tokens, &error),
                   &error);
    for (size_t i = 0; i < tokens.count; i++) {
        FUZZ_REQUIRE((uint32_t)tokens.ids[i] < spk_tokenizer_facts(tokenizer).size);
    }
    free(tokens.ids);
}

static void try_tokenizer(const char *path) {
    spk_source source = {0};
    spk_tokenizer *tokenizer = NULL;
    spk_error error = {0};
    if (fuzz_succeeded(spk_source_open(path, SPK_FETCH_NOTHING, NULL, NULL, &source, &error),
                       &error) &&
        fuzz_succeeded(spk_source_tokenizer(&source, NULL, &tokenizer, &error), &error)) {
        encode(tokenizer);
        spk_tokenizer_destroy(tokenizer);
    }
    spk_source_close(&source);
}

bool fuzz_run_model(const char *path) {
    try_tokenizer(path);
    spk_model *model = NULL;
    spk_error error = {0};
    /* An engine would find the same fault, but only after admitting a plugin. */
    if (!fuzz_succeeded(spk_model_open(path, &(spk_model_options){0}, NULL, &model, &error),
                        &error)) {
        return false;
    }
    spk_model_close(model);
    FUZZ_REQUIRE(spk_settings_set(settings, "model.path", path, &error) == SPK_OK);
    return fuzz_generate(settings);
}
