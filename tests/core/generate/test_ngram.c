/* Drafts by lookup. Each letter is a token. */
#include "tests/support/test.h"

#include "core/generate/history.h"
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

static uint32_t look_up(spk_ngram_index *index, spk_ngram_text text, int32_t *drafts,
                        uint32_t count) {
    ck_assert(spk_ngram_extend(index, SPK_NGRAM_SHORT_KEY, text));
    spk_ngram_match match = spk_ngram_find(index, text, text);
    spk_ngram_continue(text, match, drafts, match.length > 0 ? count : 0);
    return match.length;
}

/* At once, and after the text has grown token by token. */
START_TEST(the_drafts_are_what_followed_the_best_match) {
    const char *text = cases[_i / 2].text;
    uint32_t count = (uint32_t)strlen(text);
    int32_t tokens[32];
    int32_t drafts[4] = {0};
    uint32_t matched = 0;
    spk_ngram_index index = {0};
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = (unsigned char)text[i];
        if (_i % 2 || i + 1 == count) {
            matched = look_up(&index, (spk_ngram_text){tokens, i + 1}, drafts, 4);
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
    spk_ngram_index index = {0};
    ck_assert(look_up(&index, (spk_ngram_text){tokens, count}, &draft, 1) == 3 && draft == 3);
    spk_ngram_free(&index);
}
END_TEST

/* Tokens that count up from the first. It lasts until the next call. */
static spk_ngram_text counting(int32_t first, uint32_t count) {
    static int32_t tokens[SPK_HISTORY_SALT_TOKENS];
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = first + (int32_t)i;
    }
    return (spk_ngram_text){tokens, count};
}

static uint32_t recalled(const spk_history *history, uint8_t salt, int32_t first) {
    spk_recollection found = spk_history_find(history, &(spk_salt){{salt}}, counting(first, 8), 15);
    for (uint32_t i = 0; i < found.sequel.count; i++) {
        ck_assert_int_eq(found.sequel.tokens[i], first + 8 + (int32_t)i);
    }
    return found.sequel.count;
}

START_TEST(an_earlier_request_is_found_under_its_own_salt_and_up_to_its_end) {
    spk_history history = {0};
    spk_history_add(&history, &(spk_salt){{1}}, counting(100, 40));
    spk_history_add(&history, &(spk_salt){{1}}, counting(500, 40));
    ck_assert_uint_eq(recalled(&history, 1, 100), 15);
    ck_assert_uint_eq(recalled(&history, 1, 130), 2);
    ck_assert_uint_eq(recalled(&history, 1, 132), 0);
    ck_assert_uint_eq(recalled(&history, 0, 100) + recalled(&history, 2, 100), 0);
    spk_history_free(&history);
}
END_TEST

START_TEST(the_history_keeps_to_its_limits_and_forgets_the_oldest) {
    spk_history history = {0};
    uint32_t size = _i ? 100 : SPK_HISTORY_SALT_TOKENS / 3;
    uint8_t salts = _i ? SPK_HISTORY_SALTS + 1 : 12;
    for (uint8_t salt = 0; salt < salts; salt++) {
        for (int32_t request = 0; request < 5; request++) {
            spk_history_add(&history, &(spk_salt){{salt}}, counting(request << 20, size));
        }
    }
    size_t held = 0;
    for (size_t i = 0; i < SPK_HISTORY_SALTS; i++) {
        ck_assert_uint_le(history.texts[i].count, SPK_HISTORY_SALT_TOKENS);
        held += history.texts[i].capacity;
    }
    ck_assert_uint_le(held, SPK_HISTORY_TOKENS);
    ck_assert_uint_eq(recalled(&history, salts - 1, 4 << 20), 15);
    ck_assert_uint_eq(recalled(&history, salts - 1, 0), _i ? 15 : 0);
    ck_assert_uint_eq(recalled(&history, 0, 4 << 20), 0);
    spk_history_free(&history);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, an_earlier_request_is_found_under_its_own_salt_and_up_to_its_end);
    tcase_add_loop_test(tests, the_history_keeps_to_its_limits_and_forgets_the_oldest, 0, 2);
    tcase_add_loop_test(tests, the_drafts_are_what_followed_the_best_match, 0,
                        2 * SPK_COUNT(cases));
    tcase_add_test(tests, a_match_is_found_at_the_far_end_of_the_longest_context);
}
