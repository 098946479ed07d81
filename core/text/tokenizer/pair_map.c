/* A hash table keyed by two numbers, with linear probing. */
#include "core/text/tokenizer/pair_map.h"

#include <stdlib.h>

static uint64_t make_key(int32_t left, int32_t right) {
    return ((uint64_t)left + 1) << 32 | (uint32_t)right;
}

static spk_pair *find_slot(const spk_pair_map *map, uint64_t key) {
    uint64_t hash = key * 0x9E3779B97F4A7C15U;
    size_t at = (size_t)(((hash ^ hash >> 32) * 0xD6E8FEB86659FD93U) >> 32) & (map->capacity - 1);
    while (map->slots[at].key != 0 && map->slots[at].key != key) {
        at = (at + 1) & (map->capacity - 1);
    }
    return &map->slots[at];
}

bool spk_pair_map_reserve(spk_pair_map *map, size_t count) {
    if (map->slots && count * 2 <= map->capacity) {
        return true;
    }
    spk_pair_map grown = {.capacity = 64, .count = map->count};
    while (grown.capacity < count * 2) {
        grown.capacity *= 2;
    }
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots) {
        return false;
    }
    for (size_t at = 0; map->slots && at < map->capacity; at++) {
        if (map->slots[at].key != 0) {
            *find_slot(&grown, map->slots[at].key) = map->slots[at];
        }
    }
    free(map->slots);
    *map = grown;
    return true;
}

bool spk_pair_map_set(spk_pair_map *map, int32_t left, int32_t right, uint32_t rank, int32_t id) {
    if (!spk_pair_map_reserve(map, map->count + 1)) {
        return false;
    }
    uint64_t key = make_key(left, right);
    spk_pair *slot = find_slot(map, key);
    map->count += slot->key == 0;
    *slot = (spk_pair){key, rank, id};
    return true;
}

const spk_pair *spk_pair_map_find(const spk_pair_map *map, int32_t left, int32_t right) {
    const spk_pair *slot = map->slots ? find_slot(map, make_key(left, right)) : NULL;
    return slot && slot->key != 0 ? slot : NULL;
}
