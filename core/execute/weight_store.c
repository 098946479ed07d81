/* Gives each weight a buffer on its device, or lends the device a mapping. */
#include "core/execute/weight_store.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <sparkplug/ext/borrow.h>

#include <stdlib.h>
#include <string.h>

static spk_status borrow(spk_resident *resident, const spk_tensor *tensor, spk_error *error) {
    spk_open_device *device = resident->device;
    const spk_borrow_extension *extension = spk_device_extension(device, SPK_EXTENSION_BORROW);
    if (!extension) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "device %s cannot read experts from a file mapping. Do without "
                        "--mmap-experts, or use another plugin.",
                        device->name);
    }
    const spk_stored_tensor *stored = resident->weight->parts[0];
    SPK_TRY(spk_model_file_map(stored->file, error));
    const char *data = spk_mapping_data(stored->file->mapping) + stored->offset;
    return spk_device_result(
        device, extension->borrow(device->handle, tensor, data, &resident->buffer, error), error);
}

spk_status spk_residence_get(spk_residence *residence, spk_open_device *device,
                             const spk_value *value, spk_buffer **buffer, spk_error *error) {
    for (size_t i = 0; i < residence->count; i++) {
        const spk_resident *resident = &residence->residents[i];
        if (resident->weight == value->weight && resident->device == device) {
            *buffer = resident->buffer;
            return SPK_OK;
        }
    }
    if (!SPK_RESERVE(residence->residents, residence->capacity, residence->count + 1)) {
        return spk_fail_memory(error, "the list of weights");
    }
    spk_resident *resident = &residence->residents[residence->count];
    *resident = (spk_resident){.weight = value->weight,
                               .device = device,
                               .borrowed = value->tensor.role == SPK_ROLE_BORROWED};
    if (resident->borrowed) {
        SPK_TRY(borrow(resident, &value->tensor, error));
    } else {
        spk_status status =
            device->api.allocate(device->handle, &value->tensor, &resident->buffer, error);
        SPK_TRY(spk_device_result(device, status, error));
    }
    residence->count++;
    *buffer = resident->buffer;
    return SPK_OK;
}

spk_status spk_residence_fill(spk_residence *residence, spk_error *error) {
    size_t first = residence->filled;
    residence->filled = residence->count;
    return first < residence->count ? spk_upload(&residence->residents[first],
                                                 residence->count - first, &residence->load, error)
                                    : SPK_OK;
}

void spk_residence_free(spk_residence *residence) {
    for (size_t i = 0; i < residence->count; i++) {
        const spk_resident *resident = &residence->residents[i];
        resident->device->api.release(resident->device->handle, resident->buffer);
    }
    free(residence->residents);
    memset(residence, 0, sizeof *residence);
}
