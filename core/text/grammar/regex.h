/* Regular expressions, in the syntax that JavaScript, Python and Rust share. */
#ifndef SPK_CORE_REGEX_H
#define SPK_CORE_REGEX_H

#include "core/text/grammar/characters.h"

typedef enum spk_regex_extent {
    SPK_REGEX_WHOLE,    /* the texts that it matches from end to end */
    SPK_REGEX_ANYWHERE, /* those that contain a match, as JSON Schema has it */
} spk_regex_extent;

/* The pattern is valid UTF-8. Bad syntax is SPK_ERROR_ARGUMENT, and a construct that no automaton
 * of ours follows is SPK_ERROR_UNSUPPORTED. */
spk_status spk_regex_compile(spk_terms *terms, spk_slice pattern, spk_regex_extent extent,
                             spk_spelling spelling, spk_term *term, spk_error *error);

/* Rust's meaning, which OpenAI's custom tools have: \d, \w and \s are Unicode's, and a dot takes
 * all but a line feed. One struct serves many patterns. Zero it first, and free it. */
typedef struct spk_rust_regex {
    bool is_terminal; /* of a grammar, where a lookahead or a lazy repetition is refused */
    bool ignores_case;
    bool dot_takes_all;
    spk_characters digits; /* these two are kept once they have been needed */
    spk_characters word;
} spk_rust_regex;

/* The texts that it matches from end to end. */
spk_status spk_rust_regex_compile(spk_terms *terms, spk_slice pattern, spk_rust_regex *dialect,
                                  spk_spelling spelling, spk_term *term, spk_error *error);
void spk_rust_regex_free(spk_rust_regex *dialect);

/* For a pattern of our own, whose characters stand for bytes. NULL matches the empty text. */
spk_term spk_term_pattern(spk_terms *terms, const char *pattern);

#endif
