/* Lists of words with spaces between, and the word that a mistyped one was meant to be. */
#ifndef SPK_LOADER_WORDS_H
#define SPK_LOADER_WORDS_H

#include <stdbool.h>
#include <stddef.h>

/* A longer word is cut. */
typedef struct spk_word {
    char text[256];
} spk_word;

/* Takes the word at the cursor and moves past it; false at the end of the list. */
bool spk_words_next(const char **cursor, spk_word *word);
bool spk_words_have(const char *words, const char *word);
/* Appends a word that the list lacks; false if it does not fit. */
bool spk_words_add(char *words, size_t capacity, const char *word);

/* Set `typed` and zero the rest, then offer each known word. */
typedef struct spk_nearest {
    const char *typed;
    const char *best;
    size_t distance;
} spk_nearest;

void spk_nearest_offer(spk_nearest *nearest, const char *known);

#endif
