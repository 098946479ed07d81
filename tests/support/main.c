/* Runs one file's Check tests. */
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

void spk_skip_suite(const char *reason) {
    printf("skipped: %s\n", reason);
    exit(77);
}

int main(int count, char **arguments) {
    (void)count;
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 300);
    spk_add_tests(tests);
    Suite *suite = suite_create(basename(arguments[0]));
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
