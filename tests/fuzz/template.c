/* An input is a template, and then a JSON object. The object's members are the variables; one that
 * has "chat" is also encoded as a conversation. */
#include "core/text/template/template.h"
#include "core/text/chat/chat.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static spk_tokenizer *tokenizer;
static json_t *usual_variables;

void fuzz_prepare(void) {
    spk_bytes path = {0};
    spk_error error;
    FUZZ_REQUIRE(spk_tokenizer_from_folder(fuzz_folder(), NULL, &tokenizer, &error) == SPK_OK);
    spk_bytes_format(&path, "%s/variables.json", fuzz_folder());
    usual_variables = json_load_file(path.data, JSON_ALLOW_NUL, NULL);
    FUZZ_REQUIRE(usual_variables);
    spk_bytes_free(&path);
}

static bool render(spk_string source, const json_t *variables) {
    spk_template *compiled = NULL;
    spk_rendering rendering = {0};
    spk_template_input input = {.request = variables};
    spk_error error = {0};
    bool works = fuzz_succeeded(spk_template_compile(source.data, source.length, &compiled, &error),
                                &error) &&
                 fuzz_succeeded(spk_template_render(compiled, &input, &rendering, &error), &error);
    FUZZ_REQUIRE(rendering.marks.length == rendering.text.length);
    spk_rendering_free(&rendering);
    spk_template_destroy(compiled);
    return works;
}

static bool converse(spk_string source, const json_t *request) {
    char *text = strndup(source.data, source.length);
    spk_string terminated = {text, strlen(text)};
    spk_metadata_entry entry = {.key = "tokenizer.chat_template",
                                .kind = SPK_METADATA_STRING,
                                .count = 1,
                                .strings = &terminated};
    spk_metadata metadata = {.entries = &entry, .count = 1};
    spk_chat_source templates = {.metadata = &metadata};
    spk_chat_format *format = NULL;
    spk_token_list tokens = {0};
    spk_error error = {0};
    bool works =
        fuzz_succeeded(spk_chat_format_open(&templates, tokenizer, &format, &error), &error) &&
        fuzz_succeeded(spk_chat_encode(format, request, &tokens, NULL, &error), &error);
    free(tokens.ids);
    spk_chat_format_close(format);
    free(text);
    return works;
}

bool fuzz_try(spk_string input) {
    spk_string source = fuzz_take_part(&input);
    json_t *given = json_loadb(input.data, input.length, JSON_ALLOW_NUL, NULL);
    bool works = json_object_get(given, "chat")
                     ? converse(source, given)
                     : render(source, json_is_object(given) ? given : usual_variables);
    json_decref(given);
    return works;
}
