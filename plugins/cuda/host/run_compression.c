/* The arguments of compressed attention, and of the nodes that feed it. */
#include "run.h"
#include "support.h"

#include "../kernels/compression.h"
#include "support/format.h"

/* `place` is that of the table, which the cache follows. */
static cuda_paged_rows paged_rows_of(const run *self, const spk_node *node, int place) {
    const spk_tensor *table = node->inputs[place];
    const spk_tensor *cache = node->inputs[place + 1];
    return table ? (cuda_paged_rows){plain(self, cache),
                                     plain(self, node->inputs[4]),
                                     plain(self, table),
                                     table->columns,
                                     cache->rows,
                                     (uint32_t)spk_row_bytes(cache->type, cache->columns)}
                 : (cuda_paged_rows){0};
}

static cuda_tail_turns turns_of(const run *self, const spk_tensor *positions,
                                const spk_tensor *frequencies, uint32_t width) {
    return (cuda_tail_turns){plain(self, positions), plain(self, frequencies), frequencies->columns,
                             width};
}

static cuda_tail_rope tail_rope_of(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    return (cuda_tail_rope){plain(self, in[0]), plain(self, node->outputs[0]),
                            turns_of(self, in[1], in[2], node->parameters.tail_rope.head_width),
                            self->rows, in[0]->columns};
}

void cuda_queue_tail_rope(const run *self, const spk_node *node) {
    cuda_tail_rope rope = tail_rope_of(self, node);
    cuda_turn_tails(&self->device->queue, &rope);
}

static cuda_compression compression_of(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    return (cuda_compression){
        .values = plain(self, in[0]),
        .gates = plain(self, in[1]),
        .biases = plain(self, in[2]),
        .weight = plain(self, in[7]),
        .y = plain(self, node->outputs[0]),
        .kept = paged_rows_of(self, node, 5),
        .turns = turns_of(self, in[3], in[8], in[7]->columns),
        .tokens = self->rows,
        .block = in[2]->rows,
        .runs = in[0]->columns / in[7]->columns,
        .epsilon = node->parameters.compress.epsilon,
    };
}

void cuda_queue_compression(const run *self, const spk_node *node) {
    cuda_compression compression = compression_of(self, node);
    cuda_compress(&self->device->queue, &compression);
}

void cuda_queue_compressed_index(const run *self, const cuda_selection *selection) {
    cuda_tail_rope queries = tail_rope_of(self, self->step->nodes[CUDA_ATTENTION_Q_ROPE]);
    cuda_compression keys = compression_of(self, self->step->nodes[CUDA_ATTENTION_COMPRESS]);
    cuda_store_compressed_index(&self->device->queue, selection, &queries, &keys);
}

void cuda_queue_compressed_attention(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    uint8_t *scratch = scratch_at(self, &self->work[CUDA_WORK_NODE]);
    const spk_node *compressor = self->step->nodes[CUDA_ATTENTION_COMPRESS];
    cuda_heads k = heads_of(self, in[1], self->step->nodes[CUDA_ATTENTION_K_NORM], NULL);
    cuda_compressed_attention attention = {
        .q = plain(self, in[0]),
        .k = k.x,
        .k_norm = {k.norm_weight, k.epsilon},
        .compressed = plain(self, in[8]),
        .compressor = compressor ? compression_of(self, compressor) : (cuda_compression){0},
        .indices_ready = self->step->indices_ready,
        .sinks = plain(self, in[7]),
        .blocks = plain(self, in[11]),
        .near = paged_rows_of(self, node, 5),
        .far = paged_rows_of(self, node, 9),
        .turns = turns_of(self, in[3], in[2], in[1]->columns),
        .tokens = self->rows,
        .heads = in[7]->columns,
        .window = node->parameters.compressed_attention.window,
        .block = node->parameters.compressed_attention.block,
        .block_count = in[11]  ? in[11]->columns
                       : in[8] ? INT32_MAX
                               : 0,
        .splits = self->invariant,
        .scale = node->parameters.compressed_attention.scale,
        .epsilon = node->parameters.compressed_attention.epsilon,
        .queries = (uint16_t *)scratch,
        .partials = (float *)(scratch + cuda_scratch_of(self->device, node).first),
        .y = result_of(self, node->outputs[0]),
    };
    cuda_attend_compressed(&self->device->queue, &attention);
}

void cuda_queue_hash_route(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    cuda_hash_route hashed = {{plain(self, in[0]), plain(self, node->outputs[0]),
                               plain(self, node->outputs[1]), self->rows, in[0]->columns,
                               in[2]->columns, true},
                              plain(self, in[1]),
                              plain(self, in[2]),
                              in[2]->rows,
                              node->parameters.hash_route.scale};
    cuda_route_by_hash(&self->device->queue, &hashed);
}
