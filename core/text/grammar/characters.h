/* Sets of Unicode characters, and the terms for their spellings. */
#ifndef SPK_CORE_CHARACTERS_H
#define SPK_CORE_CHARACTERS_H

#include "core/text/grammar/terms.h"

#define SPK_LAST_CHARACTER 0x10FFFFU

/* Each character has one spelling, so what holds for sets of texts holds for their spellings. */
typedef enum spk_spelling {
    SPK_SPELL_UTF8,
    SPK_SPELL_JSON,  /* inside a string, with the shortest escape where one is needed */
    SPK_SPELL_BYTES, /* the characters below 256, each as one byte */
    /* As JSON, but a character past ASCII may also be a \u escape, and a slash may be escaped. Each
     * set has all spellings of its characters, so that holds here too. Not for spk_spell. */
    SPK_SPELL_LOOSE_JSON,
} spk_spelling;

/* Pairs of a first and a last character. A zeroed struct is empty; `free` the items. */
typedef spk_words32 spk_characters;

void spk_characters_add(spk_terms *terms, spk_characters *set, uint32_t first, uint32_t last);
void spk_characters_add_all(spk_terms *terms, spk_characters *set, const spk_characters *more);
void spk_characters_invert(spk_terms *terms, spk_characters *set);
/* Adds each letter's other case. */
void spk_characters_fold(spk_terms *terms, spk_characters *set);
/* Adds a general category, such as L or Lu. False if there is none of that name. */
bool spk_characters_add_category(spk_terms *terms, spk_characters *set, spk_slice name);

/* Any one of the set, which it empties and frees. */
spk_term spk_term_characters(spk_terms *terms, spk_characters *set, spk_spelling spelling);
spk_term spk_term_any_character(spk_terms *terms, spk_spelling spelling);
/* Any one of these ASCII bytes. */
spk_term spk_term_one_of(spk_terms *terms, const char *bytes);
/* Any bytes around the term. */
spk_term spk_term_containing(spk_terms *terms, spk_term term);
spk_term spk_term_any_bytes(spk_terms *terms);

/* Appends the spelling of valid UTF-8. */
void spk_spell(spk_bytes *out, spk_slice text, spk_spelling spelling);
/* Takes a character from valid UTF-8 that is not empty. */
uint32_t spk_take_character(spk_slice *text);
/* Takes so many hexadecimal digits, or none. */
bool spk_take_hexadecimal(spk_slice *text, size_t digits, uint32_t *value);
/* Takes a repetition: *, +, ?, {n}, {n,}, {,m} or {n,m}. */
bool spk_take_repetition(spk_slice *text, uint32_t *least, uint32_t *most);

/* Plain characters are those that a string takes as they are, and that end no line. Most tokens
 * have no others, and a mask need not try those one by one where a term is open to them all. */
static inline bool spk_is_plain_character(uint32_t point) {
    return point >= ' ' && point != '"' && point != '\\' && point != 0x2028 && point != 0x2029;
}

static inline void spk_term_note_any_plain(spk_terms *terms, spk_term term) {
    if (term != SPK_NOTHING) {
        terms->nodes[term].flags |= SPK_TERM_ANY_PLAIN;
    }
}

#endif
