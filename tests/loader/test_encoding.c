/* Text files, however they were saved, read as the same text. */
#include "loader/base/array.h"
#include "loader/base/encoding.h"
#include "tests/support/test.h"

#define SAVED(text)                                                                                \
    { text, sizeof(text) - 1 }

static const struct {
    const char *data;
    size_t length;
} saved[] = {
    SAVED("a\n\xC3\xA9\xF0\x9F\x98\x80\n"),
    SAVED("a\r\n\xC3\xA9\xF0\x9F\x98\x80\r\n"),
    SAVED("a\r\xC3\xA9\xF0\x9F\x98\x80\r"),
    SAVED("\xEF\xBB\xBF\x61\n\xC3\xA9\xF0\x9F\x98\x80\n"),
    SAVED("\xFF\xFE\x61\0\r\0\n\0\xE9\0\x3D\xD8\x00\xDE\n\0"),
    SAVED("\xFE\xFF\0a\0\n\0\xE9\xD8\x3D\xDE\x00\0\n"),
    SAVED("a\0\n\0\xE9\0\x3D\xD8\x00\xDE\n\0"),
    SAVED("\0a\0\n\0\xE9\xD8\x3D\xDE\x00\0\n"),
};

START_TEST(every_way_of_saving_gives_the_same_text) {
    spk_error error;
    spk_bytes text = {0};
    spk_bytes_append(&text, saved[_i].data, saved[_i].length);
    ASSERT_OK(spk_encoding_normalize(&text, &error));
    ck_assert_str_eq(text.data, saved[0].data);
    spk_bytes_free(&text);
}
END_TEST

static const struct {
    const char *data;
    size_t length;
} broken[] = {
    SAVED("one\ncaf\xE9\n"),
    SAVED("one\r\n\xF4\x90\x80\x80"),
    SAVED("one\n\0two"),
    SAVED("\xFF\xFE\x61\0\n\0\0\0"),
    SAVED("\xFF\xFE\x61\0\n\0\x3D\xD8\x61\0"),
    SAVED("\xFF\xFE\x61\0\r\0\n\0\x61"),
};

START_TEST(what_is_not_text_is_refused_with_its_line) {
    spk_error error;
    spk_bytes text = {0};
    spk_bytes_append(&text, broken[_i].data, broken[_i].length);
    ASSERT_FAILS(spk_encoding_normalize(&text, &error), SPK_ERROR_FORMAT,
                 _i < 4 ? "line 2 is not UTF-8" : "line 2 has half a character");
    spk_bytes_free(&text);
}
END_TEST

START_TEST(text_that_grows_in_conversion_is_whole) {
    spk_error error;
    spk_bytes text = {0};
    spk_bytes_append_text(&text, "\xFF\xFE\x60\x4F\x7D\x59");
    ASSERT_OK(spk_encoding_normalize(&text, &error));
    ck_assert_str_eq(text.data, "\u4F60\u597D");
    spk_bytes_free(&text);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_way_of_saving_gives_the_same_text, 0, SPK_COUNT(saved));
    tcase_add_loop_test(tests, what_is_not_text_is_refused_with_its_line, 0, SPK_COUNT(broken));
    tcase_add_test(tests, text_that_grows_in_conversion_is_whole);
}
