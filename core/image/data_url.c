/* Reads data: URLs. Their media type is passed over, as clients often give the wrong one. */
#include "core/image/data_url.h"

#include "support/fail.h"

#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#define SCHEME "data:"
#define ENCODING ";base64"
#define PIECE 4096 /* characters */

static bool decode_piece(unsigned char *piece, size_t length, spk_bytes *file) {
    unsigned char bytes[PIECE];
    size_t padded = (length + 3) / 4 * 4;
    memset(piece + length, '=', padded - length);
    if (length % 4 == 1 || EVP_DecodeBlock(bytes, piece, (int)padded) != (int)(padded / 4 * 3)) {
        return false;
    }
    spk_bytes_append(file, bytes, length * 3 / 4);
    return true;
}

/* It takes lines, either alphabet, and an end without padding. */
static bool decode(const char *text, const char *end, spk_bytes *file) {
    unsigned char piece[PIECE];
    size_t length = 0;
    bool ended = false;
    for (; text < end; text++) {
        ended |= *text == '=';
        if (*text == '=' || *text == '\n' || *text == '\r' || *text == ' ') {
            continue;
        }
        piece[length++] = *text == '-' ? '+' : *text == '_' ? '/' : (unsigned char)*text;
        if (ended || (length == PIECE && !decode_piece(piece, length, file))) {
            return false;
        }
        length %= PIECE;
    }
    return decode_piece(piece, length, file);
}

spk_status spk_data_url_read(const char *url, size_t length, spk_bytes *file, spk_error *error) {
    const char *comma = url ? memchr(url, ',', length) : NULL;
    if (!comma || (size_t)(comma - url) < strlen(SCHEME ENCODING) ||
        strncasecmp(url, SCHEME, strlen(SCHEME)) != 0 ||
        strncasecmp(comma - strlen(ENCODING), ENCODING, strlen(ENCODING)) != 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "a picture must be inside the request, as no URL is fetched and no file "
                        "is opened. Send it as data:image/png;base64,...");
    }
    if (!decode(comma + 1, url + length, file)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "the picture's data: URL is not base64. Encode the file again.");
    }
    return spk_bytes_check(file, "a picture", error);
}
