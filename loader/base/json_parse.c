/* JSON text to jansson's values. jansson's own parser refuses valid texts that clients and
 * transformers write: integers past 64 bits, large exponents, lone surrogates and NULs in keys. */
#include "loader/base/json.h"

#include "loader/base/encoding.h"
#include "support/fail.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Far into a list, equal small integers are one value, so that a token id costs only its place. */
#define SHARED_INTEGERS (1 << 18)
#define SHARED_FROM_INDEX 1024
/* So are short strings that recur, such as a conversation's roles. */
#define RECENT_STRINGS 256
#define SHORT_STRING 32

typedef struct reader {
    const char *next;
    const char *end;
    bool lenient;
    bool finite;
    unsigned depth;
    const char *fault; /* a failure without one is a lack of memory */
    spk_bytes scratch;
    json_t **shared;
    json_t *recent[RECENT_STRINGS]; /* by hash */
} reader;

static json_t *read_value(reader *in, bool shares);

static bool fail(reader *in, const char *fault) {
    in->fault = fault;
    return false;
}

static bool take(reader *in, const char *word) {
    size_t length = strlen(word);
    bool found = (size_t)(in->end - in->next) >= length && memcmp(in->next, word, length) == 0;
    in->next += found ? length : 0;
    return found;
}

static void skip_blanks(reader *in) {
    while (in->next < in->end && *in->next && strchr(" \n\r\t", *in->next)) {
        in->next++;
    }
}

static bool take_next(reader *in, const char *word) {
    skip_blanks(in);
    return take(in, word);
}

static bool take_digits(reader *in) {
    const char *start = in->next;
    while (in->next < in->end && isdigit((unsigned char)*in->next)) {
        in->next++;
    }
    return in->next > start;
}

/* The four digits of a \u escape, or -1. */
static int32_t take_code_unit(reader *in) {
    char digits[5] = "";
    for (size_t i = 0; i < 4; i++) {
        if (in->next == in->end || !isxdigit((unsigned char)*in->next)) {
            return -1;
        }
        digits[i] = *in->next++;
    }
    return (int32_t)strtol(digits, NULL, 16);
}

/* Appends what the escape after a backslash stands for. */
static bool read_escape(reader *in) {
    const char *letters = in->lenient ? "\"\\/bfnrt'" : "\"\\/bfnrt";
    const char *letter = in->next < in->end && *in->next ? strchr(letters, *in->next) : NULL;
    if (letter) {
        spk_bytes_append(&in->scratch, &"\"\\/\b\f\n\r\t'"[letter - letters], 1);
        in->next++;
        return true;
    }
    int32_t code = take(in, "u") ? take_code_unit(in) : -1;
    if (code < 0) {
        return fail(in, "a backslash begins no escape");
    }
    if ((code & 0xF800) == 0xD800) {
        const char *after = in->next;
        int32_t low = code < 0xDC00 && take(in, "\\u") ? take_code_unit(in) : 0;
        bool paired = (low & 0xFC00) == 0xDC00;
        code = paired ? 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF) : 0xFFFD;
        in->next = paired ? in->next : after;
    }
    utf8proc_uint8_t bytes[4];
    spk_bytes_append(&in->scratch, bytes, (size_t)utf8proc_encode_char(code, bytes));
    return true;
}

static bool take_quote(reader *in) {
    return take_next(in, "\"") || (in->lenient && take(in, "'"));
}

/* Appends a string's text to the scratch, from after its first quote. */
static bool read_text(reader *in) {
    const char quote[] = {in->next[-1], '\0'};
    do {
        const char *start = in->next;
        while (in->next < in->end && *in->next != *quote && *in->next != '\\' &&
               (in->lenient || (unsigned char)*in->next >= ' ')) {
            in->next++;
        }
        size_t valid = spk_utf8_valid_length(start, (size_t)(in->next - start));
        if (start + valid < in->next) {
            in->next = start + valid;
            return fail(in, "a string is not UTF-8");
        }
        spk_bytes_append(&in->scratch, start, valid);
        if (take(in, quote)) {
            return !in->scratch.failed;
        }
    } while (take(in, "\\") ? read_escape(in) : fail(in, "a string holds a control character"));
    return false;
}

static json_t *make_integer(reader *in, long long integer, bool shares) {
    if (!shares || integer < 0 || integer >= SHARED_INTEGERS) {
        return json_integer(integer);
    }
    if (!in->shared && !(in->shared = calloc(SHARED_INTEGERS, sizeof(json_t *)))) {
        return NULL;
    }
    if (!in->shared[integer]) {
        in->shared[integer] = json_integer(integer);
    }
    return json_incref(in->shared[integer]);
}

static size_t recent_place(const char *text, size_t length) {
    size_t hash = 0;
    for (size_t i = 0; i < length; i++) {
        hash = hash * 31 + (unsigned char)text[i];
    }
    return hash % RECENT_STRINGS;
}

static json_t *make_string(reader *in, const char *text, size_t length) {
    if (length > SHORT_STRING) {
        return json_stringn_nocheck(text, length);
    }
    json_t **held = &in->recent[recent_place(text, length)];
    if (!*held || json_string_length(*held) != length ||
        memcmp(json_string_value(*held), text, length) != 0) {
        json_decref(*held);
        *held = json_stringn_nocheck(text, length);
    }
    return json_incref(*held);
}

static bool take_number(reader *in, bool *whole) {
    *whole = false;
    if (!in->finite && (take(in, "NaN") || take(in, "Infinity") || take(in, "-Infinity"))) {
        return true;
    }
    take(in, "-");
    if (!take(in, "0") && !take_digits(in)) {
        return fail(in, "a value is expected");
    }
    const char *integer_end = in->next;
    if (take(in, ".") && !take_digits(in)) {
        return fail(in, "a digit is expected");
    }
    if (take(in, "e") || take(in, "E")) {
        (void)(take(in, "+") || take(in, "-"));
        if (!take_digits(in)) {
            return fail(in, "a digit is expected");
        }
    }
    *whole = in->next == integer_end;
    return true;
}

/* `digits` is terminated. */
static json_t *make_number(reader *in, const char *digits, bool whole, bool shares) {
    errno = 0;
    long long integer = whole ? strtoll(digits, NULL, 10) : 0;
    if (whole) {
        return errno == 0 ? make_integer(in, integer, shares) : spk_json_wide_number(digits);
    }
    double number = spk_json_read_double(digits);
    return isfinite(number) ? json_real(number) : spk_json_wide_number(digits);
}

static json_t *read_scalar(reader *in, bool shares) {
    size_t base = in->scratch.length; /* the keys of the objects around it come first */
    const char *start = in->next;
    json_t *value = NULL;
    bool whole = false;
    if (take_quote(in)) {
        value = read_text(in) ? make_string(in, spk_bytes_text(&in->scratch) + base,
                                            in->scratch.length - base)
                              : NULL;
    } else if (take(in, "true") || take(in, "false") || take(in, "null")) {
        value = *start == 'n' ? json_null() : json_boolean(*start == 't');
    } else if (in->lenient && (take(in, "True") || take(in, "False") || take(in, "None"))) {
        value = *start == 'N' ? json_null() : json_boolean(*start == 'T');
    } else if (take_number(in, &whole)) {
        spk_bytes_append(&in->scratch, start, (size_t)(in->next - start));
        value = in->scratch.failed ? NULL : make_number(in, in->scratch.data + base, whole, shares);
    }
    spk_bytes_truncate(&in->scratch, base);
    return value;
}

static bool read_member(reader *in, json_t *object) {
    size_t base = in->scratch.length;
    if (!(take_quote(in) ? read_text(in) : fail(in, "a key in quotes is expected"))) {
        return false;
    }
    if (!take_next(in, ":")) {
        return fail(in, "':' is expected");
    }
    json_t *value = read_value(in, false);
    bool kept = json_object_setn_new_nocheck(object, spk_bytes_text(&in->scratch) + base,
                                             in->scratch.length - base, value) == 0;
    spk_bytes_truncate(&in->scratch, base);
    return kept;
}

static bool read_item(reader *in, json_t *list) {
    bool shares = json_array_size(list) >= SHARED_FROM_INDEX;
    return json_array_append_new(list, read_value(in, shares)) == 0;
}

static bool read_contents(reader *in, json_t *container) {
    bool keyed = json_is_object(container);
    const char *closer = keyed ? "}" : "]";
    if (in->depth > SPK_JSON_DEPTH_LIMIT) {
        return fail(in, "values nest deeper than the limit of 2048 levels");
    }
    for (bool first = true; first || take_next(in, ","); first = false) {
        if ((first || in->lenient) && take_next(in, closer)) {
            return true;
        }
        if (!(keyed ? read_member(in, container) : read_item(in, container))) {
            return false;
        }
    }
    return take(in, closer) ||
           fail(in, keyed ? "',' or '}' is expected" : "',' or ']' is expected");
}

static json_t *read_value(reader *in, bool shares) {
    bool keyed = take_next(in, "{");
    if (!keyed && !take(in, "[")) {
        return read_scalar(in, shares);
    }
    json_t *container = keyed ? json_object() : json_array();
    in->depth++;
    if (container && !read_contents(in, container)) {
        json_decref(container);
        container = NULL;
    }
    in->depth--;
    return container;
}

static void describe(const reader *in, const char *text, json_error_t *problem) {
    *problem = (json_error_t){.line = 1, .position = (int)(in->next - text)};
    if (in->fault) {
        for (const char *byte = text; byte < in->next; byte++) {
            problem->line += *byte == '\n';
        }
        snprintf(problem->text, sizeof problem->text, "%s",
                 in->next == in->end ? "the text ends too soon" : in->fault);
    }
}

spk_status spk_json_parse(const char *text, size_t length, size_t flags, json_t **value,
                          json_error_t *problem, spk_error *error) {
    reader in = {.next = text,
                 .end = text + length,
                 .lenient = flags & SPK_JSON_LENIENT,
                 .finite = flags & SPK_JSON_FINITE};
    *value = read_value(&in, false);
    if (*value && !(flags & JSON_DISABLE_EOF_CHECK)) {
        skip_blanks(&in);
        in.fault = in.next < in.end ? "more text follows the value" : NULL;
    }
    if (*value && !(flags & JSON_DECODE_ANY) && !json_is_array(*value) &&
        !spk_json_is_object(*value)) {
        in.next = text;
        in.fault = "'{' or '[' is expected";
    }
    if (in.fault) {
        json_decref(*value);
        *value = NULL;
    }
    if (problem) {
        describe(&in, text, problem);
    }
    for (size_t i = 0; in.shared && i < SHARED_INTEGERS; i++) {
        json_decref(in.shared[i]);
    }
    free(in.shared);
    for (size_t i = 0; i < RECENT_STRINGS; i++) {
        json_decref(in.recent[i]);
    }
    spk_bytes_free(&in.scratch);
    return *value || in.fault ? SPK_OK : spk_fail_memory(error, "a JSON text");
}

/* What jansson and glibc's allocator take, on a 64-bit machine. */
enum {
    OBJECT_BYTES = 224,
    MEMBER_BYTES = 72, /* and its key counts as a string */
    LIST_BYTES = 128,
    PLACE_BYTES = 16,
    STRING_BYTES = 64,
    NUMBER_BYTES = 32,
    WIDE_NUMBER_BYTES = OBJECT_BYTES + MEMBER_BYTES + 2 * STRING_BYTES,
};

/* `run` is how many numbers and commas have come just before it. */
static size_t measure_number(reader *in, size_t run) {
    const char *start = in->next;
    bool whole = false;
    if (!take_number(in, &whole)) {
        in->next = start + 1;
        return 0;
    }
    size_t length = (size_t)(in->next - start);
    if (whole && length <= 6 && *start != '-' && run > 2 * (size_t)SHARED_FROM_INDEX) {
        char digits[7] = "";
        memcpy(digits, start, length);
        return strtol(digits, NULL, 10) < SHARED_INTEGERS ? 0 : NUMBER_BYTES;
    }
    bool wide = length > (whole ? 18U : 300U) || !isdigit((unsigned char)in->next[-1]) ||
                (length > 4 && !whole &&
                 (memchr(start, 'e', length - 3) || memchr(start, 'E', length - 3)));
    return wide ? WIDE_NUMBER_BYTES + length : NUMBER_BYTES;
}

/* The short strings that the parser would hold, as they are written. */
typedef struct recent_spellings {
    const char *starts[RECENT_STRINGS];
    size_t lengths[RECENT_STRINGS];
    const char *last_escaped; /* which may have taken the place of any before it */
} recent_spellings;

static bool is_shared(recent_spellings *recent, const char *start, size_t length) {
    if (memchr(start, '\\', length)) {
        recent->last_escaped = start;
    }
    if (length > SHORT_STRING || recent->last_escaped == start) {
        return false;
    }
    size_t place = recent_place(start, length);
    const char *held = recent->starts[place];
    bool same = held && held > recent->last_escaped && recent->lengths[place] == length &&
                memcmp(held, start, length) == 0;
    recent->starts[place] = start;
    recent->lengths[place] = length;
    return same;
}

static size_t measure_string(reader *in, recent_spellings *recent) {
    const char *start = in->next;
    while (in->next < in->end && *in->next != '"') {
        in->next += *in->next == '\\' && in->next + 1 < in->end ? 2 : 1;
    }
    size_t length = (size_t)(in->next - start);
    take(in, "\"");
    if (take_next(in, ":")) {
        return length + MEMBER_BYTES;
    }
    return is_shared(recent, start, length) ? 0 : length + STRING_BYTES;
}

spk_json_cost spk_json_measure(const char *text, size_t length) {
    reader in = {.next = text, .end = text + length};
    spk_json_cost cost = {0};
    recent_spellings recent = {.last_escaped = text};
    size_t run = 0;
    for (skip_blanks(&in); in.next < in.end; skip_blanks(&in)) {
        char byte = *in.next;
        bool number = isdigit((unsigned char)byte) || byte == '-' || byte == 'N' || byte == 'I';
        run = number || byte == ',' ? run + 1 : 0;
        in.next += !number;
        if (number) {
            cost.bytes += measure_number(&in, run);
        } else if (byte == '"') {
            cost.bytes += measure_string(&in, &recent);
        } else if (byte == '{' || byte == '[') {
            cost.bytes += byte == '{' ? OBJECT_BYTES : LIST_BYTES;
            cost.depth += ++in.depth > cost.depth;
        } else {
            cost.bytes += byte == ',' ? PLACE_BYTES : 0;
            cost.items += byte == ',';
            in.depth -= (byte == '}' || byte == ']') && in.depth > 0;
        }
    }
    return cost;
}
