/* sparkplug tokenize: the ids of a text's exact bytes. It needs no weights and no device. */
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"

static spk_status perform(const options *parsed, input *text, spk_source *source,
                          spk_tokenizer **tokenizer, spk_error *error) {
    SPK_TRY(input_read(parsed, true, text, error));
    bool offline = spk_settings_switch(parsed->settings, "model.offline");
    SPK_TRY(spk_source_open(spk_settings_text(parsed->settings, "model.path"),
                            offline ? SPK_FETCH_NOTHING : SPK_FETCH_ALL, NULL, console_reporter(),
                            source, error));
    SPK_TRY(spk_source_tokenizer(source, console_reporter(), tokenizer, error));
    spk_token_list *ids = &text->ids;
    SPK_TRY(spk_tokenizer_encode(*tokenizer, spk_bytes_text(&text->text), text->text.length, NULL,
                                 0, ids, error));
    if (parsed->values[OPTION_JSON]) {
        return console_print_json(
            json_pack("{s:o}", "tokens", console_json_ids(ids->ids, ids->count)), error);
    }
    for (size_t i = 0; i < ids->count; i++) {
        printf("%s%d", i ? " " : "", ids->ids[i]);
    }
    putchar('\n');
    return SPK_OK;
}

spk_status command_tokenize(const options *parsed, spk_error *error) {
    input text = {0};
    spk_source source = {0};
    spk_tokenizer *tokenizer = NULL;
    spk_status status = perform(parsed, &text, &source, &tokenizer, error);
    spk_tokenizer_destroy(tokenizer);
    spk_source_close(&source);
    input_free(&text);
    return status;
}
