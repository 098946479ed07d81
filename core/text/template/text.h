/* Strings of valid UTF-8 that know, byte by byte, what came from the request. */
#ifndef SPK_TEMPLATE_TEXT_H
#define SPK_TEMPLATE_TEXT_H

#include "core/text/template/run.h"

/* A view, not terminated. Appending never changes the bytes that another view sees. */
typedef struct jinja_text {
    const char *data;
    struct jinja_buffer
        *buffer; /* holds the bytes and a mark for each; NULL if they are borrowed */
    uint32_t length;
    char mark;   /* of all borrowed bytes: 0, or the tokenizer's SPK_TEXT_ flags */
    bool markup; /* passed through `safe`, which makes `+` escape the other side */
} jinja_text;

#define JINJA_EMPTY ((jinja_text){.data = ""})
#define JINJA_NOT_FOUND SIZE_MAX
/* The arguments of "%.*s". */
#define JINJA_SHOW(text) (int)(text).length, (text).data

enum {
    JINJA_LEFT = 1,
    JINJA_RIGHT = 2,
    JINJA_BOTH = 3
};

jinja_text jinja_borrow(const char *terminated);
jinja_text jinja_cut(jinja_text text, size_t start, size_t end);
char jinja_mark(jinja_text text, size_t offset);
bool jinja_same(jinja_text left, jinja_text right);
bool jinja_spells(jinja_text text, const char *word);
/* Whether it is one of `words`, which single spaces part. */
bool jinja_among(jinja_text text, const char *words);

/* Lets the text outlive the turns of loops that are running. */
void jinja_keep_text(jinja_run *run, jinja_text text);
/* Appends to the run's rendering. */
void jinja_emit(jinja_run *run, jinja_text text);
void jinja_append(jinja_run *run, jinja_text *text, jinja_text more);
void jinja_append_word(jinja_run *run, jinja_text *text, const char *word, char mark);
void jinja_append_code(jinja_run *run, jinja_text *text, int32_t code, char mark);
void jinja_append_times(jinja_run *run, jinja_text *text, jinja_text more, int64_t times);

/* The character at *offset, which moves past it. */
int32_t jinja_next_code(jinja_text text, size_t *offset);
/* Where the character that ends at `offset` starts. */
size_t jinja_previous(jinja_text text, size_t offset);
size_t jinja_character_count(jinja_run *run, jinja_text text);
/* The byte offset of a character, or the length if there are not so many. */
size_t jinja_offset(jinja_run *run, jinja_text text, size_t index);
size_t jinja_find(jinja_run *run, jinja_text text, jinja_text part, size_t from);
size_t jinja_find_last(jinja_run *run, jinja_text text, jinja_text part);

bool jinja_is_space(int32_t code);
/* Takes `characters` off the sides, or white space if it is NULL. */
jinja_text jinja_strip(jinja_run *run, jinja_text text, const jinja_text *characters, int sides);
/* As HTML. Markup is returned as it is. */
jinja_text jinja_escape(jinja_run *run, jinja_text text);

#endif
