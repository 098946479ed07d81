/* What the skeleton's two source files share. Plugins do not include it. */
#ifndef SPK_SUPPORT_SKELETON_DEVICE_H
#define SPK_SUPPORT_SKELETON_DEVICE_H

#include "support/skeleton.h"

struct spk_device {
    const spk_skeleton *skeleton;
    const spk_skeleton_memory *memory; /* never NULL */
    void *state;
    char *scratch; /* for the temporaries of every plan, as only one runs at a time */
    uint64_t scratch_bytes;
    uint64_t last_ticket;
    spk_error loss; /* why the device is lost */
};

struct spk_buffer {
    spk_tensor tensor;
    char *address;
    char name[];
};

/* Passes on a status of the plugin's, and remembers SPK_ERROR_DEVICE. */
spk_status spk_skeleton_note(spk_device *device, spk_status status, const spk_error *error);
/* Fails if the device is lost. */
spk_status spk_skeleton_alive(const spk_device *device, spk_error *error);
uint64_t spk_skeleton_bytes(const spk_device *device, const spk_tensor *tensor);

#endif
