/* Reading whole files within a limit. */
#include "loader/base/file.h"

#include "loader/base/encoding.h"
#include "support/fail.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static spk_status too_large(const char *path, size_t limit, spk_error *error) {
    return spk_fail(error, SPK_ERROR_LIMIT,
                    "%s is larger than the limit of %zu bytes. Is it the right file?", path, limit);
}

static spk_status read_open(FILE *file, const char *path, size_t limit, spk_bytes *content,
                            spk_error *error) {
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode) &&
        facts.st_size > (off_t)limit) {
        return too_large(path, limit, error);
    }
    char piece[16384];
    size_t total = 0;
    size_t length = sizeof piece;
    while (length == sizeof piece && !content->failed) {
        length = fread(piece, 1, sizeof piece, file);
        if (ferror(file)) {
            return spk_fail(error, SPK_ERROR_IO, "cannot read %s: %s. Name a readable file.", path,
                            strerror(errno));
        }
        total += length;
        if (total > limit) {
            return too_large(path, limit, error);
        }
        spk_bytes_append(content, piece, length);
    }
    return spk_bytes_check(content, path, error);
}

spk_status spk_file_read(const char *path, size_t limit, spk_bytes *content, spk_error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return spk_fail(error, SPK_ERROR_IO, "cannot open %s: %s. Check the path.", path,
                        strerror(errno));
    }
    spk_status status = read_open(file, path, limit, content, error);
    fclose(file);
    return status;
}

spk_status spk_file_read_text(const char *path, size_t limit, spk_bytes *content,
                              spk_error *error) {
    SPK_TRY(spk_file_read(path, limit, content, error));
    spk_status status = spk_encoding_normalize(content, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", path);
    }
    return status;
}

bool spk_file_exists(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0;
}

bool spk_file_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}
