/* White space, as Unicode defines it. */
#include "core/text/tokenizer/character.h"

#include <stdbool.h>

static bool is_space(int32_t point) {
    if (point <= 0x85) {
        return point == ' ' || (point >= '\t' && point <= '\r') || point == 0x85;
    }
    utf8proc_category_t category = utf8proc_category(point);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

size_t spk_leading_space(const char *text, size_t length) {
    size_t count = 0;
    while (count < length) {
        spk_character character = spk_character_first(text + count, length - count);
        if (!is_space(character.point)) {
            break;
        }
        count += character.length;
    }
    return count;
}

size_t spk_trailing_space(const char *text, size_t length) {
    size_t count = 0;
    while (count < length) {
        spk_character character = spk_character_last(text, length - count);
        if (!is_space(character.point)) {
            break;
        }
        count += character.length;
    }
    return count;
}
