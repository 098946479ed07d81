/* Values as text: Python's str, repr and json.dumps. An escape keeps its character's mark. */
#include "core/text/template/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#define ESCAPE_CAPACITY 24

static void put(jinja_run *run, jinja_text *out, const char *word) {
    jinja_append_word(run, out, word, 0);
}

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Writes a character's escape, in JSON or else in Python; false if it needs none. */
static bool escape(int32_t code, char quote, const jinja_json_style *json,
                   char text[ESCAPE_CAPACITY]) {
    static const char controls[] = "\n\r\t\b\f";
    const char *control = code < ' ' ? memchr(controls, code, json ? 5 : 3) : NULL;
    unsigned point = (unsigned)code;
    if (control || code == quote || code == '\\') {
        snprintf(text, ESCAPE_CAPACITY, "\\%c", control ? "nrtbf"[control - controls] : code);
    } else if (json ? code >= ' ' && (code < 0x7F || !json->ascii) : is_printable(code)) {
        return false;
    } else if (json && point > 0xFFFF) {
        snprintf(text, ESCAPE_CAPACITY, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10),
                 0xDC00 + (point & 0x3FF));
    } else {
        snprintf(text, ESCAPE_CAPACITY,
                 point > 0xFFFF         ? "\\U%08x"
                 : json || point > 0xFF ? "\\u%04x"
                                        : "\\x%02x",
                 point);
    }
    return true;
}

static void put_quoted(jinja_run *run, jinja_text *out, jinja_text text,
                       const jinja_json_style *json) {
    bool doubled =
        json || (memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length));
    const char *quote = doubled ? "\"" : "'";
    size_t written = 0;
    put(run, out, quote);
    for (size_t offset = 0; offset < text.length && jinja_spend(run, 1);) {
        char escaped[ESCAPE_CAPACITY];
        size_t start = offset;
        if (escape(jinja_next_code(text, &offset), quote[0], json, escaped)) {
            jinja_append(run, out, jinja_cut(text, written, start));
            jinja_append_word(run, out, escaped, jinja_mark(text, start));
            written = offset;
        }
    }
    jinja_append(run, out, jinja_cut(text, written, text.length));
    put(run, out, quote);
}

static void put_items(jinja_run *run, jinja_text *out, jinja_value value, const char *open,
                      const char *close) {
    if (!jinja_enter(run)) {
        return;
    }
    put(run, out, open);
    for (size_t index = 0; index < value.list->count && run->status == SPK_OK; index++) {
        put(run, out, index == 0 ? "" : value.kind >= JINJA_DICT && index % 2 ? ": " : ", ");
        jinja_repr(run, out, value.list->items[index]);
    }
    put(run, out, close);
    jinja_leave(run);
}

void jinja_repr(jinja_run *run, jinja_text *out, jinja_value value) {
    char digits[24];
    switch (value.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
        put(run, out, "Undefined");
        break;
    case JINJA_NONE:
        put(run, out, "None");
        break;
    case JINJA_BOOLEAN:
        put(run, out, value.integer ? "True" : "False");
        break;
    case JINJA_INTEGER:
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
        put(run, out, digits);
        break;
    case JINJA_FLOAT:
        if (value.digits) {
            put(run, out, value.digits);
        } else {
            jinja_append_shortest(run, out, value.number);
        }
        break;
    case JINJA_STRING:
        put(run, out, value.text.markup ? "Markup(" : "");
        put_quoted(run, out, value.text, NULL);
        put(run, out, value.text.markup ? ")" : "");
        break;
    case JINJA_LIST:
        put_items(run, out, value, "[", "]");
        break;
    case JINJA_TUPLE:
        put_items(run, out, value, "(", value.list->count == 1 ? ",)" : ")");
        break;
    case JINJA_RANGE:
        put(run, out, value.list->label);
        break;
    case JINJA_VIEW:
        put(run, out, value.list->label);
        put_items(run, out, value, "([", "])");
        break;
    case JINJA_DICT:
        put_items(run, out, value, "{", "}");
        break;
    case JINJA_NAMESPACE:
        put_items(run, out, value, "<Namespace {", "}>");
        break;
    default:
        /* Python would print an address. */
        jinja_fail(run, "%s cannot be printed", jinja_type_name(value));
    }
}

jinja_text jinja_str(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING) {
        return value.text;
    }
    jinja_text text = JINJA_EMPTY;
    if (value.kind > JINJA_UNDEFINED) {
        jinja_repr(run, &text, value);
    }
    return text;
}

static void put_line(jinja_run *run, jinja_text *out, const jinja_json_style *style, int level) {
    if (style->indented) {
        put(run, out, "\n");
        jinja_append_times(run, out, style->indent, level);
    }
}

static void put_json_key(jinja_run *run, jinja_text *out, jinja_value key,
                         const jinja_json_style *style) {
    const char *quote = key.kind == JINJA_STRING ? "" : "\"";
    if (key.kind > JINJA_STRING) {
        jinja_refuse(run, key, "a string or a number as a JSON key");
    }
    put(run, out, quote);
    jinja_json(run, out, key, style, 0);
    put(run, out, quote);
    jinja_append(run, out, style->colon);
}

static void put_json_items(jinja_run *run, jinja_text *out, jinja_value value,
                           const jinja_json_style *style, int level) {
    bool keyed = value.kind == JINJA_DICT;
    jinja_list items = *value.list;
    bool sorted = keyed && style->sorted;
    if (sorted) {
        items = jinja_sort(run, jinja_dict_items(run, &items), jinja_iterate(run, value), false);
    }
    size_t stride = keyed && !sorted ? 2 : 1;
    put(run, out, keyed ? "{" : "[");
    for (size_t index = 0; index < items.count && run->status == SPK_OK; index += stride) {
        const jinja_value *entry = sorted ? items.items[index].list->items : &items.items[index];
        jinja_append(run, out, index > 0 ? style->comma : JINJA_EMPTY);
        put_line(run, out, style, level + 1);
        if (keyed) {
            put_json_key(run, out, *entry++, style);
        }
        jinja_json(run, out, *entry, style, level + 1);
    }
    if (items.count > 0) {
        put_line(run, out, style, level);
    }
    put(run, out, keyed ? "}" : "]");
}

void jinja_json(jinja_run *run, jinja_text *out, jinja_value value, const jinja_json_style *style,
                int level) {
    if (!jinja_enter(run)) {
        return;
    }
    if (value.kind == JINJA_NONE) {
        put(run, out, "null");
    } else if (value.kind == JINJA_BOOLEAN) {
        put(run, out, value.integer ? "true" : "false");
    } else if (value.kind == JINJA_FLOAT && !value.digits && !isfinite(value.number)) {
        put(run, out, isnan(value.number) ? "NaN" : value.number < 0 ? "-Infinity" : "Infinity");
    } else if (jinja_is_number(value)) {
        jinja_repr(run, out, value);
    } else if (value.kind == JINJA_STRING) {
        put_quoted(run, out, value.text, style);
    } else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT) {
        put_json_items(run, out, value, style, level);
    } else {
        jinja_refuse(run, value, "something that JSON can hold");
    }
    jinja_leave(run);
}
