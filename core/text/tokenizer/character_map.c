/* The file has the trie's size in bytes, the trie, and the replacements, each ended by a NUL. The
 * trie is a double array of 32-bit units, in which a node's children lie at its place, its offset
 * and their byte, joined by exclusive or. */
#include "core/text/tokenizer/character_map.h"

#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define IS_VALUE 0x80000000U
#define HAS_VALUE 0x100U
#define FAR_OFFSET 0x200U

struct spk_character_map {
    size_t unit_count;
    size_t text_length;
    uint32_t units[]; /* and then the replacements */
};

spk_status spk_character_map_create(const uint8_t *bytes, size_t length, spk_character_map **map,
                                    spk_error *error) {
    uint32_t size = 0;
    if (length > sizeof size) {
        memcpy(&size, bytes, sizeof size);
        length -= sizeof size;
    }
    if (size == 0 || size % sizeof(uint32_t) || size > length) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the tokenizer's precompiled_charsmap is damaged. Fetch the model again.");
    }
    if (!(*map = calloc(1, sizeof **map + length + 1))) {
        return spk_fail_memory(error, "the tokenizer");
    }
    (*map)->unit_count = size / sizeof(uint32_t);
    (*map)->text_length = length - size;
    memcpy((*map)->units, bytes + sizeof size, length);
    return SPK_OK;
}

static uint32_t offset_of(uint32_t unit) {
    return unit >> 10 << (unit & FAR_OFFSET ? 8 : 0);
}

const char *spk_character_map_find(const spk_character_map *map, spk_string text) {
    uint32_t at = offset_of(map->units[0]);
    for (size_t i = 0; i < text.length && text.data[i]; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        at ^= byte;
        if (at >= map->unit_count || (map->units[at] & (IS_VALUE | UINT8_MAX)) != byte) {
            break;
        }
        uint32_t unit = map->units[at];
        at ^= offset_of(unit);
        if ((unit & HAS_VALUE) && at < map->unit_count) {
            size_t start = map->units[at] & ~IS_VALUE;
            return start < map->text_length ? (const char *)(map->units + map->unit_count) + start
                                            : NULL;
        }
    }
    return NULL;
}
