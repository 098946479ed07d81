/* Buffers: their memory, and the way in and out. The kernels lay out matrices and caches. */
#include "cpu/device.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/sized.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

spk_status spk_pages_map(uint64_t bytes, const char *name, spk_pages *pages, spk_error *error) {
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        return spk_fail(error, SPK_ERROR_MEMORY,
                        "out of memory for %s (%llu MiB). Free some, or use a smaller model or "
                        "context.",
                        name, (unsigned long long)spk_divide_up(bytes, 1 << 20));
    }
    *pages = (spk_pages){data, bytes};
    return SPK_OK;
}

void spk_pages_unmap(spk_pages *pages) {
    if (pages->bytes) {
        munmap(pages->data, pages->bytes);
    }
    *pages = (spk_pages){0};
}

/* Matrices are streamed, which is quicker from huge pages. Most are too small to fill those, so
 * they are cut, side by side, from larger mappings. Each still unmaps its own part. */
static spk_status map_matrix(spk_device *device, uint64_t bytes, const char *name, spk_pages *pages,
                             spk_error *error) {
    const uint64_t slab_bytes = 64 << 20;
    spk_pages *spare = &device->spare;
    bytes = spk_round_up(bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    if (bytes > spare->bytes) {
        spk_pages_unmap(spare);
        SPK_TRY(spk_pages_map(bytes > slab_bytes ? bytes : slab_bytes, name, spare, error));
        madvise(spare->data, spare->bytes, MADV_HUGEPAGE); /* only a hint */
    }
    *pages = (spk_pages){spare->data, bytes};
    *spare = (spk_pages){spare->data + bytes, spare->bytes - bytes};
    return SPK_OK;
}

uint64_t spk_cpu_buffer_bytes(const spk_device *device, const spk_tensor *tensor) {
    switch (tensor->role) {
    case SPK_ROLE_TEMPORARY:
    case SPK_ROLE_BORROWED:
        return 0;
    case SPK_ROLE_MATRIX:
        return device->kernels.matrix_bytes(tensor);
    case SPK_ROLE_KV_CACHE:
    case SPK_ROLE_LATENT_CACHE:
        return device->kernels.cache_bytes(tensor);
    default:
        return spk_plain_bytes(tensor);
    }
}

static spk_status make_buffer(const spk_tensor *tensor, spk_buffer **buffer, spk_error *error) {
    size_t name_bytes = strlen(tensor->name) + 1;
    spk_buffer *made = calloc(1, sizeof *made + name_bytes);
    if (!made) {
        return spk_fail_memory(error, tensor->name);
    }
    memcpy(made->name, tensor->name, name_bytes);
    spk_sized_assign(&made->tensor, sizeof made->tensor, tensor);
    made->tensor.name = made->name;
    made->tensor.buffer = made;
    *buffer = made;
    return SPK_OK;
}

spk_status spk_cpu_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                            spk_error *error) {
    SPK_TRY(spk_validate_tensor_with(tensor, device->kernels.features, error));
    if (tensor->role == SPK_ROLE_TEMPORARY || tensor->role == SPK_ROLE_BORROWED) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "%s is temporary or borrowed, so it cannot be allocated.", tensor->name);
    }
    spk_pages pages;
    uint64_t bytes = spk_cpu_buffer_bytes(device, tensor);
    SPK_TRY(tensor->role == SPK_ROLE_MATRIX ? map_matrix(device, bytes, tensor->name, &pages, error)
                                            : spk_pages_map(bytes, tensor->name, &pages, error));
    if (make_buffer(tensor, buffer, error) != SPK_OK) {
        spk_pages_unmap(&pages);
        return error->status;
    }
    (*buffer)->pages = pages;
    (*buffer)->data = pages.data;
    return SPK_OK;
}

spk_status spk_cpu_borrow(spk_device *device, const spk_tensor *tensor, const void *data,
                          spk_buffer **buffer, spk_error *error) {
    SPK_TRY(spk_validate_tensor_with(tensor, device->kernels.features, error));
    if (tensor->role != SPK_ROLE_BORROWED || !data) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "to borrow %s, give it the borrowed role and its data.", tensor->name);
    }
    SPK_TRY(make_buffer(tensor, buffer, error));
    (*buffer)->data = (uint8_t *)data;
    return SPK_OK;
}

void spk_cpu_release(spk_device *device, spk_buffer *buffer) {
    (void)device;
    if (buffer) {
        spk_pages_unmap(&buffer->pages);
        free(buffer);
    }
}

typedef struct upload_job {
    const spk_kernels *kernels;
    spk_piece piece;
    uint64_t row_bytes;
    uint8_t *matrix;
} upload_job;

static void store_rows(const void *argument, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const upload_job *job = argument;
    spk_piece part = job->piece;
    uint32_t skipped = first * SPK_UPLOAD_ROWS;
    part.first_row += skipped;
    part.rows = (uint32_t)spk_least(part.rows, (size_t)end * SPK_UPLOAD_ROWS) - skipped;
    part.source += skipped * job->row_bytes;
    job->kernels->store_matrix(&part, job->matrix);
}

spk_status spk_cpu_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                          uint64_t length, spk_error *error) {
    const spk_tensor *tensor = &buffer->tensor;
    SPK_TRY(spk_validate_upload(tensor, offset, length, error));
    if (length == 0) {
        return SPK_OK;
    }
    if (tensor->role != SPK_ROLE_MATRIX) {
        memcpy(buffer->data + offset, data, length);
        return SPK_OK;
    }
    uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
    uint64_t row = offset / row_bytes;
    upload_job job = {
        .kernels = &device->kernels,
        .piece = {tensor, (uint32_t)(row / tensor->rows), (uint32_t)(row % tensor->rows),
                  (uint32_t)(length / row_bytes), data},
        .row_bytes = row_bytes,
        .matrix = buffer->data,
    };
    spk_pool_run(device->pool, (uint32_t)spk_divide_up(job.piece.rows, SPK_UPLOAD_ROWS), store_rows,
                 &job);
    return SPK_OK;
}

spk_status spk_cpu_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                            uint64_t length, spk_error *error) {
    (void)device;
    SPK_TRY(spk_validate_exchange(&buffer->tensor, offset, length, error));
    if (length) {
        memcpy(data, buffer->data + offset, length);
    }
    return SPK_OK;
}

/* All kernels keep the planes of a cache or a state whole, one after another. */
uint64_t spk_cpu_plane_bytes(spk_device *device, const spk_buffer *buffer) {
    return spk_cpu_buffer_bytes(device, &buffer->tensor) / buffer->tensor.planes;
}

spk_status spk_cpu_read_plane(spk_device *device, spk_buffer *buffer, uint32_t plane, void *data,
                              spk_error *error) {
    SPK_TRY(spk_validate_plane(&buffer->tensor, plane, error));
    uint64_t bytes = spk_cpu_plane_bytes(device, buffer);
    memcpy(data, buffer->data + plane * bytes, bytes);
    return SPK_OK;
}

spk_status spk_cpu_write_plane(spk_device *device, spk_buffer *buffer, uint32_t plane,
                               const void *data, spk_error *error) {
    SPK_TRY(spk_validate_plane(&buffer->tensor, plane, error));
    uint64_t bytes = spk_cpu_plane_bytes(device, buffer);
    memcpy(buffer->data + plane * bytes, data, bytes);
    return SPK_OK;
}
