/* Experts that stay in a file mapping, with a cache of them on the GPU. */
#ifndef SPK_CUDA_BORROW_H
#define SPK_CUDA_BORROW_H

#include "buffer.h"

#include <sparkplug/ext/borrow.h>

spk_status cuda_borrow(spk_device *device, const spk_tensor *tensor, const void *data,
                       spk_buffer **buffer, spk_error *error);
spk_status cuda_borrow_cached(spk_device *device, const spk_tensor *tensor, const void *data,
                              const spk_borrow_terms *terms, spk_buffer **buffer, spk_error *error);
void cuda_end_loan(const cuda_loan *loan);

/* The scratch for a node's chosen experts that find no slot. */
uint64_t cuda_spare_bytes(const spk_node *node, uint32_t slot_count);

/* For a cuda_matmul: NULL unless the weight is borrowed. */
uint8_t *const *cuda_planes_of(const spk_tensor *weight);

/* The borrowed weights of one layer's experts, in one submit. */
typedef struct cuda_fetching {
    const spk_node *const *nodes; /* CUDA_FETCHED_WEIGHTS of them, or fewer and a NULL */
    uint8_t *spares[CUDA_FETCHED_WEIGHTS];
    const int32_t *choices;
    uint32_t tokens;
} cuda_fetching;

/* What is queued after this finds the chosen experts on the GPU. Unless all the mappings are
 * locked, it waits for the choices. */
spk_status cuda_fetch_experts(spk_device *device, const cuda_fetching *fetching, spk_error *error);

#endif
