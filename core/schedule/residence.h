/* The weights on the devices. Each is loaded once for a device, whichever plans use it. */
#ifndef SPK_CORE_RESIDENCE_H
#define SPK_CORE_RESIDENCE_H

#include "core/graph/network.h"
#include "core/place/fleet.h"

/* Zero it, then set the first two. */
typedef struct spk_residence {
    const spk_reporter *reporter;
    uint64_t expected_bytes; /* for the progress report */
    uint64_t loaded_bytes;
    struct spk_resident *residents;
    size_t count;
    size_t capacity;
    char *staging;
    size_t staging_capacity;
} spk_residence;

/* The buffer that holds a value's weight on a device, loaded or borrowed now if there is none. */
spk_status spk_residence_get(spk_residence *residence, spk_open_device *device,
                             const spk_value *value, spk_buffer **buffer, spk_error *error);
/* Frees what only loading needs. */
void spk_residence_settle(spk_residence *residence);
/* No plan names the weights any longer. */
void spk_residence_free(spk_residence *residence);

#endif
