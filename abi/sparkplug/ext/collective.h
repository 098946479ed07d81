/* One rank of a tensor split. A device that has SPK_CAPABILITY_ALL_REDUCE offers this, unless it is
 * remote (ext/remote.h). It compiles graphs that hold SPK_OP_ALL_REDUCE, which `compile` refuses.
 *
 * Every rank of a group is given the same counts in a step, all at once, and their plans hold the
 * same reductions in the same order. One that has no live rows is skipped by all. */
#ifndef SPARKPLUG_EXT_COLLECTIVE_H
#define SPARKPLUG_EXT_COLLECTIVE_H

#include <sparkplug/plugin.h>

#include <stddef.h>

#define SPK_EXTENSION_COLLECTIVE "sparkplug.collective/1"

#define SPK_MAX_RANKS 8
#define SPK_EXCHANGE_SEGMENT 65536U /* terms */

/* A rank's way to the others. It outlives the plans that were compiled with it; several may be.
 * Its functions may be called from any thread, a driver's callback included, and call no driver. */
typedef struct spk_exchange {
    uint32_t size;
    uint32_t rank;
    uint32_t rank_count;
    /* 1: reduce through the extension's `engine`, and set that up with `reduce` in the first
     * submit, which is the first time that all ranks run at once. */
    uint32_t use_engine;
    uint64_t capacity; /* floats in each buffer; at least 1024 */
    /* Each is whole pages of ordinary memory that never move, so a GPU may pin them. */
    float *part;
    float *sum;
    void *context;

    /* Waits for every rank, and leaves in `sum` the first `count` floats of their parts, added in
     * order of rank. One call at a time. The plugin may touch both buffers only between calls.
     * It fails with SPK_ERROR_CANCELLED once any rank has failed or is lost, and from then on at
     * once; the step then ends with that status and message. */
    spk_status (*reduce)(void *context, uint64_t count, spk_error *error);
    /* Fails when `reduce` would. For a plugin to ask while it waits on its own engine. */
    spk_status (*check)(void *context, spk_error *error);
    /* Makes it so, on every rank. The host calls it when a step fails. */
    void (*cancel)(void *context);
    /* As `reduce`, but this rank's `part` holds `count` BF16 values, so that half as much is sent.
     * Another rank may give its own through `reduce`. It is only for a node that has `bf16`. */
    spk_status (*reduce_bf16)(void *context, uint64_t count, spk_error *error);
    /* Or NULL. As `reduce`, or with `bf16` as `reduce_bf16`, for `count` terms from `first` on. The
     * plugin may meanwhile touch the rest of both buffers, and so overlap a sum with arithmetic.
     * A reduction's ranges follow each other from 0, and start at multiples of
     * SPK_EXCHANGE_SEGMENT. Another rank may have other ranges, or take the reduction whole. */
    spk_status (*reduce_range)(void *context, uint64_t first, uint64_t count, uint32_t bf16,
                               spk_error *error);
} spk_exchange;

/* Without it, a plugin gives `reduce` the rounded values as floats. */
static inline int spk_exchange_takes_bf16(const spk_exchange *exchange) {
    return exchange->size > offsetof(spk_exchange, reduce_bf16) && exchange->reduce_bf16;
}

static inline int spk_exchange_takes_ranges(const spk_exchange *exchange) {
    return exchange->size > offsetof(spk_exchange, reduce_range) && exchange->reduce_range;
}

typedef struct spk_collective_extension {
    uint32_t size;
    uint32_t reserved;
    /* A library through which such devices can reduce among themselves, as "nccl"; or NULL. */
    const char *engine;
    /* As the plugin's `compile`. No reduction may have more than exchange->capacity floats. */
    spk_status (*compile)(spk_device *device, const spk_graph *graph, const spk_exchange *exchange,
                          spk_plan **plan, spk_error *error);
} spk_collective_extension;

#endif
