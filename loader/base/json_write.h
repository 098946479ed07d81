/* JSON values from text that need not be UTF-8, such as paths. NULL when memory runs out. */
#ifndef SPK_LOADER_JSON_WRITE_H
#define SPK_LOADER_JSON_WRITE_H

#include <jansson.h>

/* A string, with U+FFFD for each byte that is not UTF-8. */
json_t *spk_json_text(const char *text);
/* A list of the words that spaces separate. */
json_t *spk_json_words(const char *words);

#endif
