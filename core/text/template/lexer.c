/* Source text to tokens, with white space trimmed as trim_blocks and lstrip_blocks do. */
#include "core/text/template/number.h"
#include "core/text/template/syntax.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

typedef struct lexer {
    jinja_run *run;
    jinja_text source;
    size_t at;
    jinja_token **tail;
} lexer;

static char peek(const lexer *scan, size_t offset) {
    if (offset >= scan->source.length) {
        return '\0';
    }
    return scan->source.data[offset];
}

static bool stands_at(const lexer *scan, size_t offset, const char *word) {
    size_t length = strlen(word);
    return offset + length <= scan->source.length &&
           memcmp(scan->source.data + offset, word, length) == 0;
}

static size_t past_space(const lexer *scan, size_t offset) {
    jinja_text rest = jinja_cut(scan->source, offset, scan->source.length);
    return scan->source.length - jinja_strip(scan->run, rest, NULL, JINJA_LEFT).length;
}

static size_t past_sign(const lexer *scan, size_t offset) {
    return offset + (peek(scan, offset) == '-' || peek(scan, offset) == '+');
}

static void move_to(lexer *scan, size_t offset) {
    for (; scan->at < offset; scan->at++) {
        scan->run->line += scan->source.data[scan->at] == '\n';
    }
}

/* Makes a token of the source up to `end`, and moves there. */
static void emit(lexer *scan, jinja_token_kind kind, size_t end, jinja_value value) {
    jinja_token *token = jinja_allocate(scan->run, 1, sizeof *token);
    if (token) {
        *token = (jinja_token){kind, scan->run->line, jinja_cut(scan->source, scan->at, end), value,
                               token};
        *scan->tail = token;
        scan->tail = &token->next;
    }
    move_to(scan, end);
}

/* The text before the tag that opens at `tag`, less what that tag trims. */
static void emit_data(lexer *scan, size_t tag) {
    jinja_text data = jinja_cut(scan->source, scan->at, tag);
    char sign = peek(scan, tag + 2);
    if (sign == '-') {
        data = jinja_strip(scan->run, data, NULL, JINJA_RIGHT);
    } else if (sign != '+' && tag < scan->source.length && peek(scan, tag + 1) != '{') {
        size_t start = tag;
        while (start > scan->at && peek(scan, start - 1) != '\n') {
            start--;
        }
        if ((start == 0 || peek(scan, start - 1) == '\n') && past_space(scan, start) == tag) {
            data = jinja_cut(scan->source, scan->at, start);
        }
    }
    if (data.length > 0) {
        emit(scan, TOKEN_DATA, tag, jinja_string(data));
    }
    move_to(scan, tag);
}

/* If `closer` stands here, signed or not: where the text after it resumes. Otherwise 0. */
static size_t past_closer(const lexer *scan, size_t offset, const char *closer) {
    char sign = peek(scan, offset);
    size_t end = past_sign(scan, offset) + 2;
    bool prints = closer[0] == '}';
    if (!stands_at(scan, end - 2, closer) || (prints && sign == '+')) {
        return 0;
    }
    if (sign == '-') {
        return past_space(scan, end);
    }
    return end + (!prints && sign != '+' && peek(scan, end) == '\n');
}

/* The same for a whole tag that holds one word. */
static size_t past_tag(const lexer *scan, size_t tag, const char *word) {
    if (!stands_at(scan, tag, "{%")) {
        return 0;
    }
    size_t start = past_space(scan, past_sign(scan, tag + 2));
    return stands_at(scan, start, word)
               ? past_closer(scan, past_space(scan, start + strlen(word)), "%}")
               : 0;
}

static int digit_value(char byte) {
    return isdigit((unsigned char)byte)    ? byte - '0'
           : isxdigit((unsigned char)byte) ? (byte | 0x20) - 'a' + 10
                                           : 16;
}

/* Reads what follows a backslash at `offset`, and gives the offset after it. */
static size_t read_escape(lexer *scan, size_t offset, jinja_text *text) {
    static const char letters[] = "\\'\"abfnrtv";
    char letter = peek(scan, offset);
    const char *simple = memchr(letters, letter, sizeof letters - 1);
    if (simple) {
        jinja_append_code(scan->run, text, "\\'\"\a\b\f\n\r\t\v"[simple - letters], 0);
    }
    if (simple || letter == '\n') {
        return offset + 1;
    }
    int base = digit_value(letter) < 8 ? 8 : 16;
    size_t digits = base == 8 ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0) {
        jinja_append_word(scan->run, text, "\\", 0);
        return offset;
    }
    int64_t code = 0;
    for (offset += base == 16; digits > 0 && digit_value(peek(scan, offset)) < base; digits--) {
        code = code * base + digit_value(peek(scan, offset++));
    }
    if ((base == 16 && digits > 0) || code > 0x10FFFF || !utf8proc_codepoint_valid((int32_t)code)) {
        jinja_fail(scan->run, "a \\%c escape does not name a character", letter);
    } else {
        jinja_append_code(scan->run, text, (int32_t)code, 0);
    }
    return offset;
}

static void read_string(lexer *scan) {
    jinja_text text = JINJA_EMPTY;
    size_t offset = scan->at + 1;
    while (offset < scan->source.length && peek(scan, offset) != peek(scan, scan->at)) {
        if (peek(scan, offset) == '\\') {
            offset = read_escape(scan, offset + 1, &text);
        } else {
            jinja_append(scan->run, &text, jinja_cut(scan->source, offset, offset + 1));
            offset++;
        }
    }
    if (offset >= scan->source.length) {
        jinja_fail(scan->run, "a string is never closed");
        return;
    }
    emit(scan, TOKEN_CONSTANT, offset + 1, jinja_string(text));
}

static size_t past_digits(const lexer *scan, size_t offset, int base) {
    while (digit_value(peek(scan, offset + (peek(scan, offset) == '_'))) < base) {
        offset++;
    }
    return offset;
}

static void read_number(lexer *scan) {
    size_t whole = past_digits(scan, scan->at, 10);
    size_t end = whole;
    int letter = peek(scan, scan->at + 1) | 0x20;
    if (peek(scan, scan->at) == '0' && strchr("box", letter)) {
        whole = end = past_digits(scan, scan->at + 2, 16);
    } else if (peek(scan, scan->at - 1) != '.') { /* pairs.0.1 is two indices */
        if (peek(scan, end) == '.' && digit_value(peek(scan, end + 1)) < 10) {
            end = past_digits(scan, end + 1, 10);
        }
        size_t exponent = past_sign(scan, end + 1);
        if ((peek(scan, end) | 0x20) == 'e' && digit_value(peek(scan, exponent)) < 10) {
            end = past_digits(scan, exponent, 10);
        }
    }
    jinja_text text = jinja_cut(scan->source, scan->at, end);
    jinja_value value =
        end == whole ? jinja_read_integer(scan->run, text, 0) : jinja_read_float(scan->run, text);
    if (value.kind == JINJA_ABSENT) {
        jinja_fail(scan->run, "'%.*s' is not a number", JINJA_SHOW(text));
    }
    emit(scan, TOKEN_CONSTANT, end, value);
}

static size_t past_name(const lexer *scan, size_t offset) {
    for (size_t next = offset; offset < scan->source.length; offset = next) {
        int32_t code = jinja_next_code(scan->source, &next);
        utf8proc_category_t category = utf8proc_category(code);
        if (code != '_' && (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_NL)) {
            break;
        }
    }
    return offset;
}

/* Gives the change in the number of open brackets. */
static int read_symbol(lexer *scan) {
    char byte = peek(scan, scan->at);
    size_t end = scan->at;
    jinja_next_code(scan->source, &end);
    if (byte == '\0' || !strchr("+-*/%~[](){}=!<>.:|,", byte)) {
        jinja_fail(scan->run, "unexpected character '%.*s'",
                   JINJA_SHOW(jinja_cut(scan->source, scan->at, end)));
        return 0;
    }
    if (end < scan->source.length &&
        jinja_among(jinja_cut(scan->source, scan->at, end + 1), "// ** == != <= >=")) {
        end++;
    }
    emit(scan, TOKEN_SYMBOL, end, JINJA_MISSING);
    return strchr("([{", byte) ? 1 : strchr(")]}", byte) ? -1 : 0;
}

static void read_tag(lexer *scan) {
    bool prints = peek(scan, scan->at + 1) == '{';
    const char *closer = prints ? "}}" : "%}";
    uint32_t line = scan->run->line;
    int brackets = 0;
    emit(scan, prints ? TOKEN_OPEN_PRINT : TOKEN_OPEN_TAG, past_sign(scan, scan->at + 2),
         JINJA_MISSING);
    while (scan->run->status == SPK_OK) {
        move_to(scan, past_space(scan, scan->at));
        char byte = peek(scan, scan->at);
        size_t resume = brackets <= 0 ? past_closer(scan, scan->at, closer) : 0;
        if (resume > 0) {
            emit(scan, TOKEN_CLOSE, past_sign(scan, scan->at) + 2, JINJA_MISSING);
            move_to(scan, resume);
            return;
        }
        if (scan->at == scan->source.length) {
            scan->run->line = line;
            jinja_fail(scan->run, "a tag is never closed with '%s'", closer);
        } else if (byte == '"' || byte == '\'') {
            read_string(scan);
        } else if (digit_value(byte) < 10) {
            read_number(scan);
        } else if (past_name(scan, scan->at) > scan->at) {
            emit(scan, TOKEN_NAME, past_name(scan, scan->at), JINJA_MISSING);
        } else {
            brackets += read_symbol(scan);
        }
    }
}

static void read_comment(lexer *scan) {
    for (size_t offset = past_sign(scan, scan->at + 2); offset < scan->source.length; offset++) {
        size_t resume = past_closer(scan, offset, "#}");
        if (resume > 0) {
            move_to(scan, resume);
            return;
        }
    }
    jinja_fail(scan->run, "a comment is never closed with '#}'");
}

static void read_raw(lexer *scan, size_t start) {
    /* Unlike other tags, a plain {% raw %} keeps the line end after it. */
    start -= stands_at(scan, start - 3, "%}\n");
    for (size_t offset = start; offset < scan->source.length; offset++) {
        size_t resume = past_tag(scan, offset, "endraw");
        if (resume > 0) {
            move_to(scan, start);
            emit_data(scan, offset);
            move_to(scan, resume);
            return;
        }
    }
    jinja_fail(scan->run, "'raw' is never closed with 'endraw'");
}

const jinja_token *jinja_tokenize(jinja_run *run, jinja_text source) {
    jinja_token *first = NULL;
    lexer scan = {.run = run, .source = source, .tail = &first};
    run->line = 1;
    while (run->status == SPK_OK) {
        size_t tag = scan.at;
        while (tag < source.length && !stands_at(&scan, tag, "{{") &&
               !stands_at(&scan, tag, "{%") && !stands_at(&scan, tag, "{#")) {
            tag++;
        }
        emit_data(&scan, tag);
        if (tag == source.length) {
            break;
        }
        size_t raw = past_tag(&scan, tag, "raw");
        if (raw > 0) {
            read_raw(&scan, raw);
        } else if (peek(&scan, tag + 1) == '#') {
            read_comment(&scan);
        } else {
            read_tag(&scan);
        }
    }
    emit(&scan, TOKEN_END, scan.at, JINJA_MISSING);
    return run->status == SPK_OK ? first : NULL;
}
