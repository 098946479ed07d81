#include "tests/fuzz/fuzz.h"

#include "loader/base/encoding.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char separator[] = "\n=part=\n";
static unsigned long used;

void fuzz_give_up(const char *reason) {
    fprintf(stderr, "This does not hold: %s\n", reason);
    abort();
}

bool fuzz_is_utf8(const char *text, size_t length) {
    return spk_utf8_valid_length(text, length) == length;
}

bool fuzz_succeeded(spk_status status, spk_error *error) {
    if (status != SPK_OK) {
        size_t length = strnlen(error->message, sizeof error->message);
        FUZZ_REQUIRE(error->status == status);
        FUZZ_REQUIRE(length > 0 && length < sizeof error->message);
        FUZZ_REQUIRE(fuzz_is_utf8(error->message, length));
    }
    error->status = SPK_OK;
    error->message[0] = '\0';
    return status == SPK_OK;
}

spk_string fuzz_take_part(spk_string *input) {
    const char *end = memmem(input->data, input->length, separator, strlen(separator));
    spk_string part = {input->data, end ? (size_t)(end - input->data) : input->length};
    size_t taken = part.length + (end ? strlen(separator) : 0);
    *input = (spk_string){input->data + taken, input->length - taken};
    return part;
}

const char *fuzz_folder(void) {
    const char *folder = getenv("SPK_FUZZ_FOLDER");
    if (!folder || !*folder) {
        fuzz_give_up("SPK_FUZZ_FOLDER names the folder that test_fuzz.py has prepared");
    }
    return folder;
}

static const char *path_of(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    return path;
}

void fuzz_remove(const char *name) {
    unlink(path_of(name));
}

const char *fuzz_write(const char *name, spk_string content, size_t zeros) {
    fuzz_remove(name); /* ext4 flushes a file that was truncated and written again */
    const char *path = path_of(name);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    FUZZ_REQUIRE(file >= 0 && write(file, content.data, content.length) == (ssize_t)content.length);
    FUZZ_REQUIRE(ftruncate(file, (off_t)(content.length + zeros)) == 0 && close(file) == 0);
    return path;
}

static void report_use(void) {
    fprintf(stderr, "stat::inputs_used: %lu\n", used);
}

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    fuzz_prepare();
    return atexit(report_use);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    used += fuzz_try((spk_string){(const char *)data, size});
    return 0;
}
