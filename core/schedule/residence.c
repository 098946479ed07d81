/* Streams weights from their files to a device, a piece at a time, or lends it a mapping. */
#include "core/schedule/residence.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <sparkplug/ext/borrow.h>

#include <stdlib.h>
#include <string.h>

#define PIECE_BYTES (4U << 20)

typedef struct spk_resident {
    const spk_weight *weight;
    spk_open_device *device;
    spk_buffer *buffer;
} spk_resident;

static spk_status upload(spk_residence *residence, const spk_resident *resident, spk_error *error) {
    const spk_weight *weight = resident->weight;
    spk_open_device *device = resident->device;
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    uint32_t step = SPK_MAX((uint32_t)(PIECE_BYTES / row_bytes) / SPK_UPLOAD_ROWS, 1);
    step = SPK_MIN(step * SPK_UPLOAD_ROWS, weight->rows);
    if (!SPK_RESERVE(residence->staging, residence->staging_capacity, step * row_bytes)) {
        return spk_fail_memory(error, "loading the weights");
    }
    uint64_t offset = 0;
    for (uint32_t plane = 0; plane < weight->planes; plane++) {
        for (uint32_t row = 0; row < weight->rows; row += step) {
            uint32_t rows = SPK_MIN(step, weight->rows - row);
            uint64_t length = rows * row_bytes;
            SPK_TRY(spk_weight_read(weight, plane, row, rows, residence->staging, error));
            spk_status status = device->api.upload(device->handle, resident->buffer, offset,
                                                   residence->staging, length, error);
            SPK_TRY(spk_device_result(device, status, error));
            offset += length;
            residence->loaded_bytes += length;
            SPK_TRY(spk_report_progress(residence->reporter, "Loading", residence->loaded_bytes,
                                        residence->expected_bytes, error));
        }
    }
    /* Where a GPU shares the host's memory, cached file pages would be a second copy. */
    if (device->info.kind == SPK_DEVICE_GPU && strcmp(device->info.pool, SPK_HOST_POOL) == 0) {
        spk_weight_drop_pages(weight);
    }
    return SPK_OK;
}

static spk_status borrow(spk_resident *resident, const spk_tensor *tensor, spk_error *error) {
    spk_open_device *device = resident->device;
    const spk_borrow_extension *extension =
        device->api.extension ? device->api.extension(device->handle, SPK_EXTENSION_BORROW) : NULL;
    if (!extension) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "device %s cannot read experts from a file mapping. Do without "
                        "--mmap-experts, or use another plugin.",
                        device->name);
    }
    const spk_stored_tensor *stored = resident->weight->parts[0];
    SPK_TRY(spk_model_file_map(stored->file, error));
    const char *data = (const char *)stored->file->mapping + stored->offset;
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
    *resident = (spk_resident){.weight = value->weight, .device = device};
    bool borrowed = value->tensor.role == SPK_ROLE_BORROWED;
    if (borrowed) {
        SPK_TRY(borrow(resident, &value->tensor, error));
    } else {
        spk_status status =
            device->api.allocate(device->handle, &value->tensor, &resident->buffer, error);
        SPK_TRY(spk_device_result(device, status, error));
    }
    residence->count++;
    *buffer = resident->buffer;
    return borrowed ? SPK_OK : upload(residence, resident, error);
}

void spk_residence_settle(spk_residence *residence) {
    free(residence->staging);
    residence->staging = NULL;
    residence->staging_capacity = 0;
}

void spk_residence_free(spk_residence *residence) {
    for (size_t i = 0; i < residence->count; i++) {
        const spk_resident *resident = &residence->residents[i];
        resident->device->api.release(resident->device->handle, resident->buffer);
    }
    spk_residence_settle(residence);
    free(residence->residents);
    memset(residence, 0, sizeof *residence);
}
