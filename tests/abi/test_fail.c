/* A message is UTF-8, whatever it quotes and wherever it is cut. */
#include "loader/base/array.h"
#include "loader/base/encoding.h"
#include "support/fail.h"
#include "tests/support/test.h"

#include <stdio.h>

static const char *const quoted[][2] = {
    {"é 世 😀 \xF4\x8F\xBF\xBF", "é 世 😀 \xF4\x8F\xBF\xBF"},
    {"caf\xE9.gguf", "caf\\xE9.gguf"},
    {"cut \xE4\xB8", "cut \\xE4\\xB8"},
    {"\x80 \xC0\xAF \xE0\x9F\xBF", "\\x80 \\xC0\\xAF \\xE0\\x9F\\xBF"},
    {"\xED\xA0\x80 \xF4\x90\x80\x80", "\\xED\\xA0\\x80 \\xF4\\x90\\x80\\x80"},
};

START_TEST(a_byte_that_is_not_utf8_is_spelled_out) {
    spk_error error;
    spk_error expected;
    const char *given = quoted[_i][0];
    const char *shown = quoted[_i][1];
    spk_error_set(&error, SPK_ERROR_IO, "<%s>", given);
    spk_error_prefix(&error, "%s: ", given);
    spk_error_append(&error, " %s", given);
    snprintf(expected.message, sizeof expected.message, "%s: <%s> %s", shown, shown, shown);
    ck_assert_str_eq(error.message, expected.message);
}
END_TEST

START_TEST(a_long_message_ends_on_a_whole_character) {
    const char *piece = _i < 4 ? "😀" : "\xFF";
    spk_error error;
    spk_error_set(&error, SPK_ERROR_IO, "%.*s", _i % 4, "abc");
    for (int count = 0; count < SPK_MESSAGE_CAPACITY; count++) {
        spk_error_append(&error, "%s", piece);
    }
    size_t length = strnlen(error.message, sizeof error.message);
    ck_assert(length > SPK_MESSAGE_CAPACITY - 8 && length < SPK_MESSAGE_CAPACITY);
    ck_assert_uint_eq(spk_utf8_valid_length(error.message, length), length);
    ck_assert_str_eq(error.message + length - 3, "...");
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_byte_that_is_not_utf8_is_spelled_out, 0, SPK_COUNT(quoted));
    tcase_add_loop_test(tests, a_long_message_ends_on_a_whole_character, 0, 8);
}
