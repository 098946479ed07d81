/* A reply's text: whole characters, and stop strings, however the tokens cut them. */
#include "tests/support/test.h"

#include "core/generate/reply.h"
#include "loader/base/array.h"
#include "loader/base/encoding.h"

#define BAD "\xef\xbf\xbd"

static const struct {
    const char *bytes;
    const char *stops[2];
    const char *expected;
    bool stopped;
} cases[] = {
    {"é€😀", {"", ""}, "é€😀", false},
    {"x\xffy\x80z", {"", ""}, "x" BAD "y" BAD "z", false},
    {"\xe2\x82z\xf0\x9f", {"", ""}, BAD "z" BAD, false},
    {"\xe2\xe2\x82\xac\xc0\xaf", {"", ""}, BAD "€" BAD BAD, false},
    {"one. END two", {"END", ""}, "one. ", true},
    {"aaab", {"aab", ""}, "a", true},
    {"ends in EN", {"END", ""}, "ends in EN", false},
    {"x€y€€z", {"€€", "z"}, "x€y", true},
    {"ab\xe2", {"ab", ""}, "", true},
    {"xabcx", {"abcd", "bc"}, "xa", true},
};

START_TEST(the_text_is_the_same_wherever_tokens_end) {
    const char *bytes = cases[_i].bytes;
    const char *expected = cases[_i].expected;
    size_t length = strlen(bytes);
    spk_error error;
    for (uint32_t cuts = 0; 2 * cuts < 1U << length; cuts++) {
        spk_reply reply = {0};
        ASSERT_OK(spk_reply_set_stops(&reply, cases[_i].stops, 2, &error));
        bool stopped = false;
        for (size_t start = 0, end = 1; end <= length && !stopped; end++) {
            if (end == length || (cuts >> (end - 1) & 1)) {
                size_t before = reply.released;
                stopped = spk_reply_append(&reply, (spk_string){bytes + start, end - start}, false);
                start = end;
                ck_assert(reply.released >= before && reply.released <= strlen(expected) &&
                          spk_utf8_valid_length(expected, reply.released) == reply.released);
            }
        }
        spk_reply_finish(&reply, true);
        ck_assert(stopped == cases[_i].stopped && reply.released == strlen(expected));
        ck_assert_str_eq(spk_bytes_text(&reply.text), expected);
        spk_reply_free(&reply);
    }
}
END_TEST

START_TEST(only_what_could_begin_a_stop_string_is_held_back) {
    spk_reply reply = {0};
    spk_error error;
    ASSERT_OK(spk_reply_set_stops(&reply, (const char *[]){"END"}, 1, &error));
    spk_reply_append(&reply, (spk_string){"an EN", 5}, false);
    ck_assert_uint_eq(reply.released, 3);
    spk_reply_append(&reply, (spk_string){"T", 1}, false);
    ck_assert_uint_eq(reply.released, 6);
    ASSERT_FAILS(spk_reply_set_stops(&reply, (const char *[]){"\xff"}, 1, &error),
                 SPK_ERROR_ARGUMENT, "not UTF-8");
    spk_reply_free(&reply);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_text_is_the_same_wherever_tokens_end, 0, SPK_COUNT(cases));
    tcase_add_test(tests, only_what_could_begin_a_stop_string_is_held_back);
}
