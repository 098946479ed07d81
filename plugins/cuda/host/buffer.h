/* Buffers: their sizes in this plugin's layouts, and filling and reading them. */
#ifndef SPK_CUDA_BUFFER_H
#define SPK_CUDA_BUFFER_H

#include "device.h"

typedef struct cuda_loan {
    const uint8_t *mapping; /* the host's */
    uint32_t slot_count;
    void *locked; /* a second mapping of the same pages; NULL unless the GPU reads them itself */
    size_t locked_bytes;
    const uint8_t *plain; /* the weight in that, as the GPU sees it */
} cuda_loan;

struct spk_buffer {
    spk_tensor tensor; /* as it was allocated; its name is `name` */
    uint8_t *memory;
    cuda_loan loan; /* of a borrowed weight, whose `memory` is its ledger and then its slots */
    float greatest; /* of a constant: the size of its greatest finite value */
    char name[];
};

/* What a tensor takes on the GPU. For a borrowed one that is with a slot for every plane. */
uint64_t cuda_buffer_bytes(const spk_tensor *tensor);
uint64_t cuda_plane_bytes(const spk_tensor *matrix);
/* A tensor that is within the layouts' limits. */
spk_status cuda_check_layout(const spk_tensor *tensor, spk_error *error);

cuda_matrix cuda_matrix_at(const spk_tensor *tensor, uint8_t *tiles);

spk_status cuda_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                         spk_error *error);
/* One with no memory yet. */
spk_status cuda_make_buffer(spk_device *device, const spk_tensor *tensor, bool borrowed,
                            spk_buffer **buffer, spk_error *error);
void cuda_release(spk_device *device, spk_buffer *buffer);
spk_status cuda_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                       uint64_t length, spk_error *error);
spk_status cuda_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                         uint64_t length, spk_error *error);

/* For ext/planes.h. An indexer's keys, which that leaves out, are packed across their planes. */
uint64_t cuda_cache_plane_bytes(spk_device *device, const spk_buffer *buffer);
spk_status cuda_read_plane(spk_device *device, spk_buffer *buffer, uint32_t plane, void *data,
                           spk_error *error);
spk_status cuda_write_plane(spk_device *device, spk_buffer *buffer, uint32_t plane,
                            const void *data, spk_error *error);

/* For ext/staging.h. */
spk_status cuda_lend_staging(spk_device *device, uint64_t bytes, void **memory, spk_error *error);
spk_status cuda_settle_staging(spk_device *device, spk_error *error);
void cuda_reclaim_staging(spk_device *device);

/* Packs rows of one plane into that plane's tiles, from a row that starts a tile. */
spk_status cuda_send_rows(spk_device *device, const spk_tensor *tensor, uint8_t *tiles,
                          uint64_t first, uint64_t count, const uint8_t *data, spk_error *error);
/* Waits for all that has been queued. */
spk_status cuda_receive(spk_device *device, const void *from, void *to, uint64_t bytes,
                        spk_error *error);

#endif
