/* Gives each weight a buffer on its device, or lends the device a mapping. */
#include "core/execute/weight_store.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <sparkplug/ext/borrow.h>

#include <stdlib.h>
#include <string.h>

static spk_borrow_terms terms_of(const spk_weight_store *weight_store,
                                 const spk_resident *resident) {
    spk_borrow_terms terms = {.size = sizeof terms};
    for (size_t i = 0; i < SPK_COUNT(weight_store->loans); i++) {
        const spk_loan *loan = &weight_store->loans[i];
        if (loan->device == resident->device) {
            terms.cached_planes = (uint32_t)(loan->cached_share * resident->weight->planes);
            terms.flags = loan->may_lock ? SPK_BORROW_MAY_LOCK : 0;
        }
    }
    return terms;
}

static spk_status borrow(const spk_weight_store *weight_store, spk_resident *resident,
                         const spk_tensor *tensor, spk_error *error) {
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
    const spk_borrow_cache_extension *caching =
        spk_device_extension(device, SPK_EXTENSION_BORROW_CACHE);
    spk_borrow_terms terms = terms_of(weight_store, resident);
    spk_status status =
        caching ? caching->borrow(device->handle, tensor, data, &terms, &resident->buffer, error)
                : extension->borrow(device->handle, tensor, data, &resident->buffer, error);
    return spk_device_result(device, status, error);
}

spk_status spk_weight_store_get(spk_weight_store *weight_store, spk_open_device *device,
                                const spk_value *value, spk_buffer **buffer, spk_error *error) {
    for (size_t i = 0; i < weight_store->count; i++) {
        const spk_resident *resident = &weight_store->residents[i];
        if (resident->weight == value->weight && resident->device == device) {
            *buffer = resident->buffer;
            return SPK_OK;
        }
    }
    if (!SPK_RESERVE(weight_store->residents, weight_store->capacity, weight_store->count + 1)) {
        return spk_fail_memory(error, "the list of weights");
    }
    spk_resident *resident = &weight_store->residents[weight_store->count];
    *resident = (spk_resident){.weight = value->weight,
                               .device = device,
                               .borrowed = value->tensor.role == SPK_ROLE_BORROWED};
    if (resident->borrowed) {
        SPK_TRY(borrow(weight_store, resident, &value->tensor, error));
    } else {
        spk_status status =
            device->api.allocate(device->handle, &value->tensor, &resident->buffer, error);
        SPK_TRY(spk_device_result(device, status, error));
    }
    weight_store->count++;
    *buffer = resident->buffer;
    return SPK_OK;
}

spk_status spk_weight_store_fill(spk_weight_store *weight_store, spk_error *error) {
    size_t first = weight_store->filled;
    weight_store->filled = weight_store->count;
    return first < weight_store->count
               ? spk_upload(&weight_store->residents[first], weight_store->count - first,
                            &weight_store->load, error)
               : SPK_OK;
}

spk_status spk_weight_store_lend(spk_weight_store *weight_store, const spk_value *value,
                                 spk_buffer *buffer, spk_error *error) {
    if (!SPK_RESERVE(weight_store->lent, weight_store->lent_capacity,
                     weight_store->lent_count + 1)) {
        return spk_fail_memory(error, "the model's plans");
    }
    weight_store->lent[weight_store->lent_count++] = (spk_lent){value, buffer};
    return SPK_OK;
}

spk_buffer *spk_weight_store_twin(const spk_weight_store *weight_store, const spk_value *value) {
    for (size_t i = 0; i < weight_store->lent_count; i++) {
        if (weight_store->lent[i].value == value->twin) {
            return weight_store->lent[i].buffer;
        }
    }
    return NULL;
}

void spk_weight_store_free(spk_weight_store *weight_store) {
    for (size_t i = 0; i < weight_store->count; i++) {
        const spk_resident *resident = &weight_store->residents[i];
        resident->device->api.release(resident->device->handle, resident->buffer);
    }
    free(weight_store->residents);
    free(weight_store->lent);
    memset(weight_store, 0, sizeof *weight_store);
}
