/* Text as editors save it, brought to plain UTF-8. */
#include "loader/base/encoding.h"

#include "support/fail.h"

#include <string.h>
#include <utf8proc.h>

size_t spk_utf8_valid_length(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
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

/* Which byte of a UTF-16 unit is the high one, or -1 if this is not UTF-16. Without a BOM, the
 * sign is two leading Latin characters, whose high bytes are zero. */
static int utf16_high_byte(const spk_bytes *text) {
    const uint8_t *data = (const uint8_t *)text->data;
    for (int high = 0; high < 2 && text->length >= 2; high++) {
        bool marked = data[high] == 0xFE && data[1 - high] == 0xFF;
        bool latin =
            text->length >= 4 && !data[high] && !data[2 + high] && data[1 - high] && data[3 - high];
        if (marked || latin) {
            return high;
        }
    }
    return -1;
}

static int32_t utf16_unit(const char *data, int high) {
    return (uint8_t)data[high] << 8 | (uint8_t)data[1 - high];
}

/* A lone surrogate is passed on as invalid UTF-8, which the caller then reports with its line. */
static spk_status convert_utf16(spk_bytes *text, int high, spk_error *error) {
    if (text->length % 2 != 0) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "it is UTF-16 but ends in half a character. Save it as UTF-8.");
    }
    spk_bytes converted = {0};
    for (size_t at = 0; at < text->length; at += 2) {
        int32_t point = utf16_unit(text->data + at, high);
        int32_t next = at + 2 < text->length ? utf16_unit(text->data + at + 2, high) : 0;
        if ((point & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00) {
            point = 0x10000 + ((point & 0x3FF) << 10) + (next & 0x3FF);
            at += 2;
        }
        uint8_t encoded[4];
        spk_bytes_append(&converted, encoded, (size_t)utf8proc_encode_char(point, encoded));
    }
    spk_bytes_free(text);
    *text = converted;
    return spk_bytes_check(text, "the text", error);
}

static void unify_line_ends(spk_bytes *text) {
    size_t kept = 0;
    size_t at = text->length >= 3 && memcmp(text->data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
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
    int high = utf16_high_byte(text);
    if (high >= 0) {
        SPK_TRY(convert_utf16(text, high, error));
    }
    unify_line_ends(text);
    const char *data = spk_bytes_text(text);
    size_t valid = spk_utf8_valid_length(data, strlen(data));
    if (valid == text->length) {
        return SPK_OK;
    }
    size_t line = 1;
    for (size_t at = 0; at < valid; at++) {
        line += data[at] == '\n';
    }
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "line %zu is not UTF-8 text (byte 0x%02X). Save the file as UTF-8.", line,
                    (unsigned)(uint8_t)data[valid]);
}
