/* A step as it is being queued: where its values are, and a function for each kind of step. */
#ifndef SPK_CUDA_RUN_H
#define SPK_CUDA_RUN_H

#include "buffer.h"
#include "plan.h"

#include "../kernels/wide_norms.h"
#include "support/format.h"

#include <math.h>

/* The most rows that the GEMV takes: of dense matmuls, and of those that go with experts. */
#define CUDA_GEMV_ROWS 16U
#define CUDA_GEMV_EXPERT_ROWS 8U

typedef struct run {
    spk_device *device;
    const spk_plan *plan;
    const spk_submit *submit;
    const cuda_step *step;
    const cuda_step *previous; /* the last that launched anything */
    const spk_scratch_item *work;
    uint32_t first_row; /* of a band; otherwise 0 */
    uint32_t rows;
    bool invariant; /* it takes the arithmetic of generation */
    bool short_prompt;
    bool many; /* operands are laid out for the GEMM */
} run;

static inline void *scratch_at(const run *self, const spk_scratch_item *item) {
    return item->bytes ? self->device->scratch + item->offset : NULL;
}

/* NULL for no tensor, and for one that is not kept in plain form. */
static inline void *plain(const run *self, const spk_tensor *tensor) {
    if (!tensor) {
        return NULL;
    }
    uint8_t *start = tensor->buffer ? tensor->buffer->memory
                                    : scratch_at(self, &self->plan->plain[tensor->index]);
    return start && tensor->extent == SPK_EXTENT_TOKENS
               ? start + self->first_row * spk_row_bytes(tensor->type, tensor->columns)
               : start;
}

static inline cuda_operand operand_at(const run *self, const spk_tensor *tensor, uint32_t columns,
                                      const spk_scratch_item *item) {
    uint32_t runs = tensor->columns / columns;
    uint64_t width = (columns + CUDA_STEP_COLUMNS - 1ULL) / CUDA_STEP_COLUMNS * CUDA_STEP_COLUMNS;
    uint16_t *start = scratch_at(self, item);
    bool gemv = self->invariant && self->rows <= CUDA_GEMV_ROWS &&
                self->plan->values[tensor->index].apart_from_experts;
    return (cuda_operand){start ? start + self->first_row * width * runs : NULL, self->rows * runs,
                          columns, self->many && !gemv};
}

static inline cuda_result result_of(const run *self, const spk_tensor *tensor) {
    cuda_result result = {.plain = plain(self, tensor)};
    uint32_t columns = self->plan->values[tensor->index].operand_columns;
    if (columns) {
        result.operand = operand_at(self, tensor, columns, &self->plan->operands[tensor->index]);
    }
    return result;
}

/* The GEMV feeds any step that allows it, and a prompt's GEMM feeds a gate. */
static inline bool is_fed(const run *self, const cuda_step *step) {
    return step && step->fed && (!self->many || (!self->invariant && !step->converts));
}

static inline cuda_activation activation_of(const spk_node *gate) {
    float limit = gate->parameters.gate.limit;
    return (cuda_activation){gate->parameters.gate.activation, limit > 0 ? limit : INFINITY,
                             gate->parameters.gate.offset};
}

static inline cuda_gate gate_of(const run *self, const spk_node *node) {
    if (!node) {
        return (cuda_gate){0};
    }
    return (cuda_gate){plain(self, node->inputs[0]), activation_of(node),
                       node->inputs[0]->columns == 1};
}

static inline cuda_heads heads_of(const run *self, const spk_tensor *x, const spk_node *norm,
                                  const spk_node *rope) {
    cuda_heads heads = {.x = plain(self, norm ? norm->inputs[0] : rope ? rope->inputs[0] : x)};
    if (norm) {
        heads.norm_weight = plain(self, norm->inputs[1]);
        heads.epsilon = norm->parameters.rms_norm.epsilon;
    }
    if (rope) {
        heads.positions = plain(self, rope->inputs[1]);
        heads.frequencies = plain(self, rope->inputs[2]);
        heads.frequency_count = rope->inputs[2]->columns;
        heads.scale = rope->parameters.rope.scale;
        heads.offsets = plain(self, rope->inputs[3]);
        heads.sections[0] = rope->parameters.rope.sections[0];
        heads.sections[1] = rope->parameters.rope.sections[1];
    }
    return heads;
}

spk_status cuda_queue_step(const run *self, spk_error *error);
spk_status cuda_queue_reduction(const run *self, spk_error *error);
/* With more than one, cuda_queue_bands queues all of the step's `banded_steps`. */
uint32_t cuda_count_bands(const run *self);
spk_status cuda_queue_bands(const run *self, spk_error *error);
/* For the kernel before a chain that `defers_norm`. */
cuda_norm_start cuda_start_norm(const run *self, const cuda_step *chain);
/* Of a MEAN_SQUARES, of a NORM_BY, or of both. */
cuda_wide_norms cuda_wide_norms_of(const run *self, const spk_node *means, const spk_node *norm_by);
static inline bool does_routing(const run *self, const cuda_step *step) {
    return step->routes && self->rows == 1;
}

spk_status cuda_queue_matmuls(const run *self, spk_error *error);
spk_status cuda_queue_mixture(const run *self, spk_error *error);
cuda_route cuda_route_of(const run *self, const spk_node *node);
/* A chain's sums, which end in `result`. If it has none, they are only that. */
cuda_chain cuda_sums_of(const run *self, const spk_tensor *result);
spk_status cuda_queue_fetches(const run *self, cuda_fused_matmul *fused, spk_error *error);
void cuda_queue_chain(const run *self);
void cuda_queue_row_pass(const run *self);
void cuda_queue_attention(const run *self);
void cuda_queue_selection(const run *self);
void cuda_queue_encoder_op(const run *self, const spk_node *node);
void cuda_queue_tail_rope(const run *self, const spk_node *node);
void cuda_queue_compression(const run *self, const spk_node *node);
void cuda_queue_compressed_attention(const run *self, const spk_node *node);
/* In place of cuda_store_index, for a step that has the queries' rotation and the compressor. */
void cuda_queue_compressed_index(const run *self, const cuda_selection *selection);
void cuda_queue_hash_route(const run *self, const spk_node *node);

#endif
