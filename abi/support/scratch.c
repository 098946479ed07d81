/* Scratch offsets: the largest item first, each in the lowest gap that is free while it lives. */
#include "support/scratch.h"

#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>

void spk_scratch_describe(const spk_graph *graph, spk_scratch_item *items) {
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        items[index] = (spk_scratch_item){0};
    }
    for (uint32_t step = 0; step < graph->node_count; step++) {
        const spk_node *node = graph->nodes[step];
        for (int place = 0; place < SPK_MAX_INPUTS; place++) {
            if (node->inputs[place]) {
                items[node->inputs[place]->index].last = step;
            }
        }
        for (int place = 0; place < SPK_MAX_OUTPUTS; place++) {
            const spk_tensor *output = node->outputs[place];
            if (output && output->role == SPK_ROLE_TEMPORARY) {
                items[output->index] = (spk_scratch_item){
                    .bytes = spk_plain_bytes(output), .first = step, .last = step};
            }
        }
    }
}

typedef spk_scratch_item *item_pointer;

static int larger_first(const void *left, const void *right) {
    const spk_scratch_item *one = *(const item_pointer *)left;
    const spk_scratch_item *other = *(const item_pointer *)right;
    if (one->bytes != other->bytes) {
        return one->bytes > other->bytes ? -1 : 1;
    }
    return (one > other) - (one < other);
}

static int earlier_first(const void *left, const void *right) {
    const spk_scratch_item *one = *(const item_pointer *)left;
    const spk_scratch_item *other = *(const item_pointer *)right;
    return one->first != other->first ? (one->first < other->first ? -1 : 1)
                                      : (one > other) - (one < other);
}

static int lower_first(const void *left, const void *right) {
    const spk_scratch_item *one = *(const item_pointer *)left;
    const spk_scratch_item *other = *(const item_pointer *)right;
    return (one->offset > other->offset) - (one->offset < other->offset);
}

/* Finds the placed items that live at the same time as another, without visiting the rest: a binary
 * tree over the items in the order of their first steps, with the root at 1. */
typedef struct timeline {
    size_t leaves; /* a power of two */
    item_pointer *items;
    uint64_t *ends; /* the step after the last of any placed item below this node, or 0 */
    item_pointer *rivals;
    size_t rival_count;
} timeline;

static void find_rivals(timeline *line, const spk_scratch_item *item, size_t node, size_t width) {
    size_t leaf = node * width - line->leaves;
    if (line->ends[node] <= item->first || line->items[leaf]->first > item->last) {
        return;
    }
    if (width == 1) {
        line->rivals[line->rival_count++] = line->items[leaf];
    } else {
        find_rivals(line, item, 2 * node, width / 2);
        find_rivals(line, item, 2 * node + 1, width / 2);
    }
}

static void mark_placed(timeline *line, size_t count, item_pointer item) {
    item_pointer *leaf = bsearch(&item, line->items, count, sizeof(item_pointer), earlier_first);
    size_t node = line->leaves + (size_t)(leaf - line->items);
    for (; node > 0 && line->ends[node] <= item->last; node /= 2) {
        line->ends[node] = (uint64_t)item->last + 1;
    }
}

static uint64_t lowest_gap(timeline *line, const spk_scratch_item *item, uint64_t alignment) {
    line->rival_count = 0;
    find_rivals(line, item, 1, line->leaves);
    qsort(line->rivals, line->rival_count, sizeof(item_pointer), lower_first);
    uint64_t offset = 0;
    for (size_t index = 0; index < line->rival_count; index++) {
        const spk_scratch_item *other = line->rivals[index];
        if (other->offset >= offset && other->offset - offset >= item->bytes) {
            break;
        }
        uint64_t end = (other->offset + other->bytes + alignment - 1) & ~(alignment - 1);
        offset = end > offset ? end : offset;
    }
    return offset;
}

static spk_status place_all(timeline *line, item_pointer *order, size_t count, uint64_t alignment,
                            uint64_t *total, spk_error *error) {
    qsort(order, count, sizeof(item_pointer), larger_first);
    qsort(line->items, count, sizeof(item_pointer), earlier_first);
    uint64_t end = 0;
    for (size_t done = 0; done < count && order[done]->bytes > 0; done++) {
        spk_scratch_item *item = order[done];
        item->offset = lowest_gap(line, item, alignment);
        if (item->offset > INT64_MAX || item->bytes > INT64_MAX - item->offset) {
            return spk_fail(error, SPK_ERROR_LIMIT, "a plan's scratch exceeds 2^63 bytes.");
        }
        end = item->offset + item->bytes > end ? item->offset + item->bytes : end;
        mark_placed(line, count, item);
    }
    *total = (end + alignment - 1) & ~(alignment - 1);
    return SPK_OK;
}

spk_status spk_scratch_assign(spk_scratch_item *items, size_t count, uint64_t alignment,
                              uint64_t *total, spk_error *error) {
    timeline line = {.leaves = 1};
    while (line.leaves < count) {
        line.leaves *= 2;
    }
    item_pointer *order = calloc(3 * line.leaves, sizeof(item_pointer));
    line.ends = calloc(2 * line.leaves, sizeof *line.ends);
    spk_status status = SPK_OK;
    if (order && line.ends) {
        line.items = order + line.leaves;
        line.rivals = order + 2 * line.leaves;
        for (size_t index = 0; index < count; index++) {
            items[index].offset = 0;
            order[index] = line.items[index] = &items[index];
        }
        status = place_all(&line, order, count, alignment, total, error);
    } else {
        status = spk_fail_memory(error, "a plan's scratch layout");
    }
    free(line.ends);
    free(order);
    return status;
}
