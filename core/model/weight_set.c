/* A hash set of weights, keyed by what they are views of. */
#include "core/model/weight_set.h"

#include <string.h>

typedef struct spk_weight_entry {
    spk_weight weight;
    struct spk_weight_entry *next;
} entry;

static const void *origin_of(const spk_weight *weight) {
    if (weight->whole) {
        return weight->whole;
    }
    if (weight->stacked[0]) {
        return weight->stacked[0];
    }
    return weight->part_count ? (const void *)weight->parts[0] : weight->factors_of;
}

static size_t bucket_of(const spk_weight *weight) {
    uint64_t hash = (uintptr_t)origin_of(weight) * UINT64_C(0x9E3779B97F4A7C15);
    return (hash >> 32) % SPK_WEIGHT_SET_BUCKETS;
}

static size_t value_bytes(const spk_weight *weight) {
    bool own = weight->values && !weight->whole;
    return own ? (size_t)weight->rows * weight->columns * sizeof(float) : 0;
}

static bool same_bytes(const void *a, const void *b, size_t bytes) {
    return bytes == 0 || memcmp(a, b, bytes) == 0;
}

static bool same_ranges(spk_ranges a, spk_ranges b) {
    return a.count == b.count && same_bytes(a.items, b.items, a.count * sizeof *a.items);
}

static bool same_order(const spk_row_order *a, const spk_row_order *b) {
    return same_bytes(a->spans, b->spans, sizeof a->spans) && a->paired_head == b->paired_head &&
           a->list == b->list;
}

static bool same_stack(const spk_weight *a, const spk_weight *b) {
    return same_bytes(a->stacked, b->stacked, sizeof a->stacked) && a->planes == b->planes &&
           a->first_plane == b->first_plane && a->transposed == b->transposed;
}

static bool is_same(const spk_weight *a, const spk_weight *b) {
    return origin_of(a) == origin_of(b) && a->role == b->role && a->type == b->type &&
           a->rows == b->rows && a->columns == b->columns && a->change == b->change &&
           a->factor == b->factor && a->times == b->times && same_order(&a->order, &b->order) &&
           same_stack(a, b) && same_ranges(a->row_ranges, b->row_ranges) &&
           same_ranges(a->column_ranges, b->column_ranges) &&
           same_bytes(a->values, b->values, value_bytes(a));
}

const spk_weight *spk_weight_set_find(const spk_weight_set *set, const spk_weight *weight) {
    for (const entry *known = set->buckets[bucket_of(weight)]; known; known = known->next) {
        if (is_same(&known->weight, weight)) {
            return &known->weight;
        }
    }
    return NULL;
}

static const void *keep(spk_weight_set *set, const void *data, size_t bytes, bool *failed) {
    void *copy = bytes ? spk_arena_allocate(&set->arena, bytes, 1) : NULL;
    *failed |= bytes && !copy;
    return copy ? memcpy(copy, data, bytes) : data;
}

const spk_weight *spk_weight_set_add(spk_weight_set *set, const spk_weight *weight) {
    const spk_weight *known = spk_weight_set_find(set, weight);
    entry *added = known ? NULL : spk_arena_allocate(&set->arena, 1, sizeof *added);
    if (!added) {
        return known;
    }
    spk_weight *copy = &added->weight;
    *copy = *weight;
    bool failed = false;
    size_t parts = weight->whole ? 0 : weight->part_count;
    copy->parts = keep(set, weight->parts, parts * sizeof(spk_stored_tensor *), &failed);
    copy->values = keep(set, weight->values, value_bytes(weight), &failed);
    spk_ranges *ranges[] = {&copy->row_ranges, &copy->column_ranges};
    for (size_t i = 0; i < 2; i++) {
        ranges[i]->items =
            keep(set, ranges[i]->items, ranges[i]->count * sizeof(spk_range), &failed);
    }
    if (failed) {
        return NULL;
    }
    added->next = set->buckets[bucket_of(copy)];
    set->buckets[bucket_of(copy)] = added;
    return copy;
}
