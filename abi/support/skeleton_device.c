/* The skeleton's devices and buffers. */
#include "support/skeleton_device.h"

#include "support/fail.h"
#include "support/format.h"
#include "support/sized.h"
#include "support/validate.h"

#include <stdlib.h>
#include <string.h>

/* calloc leaves a large cache's pages untouched until they are used, but does not align enough. So
 * the block is a little longer, and its start is noted just before the aligned address. */
static spk_status host_allocate(void *state, uint64_t bytes, void **address, spk_error *error) {
    (void)state;
    char *block = calloc(1, bytes + SPK_SKELETON_ALIGNMENT);
    if (!block) {
        return spk_fail(
            error, SPK_ERROR_MEMORY,
            "out of memory for %llu bytes. Free some, or use a smaller model or context.",
            (unsigned long long)bytes);
    }
    char *aligned = block + SPK_SKELETON_ALIGNMENT - (uintptr_t)block % SPK_SKELETON_ALIGNMENT;
    memcpy(aligned - sizeof block, &block, sizeof block);
    *address = aligned;
    return SPK_OK;
}

static void host_release(void *state, void *address) {
    (void)state;
    char *block = NULL;
    memcpy(&block, (char *)address - sizeof block, sizeof block);
    free(block);
}

static spk_status host_write(void *state, void *address, const void *data, uint64_t bytes,
                             spk_error *error) {
    (void)state, (void)error;
    memcpy(address, data, bytes);
    return SPK_OK;
}

static spk_status host_read(void *state, const void *address, void *data, uint64_t bytes,
                            spk_error *error) {
    return host_write(state, data, address, bytes, error);
}

static const spk_skeleton_memory host_memory = {host_allocate, host_release, host_write, host_read,
                                                NULL};

spk_status spk_skeleton_note(spk_device *device, spk_status status, const spk_error *error) {
    if (status == SPK_ERROR_DEVICE) {
        device->loss = *error;
    }
    return status;
}

spk_status spk_skeleton_alive(const spk_device *device, spk_error *error) {
    return device->loss.status == SPK_OK
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_DEVICE, "%s", device->loss.message);
}

spk_status spk_skeleton_count(const spk_skeleton *skeleton, uint32_t *count, spk_error *error) {
    *count = 1;
    return skeleton->count_devices ? skeleton->count_devices(count, error) : SPK_OK;
}

spk_status spk_skeleton_open(const spk_skeleton *skeleton, const spk_open_request *request,
                             spk_device **device, spk_error *error) {
    if (!skeleton->kernels || !skeleton->describe) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "its spk_skeleton needs `kernels` and `describe`.");
    }
    spk_device *made = calloc(1, sizeof *made);
    void *state = calloc(1, skeleton->state_size + 1); /* never an allocation of nothing */
    spk_status status = made && state ? SPK_OK : spk_fail_memory(error, "a device");
    if (status == SPK_OK && skeleton->open) {
        status = skeleton->open(state, request, error);
    }
    if (status != SPK_OK) {
        free(made);
        free(state);
        return status;
    }
    made->skeleton = skeleton;
    made->memory = skeleton->memory ? skeleton->memory : &host_memory;
    made->state = state;
    *device = made;
    return SPK_OK;
}

void spk_skeleton_close(spk_device *device) {
    if (device->scratch) {
        device->memory->release(device->state, device->scratch);
    }
    if (device->skeleton->close) {
        device->skeleton->close(device->state);
    }
    free(device->state);
    free(device);
}

spk_status spk_skeleton_describe(spk_device *device, spk_device_info *info, spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    spk_device_info whole = {
        .size = sizeof whole, .kind = SPK_DEVICE_CPU, .prompt_tokens = 256, .pool = SPK_HOST_POOL};
    SPK_TRY(
        spk_skeleton_note(device, device->skeleton->describe(device->state, &whole, error), error));
    whole.features = device->skeleton->features;
    spk_sized_copy(info, &whole);
    return SPK_OK;
}

uint64_t spk_skeleton_bytes(const spk_device *device, const spk_tensor *tensor) {
    uint32_t role = tensor->role;
    bool is_own = role == SPK_ROLE_MATRIX || spk_cached_vectors(role) || role == SPK_ROLE_STATE;
    return is_own && device->skeleton->buffer_bytes
               ? device->skeleton->buffer_bytes(device->state, tensor)
               : spk_plain_bytes(tensor);
}

spk_status spk_skeleton_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                                 spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    SPK_TRY(spk_validate_tensor_with(tensor, device->skeleton->features, error));
    if (tensor->role == SPK_ROLE_TEMPORARY || tensor->role == SPK_ROLE_BORROWED) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "%s is temporary or borrowed, so it cannot be allocated.", tensor->name);
    }
    size_t name_bytes = strlen(tensor->name) + 1;
    spk_buffer *made = malloc(sizeof *made + name_bytes);
    if (!made) {
        return spk_fail_memory(error, tensor->name);
    }
    spk_sized_assign(&made->tensor, sizeof made->tensor, tensor);
    made->tensor.name = memcpy(made->name, tensor->name, name_bytes);
    void *address = NULL;
    spk_status status = device->memory->allocate(device->state, spk_skeleton_bytes(device, tensor),
                                                 &address, error);
    if (spk_skeleton_note(device, status, error) != SPK_OK) {
        spk_error_prefix(error, "%s: ", tensor->name);
        free(made);
        return status;
    }
    made->address = address;
    *buffer = made;
    return SPK_OK;
}

void spk_skeleton_release(spk_device *device, spk_buffer *buffer) {
    if (buffer) {
        device->memory->release(device->state, buffer->address);
        free(buffer);
    }
}

spk_status spk_skeleton_upload(spk_device *device, spk_buffer *buffer, uint64_t offset,
                               const void *data, uint64_t length, spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    SPK_TRY(spk_validate_upload(&buffer->tensor, offset, length, error));
    if (length == 0) {
        return SPK_OK;
    }
    const spk_skeleton *skeleton = device->skeleton;
    spk_status status =
        buffer->tensor.role == SPK_ROLE_MATRIX && skeleton->store_matrix
            ? skeleton->store_matrix(device->state, &buffer->tensor, buffer->address, offset, data,
                                     length, error)
            : device->memory->write(device->state, buffer->address + offset, data, length, error);
    return spk_skeleton_note(device, status, error);
}

spk_status spk_skeleton_download(spk_device *device, spk_buffer *buffer, uint64_t offset,
                                 void *data, uint64_t length, spk_error *error) {
    SPK_TRY(spk_skeleton_alive(device, error));
    SPK_TRY(spk_validate_exchange(&buffer->tensor, offset, length, error));
    if (length == 0) {
        return SPK_OK;
    }
    spk_status status =
        device->memory->read(device->state, buffer->address + offset, data, length, error);
    return spk_skeleton_note(device, status, error);
}
