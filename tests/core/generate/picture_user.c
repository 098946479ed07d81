/* Pictures, through libsparkplug's public header alone. SPK_TEST_SETTINGS names a settings file,
 * whose model has a tower. SPK_TEST_PICTURE_0 and _1 name two pictures of one size.
 * SPK_TEST_DISK, if it is set, names a folder for the prefix cache. */
#include "tests/support/test.h"

#include "core/sparkplug.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REPLY 12
#define IMAGE "{\"type\": \"image\"}"
#define USER(parts) "{\"role\": \"user\", \"content\": [" parts "]}"
#define TEXT(words) "{\"type\": \"text\", \"text\": \"" words "\"}"
#define CHAT(messages) "{\"messages\": [" messages "]}"
#define FIRST_TURN USER(IMAGE "," TEXT("What is it? What is it? What is it?"))

typedef struct reply {
    spk_stream *stream;
    spk_stream_info info;
    int32_t ids[REPLY];
    float logprobs[REPLY];
} reply;

static spk_engine *engine;
static spk_error error;
static char contents[2][1 << 16];
static spk_picture_file files[2];

static void open_with(const char *key, const char *value) {
    spk_engine_close(engine);
    spk_settings *settings = NULL;
    ASSERT_OK(spk_settings_create(&settings, &error));
    ASSERT_OK(spk_settings_read(settings, getenv("SPK_TEST_SETTINGS"), &error));
    ASSERT_OK(spk_settings_set(settings, key, value, &error));
    ASSERT_OK(spk_engine_open(settings, NULL, &engine, &error));
    spk_settings_destroy(settings);
}

static void open_engine(void) {
    open_with("model.context", "1024");
    for (size_t i = 0; i < 2; i++) {
        const char *path = getenv(i ? "SPK_TEST_PICTURE_1" : "SPK_TEST_PICTURE_0");
        FILE *file = fopen(path ? path : "", "rb");
        ck_assert_ptr_nonnull(file);
        files[i] = (spk_picture_file){contents[i], fread(contents[i], 1, sizeof contents[i], file)};
        fclose(file);
    }
}

static void close_engine(void) {
    spk_engine_close(engine);
    engine = NULL;
}

/* Free the request's prompt and its pictures. */
static spk_status prepare(const char *json, const spk_picture_file *given, size_t count,
                          spk_request *request) {
    *request = (spk_request){.size = sizeof *request};
    spk_request_defaults(engine, request);
    request->flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_LOGPROBS;
    request->max_tokens = REPLY;
    request->temperature = 0;
    spk_prompt_text prompt = {sizeof prompt, SPK_TOKENIZE_CHAT, json, strlen(json), given, count};
    return spk_tokenize_pictures(engine, &prompt, (int32_t **)&request->prompt,
                                 &request->prompt_count, &request->pictures, &error);
}

static void forget(const spk_request *request) {
    spk_tokens_free((int32_t *)request->prompt);
    spk_pictures_destroy(request->pictures);
}

enum {
    CACHED,
    SALTED,
    PLAINLY /* with no cache and no drafts */
};

static reply start(const char *json, size_t picture, int way) {
    spk_request request;
    ASSERT_OK(prepare(json, &files[picture], 1, &request));
    request.cache_salt = way == SALTED ? "salt" : NULL;
    request.flags |= way == PLAINLY ? SPK_REQUEST_NO_CACHE : 0U;
    request.max_draft = way == PLAINLY ? 0 : request.max_draft;
    reply own = {.info.size = sizeof own.info};
    ASSERT_OK(spk_stream_open(engine, &request, &own.stream, &error));
    forget(&request);
    return own;
}

static reply finish(reply own) {
    for (int steps = 0;; steps++) {
        spk_stream_describe(own.stream, &own.info);
        if (own.info.state != SPK_STREAM_RUNNING) {
            break;
        }
        ck_assert_int_lt(steps, 5000);
        ASSERT_OK(spk_engine_step(engine, &error));
    }
    spk_token token = {.size = sizeof token};
    for (size_t i = 0; i < REPLY; i++) {
        ck_assert(spk_stream_take(own.stream, &token));
        own.ids[i] = token.id;
        own.logprobs[i] = token.logprob;
    }
    spk_stream_close(own.stream);
    return own;
}

static bool are_equal(reply one, reply other) {
    bool equal = true;
    for (size_t i = 0; i < REPLY; i++) {
        equal &= one.ids[i] == other.ids[i] && one.logprobs[i] == other.logprobs[i];
    }
    return equal;
}

START_TEST(drafts_and_other_streams_change_no_bit) {
    reply alone[2];
    for (size_t i = 0; i < 2; i++) {
        alone[i] = finish(start(CHAT(FIRST_TURN), i, PLAINLY));
    }
    ck_assert(!are_equal(alone[0], alone[1]));
    /* It is closed with its first view half encoded, which the last one needs too. */
    reply closed = start(CHAT(FIRST_TURN), 0, CACHED);
    ASSERT_OK(spk_engine_step(engine, &error));
    reply others[] = {start(CHAT(FIRST_TURN), 1, CACHED), start(CHAT(FIRST_TURN), 0, CACHED)};
    spk_stream_close(closed.stream);
    for (size_t i = 0; i < 2; i++) {
        reply own = finish(others[i]);
        ck_assert(are_equal(own, alone[1 - i]));
        ck_assert_uint_gt(own.info.drafted, 0);
    }
}
END_TEST

START_TEST(a_picture_is_encoded_once_and_keys_the_prefix_cache) {
    reply first = finish(start(CHAT(FIRST_TURN), 0, CACHED));
    ck_assert_uint_gt(first.info.views_encoded, 0);
    const char *longer =
        CHAT(FIRST_TURN ", {\"role\": \"assistant\", \"content\": \"A cat.\"}," USER(TEXT("Why?")));
    reply second = finish(start(longer, 0, CACHED));
    ck_assert_uint_eq(second.info.views_encoded, 0);
    ck_assert_uint_ge(second.info.prompt_cached, 64);
    ck_assert_float_eq_tol(second.logprobs[0], finish(start(longer, 0, PLAINLY)).logprobs[0],
                           2e-3F);

    /* In another place, as when an agent has trimmed its history. */
    reply moved = finish(start(CHAT(USER(TEXT("Look:") "," IMAGE)), 0, CACHED));
    ck_assert_uint_eq(moved.info.views_encoded + moved.info.prompt_cached, 0);

    reply strangers[] = {start(CHAT(FIRST_TURN), 1, CACHED), start(CHAT(FIRST_TURN), 0, SALTED)};
    for (size_t i = 0; i < 2; i++) {
        reply own = finish(strangers[i]);
        ck_assert_uint_eq(own.info.prompt_tokens, first.info.prompt_tokens);
        ck_assert_uint_eq(own.info.prompt_cached, 0);
        ck_assert_uint_eq(own.info.views_encoded, first.info.views_encoded);
    }
}
END_TEST

START_TEST(the_cache_on_disk_knows_a_picture_after_a_restart) {
    open_with("model.prefix_cache_path", getenv("SPK_TEST_DISK"));
    reply first = finish(start(CHAT(FIRST_TURN), 0, CACHED));
    open_with("model.prefix_cache_path", getenv("SPK_TEST_DISK"));
    ck_assert_uint_eq(finish(start(CHAT(FIRST_TURN), 1, CACHED)).info.prompt_cached, 0);
    reply again = finish(start(CHAT(FIRST_TURN), 0, CACHED));
    ck_assert_uint_ge(again.info.prompt_cached, 128);
    ck_assert_uint_lt(again.info.views_encoded, first.info.views_encoded);
    ck_assert_float_eq_tol(again.logprobs[0], first.logprobs[0], 2e-3F);
}
END_TEST

static size_t count_tokens(const char *json, size_t pictures) {
    spk_request request;
    ASSERT_OK(prepare(json, files, pictures, &request));
    ck_assert(!request.pictures == (pictures == 0));
    forget(&request);
    return request.prompt_count;
}

START_TEST(a_tools_result_may_have_a_picture_and_text_stays_text) {
    size_t picture = count_tokens(CHAT(USER(IMAGE)), 1) - count_tokens(CHAT(USER(TEXT(""))), 0);
#define RESULT(parts) CHAT(USER(TEXT("Go")) ", {\"role\": \"tool\", \"content\": [" parts "]}")
    ck_assert_uint_eq(count_tokens(RESULT(TEXT("a") "," IMAGE "," TEXT("b")), 1),
                      count_tokens(RESULT(TEXT("ab")), 0) + picture);
#define TYPED TEXT("<image><|image|><|image_pad|>")
    ck_assert_uint_eq(count_tokens(CHAT(USER(TYPED "," IMAGE)), 1),
                      count_tokens(CHAT(USER(TYPED)), 0) + picture);
}
END_TEST

#define LINKED(url)                                                                                \
    CHAT(USER(TEXT("a") ", {\"type\": \"image_url\", \"image_url\": {\"url\": \"" url "\"}}"))
#define ONE_PIXEL                                                                                  \
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+"                                \
    "M9QDwADhgGAWjR9awAAAABJRU5ErkJggg"

START_TEST(what_is_no_picture_is_refused) {
    spk_request request;
    ASSERT_FAILS(prepare(LINKED("photo.png"), NULL, 0, &request), SPK_ERROR_ARGUMENT,
                 "messages[0].content[1]: a picture must be inside the request");
    ASSERT_FAILS(prepare(LINKED("data:image/png;base64,ab?d"), NULL, 0, &request),
                 SPK_ERROR_ARGUMENT, "not base64");
    ASSERT_FAILS(prepare(LINKED("data:image/png;base64,"), NULL, 0, &request), SPK_ERROR_ARGUMENT,
                 "content[1]");
    ASSERT_FAILS(prepare(CHAT(USER(IMAGE)), files, 2, &request), SPK_ERROR_ARGUMENT,
                 "places for 1 pictures, and 2 are given");
    ASSERT_FAILS(prepare(CHAT(USER(TEXT("a"))), files, 1, &request), SPK_ERROR_ARGUMENT,
                 "no place for a picture");
    spk_picture_file cut = {files[0].bytes, files[0].length / 2};
    for (int time = 0; time < 2; time++) {
        ASSERT_FAILS(prepare(CHAT(USER(IMAGE)), &cut, 1, &request), SPK_ERROR_ARGUMENT,
                     "picture 1");
    }

    ASSERT_OK(prepare(LINKED("data:image/png;base64," ONE_PIXEL), NULL, 0, &request));
    request.prompt_count = 20;
    spk_stream *stream = NULL;
    ASSERT_FAILS(spk_stream_open(engine, &request, &stream, &error), SPK_ERROR_ARGUMENT,
                 "another prompt");
    forget(&request);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, open_engine, close_engine);
    tcase_add_test(tests, drafts_and_other_streams_change_no_bit);
    tcase_add_test(tests, a_picture_is_encoded_once_and_keys_the_prefix_cache);
    tcase_add_test(tests, a_tools_result_may_have_a_picture_and_text_stays_text);
    tcase_add_test(tests, what_is_no_picture_is_refused);
    if (getenv("SPK_TEST_DISK")) {
        tcase_add_test(tests, the_cache_on_disk_knows_a_picture_after_a_restart);
    }
}
