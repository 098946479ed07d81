/* The arguments of the ops of text encoders and vision towers. */
#include "run.h"

#include "../kernels/encoders.h"

static void queue_full_attention(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    uint32_t width = node->parameters.full_attention.head_width;
    cuda_attend_fully(&self->device->queue,
                      &(cuda_full_attention){
                          .parts = {plain(self, in[0]), plain(self, in[1]), plain(self, in[2])},
                          .turns = plain(self, in[4]),
                          .rounded = !self->invariant && self->plan->values[in[0]->index].halves,
                          .halves = scratch_at(self, &self->work[CUDA_WORK_NODE]),
                          .y = result_of(self, node->outputs[0]),
                          .sequences = {.spans = plain(self, in[3]),
                                        .count = self->submit->sequence_count,
                                        .tokens = self->rows},
                          .heads = in[0]->columns / width,
                          .width = width,
                          .pairs = node->parameters.full_attention.pairs,
                          .scale = node->parameters.full_attention.scale});
}

static void queue_map(const run *self, const spk_node *node) {
    cuda_map map = {.kind = node->op == SPK_OP_CLAMP        ? CUDA_MAP_CLAMP
                            : node->parameters.gelu.by_tanh ? CUDA_MAP_TANH_GELU
                                                            : CUDA_MAP_GELU,
                    .x = plain(self, node->inputs[0]),
                    .y = result_of(self, node->outputs[0]),
                    .rows = self->rows,
                    .columns = node->outputs[0]->columns,
                    .centres = plain(self, node->inputs[1]),
                    .factors = plain(self, node->inputs[2]),
                    .low = node->parameters.clamp.low,
                    .high = node->parameters.clamp.high};
    cuda_run_map(&self->device->queue, &map);
}

void cuda_queue_encoder_op(const run *self, const spk_node *node) {
    cuda_queue *queue = &self->device->queue;
    const spk_tensor *const *in = node->inputs;
    const spk_tensor *result = node->outputs[0];
    void *x = plain(self, in[0]);
    void *second = plain(self, in[1]);
    uint32_t columns = in[0]->columns;
    switch (node->op) {
    case SPK_OP_LAYER_NORM:
        cuda_run_layer_norm(queue, &(cuda_layer_norm){x, second, plain(self, in[2]),
                                                      result_of(self, result), self->rows, columns,
                                                      node->parameters.layer_norm.epsilon});
        break;
    case SPK_OP_FULL_ATTENTION:
        queue_full_attention(self, node);
        break;
    case SPK_OP_SUM_ROWS:
        cuda_sum_rows(queue, &(cuda_row_sums){x, second, plain(self, result), self->rows, columns});
        break;
    case SPK_OP_JOIN_ROWS:
        cuda_run_gather(queue,
                        &(cuda_gather){x, second, plain(self, result), self->rows * in[1]->columns,
                                       columns, columns, columns});
        break;
    case SPK_OP_REPLACE_ROWS:
        cuda_replace_rows(queue,
                          &(cuda_replacement){x, second, plain(self, in[2]), plain(self, result),
                                              in[0]->rows, self->rows, columns});
        break;
    default:
        if (self->invariant || !self->plan->values[in[0]->index].deferred_gelu) {
            queue_map(self, node);
        }
    }
}
