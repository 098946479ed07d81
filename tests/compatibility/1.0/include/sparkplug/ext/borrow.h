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

#endif
