/* Streams weights from their files to a device, a piece at a time, or lends it a mapping. */
#include "core/schedule/residence.h"

#include "core/worker/origin.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <sparkplug/ext/borrow.h>

#include <stdlib.h>
#include <string.h>

#define PIECE_BYTES (4U << 20)
#define BATCH_PIECES 64

typedef struct spk_resident {
    const spk_weight *weight;
    spk_open_device *device;
    spk_buffer *buffer;
} spk_resident;

static spk_status read_piece(spk_residence *residence, const spk_weight *weight,
                             spk_weight_piece piece, spk_error *error) {
    return spk_weight_read(weight, piece.plane, piece.first, piece.rows, residence->staging, error);
}

static spk_offer range_of(const spk_resident *resident, spk_weight_piece piece) {
    const spk_weight *weight = resident->weight;
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    return (spk_offer){.buffer = resident->buffer,
                       .offset = ((uint64_t)piece.plane * weight->rows + piece.first) * row_bytes,
                       .length = piece.rows * row_bytes};
}

/* A worker that has the model, or a cache, is told what the pieces are before any is sent. */
static spk_status offer(spk_residence *residence, const spk_resident *resident,
                        const spk_weight_piece *pieces, uint32_t count, uint8_t *taken,
                        spk_error *error) {
    spk_open_device *device = resident->device;
    const spk_remote_extension *remote = spk_device_extension(device, SPK_EXTENSION_REMOTE);
    if (!remote || resident->weight->role != SPK_ROLE_MATRIX ||
        !spk_device_remote_info(device).takes_offers) {
        return SPK_OK;
    }
    spk_offer offers[BATCH_PIECES];
    spk_bytes sources[BATCH_PIECES] = {{0}};
    spk_status status = SPK_OK;
    for (uint32_t i = 0; i < count && status == SPK_OK; i++) {
        status = read_piece(residence, resident->weight, pieces[i], error);
        offers[i] = range_of(resident, pieces[i]);
        spk_content_id(residence->staging, offers[i].length, offers[i].id);
        spk_origin_write(resident->weight, pieces[i], &sources[i]);
        offers[i].source = sources[i].data;
        offers[i].source_length = sources[i].length;
    }
    if (status == SPK_OK) {
        status = remote->offer(device->handle, offers, count, taken, error);
        status = spk_device_result(device, status, error);
    }
    for (uint32_t i = 0; i < count; i++) {
        spk_bytes_free(&sources[i]);
    }
    return status;
}

static spk_status load_batch(spk_residence *residence, const spk_resident *resident,
                             const spk_weight_piece *pieces, uint32_t count, spk_error *error) {
    spk_open_device *device = resident->device;
    uint8_t taken[BATCH_PIECES] = {0};
    SPK_TRY(offer(residence, resident, pieces, count, taken, error));
    for (uint32_t i = 0; i < count; i++) {
        spk_offer range = range_of(resident, pieces[i]);
        if (!taken[i]) {
            SPK_TRY(read_piece(residence, resident->weight, pieces[i], error));
            spk_status status = device->api.upload(device->handle, range.buffer, range.offset,
                                                   residence->staging, range.length, error);
            SPK_TRY(spk_device_result(device, status, error));
        }
        residence->loaded_bytes += range.length;
        SPK_TRY(spk_report_progress(residence->reporter, "Loading", residence->loaded_bytes,
                                    residence->expected_bytes, error));
    }
    return SPK_OK;
}

static spk_status upload(spk_residence *residence, const spk_resident *resident, spk_error *error) {
    const spk_weight *weight = resident->weight;
    spk_open_device *device = resident->device;
    uint64_t row_bytes = spk_row_bytes(weight->type, weight->columns);
    uint32_t step = SPK_MAX((uint32_t)(PIECE_BYTES / row_bytes) / SPK_UPLOAD_ROWS, 1);
    step = SPK_MIN(step * SPK_UPLOAD_ROWS, weight->rows);
    if (!SPK_RESERVE(residence->staging, residence->staging_capacity, step * row_bytes)) {
        return spk_fail_memory(error, "loading the weights");
    }
    spk_weight_piece pieces[BATCH_PIECES];
    uint32_t count = 0;
    for (uint32_t plane = 0; plane < weight->planes; plane++) {
        for (uint32_t row = 0; row < weight->rows; row += step) {
            if (count == BATCH_PIECES) {
                SPK_TRY(load_batch(residence, resident, pieces, count, error));
                count = 0;
            }
            pieces[count++] = (spk_weight_piece){plane, row, SPK_MIN(step, weight->rows - row)};
        }
    }
    SPK_TRY(load_batch(residence, resident, pieces, count, error));
    /* Where a GPU shares the host's memory, cached file pages would be a second copy. */
    if (device->info.kind == SPK_DEVICE_GPU && strcmp(device->info.pool, SPK_HOST_POOL) == 0) {
        spk_weight_drop_pages(weight);
    }
    return SPK_OK;
}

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
