/* Host memory that a device uploads from sooner than from any other, such as a GPU's pinned memory.
 * The host reads weights straight into it, which saves the plugin a copy. */
#ifndef SPARKPLUG_EXT_STAGING_H
#define SPARKPLUG_EXT_STAGING_H

#include <sparkplug/plugin.h>

#define SPK_EXTENSION_STAGING "sparkplug.staging/1"

typedef struct spk_staging_extension {
    uint32_t size;
    uint32_t reserved;
    /* A device lends one range at a time, aligned to 64 bytes. Any thread may write to it. */
    spk_status (*lend)(spk_device *device, uint64_t bytes, void **memory, spk_error *error);
    /* An `upload` from that range may return before it has read its data. This waits until all
     * such uploads have. */
    spk_status (*settle)(spk_device *device, spk_error *error);
    /* Waits likewise, and takes the range back. The host calls it before `close`. */
    void (*reclaim)(spk_device *device);
} spk_staging_extension;

#endif
