/* The weights on the devices. Each is loaded once for a device, whichever plans use it. */
#ifndef SPK_CORE_WEIGHT_STORE_H
#define SPK_CORE_WEIGHT_STORE_H

#include "core/devices/device_set.h"
#include "core/execute/upload.h"
#include "core/graph/network.h"

/* The terms on which a device that caches experts borrows them. */
typedef struct spk_loan {
    const spk_open_device *device;
    double cached_share;
    bool may_lock;
} spk_loan;

/* A cache's or a port's buffer, which its program owns and later networks may name too. */
typedef struct spk_lent {
    const spk_value *value;
    spk_buffer *buffer;
} spk_lent;

/* Zero it, then set `load` and any loans. */
typedef struct spk_weight_store {
    spk_load load;
    spk_loan loans[SPK_MAX_DEVICES];
    spk_resident *residents;
    size_t count;
    size_t capacity;
    size_t filled;
    spk_lent *lent;
    size_t lent_count;
    size_t lent_capacity;
} spk_weight_store;

/* The buffer for a value's weight on a device, allocated or borrowed now if there is none. */
spk_status spk_weight_store_get(spk_weight_store *weight_store, spk_open_device *device,
                                const spk_value *value, spk_buffer **buffer, spk_error *error);
/* Loads the weights that have got buffers since the last call, which must be on one device. */
spk_status spk_weight_store_fill(spk_weight_store *weight_store, spk_error *error);
spk_status spk_weight_store_lend(spk_weight_store *weight_store, const spk_value *value,
                                 spk_buffer *buffer, spk_error *error);
/* The buffer of a value's twin, whose network has been compiled. */
spk_buffer *spk_weight_store_twin(const spk_weight_store *weight_store, const spk_value *value);
/* No plan names the weights any longer. */
void spk_weight_store_free(spk_weight_store *weight_store);

#endif
