/* Holding a file to the checksum that the hub lists for it. */
#include "core/hub/checksum.h"

#include "core/hub/cache.h"
#include "loader/base/array.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_BYTES ((size_t)1 << 20)
/* A smaller file is checked before a person could read a progress bar. */
#define SHOWN_BYTES ((uint64_t)1 << 30)

static spk_status digest_file(EVP_MD_CTX *digest, char *block, int file, uint64_t size,
                              const char *name, const spk_reporter *reporter, spk_error *error) {
    char task[256];
    snprintf(task, sizeof task, "checking %s", name);
    for (uint64_t done = 0; done < size;) {
        ssize_t length = pread(file, block, SPK_MIN(BLOCK_BYTES, size - done), (off_t)done);
        if (length < 0 && errno == EINTR) {
            continue;
        }
        if (length < 0) {
            return spk_cache_fail("read back", name, error);
        }
        if (length == 0) {
            break;
        }
        EVP_DigestUpdate(digest, block, (size_t)length);
        done += (uint64_t)length;
        SPK_TRY(
            spk_report_progress(size >= SHOWN_BYTES ? reporter : NULL, task, done, size, error));
    }
    return SPK_OK;
}

static spk_status compare(EVP_MD_CTX *digest, const char *expected, const char *name,
                          spk_error *error) {
    unsigned char sum[EVP_MAX_MD_SIZE];
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned length = 0;
    EVP_DigestFinal_ex(digest, sum, &length);
    spk_text_hexadecimal(sum, length, text);
    if (strcmp(text, expected) != 0) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "%s arrived damaged, and was thrown away: its checksum is %s, not %s. Try "
                        "again; if that fails too, check any proxy or mirror.",
                        name, text, expected);
    }
    return SPK_OK;
}

spk_status spk_checksum_verify(int file, uint64_t size, const char *expected, const char *name,
                               const spk_reporter *reporter, spk_error *error) {
    bool git = strlen(expected) == SPK_SHA1_LENGTH;
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    char *block = malloc(BLOCK_BYTES);
    spk_status status = SPK_OK;
    if (!digest || !block || !EVP_DigestInit_ex(digest, git ? EVP_sha1() : EVP_sha256(), NULL)) {
        status = spk_fail_memory(error, "a checksum");
    } else if (git) {
        int length = snprintf(block, BLOCK_BYTES, "blob %" PRIu64, size);
        EVP_DigestUpdate(digest, block, (size_t)length + 1);
    }
    if (status == SPK_OK) {
        status = digest_file(digest, block, file, size, name, reporter, error);
    }
    if (status == SPK_OK) {
        status = compare(digest, expected, name, error);
    }
    free(block);
    EVP_MD_CTX_free(digest);
    return status;
}
