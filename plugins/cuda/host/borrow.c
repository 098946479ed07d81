/* Where a mapping can be locked in memory, the GPU fetches a missing expert over the bus by itself.
 * Otherwise the host waits for the list of misses, has them all read from the disk at once, and
 * uploads them. */
#include "borrow.h"

#include "support.h"

#include "support/format.h"
#include "support/sized.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LEDGER_BYTES ((sizeof(cuda_ledger) / CUDA_ALIGNMENT + 1) * CUDA_ALIGNMENT)

typedef struct pages {
    uint8_t *start;
    size_t bytes;
} pages;

static pages pages_around(const uint8_t *data, uint64_t bytes) {
    size_t page = (size_t)getpagesize();
    size_t lead = (uintptr_t)data % page;
    return (pages){(uint8_t *)data - lead, (lead + bytes + page - 1) / page * page};
}

/* Neighbouring tensors share a page, and CUDA registers an address only once. So each is registered
 * in a mapping of its own, which mremap makes of any shared one. Gives the reason of a failure. */
static const char *lock(cuda_loan *loan, uint64_t bytes) {
    pages range = pages_around(loan->mapping, bytes);
    void *alias = mremap(range.start, 0, range.bytes, MREMAP_MAYMOVE);
    if (alias == MAP_FAILED) {
        return strerror(errno);
    }
    /* This only makes the registration quicker. */
    madvise(alias, range.bytes, MADV_WILLNEED);
    void *seen = NULL;
    cudaError_t result =
        cudaHostRegister(alias, range.bytes, cudaHostRegisterMapped | cudaHostRegisterReadOnly);
    if (result == cudaSuccess && (result = cudaHostGetDevicePointer(&seen, alias, 0))) {
        cudaHostUnregister(alias);
    }
    if (result != cudaSuccess) {
        cudaGetLastError();
        munmap(alias, range.bytes);
        return cudaGetErrorString(result);
    }
    loan->locked = alias;
    loan->locked_bytes = range.bytes;
    loan->plain = (const uint8_t *)seen + (loan->mapping - range.start);
    return NULL;
}

static void try_locking(spk_device *device, spk_buffer *buffer) {
    const spk_tensor *tensor = &buffer->tensor;
    uint64_t staged = CUDA_TILE_ROWS * spk_row_bytes(tensor->type, tensor->columns);
    const char *reason = CUDA_FETCHED_WEIGHTS * (staged + CUDA_FETCH_MARGIN) > CUDA_STAGE_BYTES
                             ? "its rows are too long"
                             : lock(&buffer->loan, spk_plain_bytes(tensor));
    if (reason) {
        char line[256];
        snprintf(line, sizeof line,
                 "%.80s cannot be locked in memory (%s), so the host uploads experts, which is "
                 "slower",
                 tensor->name, reason);
        device->services->log(device->services->context, SPK_LOG_WARNING, line);
        device->cannot_lock = true;
    }
}

spk_status cuda_borrow_cached(spk_device *device, const spk_tensor *tensor, const void *data,
                              const spk_borrow_terms *terms, spk_buffer **buffer,
                              spk_error *error) {
    spk_borrow_terms known;
    spk_sized_assign(&known, sizeof known, terms);
    if (!data || known.cached_planes > tensor->planes) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "a borrowed tensor needs its data, and has no more planes cached than it "
                        "has.");
    }
    spk_buffer *made = NULL;
    SPK_TRY(cuda_make_buffer(device, tensor, true, &made, error));
    made->loan = (cuda_loan){.mapping = data, .slot_count = known.cached_planes};
    spk_status status =
        cuda_reserve(device, LEDGER_BYTES + known.cached_planes * cuda_plane_bytes(tensor),
                     tensor->name, &made->memory, error);
    if (status == SPK_OK) {
        status =
            cuda_check(device, cudaMemsetAsync(made->memory, 0, LEDGER_BYTES, device->queue.stream),
                       "clearing a buffer", error);
    }
    if (status != SPK_OK) {
        cuda_release(device, made);
        return status;
    }
    if ((known.flags & SPK_BORROW_MAY_LOCK) && !device->cannot_lock) {
        try_locking(device, made);
    }
    *buffer = made;
    return SPK_OK;
}

spk_status cuda_borrow(spk_device *device, const spk_tensor *tensor, const void *data,
                       spk_buffer **buffer, spk_error *error) {
    const spk_borrow_terms none = {.size = sizeof none};
    return cuda_borrow_cached(device, tensor, data, &none, buffer, error);
}

void cuda_end_loan(const cuda_loan *loan) {
    if (loan->locked) {
        cudaHostUnregister(loan->locked);
        munmap(loan->locked, loan->locked_bytes);
    }
}

uint64_t cuda_spare_bytes(const spk_node *node, uint32_t slot_count) {
    const spk_tensor *weight = node->inputs[0];
    uint64_t choices = (uint64_t)node->inputs[2]->rows * node->inputs[2]->columns;
    uint64_t most = weight->planes - slot_count;
    return (choices < most ? choices : most) * cuda_plane_bytes(weight);
}

uint8_t *const *cuda_planes_of(const spk_tensor *weight) {
    return weight->role == SPK_ROLE_BORROWED ? (uint8_t *const *)weight->buffer->memory : NULL;
}
_Static_assert(offsetof(cuda_ledger, planes) == 0, "a ledger starts with its planes");

static void advise(const uint8_t *data, uint64_t bytes, int advice) {
    pages range = pages_around(data, bytes);
    madvise(range.start, range.bytes, advice);
}

static uint64_t plain_plane_bytes(const spk_tensor *tensor) {
    return spk_row_bytes(tensor->type, tensor->columns) * tensor->rows;
}

static spk_status read_ahead(spk_device *device, const spk_buffer *weight, cuda_ledger *ledger,
                             spk_error *error) {
    uint64_t bytes = plain_plane_bytes(&weight->tensor);
    SPK_TRY(cuda_check_queue(device, "routing", error));
    SPK_TRY(cuda_receive(device, weight->memory, ledger, offsetof(cuda_ledger, expert_of), error));
    for (uint32_t miss = 0; miss < ledger->miss_count; miss++) {
        advise(weight->loan.mapping + ledger->misses[miss] * bytes, bytes, MADV_WILLNEED);
    }
    return SPK_OK;
}

/* On unified memory, an expert that now has a slot leaves the page cache. */
static spk_status upload_misses(spk_device *device, const spk_buffer *weight,
                                const cuda_ledger *ledger, spk_error *error) {
    const spk_tensor *tensor = &weight->tensor;
    uint64_t bytes = plain_plane_bytes(tensor);
    for (uint32_t miss = 0; miss < ledger->miss_count; miss++) {
        uint32_t expert = ledger->misses[miss];
        const uint8_t *plane = weight->loan.mapping + expert * bytes;
        SPK_TRY(
            cuda_send_rows(device, tensor, ledger->planes[expert], 0, tensor->rows, plane, error));
        if (device->properties.integrated && ledger->slot_of[expert]) {
            advise(plane, bytes, MADV_PAGEOUT);
        }
    }
    return SPK_OK;
}

spk_status cuda_upload_misses(spk_device *device, const spk_buffer *const *weights, uint32_t count,
                              spk_error *error) {
    cuda_ledger ledgers[CUDA_FETCHED_WEIGHTS];
    for (uint32_t index = 0; index < count; index++) {
        const spk_buffer *weight = weights[index];
        ledgers[index].miss_count = 0;
        SPK_TRY(weight->loan.plain ? SPK_OK : read_ahead(device, weight, &ledgers[index], error));
    }
    for (uint32_t index = 0; index < count; index++) {
        SPK_TRY(upload_misses(device, weights[index], &ledgers[index], error));
    }
    return SPK_OK;
}

cuda_expert_cache cuda_cache_of(const spk_tensor *weight, uint8_t *spare) {
    const spk_buffer *buffer = weight->buffer;
    return (cuda_expert_cache){.slots = cuda_matrix_at(weight, buffer->memory + LEDGER_BYTES),
                               .slot_count = buffer->loan.slot_count,
                               .expert_count = weight->planes,
                               .spare = spare,
                               .ledger = (cuda_ledger *)buffer->memory,
                               .plain = buffer->loan.plain,
                               .row_bytes = (uint32_t)spk_row_bytes(weight->type, weight->columns)};
}
