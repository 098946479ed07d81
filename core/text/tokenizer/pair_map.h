/* A hash table keyed by two numbers: the merges, and the edges of the added tokens' trie. */
#ifndef SPK_CORE_PAIR_MAP_H
#define SPK_CORE_PAIR_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct spk_pair {
    uint64_t key; /* 0 in an empty slot */
    uint32_t rank;
    int32_t id;
} spk_pair;

/* A zeroed struct is empty; `free` the slots. */
typedef struct spk_pair_map {
    spk_pair *slots;
    size_t capacity; /* a power of two, and at least twice the count */
    size_t count;
} spk_pair_map;

/* These two are false when memory runs out. The numbers of a key are not negative. */
bool spk_pair_map_reserve(spk_pair_map *map, size_t count);
bool spk_pair_map_set(spk_pair_map *map, int32_t left, int32_t right, uint32_t rank, int32_t id);

/* NULL if absent. */
const spk_pair *spk_pair_map_find(const spk_pair_map *map, int32_t left, int32_t right);

#endif
