/* What every Check suite shares. A suite's file defines spk_add_tests; main.c does the rest. */
#ifndef SPK_TESTS_TEST_H
#define SPK_TESTS_TEST_H

#include <sparkplug/error.h>

#include <check.h>
#include <string.h>

void spk_add_tests(TCase *tests);

/* Ends the whole program as skipped, with the reason. Call it from spk_add_tests. */
_Noreturn void spk_skip_suite(const char *reason);

/* Both expect an spk_error named `error` in scope. */
#define ASSERT_OK(call) ck_assert_msg((call) == SPK_OK, "%s: %s", #call, error.message)

#define ASSERT_FAILS(call, expected, words)                                                        \
    do {                                                                                           \
        ck_assert_int_eq((call), (expected));                                                      \
        ck_assert_msg(strstr(error.message, (words)), "no \"%s\" in: %s", (words), error.message); \
    } while (0)

#endif
