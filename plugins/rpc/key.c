/* Reads a key file, which is 64 hexadecimal digits. */
#include "rpc/key.h"

#include "rpc/system.h"
#include "support/fail.h"

#include <sodium.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

spk_status rpc_key_read(const char *path, const spk_services *services, rpc_key *key,
                        spk_error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "cannot read the key_file %s: %s. Make it with `sparkplug keygen`, or copy "
                        "it from the other machine.",
                        path, strerror(errno));
    }
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode) && (facts.st_mode & S_IROTH)) {
        rpc_log(services, SPK_LOG_WARNING, "anyone may read the key %s. Run chmod 600 on it.",
                path);
    }
    char text[512];
    size_t length = fread(text, 1, sizeof text, file);
    fclose(file);
    /* What editors add: spaces, line ends, a byte-order mark, and the zeros of UTF-16. */
    static const char padding[] = " \t\r\n\xEF\xBB\xBF\xFE\xFF";
    size_t digits = 0;
    for (size_t i = 0; i < length; i++) {
        if (!memchr(padding, text[i], sizeof padding)) {
            text[digits++] = text[i];
        }
    }
    key->is_set =
        length < sizeof text && digits == 2 * sizeof key->bytes &&
        sodium_hex2bin(key->bytes, sizeof key->bytes, text, digits, NULL, NULL, NULL) == 0;
    sodium_memzero(text, sizeof text);
    return key->is_set ? SPK_OK
                       : spk_fail(error, SPK_ERROR_SETTINGS,
                                  "the key_file %s holds no key, which is 64 hexadecimal digits. "
                                  "Make one with `sparkplug keygen`.",
                                  path);
}
