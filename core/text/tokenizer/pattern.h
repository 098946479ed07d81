/* The regular expressions of tokenizer files, which are written for other engines, run by PCRE2. */
#ifndef SPK_CORE_PATTERN_H
#define SPK_CORE_PATTERN_H

#include "core/text/tokenizer/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef enum spk_pattern_syntax {
    SPK_SYNTAX_LITERAL, /* the source matches only itself */
    SPK_SYNTAX_ONIGURUMA,
    SPK_SYNTAX_RUST, /* the fancy-regex crate's */
} spk_pattern_syntax;

/* `pcre2_code_free` the result. */
spk_status spk_pattern_compile(spk_string source, spk_pattern_syntax syntax, pcre2_code **pattern,
                               spk_error *error);

/* One thread's room for searching. A zeroed struct is ready. */
typedef struct spk_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
} spk_matcher;

void spk_matcher_free(spk_matcher *matcher);

typedef enum spk_stretch_kind {
    SPK_STRETCH_BETWEEN,
    SPK_STRETCH_MATCH,   /* the only kind that can be empty */
    SPK_STRETCH_INVALID, /* bytes that are not UTF-8, which no match crosses */
} spk_stretch_kind;

typedef spk_status spk_stretch_visitor(void *context, spk_span stretch, spk_stretch_kind kind,
                                       spk_error *error);

/* Visits the whole text in order. The visitor may use the same matcher. */
spk_status spk_pattern_scan(const pcre2_code *pattern, spk_matcher *matcher, spk_string text,
                            spk_stretch_visitor *visit, void *context, spk_error *error);

#endif
