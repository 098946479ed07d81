/* Lets the Python tests use a tokenizer: tokenizer_driver MODEL [REQUEST].
 *
 * A request is {"texts": [{"bytes": text, "literal": [start, end, ...]}]}, and the answer a list of
 * lists of ids. With none, the answer describes the vocabulary. Bytes travel as Latin-1. */
#include "core/files/gguf.h"
#include "core/text/tokenizer/tokenizer.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>

#define SPAN_LIMIT 16

static void print_line(void *context, uint32_t level, const char *line) {
    (void)context;
    (void)level;
    fprintf(stderr, "%s\n", line);
}

static spk_status open_tokenizer(const char *path, spk_tokenizer **tokenizer, spk_error *error) {
    spk_reporter reporter = {.log = print_line};
    if (spk_file_is_folder(path)) {
        return spk_tokenizer_from_folder(path, &reporter, tokenizer, error);
    }
    spk_metadata metadata = {0};
    spk_archive archive = {0};
    spk_status status = spk_gguf_read(path, &metadata, &archive, error);
    if (status == SPK_OK) {
        status = spk_tokenizer_from_metadata(&metadata, &reporter, tokenizer, error);
    }
    spk_archive_close(&archive);
    spk_arena_free(&metadata.arena);
    return status;
}

static const char *truth(bool value) {
    return value ? "true" : "false";
}

static void describe(const spk_tokenizer *tokenizer) {
    spk_vocabulary_facts facts = spk_tokenizer_facts(tokenizer);
    printf("{\"size\": %u, \"bos\": %d, \"eos\": %d, \"adds_bos\": %s, ", facts.size, facts.bos,
           facts.eos, truth(facts.adds_bos));
    /* One past the end, as a padded output head can give. */
    for (int32_t id = 0; id <= (int32_t)facts.size; id++) {
        printf("%s[%s, %s, \"", id ? ", " : "\"tokens\": [",
               truth(spk_tokenizer_is_control(tokenizer, id)),
               truth(spk_tokenizer_is_end(tokenizer, id)));
        spk_string piece = spk_tokenizer_piece(tokenizer, id);
        for (size_t at = 0; at < piece.length; at++) {
            printf("\\u%04x", (unsigned)(uint8_t)piece.data[at]);
        }
        printf("\"]");
    }
    printf("]}\n");
}

static spk_status encode(const spk_tokenizer *tokenizer, const json_t *item, spk_error *error) {
    const json_t *source = json_object_get(item, "bytes");
    const uint8_t *wide = (const uint8_t *)json_string_value(source);
    spk_bytes text = {0};
    for (size_t at = 0; at < json_string_length(source); at += wide[at] < 0x80 ? 1 : 2) {
        uint8_t byte = wide[at] < 0x80 ? wide[at] : (uint8_t)(wide[at] << 6 | (wide[at + 1] & 63));
        spk_bytes_append(&text, &byte, 1);
    }
    const json_t *bounds = json_object_get(item, "literal");
    spk_span spans[SPAN_LIMIT];
    size_t count = 0;
    for (; count < SPAN_LIMIT && 2 * count < json_array_size(bounds); count++) {
        spans[count].start = (size_t)json_integer_value(json_array_get(bounds, 2 * count));
        spans[count].end = (size_t)json_integer_value(json_array_get(bounds, 2 * count + 1));
    }
    spk_token_list tokens = {.limit = (size_t)spk_json_get_number(item, "limit", 0)};
    spk_status status =
        spk_tokenizer_encode(tokenizer, text.data, text.length, spans, count, &tokens, error);
    for (size_t at = 0; at < tokens.count; at++) {
        printf("%s%d", at ? "," : "", tokens.ids[at]);
    }
    free(tokens.ids);
    spk_bytes_free(&text);
    return status;
}

static spk_status answer(const spk_tokenizer *tokenizer, const char *path, spk_error *error) {
    json_t *request = NULL;
    spk_status status = spk_json_read(path, (size_t)1 << 30, &request, error);
    const json_t *texts = json_object_get(request, "texts");
    printf("[");
    for (size_t at = 0; status == SPK_OK && at < json_array_size(texts); at++) {
        printf("%s[", at ? "," : "");
        status = encode(tokenizer, json_array_get(texts, at), error);
        printf("]");
    }
    printf("]\n");
    json_decref(request);
    return status;
}

int main(int count, char **arguments) {
    spk_error error = {.message = "usage: tokenizer_driver MODEL [REQUEST]"};
    spk_tokenizer *tokenizer = NULL;
    spk_status status =
        count < 2 ? SPK_ERROR_ARGUMENT : open_tokenizer(arguments[1], &tokenizer, &error);
    if (status == SPK_OK && count == 2) {
        describe(tokenizer);
    } else if (status == SPK_OK) {
        status = answer(tokenizer, arguments[2], &error);
    }
    if (status != SPK_OK) {
        fprintf(stderr, "%s\n", error.message);
    }
    spk_tokenizer_destroy(tokenizer);
    return status != SPK_OK;
}
