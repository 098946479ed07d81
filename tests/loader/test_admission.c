/* What no command can show: damaged files by the thousand, and a file that is swapped. */
#include "loader/admission/admit.h"
#include "loader/base/file.h"
#include "tests/support/test.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define REFERENCE SPK_BUILD_DIR "/lib/sparkplug/cpu-generic.so"

static spk_error error;
static spk_host host;

static void copy_reference(int descriptor, spk_bytes *content) {
    ASSERT_OK(spk_file_read(REFERENCE, 1 << 28, content, &error));
    ck_assert_int_eq(write(descriptor, content->data, content->length), (long)content->length);
}

static spk_status inspect(const char *path) {
    spk_candidate candidate = {.path = path};
    spk_manifest_read(path, &candidate.manifest, &candidate.descriptor, &candidate.fault);
    spk_status status = spk_admit_inspect(&candidate, &host, &error);
    if (candidate.descriptor >= 0) {
        close(candidate.descriptor);
    }
    return status;
}

START_TEST(any_damaged_byte_of_the_headers_or_notes_gets_a_verdict) {
    int descriptor = memfd_create("plugin", 0);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    spk_bytes content = {0};
    copy_reference(descriptor, &content);
    spk_host_describe(&host);
    ASSERT_OK(inspect(path));
    const char *text = memmem(content.data, content.length, "name=", 5);
    ck_assert_ptr_nonnull(text);
    off_t first = text - content.data;
    for (off_t at = 0; at < first + (off_t)strlen(text); at++) {
        static const uint8_t values[] = {0x00, 0x7F, 0xFF};
        for (size_t index = 0; index < sizeof values; index++) {
            ck_assert_int_eq(pwrite(descriptor, &values[index], 1, at), 1);
            spk_status status = inspect(path);
            ck_assert(status == SPK_ERROR_REFUSED || (status == SPK_OK && at < first));
        }
        ck_assert_int_eq(pwrite(descriptor, content.data + at, 1, at), 1);
    }
    spk_bytes_free(&content);
}
END_TEST

START_TEST(the_file_that_is_loaded_is_the_one_that_was_inspected) {
    char path[] = SPK_BUILD_DIR "/swapped-XXXXXX";
    int descriptor = mkstemp(path);
    spk_bytes content = {0};
    copy_reference(descriptor, &content);
    spk_bytes_free(&content);
    close(descriptor);
    spk_catalog catalog = {0};
    spk_candidate *candidate = NULL;
    ASSERT_OK(spk_catalog_add_file(&catalog, path, &candidate, &error));
    ck_assert_int_eq(unlink(path), 0);
    ck_assert_int_eq(symlink("/dev/null", path), 0);
    spk_host_describe(&host);
    spk_admitted plugin;
    spk_status status = spk_admit_load(candidate, &host, &plugin, &error);
    unlink(path);
    ASSERT_OK(status);
    spk_catalog_free(&catalog);
}
END_TEST

static size_t open_descriptors(void) {
    glob_t found = {0};
    ck_assert_int_eq(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

START_TEST(opening_again_leaks_no_descriptor) {
    size_t after_first = 0;
    for (int round = 0; round < 20; round++) {
        spk_open_device *device = NULL;
        ASSERT_OK(spk_device_open(NULL, "cpu-generic", NULL, &device, &error));
        spk_devices_close(device, 1);
        after_first = round == 0 ? open_descriptors() : after_first;
    }
    ck_assert_uint_eq(open_descriptors(), after_first);
}
END_TEST

START_TEST(a_file_with_a_fault_changes_no_setting) {
    static const char text[] = "[model]\nparallel = 4\nkv = wrong\n";
    int descriptor = memfd_create("settings", 0);
    ck_assert_int_eq(write(descriptor, text, sizeof text - 1), sizeof text - 1);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    spk_settings *settings = NULL;
    ASSERT_OK(spk_settings_create(&settings, &error));
    ASSERT_FAILS(spk_settings_read(settings, path, &error), SPK_ERROR_SETTINGS, ":3: model.kv");
    ck_assert_int_eq(spk_settings_integer(settings, "model.parallel"), 1);
    spk_settings_destroy(settings);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_test(tests, any_damaged_byte_of_the_headers_or_notes_gets_a_verdict);
    tcase_add_test(tests, the_file_that_is_loaded_is_the_one_that_was_inspected);
    tcase_add_test(tests, opening_again_leaks_no_descriptor);
    tcase_add_test(tests, a_file_with_a_fault_changes_no_setting);
}
