/* Encodes requests for pytest. It reads {"tokenizer": folder, "requests": [...]} with "file",
 * "folder" or "metadata" (strings by key), and writes a list of results. A request with a "reply"
 * (parse_reply.h) may also have "single". */
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "tests/core/text/chat/parse_reply.h"

#include <stdint.h>
#include <stdlib.h>

#define MOST_KEYS 4

static json_t *failure(const spk_error *error) {
    return json_pack("{si ss}", "status", error->status, "message", error->message);
}

static json_t *parse(const spk_chat_format *format, const spk_tokenizer *tokenizer,
                     const json_t *request) {
    spk_chat_options options = {.single_call = json_is_true(json_object_get(request, "single"))};
    spk_token_list tokens = {0};
    spk_output_setup setup;
    spk_error error;
    json_t *events = NULL;
    json_t *parsed = spk_chat_prepare(format, request, &options, &tokens, &setup, &error) == SPK_OK
                         ? parse_reply(tokenizer, &setup, request, &events)
                         : NULL;
    json_t *result =
        parsed ? json_pack("{so so}", "parsed", parsed, "events", events) : failure(&error);
    spk_bytes_free(&setup.beginning);
    free(tokens.ids);
    return result;
}

static json_t *encode(const spk_chat_format *format, const spk_tokenizer *tokenizer,
                      const json_t *request) {
    spk_token_list tokens = {0};
    spk_bytes text = {0};
    spk_error error;
    json_t *before = json_deep_copy(request);
    json_t *result = NULL;
    if (json_object_get(request, "reply")) {
        result = parse(format, tokenizer, request);
    } else if (spk_chat_encode(format, request, &tokens, &text, &error) == SPK_OK) {
        json_t *ids = json_array();
        for (size_t index = 0; index < tokens.count; index++) {
            json_array_append_new(ids, json_integer(tokens.ids[index]));
        }
        result = json_pack("{ss% so}", "text", spk_bytes_text(&text), text.length, "ids", ids);
    } else {
        result = failure(&error);
    }
    json_object_set_new(result, "untouched", json_boolean(json_equal(before, request)));
    json_object_set_new(result, "has_template", json_boolean(spk_chat_format_has_template(format)));
    json_decref(before);
    free(tokens.ids);
    spk_bytes_free(&text);
    return result;
}

static json_t *answer(const json_t *job) {
    spk_metadata_entry entries[MOST_KEYS];
    spk_string strings[MOST_KEYS];
    spk_metadata metadata = {.entries = entries};
    json_t *keys = json_object_get(job, "metadata");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(keys, key, value) {
        if (metadata.count < MOST_KEYS) {
            size_t index = metadata.count++;
            strings[index] = (spk_string){json_string_value(value), json_string_length(value)};
            entries[index] = (spk_metadata_entry){
                .key = key, .kind = SPK_METADATA_STRING, .count = 1, .strings = &strings[index]};
        }
    }
    spk_chat_source source = {json_string_value(json_object_get(job, "file")),
                              keys ? &metadata : NULL,
                              json_string_value(json_object_get(job, "folder")), NULL};
    spk_tokenizer *tokenizer = NULL;
    spk_chat_format *format = NULL;
    spk_error error;
    json_t *results = json_array();
    if (spk_tokenizer_from_folder(json_string_value(json_object_get(job, "tokenizer")), NULL,
                                  &tokenizer, &error) != SPK_OK ||
        spk_chat_format_open(&source, tokenizer, &format, &error) != SPK_OK) {
        json_array_append_new(results, failure(&error));
    }
    const json_t *requests = json_object_get(job, "requests");
    for (size_t index = 0; format && index < json_array_size(requests); index++) {
        json_array_append_new(results, encode(format, tokenizer, json_array_get(requests, index)));
    }
    spk_chat_format_close(format);
    spk_tokenizer_destroy(tokenizer);
    return results;
}

int main(void) {
    json_set_alloc_funcs(allocate_or_fail, free);
    spk_bytes input = {0};
    json_t *job = NULL;
    spk_error error;
    if (spk_file_read("/dev/stdin", INT32_MAX, &input, &error) == SPK_OK) {
        (void)spk_json_parse(spk_bytes_text(&input), input.length, 0, &job, NULL, &error);
    }
    spk_bytes_free(&input);
    json_t *results = answer(job);
    int failed = json_dumpf(results, stdout, 0);
    json_decref(results);
    json_decref(job);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
