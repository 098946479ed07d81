/* Parses texts that are given in hexadecimal, one a line. For each it prints the estimated and the
 * real bytes of its values, and then the text written anew, or "!" and the fault. */
#include "loader/base/json.h"
#include "loader/base/json_write.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

static size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static bool answer(const char *text, size_t length) {
    json_t *value = NULL;
    json_error_t problem;
    spk_error error;
    size_t before = heap_in_use();
    if (spk_json_parse(text, length, JSON_DECODE_ANY, &value, &problem, &error) != SPK_OK) {
        return false;
    }
    size_t taken = heap_in_use() - before;
    spk_bytes out = {0};
    if (value) {
        spk_json_write(&out, value);
    } else {
        spk_bytes_format(&out, "!line %d, byte %d: %s", problem.line, problem.position,
                         problem.text);
    }
    printf("%zu %zu %s\n", spk_json_measure(text, length).bytes, taken, spk_bytes_text(&out));
    spk_bytes_free(&out);
    json_decref(value);
    return true;
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    for (ssize_t length; ok && (length = getline(&line, &capacity, stdin)) > 0;) {
        for (ssize_t i = 0; i < length / 2; i++) {
            line[i] = (char)strtol((char[]){line[2 * i], line[2 * i + 1], '\0'}, NULL, 16);
        }
        ok = answer(line, (size_t)(length - 1) / 2);
    }
    free(line);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
