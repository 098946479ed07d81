/* Streams weights from their files to a device. */
#ifndef SPK_CORE_UPLOAD_H
#define SPK_CORE_UPLOAD_H

#include "core/devices/device_set.h"
#include "core/model/weight.h"

typedef struct spk_resident {
    const spk_weight *weight;
    spk_open_device *device;
    spk_buffer *buffer;
    bool borrowed; /* from a file mapping, so that there is nothing to upload */
} spk_resident;

/* All the uploads of one engine. */
typedef struct spk_load {
    const spk_reporter *reporter;
    uint64_t expected_bytes;
    bool drops_pages; /* of each weight, once it is on the device */
    uint64_t loaded_bytes;
} spk_load;

/* Fills the buffers of one or more residents that share a device, in order. Other threads read
 * ahead, but only this one calls the device and the reporter. */
spk_status spk_upload(const spk_resident *residents, size_t count, spk_load *load,
                      spk_error *error);

#endif
