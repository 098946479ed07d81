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

/* Brings the chosen experts of some nodes' borrowed weights to the GPU, with `spares` as their
 * scratch. Unless all the mappings are locked, this waits for the choices. */
spk_status cuda_fetch_experts(spk_device *device, const spk_node *const *nodes,
                              uint8_t *const *spares, const int32_t *choices, uint32_t choice_count,
                              spk_error *error);

#endif
