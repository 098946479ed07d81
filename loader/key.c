/* A key is 32 random bytes, as a line of hexadecimal digits. */
#include "loader/key.h"

#include "loader/base/text.h"
#include "support/fail.h"

#include <errno.h>
#include <unistd.h>

spk_status spk_key_write(int descriptor, spk_error *error) {
    uint8_t key[32];
    char text[2 * sizeof key + 1];
    if (getentropy(key, sizeof key) != 0) {
        return spk_fail(error, SPK_ERROR_IO, "there are no random numbers: %s.", strerror(errno));
    }
    spk_text_hexadecimal(key, sizeof key, text);
    text[2 * sizeof key] = '\n';
    return write(descriptor, text, sizeof text) == sizeof text
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_IO, "cannot write the key: %s.", strerror(errno));
}
