/* Copies one plane of each cache in a group, in the order in which the program has them. */
#include "core/execute/planes.h"

#include "support/fail.h"

#include <sparkplug/ext/planes.h>

uint64_t spk_planes_bytes(const spk_program *program, spk_cache_group group) {
    uint64_t bytes = 0;
    spk_held_cache cache;
    for (size_t cursor = 0; spk_program_next_cache(program, group, &cursor, &cache);) {
        const spk_planes_extension *planes =
            spk_device_extension(cache.device, SPK_EXTENSION_PLANES);
        bytes += planes->plane_bytes(cache.device->handle, cache.buffer);
    }
    return bytes;
}

spk_status spk_planes_copy(const spk_program *program, spk_cache_group group, uint32_t plane,
                           bool to_devices, char **data, spk_error *error) {
    spk_held_cache cache;
    for (size_t cursor = 0; spk_program_next_cache(program, group, &cursor, &cache);) {
        const spk_planes_extension *planes =
            spk_device_extension(cache.device, SPK_EXTENSION_PLANES);
        spk_device *handle = cache.device->handle;
        spk_status status = to_devices ? planes->write(handle, cache.buffer, plane, *data, error)
                                       : planes->read(handle, cache.buffer, plane, *data, error);
        SPK_TRY(spk_device_result(cache.device, status, error));
        *data += planes->plane_bytes(handle, cache.buffer);
    }
    return SPK_OK;
}
