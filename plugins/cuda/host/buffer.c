/* Buffers. Everything that the host uploads goes through pinned memory, which is several times
 * faster than pageable memory on a GB10, and matrices are packed on the GPU as they arrive. */
#include "buffer.h"

#include "borrow.h"
#include "profile.h"

#include "support/format.h"
#include "support/sized.h"
#include "support/validate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_MATRIX_ROWS (1U << 20)
/* So that a tile of F32 fits a stage. */
#define MAX_MATRIX_COLUMNS (CUDA_STAGE_BYTES / CUDA_TILE_ROWS / 4)

static uint64_t least(uint64_t one, uint64_t other) {
    return one < other ? one : other;
}

uint64_t cuda_plane_bytes(const spk_tensor *matrix) {
    return (matrix->rows + CUDA_TILE_ROWS - 1) / CUDA_TILE_ROWS *
           cuda_tile_bytes(matrix->type, matrix->columns);
}

uint64_t cuda_buffer_bytes(const spk_tensor *tensor) {
    switch (tensor->role) {
    case SPK_ROLE_MATRIX:
    case SPK_ROLE_BORROWED:
        return tensor->planes * cuda_plane_bytes(tensor);
    case SPK_ROLE_KV_CACHE:
    case SPK_ROLE_LATENT_CACHE:
        return (uint64_t)spk_cached_vectors(tensor->role) * tensor->planes * tensor->rows *
               cuda_slab_bytes(cuda_cached_width(tensor), tensor->type == SPK_TYPE_I8);
    default:
        return spk_plain_bytes(tensor);
    }
}

spk_status cuda_check_layout(const spk_tensor *tensor, spk_error *error) {
    bool matrix = tensor->role == SPK_ROLE_MATRIX || tensor->role == SPK_ROLE_BORROWED;
    if (matrix && cuda_tile_bytes(tensor->type, 256) == 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "CUDA has no kernels for %s, the type of %s.",
                        spk_format_of(tensor->type)->name, tensor->name);
    }
    if (matrix && (tensor->rows > MAX_MATRIX_ROWS || tensor->columns > MAX_MATRIX_COLUMNS ||
                   tensor->planes > CUDA_MAX_EXPERTS)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s is too large: CUDA takes %u rows, %u columns and %d experts.",
                        tensor->name, MAX_MATRIX_ROWS, MAX_MATRIX_COLUMNS, CUDA_MAX_EXPERTS);
    }
    if (spk_cached_vectors(tensor->role) && tensor->columns > CUDA_MAX_HEAD_WIDTH) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "%s has heads of %u; CUDA takes up to %d.",
                        tensor->name, tensor->columns, CUDA_MAX_HEAD_WIDTH);
    }
    return SPK_OK;
}

cuda_matrix cuda_matrix_at(const spk_tensor *tensor, uint8_t *tiles) {
    return (cuda_matrix){tiles, tensor->type, tensor->rows, tensor->columns,
                         (uint32_t)cuda_tile_bytes(tensor->type, tensor->columns)};
}

spk_status cuda_make_buffer(spk_device *device, const spk_tensor *tensor, bool borrowed,
                            spk_buffer **buffer, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_tensor_with(tensor, CUDA_FEATURES, error));
    if (tensor->role == SPK_ROLE_TEMPORARY || borrowed != (tensor->role == SPK_ROLE_BORROWED)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "tensor %s cannot be %s in its role.",
                        tensor->name, borrowed ? "borrowed" : "allocated");
    }
    SPK_TRY(cuda_check_layout(tensor, error));
    size_t name_bytes = strlen(tensor->name) + 1;
    *buffer = calloc(1, sizeof **buffer + name_bytes);
    if (!*buffer) {
        return spk_fail_memory(error, "a buffer");
    }
    memcpy((*buffer)->name, tensor->name, name_bytes);
    spk_sized_assign(&(*buffer)->tensor, sizeof *tensor, tensor);
    (*buffer)->tensor.name = (*buffer)->name;
    return SPK_OK;
}

spk_status cuda_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                         spk_error *error) {
    spk_buffer *made = NULL;
    SPK_TRY(cuda_make_buffer(device, tensor, false, &made, error));
    uint64_t bytes = cuda_buffer_bytes(tensor);
    spk_status status = cuda_reserve(device, bytes, tensor->name, &made->memory, error);
    if (status == SPK_OK && tensor->role != SPK_ROLE_MATRIX) {
        status = cuda_check(device, cudaMemsetAsync(made->memory, 0, bytes, device->queue.stream),
                            "clearing a buffer", error);
    }
    if (status != SPK_OK) {
        cuda_release(device, made);
        return status;
    }
    *buffer = made;
    return SPK_OK;
}

void cuda_release(spk_device *device, spk_buffer *buffer) {
    if (buffer) {
        cudaSetDevice(device->ordinal);
        cudaFree(buffer->memory);
        cuda_end_loan(&buffer->loan);
        free(buffer);
    }
}

spk_status cuda_lend_staging(spk_device *device, uint64_t bytes, void **memory, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    if (device->lent) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "the device has already lent staging memory.");
    }
    SPK_TRY(cuda_check(device, cudaHostAlloc(memory, bytes, cudaHostAllocDefault),
                       "pinning memory for uploads", error));
    device->lent = *memory;
    device->lent_bytes = bytes;
    return SPK_OK;
}

spk_status cuda_settle_staging(spk_device *device, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    return cuda_check(device, cudaStreamSynchronize(device->queue.stream), "uploading", error);
}

void cuda_reclaim_staging(spk_device *device) {
    cudaSetDevice(device->ordinal);
    cudaStreamSynchronize(device->queue.stream);
    cudaFreeHost(device->lent);
    device->lent = NULL;
    device->lent_bytes = 0;
}

/* Copies at most a stage of the host's bytes to `to`, or packs them if there is a matrix. The
 * stream's order alone keeps a twin from being overwritten too soon. */
static spk_status send(spk_device *device, const uint8_t *data, size_t bytes, uint8_t *to,
                       const cuda_matrix *matrix, spk_error *error) {
    cuda_queue *queue = &device->queue;
    cuda_stage *stage = &device->stages[device->next_stage++ % 2];
    bool pinned = (uintptr_t)data - (uintptr_t)device->lent < device->lent_bytes;
    if (!pinned) {
        SPK_TRY(cuda_check(device, cudaEventSynchronize(stage->free), "uploading", error));
        data = memcpy(stage->pinned, data, bytes);
    }
    queue->status = cudaMemcpyAsync(matrix ? stage->twin : to, data, bytes, cudaMemcpyHostToDevice,
                                    queue->stream);
    if (matrix) {
        cuda_profile_label(device, "and the wait for more");
        cuda_pack(queue, matrix, stage->twin, (uint32_t)(bytes / matrix->rows));
    }
    SPK_TRY(cuda_check_queue(device, "uploading", error));
    return pinned ? SPK_OK
                  : cuda_check(device, cudaEventRecord(stage->free, queue->stream), "uploading",
                               error);
}

spk_status cuda_send_rows(spk_device *device, const spk_tensor *tensor, uint8_t *tiles,
                          uint64_t first, uint64_t count, const uint8_t *data, spk_error *error) {
    uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    uint64_t most = CUDA_STAGE_BYTES / row_bytes / CUDA_TILE_ROWS * CUDA_TILE_ROWS;
    cuda_matrix piece = cuda_matrix_at(tensor, NULL);
    for (uint64_t done = 0; done < count; done += most) {
        piece.tiles = tiles + (first + done) / CUDA_TILE_ROWS * piece.tile_bytes;
        piece.rows = (uint32_t)least(most, count - done);
        SPK_TRY(send(device, data + done * row_bytes, piece.rows * row_bytes, NULL, &piece, error));
    }
    return SPK_OK;
}

static spk_status send_plain(spk_device *device, const uint8_t *data, uint64_t length, uint8_t *to,
                             spk_error *error) {
    for (uint64_t done = 0; done < length; done += CUDA_STAGE_BYTES) {
        SPK_TRY(send(device, data + done, least(CUDA_STAGE_BYTES, length - done), to + done, NULL,
                     error));
    }
    return SPK_OK;
}

static void note_greatest(spk_buffer *buffer, const uint8_t *data, uint64_t length) {
    for (uint64_t done = 0; done + sizeof(float) <= length; done += sizeof(float)) {
        float value = 0;
        memcpy(&value, data + done, sizeof value);
        if (isfinite(value) && fabsf(value) > buffer->greatest) {
            buffer->greatest = fabsf(value);
        }
    }
}

spk_status cuda_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                       uint64_t length, spk_error *error) {
    const spk_tensor *tensor = &buffer->tensor;
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_upload(tensor, offset, length, error));
    if (tensor->role == SPK_ROLE_MATRIX) {
        uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
        uint64_t row = offset / row_bytes;
        return cuda_send_rows(device, tensor,
                              buffer->memory + row / tensor->rows * cuda_plane_bytes(tensor),
                              row % tensor->rows, length / row_bytes, data, error);
    }
    if (tensor->role == SPK_ROLE_CONSTANT) {
        note_greatest(buffer, data, length);
    }
    return send_plain(device, data, length, buffer->memory + offset, error);
}

spk_status cuda_receive(spk_device *device, const void *from, void *to, uint64_t bytes,
                        spk_error *error) {
    cudaStream_t stream = device->queue.stream;
    SPK_TRY(cuda_check(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream),
                       "downloading", error));
    return cuda_check(device, cudaStreamSynchronize(stream), "downloading", error);
}

spk_status cuda_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                         uint64_t length, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_exchange(&buffer->tensor, offset, length, error));
    return cuda_receive(device, buffer->memory + offset, data, length, error);
}

uint64_t cuda_cache_plane_bytes(spk_device *device, const spk_buffer *buffer) {
    (void)device;
    return cuda_buffer_bytes(&buffer->tensor) / buffer->tensor.planes;
}

spk_status cuda_read_plane(spk_device *device, spk_buffer *buffer, uint32_t plane, void *data,
                           spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_plane(&buffer->tensor, plane, error));
    uint64_t bytes = cuda_cache_plane_bytes(device, buffer);
    return cuda_receive(device, buffer->memory + plane * bytes, data, bytes, error);
}

spk_status cuda_write_plane(spk_device *device, spk_buffer *buffer, uint32_t plane,
                            const void *data, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_plane(&buffer->tensor, plane, error));
    uint64_t bytes = cuda_cache_plane_bytes(device, buffer);
    return send_plain(device, data, bytes, buffer->memory + plane * bytes, error);
}
