/* SentencePiece's precompiled normalizer: a trie of texts, and what replaces each. */
#ifndef SPK_CORE_CHARACTER_MAP_H
#define SPK_CORE_CHARACTER_MAP_H

#include "core/files/metadata.h"

#include <sparkplug/error.h>

typedef struct spk_character_map spk_character_map;

/* From the bytes that a tokenizer's file has. `free` the result. */
spk_status spk_character_map_create(const uint8_t *bytes, size_t length, spk_character_map **map,
                                    spk_error *error);
/* What replaces the shortest beginning of the text that the map has; or NULL. */
const char *spk_character_map_find(const spk_character_map *map, spk_string text);

#endif
