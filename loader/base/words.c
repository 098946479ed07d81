/* Lists of words, and the nearest known word. */
#include "loader/base/words.h"

#include "loader/base/array.h"

#include <stdio.h>
#include <string.h>

bool spk_words_next(const char **cursor, spk_word *word) {
    const char *start = *cursor + strspn(*cursor, " ");
    size_t length = strcspn(start, " ");
    *cursor = start + length;
    snprintf(word->text, sizeof word->text, "%.*s", (int)SPK_MIN(length, sizeof word->text), start);
    return length > 0;
}

bool spk_words_have(const char *words, const char *word) {
    for (spk_word each; spk_words_next(&words, &each);) {
        if (strcmp(each.text, word) == 0) {
            return true;
        }
    }
    return false;
}

bool spk_words_add(char *words, size_t capacity, const char *word) {
    if (spk_words_have(words, word)) {
        return true;
    }
    size_t length = strlen(words);
    if (length + strlen(word) + 2 > capacity) {
        return false;
    }
    snprintf(words + length, capacity - length, "%s%s", length ? " " : "", word);
    return true;
}

enum {
    COMPARED = 64
};

/* Levenshtein's distance between the beginnings of the two. */
static size_t edit_distance(const char *left, const char *right) {
    size_t columns = strnlen(right, COMPARED);
    size_t row[COMPARED + 1] = {0};
    for (size_t column = 0; column <= columns; column++) {
        row[column] = column;
    }
    for (size_t at = 0; at < COMPARED && left[at]; at++) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column <= columns; column++) {
            size_t replaced = diagonal + (left[at] != right[column - 1]);
            diagonal = row[column];
            size_t inserted = SPK_MIN(row[column], row[column - 1]) + 1;
            row[column] = SPK_MIN(replaced, inserted);
        }
    }
    return row[columns];
}

static const char *last_part(const char *key) {
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

void spk_nearest_offer(spk_nearest *nearest, const char *known) {
    /* The last part counts most, so that a right key in a wrong section finds its own. */
    const char *typed = last_part(nearest->typed);
    const char *part = last_part(known);
    bool shortened = strlen(typed) >= 3 && strncmp(typed, part, strlen(typed)) == 0;
    size_t distance =
        edit_distance(nearest->typed, known) + 4 * (shortened ? 0 : edit_distance(typed, part));
    if (!nearest->best || distance < nearest->distance) {
        nearest->best = known;
        nearest->distance = distance;
    }
}
