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
/* For a pattern of our own, whose characters stand for bytes. NULL matches the empty text. */
spk_term spk_term_pattern(spk_terms *terms, const char *pattern);

#endif
