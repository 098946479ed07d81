/* Strings that know what came from the request. */
#include "core/text/template/text.h"

#include "support/fail.h"

#include <string.h>
#include <utf8proc.h>

#define LARGE_TEXT (128U << 10)

/* `capacity` bytes, then as many marks. A view that ends at `used` grows in place, which keeps
 * `out = out + piece` in a loop linear. */
struct jinja_buffer {
    uint32_t used;
    uint32_t capacity;
    uint32_t turns; /* the run's, when it was allocated */
    char data[];
};

jinja_text jinja_borrow(const char *terminated) {
    return (jinja_text){.data = terminated, .length = (uint32_t)strlen(terminated)};
}

jinja_text jinja_cut(jinja_text text, size_t start, size_t end) {
    text.data += start;
    text.length = (uint32_t)(end - start);
    return text;
}

char jinja_mark(jinja_text text, size_t offset) {
    return (char)(text.buffer ? text.data[text.buffer->capacity + offset] : text.mark);
}

bool jinja_same(jinja_text left, jinja_text right) {
    return left.length == right.length && memcmp(left.data, right.data, left.length) == 0;
}

bool jinja_spells(jinja_text text, const char *word) {
    return jinja_same(text, jinja_borrow(word));
}

bool jinja_among(jinja_text text, const char *words) {
    while (*words) {
        size_t length = strcspn(words, " ");
        if (length == text.length && memcmp(words, text.data, length) == 0) {
            return true;
        }
        words += length + (words[length] == ' ');
    }
    return false;
}

static void copy_in(struct jinja_buffer *buffer, jinja_text text) {
    char *bytes = buffer->data + buffer->used;
    memcpy(bytes, text.data, text.length);
    if (text.buffer) {
        memcpy(bytes + buffer->capacity, text.data + text.buffer->capacity, text.length);
    } else {
        memset(bytes + buffer->capacity, text.mark, text.length);
    }
    buffer->used += text.length;
}

static void check_length(jinja_run *run, size_t length) {
    if (length > SPK_TEMPLATE_TEXT_LIMIT) {
        jinja_stop(run, SPK_ERROR_LIMIT, "the text grows past the limit of %d MiB",
                   SPK_TEMPLATE_TEXT_LIMIT >> 20);
    }
}

void jinja_keep_text(jinja_run *run, jinja_text text) {
    jinja_keep(run, text.buffer ? text.buffer->turns : 0);
}

void jinja_emit(jinja_run *run, jinja_text text) {
    spk_rendering *out = run->rendering;
    size_t start = out->text.length;
    check_length(run, start + text.length);
    if (!jinja_scan(run, text.length) || text.length == 0) {
        return;
    }
    spk_bytes_append(&out->text, text.data, text.length);
    spk_bytes_append(&out->marks, text.data + (text.buffer ? text.buffer->capacity : 0),
                     text.length);
    if (out->text.failed || out->marks.failed) {
        run->status = spk_fail_memory(run->error, "a template's output");
    } else if (!text.buffer) {
        memset(out->marks.data + start, text.mark, text.length);
    }
}

/* Moves the text to a buffer with room for so many bytes in all; false if the run has failed. */
static bool reserve(jinja_run *run, jinja_text *text, size_t capacity) {
    struct jinja_buffer *buffer = jinja_allocate(run, 1, sizeof *buffer + 2 * capacity);
    if (buffer) {
        buffer->capacity = (uint32_t)capacity;
        buffer->turns = run->turns;
        copy_in(buffer, *text);
        text->buffer = buffer;
        text->data = buffer->data;
    }
    return buffer != NULL;
}

void jinja_append(jinja_run *run, jinja_text *text, jinja_text more) {
    size_t length = (size_t)text->length + more.length;
    check_length(run, length);
    if (!jinja_scan(run, more.length) || more.length == 0) {
        return;
    }
    const struct jinja_buffer *buffer = text->buffer;
    if (!buffer || text->data + text->length != buffer->data + buffer->used ||
        buffer->capacity - buffer->used < more.length) {
        /* The old buffer may stay until the run ends, so a large one is outgrown seldom. Its spare
         * room costs nothing until it is written. */
        size_t spare = text->length < LARGE_TEXT ? text->length / 2 : 3 * (size_t)text->length;
        size_t capacity = length + SPK_MAX(spare, length / 16) + 28;
        if (!reserve(run, text, SPK_MIN(capacity, SPK_TEMPLATE_TEXT_LIMIT))) {
            return;
        }
    }
    copy_in(text->buffer, more);
    text->length = (uint32_t)length;
}

void jinja_append_word(jinja_run *run, jinja_text *text, const char *word, char mark) {
    jinja_text more = jinja_borrow(word);
    more.mark = mark;
    jinja_append(run, text, more);
}

void jinja_append_code(jinja_run *run, jinja_text *text, int32_t code, char mark) {
    utf8proc_uint8_t bytes[4];
    uint32_t length = (uint32_t)utf8proc_encode_char(code, bytes);
    jinja_append(run, text,
                 (jinja_text){.data = (const char *)bytes, .length = length, .mark = mark});
}

void jinja_append_times(jinja_run *run, jinja_text *text, jinja_text more, int64_t times) {
    size_t copies = (size_t)SPK_MIN(SPK_MAX(times, 0), SPK_TEMPLATE_TEXT_LIMIT + 1);
    check_length(run, text->length + copies * more.length);
    for (; times > 0 && more.length > 0 && run->status == SPK_OK; times--) {
        jinja_append(run, text, more);
    }
}

int32_t jinja_next_code(jinja_text text, size_t *offset) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text.data + *offset,
                                               (utf8proc_ssize_t)(text.length - *offset), &code);
    *offset += length > 0 ? (size_t)length : 1;
    return length > 0 ? code : 0xFFFD;
}

static bool starts_character(char byte) {
    return (byte & 0xC0) != 0x80;
}

size_t jinja_previous(jinja_text text, size_t offset) {
    do {
        offset--;
    } while (offset > 0 && !starts_character(text.data[offset]));
    return offset;
}

size_t jinja_character_count(jinja_run *run, jinja_text text) {
    size_t count = 0;
    for (size_t offset = 0; offset < text.length; offset++) {
        count += starts_character(text.data[offset]);
    }
    jinja_scan(run, text.length);
    return count;
}

size_t jinja_offset(jinja_run *run, jinja_text text, size_t index) {
    size_t offset = 0;
    while (offset < text.length && !(starts_character(text.data[offset]) && index-- == 0)) {
        offset++;
    }
    jinja_scan(run, offset);
    return offset;
}

size_t jinja_find(jinja_run *run, jinja_text text, jinja_text part, size_t from) {
    const char *found = memmem(text.data + from, text.length - from, part.data, part.length);
    size_t end = found ? (size_t)(found - text.data) : text.length;
    return jinja_scan(run, end - from + part.length) && found ? end : JINJA_NOT_FOUND;
}

size_t jinja_find_last(jinja_run *run, jinja_text text, jinja_text part) {
    for (size_t end = text.length + 1; end-- > part.length && jinja_scan(run, part.length);) {
        if (jinja_same(jinja_cut(text, end - part.length, end), part)) {
            return end - part.length;
        }
    }
    return JINJA_NOT_FOUND;
}

bool jinja_is_space(int32_t code) {
    if (code < 0x80) {
        return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    }
    utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_stripped(jinja_run *run, jinja_text text, size_t *offset,
                        const jinja_text *characters) {
    size_t start = *offset;
    int32_t code = jinja_next_code(text, offset);
    if (characters) {
        return jinja_find(run, *characters, jinja_cut(text, start, *offset), 0) != JINJA_NOT_FOUND;
    }
    return jinja_spend(run, 1) && jinja_is_space(code);
}

jinja_text jinja_strip(jinja_run *run, jinja_text text, const jinja_text *characters, int sides) {
    while ((sides & JINJA_LEFT) && text.length > 0) {
        size_t offset = 0;
        if (!is_stripped(run, text, &offset, characters)) {
            break;
        }
        text = jinja_cut(text, offset, text.length);
    }
    while ((sides & JINJA_RIGHT) && text.length > 0) {
        size_t last = jinja_previous(text, text.length);
        size_t offset = last;
        if (!is_stripped(run, text, &offset, characters)) {
            break;
        }
        text = jinja_cut(text, 0, last);
    }
    return text;
}

jinja_text jinja_escape(jinja_run *run, jinja_text text) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (text.markup) {
        return text;
    }
    jinja_text escaped = {.data = "", .markup = true};
    for (size_t offset = 0; offset < text.length && run->status == SPK_OK; offset++) {
        const char *found = memchr(special, text.data[offset], sizeof special - 1);
        if (found) {
            jinja_append_word(run, &escaped, entities[found - special], jinja_mark(text, offset));
        } else {
            jinja_append(run, &escaped, jinja_cut(text, offset, offset + 1));
        }
    }
    /* A failure may have stopped inside a character. */
    return run->status == SPK_OK ? escaped : JINJA_EMPTY;
}
