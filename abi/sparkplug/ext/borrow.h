/* Weights that stay in a file mapping and are paged in on demand, so that a mixture of experts
 * larger than memory runs. A device that offers this takes SPK_ROLE_BORROWED in EXPERT_MATMUL,
 * and gives the same bits for it as for a resident matrix. */
#ifndef SPARKPLUG_EXT_BORROW_H
#define SPARKPLUG_EXT_BORROW_H

#include <sparkplug/plugin.h>

#define SPK_EXTENSION_BORROW "sparkplug.borrow/1"

typedef struct spk_borrow_extension {
    uint32_t size;
    uint32_t reserved;
    /* A buffer over `data`: the whole tensor in the file's layout, read-only, aligned to 8 bytes,
     * in a mapping that outlives the buffer. The plugin keeps no copy. Free it with `release`. */
    spk_status (*borrow)(spk_device *device, const spk_tensor *tensor, const void *data,
                         spk_buffer **buffer, spk_error *error);
} spk_borrow_extension;

/* Offered too by a device that cannot multiply a mapping in place, such as a GPU. It keeps copies
 * of some planes in its own memory, and fetches the others as they are chosen. For a borrowed
 * weight, its `supports` gives what copies of all the planes would take. */
#define SPK_EXTENSION_BORROW_CACHE "sparkplug.borrow-cache/1"

enum {
    /* The host has room for all that is borrowed, so the device may lock `data` in memory. */
    SPK_BORROW_MAY_LOCK = 1 << 0,
};

typedef struct spk_borrow_terms {
    uint32_t size;
    uint32_t cached_planes; /* how many it may keep, from 0 to all */
    uint64_t flags;         /* unknown ones are ignored */
} spk_borrow_terms;

typedef struct spk_borrow_cache_extension {
    uint32_t size;
    uint32_t reserved;
    /* As the other `borrow`, which is this with no planes and no flags. The mapping is shared. */
    spk_status (*borrow)(spk_device *device, const spk_tensor *tensor, const void *data,
                         const spk_borrow_terms *terms, spk_buffer **buffer, spk_error *error);
} spk_borrow_cache_extension;

#endif
