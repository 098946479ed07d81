/* The regular expressions of tokenizer files, which are written for other engines, run by PCRE2. */
#include "core/text/tokenizer/pattern.h"

#include "core/text/tokenizer/character.h"
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "support/fail.h"

#include <string.h>

/* PCRE2's own \s also takes U+180E, and its \w leaves out marks. */
#define SPACE_MEMBERS "\\p{Z}\\x{85}\\t\\n\\x{0B}\\f\\r"
#define WORD_MEMBERS "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"

static void translate_escape(char letter, bool in_class, spk_bytes *out) {
    const char *members = (letter | 0x20) == 's'   ? SPACE_MEMBERS
                          : (letter | 0x20) == 'w' ? WORD_MEMBERS
                                                   : NULL;
    bool negated = letter == 'S' || letter == 'W';
    if (!members || (negated && in_class)) {
        spk_bytes_append(out, (char[]){'\\', letter}, 2);
    } else if (in_class) {
        spk_bytes_append_text(out, members);
    } else {
        spk_bytes_format(out, "[%s%s]", negated ? "^" : "", members);
    }
}

/* False for syntax that PCRE2 would take, but read differently. Nested classes are flattened. */
static bool translate(spk_string source, spk_bytes *out) {
    size_t depth = 0;
    for (const char *at = source.data; at < source.data + source.length; at++) {
        bool counted_repeat = depth == 0 && at[0] == '}' && at > source.data && at[-1] >= '0' &&
                              at[-1] <= '9' && at[1] == '+';
        if (counted_repeat || (depth > 0 && (!strncmp(at, "&&", 2) || !strncmp(at, "[^", 2) ||
                                             !strncmp(at, "[:", 2)))) {
            return false;
        }
        if (at[0] == '\\' && at[1] == 'u' && strspn(at + 2, "0123456789abcdefABCDEF") >= 4) {
            spk_bytes_format(out, "\\x{%.4s}", at + 2);
            at += 5;
        } else if (at[0] == '\\' && at[1] != '\0') {
            translate_escape(*++at, depth > 0, out);
        } else if (!(at[0] == '[' && depth++ > 0) && !(at[0] == ']' && depth > 0 && --depth > 0)) {
            spk_bytes_append(out, at, 1);
        }
    }
    return true;
}

spk_status spk_pattern_compile(spk_string source, spk_pattern_syntax syntax, pcre2_code **pattern,
                               spk_error *error) {
    static const uint32_t OPTIONS[] = {
        [SPK_SYNTAX_LITERAL] = PCRE2_LITERAL,
        [SPK_SYNTAX_ONIGURUMA] = PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C | PCRE2_MULTILINE,
        [SPK_SYNTAX_RUST] = PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C | PCRE2_DOLLAR_ENDONLY};
    bool is_expression = syntax != SPK_SYNTAX_LITERAL;
    spk_bytes text = {0};
    PCRE2_UCHAR reason[160] = "it has a set operation, a POSIX class or a repeated count";
    if (!is_expression) {
        spk_bytes_append(&text, source.data, source.length);
    }
    *pattern = NULL;
    if ((!is_expression || translate(source, &text)) && !text.failed) {
        int code = 0;
        PCRE2_SIZE offset = 0;
        *pattern = pcre2_compile((PCRE2_SPTR)spk_bytes_text(&text), text.length,
                                 PCRE2_UTF | OPTIONS[syntax], &code, &offset, NULL);
        text.failed = code == PCRE2_ERROR_HEAP_FAILED;
        pcre2_get_error_message(code, reason, sizeof reason);
    }
    spk_status status = spk_bytes_check(&text, "a pattern", error);
    spk_bytes_free(&text);
    if (*pattern) {
        /* Where executable memory is forbidden this fails, and the interpreter gives the same. */
        pcre2_jit_compile(*pattern, PCRE2_JIT_COMPLETE);
    } else if (status == SPK_OK) {
        status = spk_fail(error, SPK_ERROR_UNSUPPORTED,
                          "the tokenizer's pattern \"%.400s\" is not supported: %s. Use another "
                          "model.",
                          source.data, (const char *)reason);
    }
    return status;
}

void spk_matcher_free(spk_matcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

/* The first match from `from` on; its start is SIZE_MAX if there is none. */
static spk_status search(const pcre2_code *pattern, spk_matcher *matcher, spk_string text,
                         size_t from, uint32_t options, spk_span *match, spk_error *error) {
    /* Room to back out of a long run a few times, but not for a pattern that explodes. */
    size_t steps = SPK_MIN(10000000 + 32 * text.length, UINT32_MAX);
    pcre2_set_match_limit(matcher->context, (uint32_t)steps);
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    for (int attempt = 0; attempt < 2 && result == PCRE2_ERROR_JIT_STACKLIMIT; attempt++) {
        result = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.length, from,
                             options | PCRE2_NO_UTF_CHECK | (attempt ? PCRE2_NO_JIT : 0),
                             matcher->data, matcher->context);
    }
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR reason[160];
        pcre2_get_error_message(result, reason, sizeof reason);
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the tokenizer's pattern gave up on this text: %s. Break up its longest "
                        "run of like characters.",
                        (const char *)reason);
    }
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(matcher->data);
    *match = result < 0 ? (spk_span){SIZE_MAX, SIZE_MAX} : (spk_span){found[0], found[1]};
    return SPK_OK;
}

/* The end of the run from `at` that is all valid, or all invalid. */
static size_t end_of_run(spk_string text, size_t at, bool valid) {
    while (at < text.length) {
        spk_character character = spk_character_first(text.data + at, text.length - at);
        if ((character.point >= 0) != valid) {
            break;
        }
        at += character.length;
    }
    return at;
}

static spk_status scan_valid(const pcre2_code *pattern, spk_matcher *matcher, const char *text,
                             spk_span run, spk_stretch_visitor *visit, void *context,
                             spk_error *error) {
    spk_string subject = {text + run.start, run.end - run.start};
    size_t at = run.start;
    for (uint32_t options = 0; at < run.end; options = PCRE2_NOTEMPTY_ATSTART) {
        spk_span match;
        SPK_TRY(search(pattern, matcher, subject, at - run.start, options, &match, error));
        if (match.start == SIZE_MAX) {
            return visit(context, (spk_span){at, run.end}, SPK_STRETCH_BETWEEN, error);
        }
        match = (spk_span){run.start + match.start, run.start + match.end};
        if (match.start > at) {
            SPK_TRY(visit(context, (spk_span){at, match.start}, SPK_STRETCH_BETWEEN, error));
        }
        SPK_TRY(visit(context, match, SPK_STRETCH_MATCH, error));
        at = match.end;
    }
    return SPK_OK;
}

spk_status spk_pattern_scan(const pcre2_code *pattern, spk_matcher *matcher, spk_string text,
                            spk_stretch_visitor *visit, void *context, spk_error *error) {
    matcher->data = matcher->data ? matcher->data : pcre2_match_data_create(1, NULL);
    matcher->context = matcher->context ? matcher->context : pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context) {
        return spk_fail_memory(error, "matching a pattern");
    }
    for (size_t at = 0; at < text.length;) {
        spk_span valid = {at, end_of_run(text, at, true)};
        SPK_TRY(scan_valid(pattern, matcher, text.data, valid, visit, context, error));
        at = end_of_run(text, valid.end, false);
        if (at > valid.end) {
            SPK_TRY(visit(context, (spk_span){valid.end, at}, SPK_STRETCH_INVALID, error));
        }
    }
    return SPK_OK;
}
