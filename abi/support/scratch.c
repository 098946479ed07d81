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

/* `placed` ascends by offset. */
static uint64_t lowest_gap(const item_pointer *placed, size_t count, const spk_scratch_item *item,
                           uint64_t alignment) {
    uint64_t offset = 0;
    for (size_t index = 0; index < count; index++) {
        const spk_scratch_item *other = placed[index];
        if (other->last < item->first || other->first > item->last) {
            continue;
        }
        if (other->offset >= offset && other->offset - offset >= item->bytes) {
            break;
        }
        uint64_t end = (other->offset + other->bytes + alignment - 1) & ~(alignment - 1);
        offset = end > offset ? end : offset;
    }
    return offset;
}

spk_status spk_scratch_assign(spk_scratch_item *items, size_t count, uint64_t alignment,
                              uint64_t *total, spk_error *error) {
    item_pointer *order = calloc(count + 1, sizeof(item_pointer));
    if (!order) {
        return spk_fail_memory(error, "a plan's scratch layout");
    }
    for (size_t index = 0; index < count; index++) {
        items[index].offset = 0;
        order[index] = &items[index];
    }
    qsort(order, count, sizeof(item_pointer), larger_first);

    uint64_t end = 0;
    for (size_t done = 0; done < count && order[done]->bytes > 0; done++) {
        spk_scratch_item *item = order[done];
        item->offset = lowest_gap(order, done, item, alignment);
        if (item->offset > INT64_MAX || item->bytes > INT64_MAX - item->offset) {
            free(order);
            return spk_fail(error, SPK_ERROR_LIMIT, "a plan's scratch exceeds 2^63 bytes.");
        }
        end = item->offset + item->bytes > end ? item->offset + item->bytes : end;
        size_t place = done;
        for (; place > 0 && order[place - 1]->offset > item->offset; place--) {
            order[place] = order[place - 1];
        }
        order[place] = item;
    }
    free(order);
    *total = (end + alignment - 1) & ~(alignment - 1);
    return SPK_OK;
}
