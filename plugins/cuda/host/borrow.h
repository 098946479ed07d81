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

/* Packs what the ledgers of these weights list as missing, where the GPU cannot fetch it. It waits
 * for the lists. */
spk_status cuda_upload_misses(spk_device *device, const spk_buffer *const *weights, uint32_t count,
                              spk_error *error);

cuda_expert_cache cuda_cache_of(const spk_tensor *weight, uint8_t *spare);

#endif
