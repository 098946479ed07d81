/* Weights that are made of other weights' rows: several matrices as one, or one as the blocks of a
 * grouped matrix. */
#ifndef SPK_CORE_STACK_H
#define SPK_CORE_STACK_H

#include "core/model/binder.h"

/* Weights of one width, one under another. NULL unless they are alike enough for that. */
const spk_weight *spk_bind_stack(spk_binder *binder, const spk_weight *const *weights,
                                 uint32_t count);

/* A matrix whose planes are groups, from a tensor that has those planes or only their rows. With
 * `transposed`, the sizes are still the tensor's, and each plane of the result is the transpose. */
spk_projection spk_bind_groups(spk_binder *binder, spk_matrix matrix, bool transposed);

/* As spk_weight_read. */
spk_status spk_stack_read(const spk_weight *stack, uint32_t plane, uint32_t first, uint32_t count,
                          void *data, spk_error *error);

/* The stacked weight that holds some rows of a stack, or of a slice of one, just as they are; their
 * plane and first row become those that they have there. NULL if there is none. */
const spk_weight *spk_stack_find(const spk_weight *weight, uint32_t *plane, uint32_t *first,
                                 uint32_t count);

#endif
