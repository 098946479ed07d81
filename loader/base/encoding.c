/* Text as editors save it, brought to plain UTF-8. */
#include "loader/base/encoding.h"

#include "support/fail.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

size_t spk_utf8_valid_length(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        if ((uint8_t)text[at] < 0x80) {
            at++;
            continue;
        }
        utf8proc_int32_t point = 0;
        utf8proc_ssize_t step =
            utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(length - at), &point);
        if (step <= 0) {
            break;
        }
        at += (size_t)step;
    }
    return at;
}

/* iconv's name for UTF-16 in this text's byte order; NULL for anything else. UTF-16 begins with a
 * BOM, or with two Latin characters, whose high bytes are zero. */
static const char *utf16_name(const spk_bytes *text) {
    const uint8_t *data = (const uint8_t *)text->data;
    for (int high = 0; high < 2 && text->length >= 2; high++) {
        bool marked = data[high] == 0xFE && data[1 - high] == 0xFF;
        bool latin =
            text->length >= 4 && !data[high] && !data[2 + high] && data[1 - high] && data[3 - high];
        if (marked || latin) {
            return high ? "UTF-16LE" : "UTF-16BE";
        }
    }
    return NULL;
}

/* Replaces the text by as much of it as converts; *whole says whether that is all. */
static spk_status convert(spk_bytes *text, const char *encoding, bool *whole, spk_error *error) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        return errno == ENOMEM ? spk_fail_memory(error, "the text")
                               : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                                          "this system's iconv cannot read %s. Save the file as "
                                          "UTF-8.",
                                          encoding);
    }
    size_t room = text->length / 2 * 3; /* a two-byte unit makes at most three */
    spk_bytes converted = {.data = calloc(room + 1, 1), .capacity = room + 1};
    if (converted.data) {
        char *from = text->data;
        char *to = converted.data;
        size_t left = text->length;
        *whole = iconv(converter, &from, &left, &to, &room) != (size_t)-1;
        converted.length = (size_t)(to - converted.data);
        spk_bytes_free(text);
        *text = converted;
    }
    iconv_close(converter);
    return converted.data ? SPK_OK : spk_fail_memory(error, "the text");
}

static void unify_line_ends(spk_bytes *text) {
    size_t kept = 0;
    size_t at = text->length >= 3 && memcmp(text->data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (at == 0 && !memchr(spk_bytes_text(text), '\r', text->length)) {
        return;
    }
    for (; at < text->length; at++) {
        if (text->data[at] != '\r') {
            text->data[kept++] = text->data[at];
        } else if (text->data[at + 1] != '\n') {
            text->data[kept++] = '\n';
        }
    }
    spk_bytes_truncate(text, kept);
}

spk_status spk_encoding_normalize(spk_bytes *text, spk_error *error) {
    const char *encoding = utf16_name(text);
    bool whole = true;
    if (encoding) {
        SPK_TRY(convert(text, encoding, &whole, error));
    }
    unify_line_ends(text);
    const char *data = spk_bytes_text(text);
    size_t valid = spk_utf8_valid_length(data, strlen(data));
    if (whole && valid == text->length) {
        return SPK_OK;
    }
    size_t line = 1;
    for (size_t at = 0; at < valid; at++) {
        line += data[at] == '\n';
    }
    if (valid == text->length) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "line %zu has half a character of UTF-16. Save the file as UTF-8.", line);
    }
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "line %zu is not UTF-8 text (byte 0x%02X). Save the file as UTF-8.", line,
                    (unsigned)(uint8_t)data[valid]);
}
