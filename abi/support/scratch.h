/* Places a plan's temporaries in one scratch area, where those that never live at once overlap. */
#ifndef SPK_SUPPORT_SCRATCH_H
#define SPK_SUPPORT_SCRATCH_H

#include <sparkplug/error.h>
#include <sparkplug/graph.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct spk_scratch_item {
    uint64_t bytes; /* 0 takes no room */
    uint32_t first; /* the first and the last step that touch it, both included */
    uint32_t last;
    uint64_t offset; /* set by spk_scratch_assign */
} spk_scratch_item;

/* Fills one item for each tensor of a valid graph. Steps are node numbers. A temporary has its
 * plain size, and any other tensor 0 bytes.
 *
 * Before assigning, a plugin may change sizes and add items of its own. One that fuses or reorders
 * nodes must widen their operands' lifetimes to match. */
void spk_scratch_describe(const spk_graph *graph, spk_scratch_item *items);

/* Sets each offset, to a multiple of `alignment` (a power of two), and gives the area's size. */
spk_status spk_scratch_assign(spk_scratch_item *items, size_t count, uint64_t alignment,
                              uint64_t *total, spk_error *error);

#ifdef __cplusplus
}
#endif

#endif
