/* write_logits MODEL PLUGIN TEXT CONTEXT: writes the logits after each of the text's tokens to
 * standard output, as rows of float32, until the context is full. */
#include "core/generate/score.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROWS_IN_A_STEP 128

static void write_row(void *context, uint32_t position, const float *logits) {
    (void)position;
    const spk_engine_info *info = context;
    (void)fwrite(logits, sizeof *logits, info->vocabulary, stdout);
}

static spk_status open_engine(spk_settings *settings, char **arguments, spk_engine **engine,
                              spk_error *error) {
    SPK_TRY(spk_settings_set(settings, "model.path", arguments[1], error));
    SPK_TRY(spk_settings_set(settings, "model.context", arguments[4], error));
    SPK_TRY(spk_settings_set(settings, "speculation.draft", "off", error));
    SPK_TRY(spk_settings_set(settings, "device.local.plugin", arguments[2], error));
    SPK_TRY(spk_settings_set(settings, "device.local.threads", "1", error));
    spk_engine_extras extras = {.outputs = ROWS_IN_A_STEP};
    return spk_engine_open_with(settings, &(spk_reporter){0}, &extras, engine, error);
}

static spk_status score(spk_engine *engine, const char *text, spk_error *error) {
    spk_engine_info info = {.size = sizeof info};
    spk_engine_describe(engine, &info);
    int32_t *ids = NULL;
    size_t count = 0;
    SPK_TRY(spk_tokenize(engine, text, strlen(text), 0, &ids, &count, error));
    uint32_t rows = count < info.context ? (uint32_t)count : info.context - 1;
    spk_status status =
        spk_engine_score(engine, &(spk_scoring){ids, rows, 0, rows, &info, write_row}, error);
    spk_tokens_free(ids);
    return status;
}

int main(int count, char **arguments) {
    spk_error error = {0};
    spk_settings *settings = NULL;
    spk_engine *engine = NULL;
    if (count != 5) {
        (void)fputs("usage: write_logits MODEL PLUGIN TEXT CONTEXT\n", stderr);
        return EXIT_FAILURE;
    }
    bool failed = spk_settings_create(&settings, &error) != SPK_OK ||
                  open_engine(settings, arguments, &engine, &error) != SPK_OK ||
                  score(engine, arguments[3], &error) != SPK_OK;
    if (failed) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    spk_engine_close(engine);
    spk_settings_destroy(settings);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
