/* Drafts by lookup. Each letter is a token. */
#include "tests/support/test.h"

#include "core/generate/ngram.h"
#include "loader/base/array.h"

static const struct {
    const char *text;
    const char *drafts;
    uint32_t matched;
} cases[] = {
    {"ab", "", 0},
    {"abcdb", "", 0},
    {"abcdefab", "cdef", 2},
    {"ab1234ab5678ab", "5678", 2},   /* the latest of equals */
    {"xab1234ab5678xab", "1234", 3}, /* but the longest first */
    {"abcab", "cabc", 2},            /* a loop goes on */
    {"aaaaaaaaaaaaaaaaaaaa", "aaaa", SPK_NGRAM_LONGEST},
};

/* At once, and after the text has grown token by token. */
START_TEST(the_drafts_are_what_followed_the_best_match) {
    const char *text = cases[_i / 2].text;
    uint32_t count = (uint32_t)strlen(text);
    int32_t tokens[32];
    int32_t drafts[4] = {0};
    uint32_t matched = 0;
    spk_ngram_index index = {0};
    spk_error error;
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = (unsigned char)text[i];
        if (_i % 2 || i + 1 == count) {
            ASSERT_OK(spk_ngram_draft(&index, tokens, i + 1, drafts, 4, &matched, &error));
        }
    }
    ck_assert_uint_eq(matched, cases[_i / 2].matched);
    for (size_t i = 0; matched && i < 4; i++) {
        ck_assert_int_eq(drafts[i], cases[_i / 2].drafts[i]);
    }
    spk_ngram_free(&index);
}
END_TEST

START_TEST(a_match_is_found_at_the_far_end_of_the_longest_context) {
    static int32_t tokens[262144];
    uint32_t count = SPK_COUNT(tokens);
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = (int32_t)(i % (count - 3));
    }
    int32_t draft = 0;
    uint32_t matched = 0;
    spk_ngram_index index = {0};
    spk_error error;
    ASSERT_OK(spk_ngram_draft(&index, tokens, count, &draft, 1, &matched, &error));
    ck_assert(matched == 3 && draft == 3);
    spk_ngram_free(&index);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_drafts_are_what_followed_the_best_match, 0,
                        2 * SPK_COUNT(cases));
    tcase_add_test(tests, a_match_is_found_at_the_far_end_of_the_longest_context);
}
