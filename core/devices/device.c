/* Questions about nodes, failures that name their device, and the memory that it may take. */
#include "core/devices/device.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"

/* Left for the rest of the machine: a 32nd of a pool, within these bounds. */
#define LEAST_RESERVE (128ULL << 20)
#define MOST_RESERVE (4ULL << 30)

spk_status spk_device_ask(const spk_open_device *device, const spk_node *node, spk_support *support,
                          spk_error *error) {
    *support = (spk_support){.size = sizeof *support};
    SPK_TRY(spk_validate_features(node, device->info.features, error));
    return device->api.supports(device->handle, node, support, error);
}

spk_status spk_device_result(const spk_open_device *device, spk_status status, spk_error *error) {
    if (status != SPK_OK) {
        error->message[sizeof error->message - 1] = '\0';
        spk_error_prefix(error, "device %s: ", device->name);
    }
    return status;
}

uint64_t spk_pool_room(const spk_open_device *device) {
    uint64_t available = device->info.memory_available;
    uint64_t reserve = SPK_MIN(SPK_MAX(available / 32, LEAST_RESERVE), MOST_RESERVE);
    return available - SPK_MIN(reserve, available);
}

void spk_pool_set_room(spk_open_device *device, uint64_t room) {
    device->info.memory_available = room + SPK_MIN(SPK_MAX(room / 31, LEAST_RESERVE), MOST_RESERVE);
}

uint64_t spk_device_room(const spk_open_device *device) {
    return device->memory_cap ? SPK_MIN(device->memory_cap, spk_pool_room(device))
                              : spk_pool_room(device);
}
