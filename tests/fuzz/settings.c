/* An input is a settings file, and then keys and values as --set gives them. Nothing is opened. */
#include "loader/sections.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

void fuzz_prepare(void) {
}

static void set(spk_settings *settings, spk_string key, spk_string value) {
    char *name = strndup(key.data, key.length);
    char *text = strndup(value.data, value.length);
    spk_error error = {0};
    fuzz_succeeded(spk_settings_set(settings, name, text, &error), &error);
    free(text);
    free(name);
}

/* A worker copies settings in this way, so what was kept must be taken again, unchanged. */
static void copy(const spk_settings *settings) {
    spk_settings *twin = NULL;
    spk_error error;
    FUZZ_REQUIRE(spk_settings_create(&twin, &error) == SPK_OK);
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        if (spk_settings_set(twin, each->key, each->value, &error) != SPK_OK) {
            fuzz_give_up(error.message);
        }
        const spk_setting *again = spk_settings_find(twin, each->key);
        FUZZ_REQUIRE(again && strcmp(again->value, each->value) == 0);
    }
    spk_settings_destroy(twin);
}

bool fuzz_try(spk_string input) {
    spk_settings *settings = NULL;
    spk_error error = {0};
    FUZZ_REQUIRE(spk_settings_create(&settings, &error) == SPK_OK);
    const char *path = fuzz_write("sparkplug.ini", fuzz_take_part(&input), 0);
    bool is_read = fuzz_succeeded(spk_settings_read(settings, path, &error), &error);
    FUZZ_REQUIRE(is_read || !spk_settings_next(settings, &(size_t){0}));
    while (input.length > 0) {
        spk_string key = fuzz_take_part(&input);
        set(settings, key, fuzz_take_part(&input));
    }
    spk_sections sections;
    fuzz_succeeded(spk_sections_read(settings, &sections, &error), &error);
    copy(settings);
    spk_settings_destroy(settings);
    return is_read;
}
