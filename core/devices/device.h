/* What the core asks of one open device. */
#ifndef SPK_CORE_DEVICE_H
#define SPK_CORE_DEVICE_H

#include "loader/devices.h"

/* Asks about a node, unless that uses a feature which the device does not have. */
spk_status spk_device_ask(const spk_open_device *device, const spk_node *node, spk_support *support,
                          spk_error *error);
/* Passes a status on, and if it is a failure, names the device in its message. */
spk_status spk_device_result(const spk_open_device *device, spk_status status, spk_error *error);

/* The available memory of its pool, less a reserve. */
uint64_t spk_pool_room(const spk_open_device *device);
/* Lowers the available memory that is planned with, so that this much room is left. */
void spk_pool_set_room(spk_open_device *device, uint64_t room);
/* What it may take of that, within its cap. */
uint64_t spk_device_room(const spk_open_device *device);

#endif
