/* An input is any bytes, and then stop strings. They go through each kind of tokenizer as a prompt,
 * and as a reply through the stop strings and the sorting of tool calls. */
#include "core/generate/reply.h"
#include "core/text/tokenizer/tokenizer.h"
#include "loader/base/array.h"
#include "loader/base/file.h"
#include "tests/fuzz/fuzz.h"
#include "tools/sparkplug/serve/sorter.h"

#include <stdlib.h>
#include <string.h>

static spk_tokenizer *tokenizers[16]; /* the first changes no byte */
static size_t tokenizer_count;
static json_t *tools;

void fuzz_prepare(void) {
    spk_bytes path = {0};
    spk_error error;
    for (; tokenizer_count < SPK_COUNT(tokenizers); tokenizer_count++) {
        spk_bytes_truncate(&path, 0);
        spk_bytes_format(&path, "%s/%zu", fuzz_folder(), tokenizer_count);
        if (!spk_file_exists(path.data)) {
            break;
        }
        FUZZ_REQUIRE(spk_tokenizer_from_folder(path.data, NULL, &tokenizers[tokenizer_count],
                                               &error) == SPK_OK);
    }
    spk_bytes_truncate(&path, 0);
    spk_bytes_format(&path, "%s/tools.json", fuzz_folder());
    tools = json_load_file(path.data, 0, NULL);
    FUZZ_REQUIRE(tools && tokenizer_count > 0);
    spk_bytes_free(&path);
}

static bool same(const spk_bytes *bytes, const char *data, size_t length) {
    return bytes->length == length &&
           memcmp(spk_bytes_text(bytes), length ? data : "", length) == 0;
}

static void encode(const spk_tokenizer *tokenizer, spk_string text, bool is_literal) {
    spk_token_list tokens = {0};
    spk_bytes decoded = {0};
    spk_span whole = {0, text.length};
    spk_error error;
    FUZZ_REQUIRE(spk_tokenizer_encode(tokenizer, text.data, text.length, &whole, is_literal,
                                      &tokens, &error) == SPK_OK);
    for (size_t i = 0; i < tokens.count; i++) {
        FUZZ_REQUIRE((uint32_t)tokens.ids[i] < spk_tokenizer_facts(tokenizer).size);
        FUZZ_REQUIRE(!is_literal || !spk_tokenizer_is_control(tokenizer, tokens.ids[i]));
        spk_string piece = spk_tokenizer_piece(tokenizer, tokens.ids[i]);
        spk_bytes_append(&decoded, piece.data, piece.length);
    }
    FUZZ_REQUIRE(tokenizer != tokenizers[0] || same(&decoded, text.data, text.length));
    spk_bytes_free(&decoded);
    free(tokens.ids);
}

/* The reply comes in pieces of `step` bytes. */
static void receive(spk_string text, size_t step, char *const *stops, size_t stop_count,
                    spk_reply *reply, sorter *sorting) {
    spk_error error;
    FUZZ_REQUIRE(spk_reply_set_stops(reply, (const char *const *)stops, stop_count, &error) ==
                 SPK_OK);
    size_t sorted = 0;
    bool is_last = false;
    for (size_t done = 0; !is_last; done += step) {
        spk_string piece = {text.data + done, SPK_MIN(step, text.length - done)};
        is_last = spk_reply_append(reply, piece) || done + piece.length == text.length;
        if (is_last) {
            spk_reply_finish(reply);
        }
        const char *news = spk_bytes_text(&reply->text) + sorted;
        FUZZ_REQUIRE(sorted <= reply->released && fuzz_is_utf8(news, reply->released - sorted));
        FUZZ_REQUIRE(sorter_feed(sorting, news, reply->released - sorted, is_last, &error) ==
                     SPK_OK);
        sorted = reply->released;
    }
}

static void compare_cuts(spk_string text, char *const *stops, size_t stop_count) {
    spk_reply whole_reply = {0};
    spk_reply cut_reply = {0};
    sorter whole = {.tools = tools};
    sorter cut = {.tools = tools};
    receive(text, text.length, stops, stop_count, &whole_reply, &whole);
    receive(text, 1, stops, stop_count, &cut_reply, &cut);
    /* Of two stop strings that overlap, the first to end need not be the first to begin. */
    if (stop_count < 2) {
        FUZZ_REQUIRE(same(&whole_reply.text, cut_reply.text.data, cut_reply.text.length));
        FUZZ_REQUIRE(same(&whole.content, cut.content.data, cut.content.length));
        FUZZ_REQUIRE(same(&whole.reasoning, cut.reasoning.data, cut.reasoning.length));
        FUZZ_REQUIRE(whole.calls == cut.calls || json_equal(whole.calls, cut.calls));
    }
    sorter_free(&whole);
    sorter_free(&cut);
    spk_reply_free(&whole_reply);
    spk_reply_free(&cut_reply);
}

bool fuzz_try(spk_string input) {
    spk_string text = fuzz_take_part(&input);
    for (size_t i = 0; i < tokenizer_count; i++) {
        encode(tokenizers[i], text, (text.length + i) % 2);
    }
    char *stops[3];
    size_t stop_count = 0;
    while (input.length > 0 && stop_count < SPK_COUNT(stops)) {
        spk_string stop = fuzz_take_part(&input);
        if (fuzz_is_utf8(stop.data, stop.length)) {
            stops[stop_count++] = strndup(stop.data, stop.length);
        }
    }
    compare_cuts(text, stops, stop_count);
    while (stop_count > 0) {
        free(stops[--stop_count]);
    }
    return true;
}
