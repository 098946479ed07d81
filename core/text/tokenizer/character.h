/* Stepping through text that need not be valid UTF-8, and byte-level BPE's alphabet. */
#ifndef SPK_CORE_CHARACTER_H
#define SPK_CORE_CHARACTER_H

#include <stddef.h>
#include <stdint.h>
#include <utf8proc.h>

/* U+2581, which SentencePiece writes for a space. */
#define SPK_SPACE_MARK "\xE2\x96\x81"
/* Byte-level BPE spells each byte as a visible character below this. */
#define SPK_ALPHABET_END 0x144

typedef struct spk_character {
    int32_t point; /* -1 for a byte that begins no valid character */
    uint32_t length;
} spk_character;

/* The first of a text that is not empty. */
static inline spk_character spk_character_first(const char *text, size_t length) {
    spk_character character = {(uint8_t)text[0], 1};
    if (character.point >= 0x80) {
        utf8proc_ssize_t step =
            utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)length, &character.point);
        character.length = step > 0 ? (uint32_t)step : 1;
        character.point = step > 0 ? character.point : -1;
    }
    return character;
}

/* The last of a text that is not empty. */
static inline spk_character spk_character_last(const char *text, size_t length) {
    size_t back = 1;
    while (back < 4 && back < length && ((uint8_t)text[length - back] & 0xC0) == 0x80) {
        back++;
    }
    spk_character character = spk_character_first(text + length - back, back);
    return character.length == back ? character : (spk_character){-1, 1};
}

/* The bytes of white space, in Unicode's sense, at either end. */
size_t spk_leading_space(const char *text, size_t length);
size_t spk_trailing_space(const char *text, size_t length);

/* Visible Latin-1 bytes stand for themselves; the others follow U+00FF in their order. */
static inline int32_t spk_alphabet_point(uint8_t byte) {
    if (byte <= 0x20) {
        return 0x100 + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121 + byte - 0x7F;
    }
    return byte == 0xAD ? 0x143 : byte;
}

/* -1 for a character outside the alphabet. */
static inline int32_t spk_alphabet_byte(int32_t point) {
    if (point < 0 || point >= SPK_ALPHABET_END) {
        return -1;
    }
    if (point < 0x100) {
        return spk_alphabet_point((uint8_t)point) == point ? point : -1;
    }
    if (point <= 0x120) {
        return point - 0x100;
    }
    return point == 0x143 ? 0xAD : point - 0x121 + 0x7F;
}

#endif
