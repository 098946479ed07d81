/* Buffers: their sizes in this plugin's layouts, and filling and reading them. */
#ifndef SPK_CUDA_BUFFER_H
#define SPK_CUDA_BUFFER_H

#include "device.h"

struct spk_buffer {
    spk_tensor tensor; /* as it was allocated; its name is `name` */
    uint8_t *memory;
    const uint8_t *borrowed; /* the host's mapping, in place of `memory` */
    float greatest;          /* of a constant: the size of its greatest finite value */
    char name[];
};

/* What a tensor takes on the GPU. For a borrowed one that is while it is being multiplied. */
uint64_t cuda_buffer_bytes(const spk_tensor *tensor);
/* A tensor that is within the layouts' limits. */
spk_status cuda_check_layout(const spk_tensor *tensor, spk_error *error);

cuda_matrix cuda_matrix_at(const spk_tensor *tensor, uint8_t *tiles);

spk_status cuda_allocate(spk_device *device, const spk_tensor *tensor, spk_buffer **buffer,
                         spk_error *error);
spk_status cuda_borrow(spk_device *device, const spk_tensor *tensor, const void *data,
                       spk_buffer **buffer, spk_error *error);
void cuda_release(spk_device *device, spk_buffer *buffer);
spk_status cuda_upload(spk_device *device, spk_buffer *buffer, uint64_t offset, const void *data,
                       uint64_t length, spk_error *error);
spk_status cuda_download(spk_device *device, spk_buffer *buffer, uint64_t offset, void *data,
                         uint64_t length, spk_error *error);

/* Packs into `tiles` those planes of a borrowed weight that the GPU's list of choices names. It
 * waits for that list. */
spk_status cuda_fetch_experts(spk_device *device, const spk_buffer *weight, const int32_t *choices,
                              uint32_t choice_count, uint8_t *tiles, spk_error *error);

#endif
