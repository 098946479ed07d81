/* JSON values from text that need not be UTF-8. */
#include "loader/base/json_write.h"

#include "loader/base/encoding.h"
#include "loader/base/words.h"

#include <string.h>

json_t *spk_json_text(const char *text) {
    spk_bytes mended = {0};
    while (*text) {
        size_t valid = spk_utf8_valid_length(text, strlen(text));
        spk_bytes_append(&mended, text, valid);
        text += valid;
        if (*text) {
            spk_bytes_append_text(&mended, "\xEF\xBF\xBD");
            text++;
        }
    }
    json_t *value = mended.failed ? NULL : json_string(spk_bytes_text(&mended));
    spk_bytes_free(&mended);
    return value;
}

json_t *spk_json_words(const char *words) {
    json_t *list = json_array();
    for (spk_word word; spk_words_next(&words, &word);) {
        json_array_append_new(list, spk_json_text(word.text));
    }
    return list;
}
