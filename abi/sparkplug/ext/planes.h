/* One plane of a KV cache or of a recurrent state, as opaque bytes, so that the host can keep it on
 * disk. They may be written to any plane of a buffer that has the same role, type, columns and
 * rows, on a like device of the same build with the same options. Nodes then give the bits that
 * they would have given from the first.
 *
 * The keys of SELECT_BLOCKS are outside this version: a host never passes their buffer. */
#ifndef SPARKPLUG_EXT_PLANES_H
#define SPARKPLUG_EXT_PLANES_H

#include <sparkplug/plugin.h>

#define SPK_EXTENSION_PLANES "sparkplug.planes/1"

typedef struct spk_planes_extension {
    uint32_t size;
    uint32_t reserved;
    /* Of each plane of a buffer that is a KV cache, a latent cache or a state. */
    uint64_t (*plane_bytes)(spk_device *device, const spk_buffer *buffer);
    /* Both copy that many bytes, in order with the submits, and are done with `data` when they
     * return. Another role, or a plane that the buffer lacks, is SPK_ERROR_ARGUMENT. */
    spk_status (*read)(spk_device *device, spk_buffer *buffer, uint32_t plane, void *data,
                       spk_error *error);
    spk_status (*write)(spk_device *device, spk_buffer *buffer, uint32_t plane, const void *data,
                        spk_error *error);
} spk_planes_extension;

#endif
