/* Writing JSON. */
#include "loader/base/json_write.h"

#include "loader/base/encoding.h"
#include "loader/base/json.h"
#include "loader/base/words.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

static int append_piece(const char *piece, size_t length, void *out) {
    spk_bytes_append(out, piece, length);
    return 0;
}

void spk_json_dump(spk_bytes *out, const json_t *value, size_t flags) {
    out->failed |= json_dump_callback(value, append_piece, out, JSON_ENCODE_ANY | flags) != 0;
}

void spk_json_write_string(spk_bytes *out, const char *text, size_t length) {
    json_t *string = json_stringn_nocheck(text, length);
    spk_json_dump(out, string, 0);
    json_decref(string);
}

/* With no more digits than it takes to read the same number back. */
static void write_real(spk_bytes *out, const json_t *value) {
    size_t start = out->length;
    for (size_t digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        spk_bytes_truncate(out, start);
        spk_json_dump(out, value, JSON_REAL_PRECISION(digits));
        if (out->failed || spk_json_read_double(out->data + start) == json_real_value(value)) {
            return;
        }
    }
}

/* printf would take ten times as long, which is longer than a GPU takes to make the number. */
static void write_float(spk_bytes *out, float value) {
    double scaled = fabsf(value);
    if (!(scaled >= 1e-9 && scaled < 1e7)) {
        json_t *real = json_real(value);
        spk_json_dump(out, real, JSON_REAL_PRECISION(FLT_DECIMAL_DIG));
        json_decref(real);
        return;
    }
    int decimals = scaled < 1 ? 9 : 2;
    for (scaled *= scaled < 1 ? 1e9 : 1e2; scaled < 1e8; decimals++) {
        scaled *= 10;
    }
    char text[24];
    char *start = text + sizeof text;
    for (uint32_t digits = (uint32_t)(scaled + 0.5); digits > 0 || decimals >= 0; digits /= 10) {
        *--start = (char)('0' + digits % 10);
        if (--decimals == 0) {
            *--start = '.';
        }
    }
    start[-1] = '-';
    start -= value < 0;
    spk_bytes_append(out, start, (size_t)(text + sizeof text - start));
}

void spk_json_write_floats(spk_bytes *out, const float *values, size_t count) {
    spk_bytes_append_text(out, "[");
    for (size_t i = 0; i < count; i++) {
        spk_bytes_append(out, ",", i > 0);
        write_float(out, values[i]);
    }
    spk_bytes_append_text(out, "]");
}

static void write_members(spk_bytes *out, const json_t *object) {
    json_t *members = (json_t *)object; /* jansson's iterators take no const, but change nothing */
    const char *separator = "";
    for (void *member = json_object_iter(members); member;
         member = json_object_iter_next(members, member)) {
        spk_bytes_append_text(out, separator);
        spk_json_write_string(out, json_object_iter_key(member), json_object_iter_key_len(member));
        spk_bytes_append_text(out, ": ");
        spk_json_write(out, json_object_iter_value(member));
        separator = ", ";
    }
}

void spk_json_write(spk_bytes *out, const json_t *value) {
    if (spk_json_wide_spelling(value)) {
        spk_bytes_append_text(out, spk_json_wide_spelling(value));
    } else if (json_is_object(value)) {
        spk_bytes_append_text(out, "{");
        write_members(out, value);
        spk_bytes_append_text(out, "}");
    } else if (json_is_array(value)) {
        spk_bytes_append_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            spk_bytes_append_text(out, i > 0 ? ", " : "");
            spk_json_write(out, json_array_get(value, i));
        }
        spk_bytes_append_text(out, "]");
    } else if (json_is_real(value)) {
        write_real(out, value);
    } else {
        spk_json_dump(out, value, 0);
    }
}

json_t *spk_json_text(const char *text) {
    spk_bytes mended = {0};
    while (*text) {
        size_t valid = spk_utf8_valid_length(text, strlen(text));
        spk_bytes_append(&mended, text, valid);
        text += valid;
        if (*text) {
            spk_bytes_append_text(&mended, "\xEF\xBF\xBD");
            text++;
        }
    }
    json_t *value = mended.failed ? NULL : json_string(spk_bytes_text(&mended));
    spk_bytes_free(&mended);
    return value;
}

json_t *spk_json_words(const char *words) {
    json_t *list = json_array();
    for (spk_word word; spk_words_next(&words, &word);) {
        json_array_append_new(list, spk_json_text(word.text));
    }
    return list;
}
