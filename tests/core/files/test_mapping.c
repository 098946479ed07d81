/* A mapping outlives its file's being cut short, and leaves every other SIGBUS as it was. */
#include "tests/support/test.h"

#include "core/files/mapping.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define LENGTH (1 << 20)

static volatile sig_atomic_t heard;

static void hear(int number) {
    heard = number;
}

static FILE *filled_file(void) {
    FILE *file = tmpfile();
    ck_assert_int_eq(pwrite(fileno(file), "x", 1, LENGTH - 1), 1);
    return file;
}

static char last_byte(const spk_mapping *mapping) {
    return ((const volatile char *)spk_mapping_data(mapping))[LENGTH - 1];
}

START_TEST(a_cut_file_reads_as_zeros_and_is_marked) {
    FILE *files[] = {filled_file(), filled_file()};
    spk_mapping *cut = spk_mapping_open(fileno(files[0]), LENGTH);
    spk_mapping *whole = spk_mapping_open(fileno(files[1]), LENGTH);
    ck_assert_int_eq(last_byte(cut), 'x');
    ck_assert_int_eq(ftruncate(fileno(files[0]), 10), 0);
    ck_assert_int_eq(last_byte(cut), 0);
    ck_assert_int_eq(last_byte(whole), 'x');
    ck_assert(spk_mapping_is_lost(cut) && !spk_mapping_is_lost(whole));
    spk_mapping_close(cut);
    spk_mapping_close(whole);
    fclose(files[0]);
    fclose(files[1]);
}
END_TEST

START_TEST(the_programs_own_handler_is_called_and_put_back) {
    struct sigaction handler = {.sa_handler = hear};
    sigaction(SIGBUS, &handler, NULL);
    FILE *file = filled_file();
    spk_mapping *mapping = spk_mapping_open(fileno(file), LENGTH);
    raise(SIGBUS);
    ck_assert_int_eq(heard, SIGBUS);
    ck_assert(!spk_mapping_is_lost(mapping));
    spk_mapping_close(mapping);
    sigaction(SIGBUS, NULL, &handler);
    ck_assert(handler.sa_handler == hear);
    fclose(file);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, a_cut_file_reads_as_zeros_and_is_marked);
    tcase_add_test(tests, the_programs_own_handler_is_called_and_put_back);
}
