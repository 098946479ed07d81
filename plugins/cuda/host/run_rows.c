/* The arguments of chains and of row passes. */
#include "profile.h"
#include "run.h"
#include "support.h"

#include "../kernels/sinkhorn.h"

cuda_chain cuda_sums_of(const run *self, const spk_tensor *result) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_node *add = nodes[CUDA_CHAIN_ADD];
    const spk_node *experts = nodes[CUDA_CHAIN_EXPERT_SUM];
    const spk_node *first = experts ? experts : add;
    cuda_chain chain = {.x = plain(self, first ? first->inputs[0] : result),
                        .side_gate = gate_of(self, nodes[CUDA_CHAIN_SIDE_GATE]),
                        .rows = self->rows,
                        .columns = result->columns};
    const spk_tensor *augend = add ? add->inputs[0] : NULL;
    if (experts) {
        chain.run_weights = plain(self, experts->inputs[1]);
        chain.run_count = experts->inputs[1]->columns;
        chain.halves = !self->invariant && self->plan->values[experts->inputs[0]->index].halves;
        chain.x -= chain.halves ? (size_t)self->first_row * experts->inputs[0]->columns / 2 : 0;
        augend = experts->outputs[0];
    }
    if (nodes[CUDA_CHAIN_SIDE_ADD]) {
        chain.side = plain(self, nodes[CUDA_CHAIN_SIDE_GATE]->inputs[1]);
        augend = nodes[CUDA_CHAIN_SIDE_ADD]->outputs[0];
    }
    if (add) {
        chain.residual = plain(self, cuda_other_input(add, augend));
    }
    return chain;
}

/* Adds a chain's norm, its gate and its result. */
static cuda_chain finished(const run *self, cuda_chain chain) {
    const spk_node *norm = self->step->nodes[CUDA_CHAIN_NORM];
    chain.gate = gate_of(self, self->step->nodes[CUDA_CHAIN_GATE]);
    chain.y = result_of(self, self->step->result);
    chain.rows = self->rows;
    chain.columns = self->step->result->columns;
    if (norm) {
        bool own = cuda_step_writes(self->step, norm->inputs[0]);
        chain.sum = own ? plain(self, norm->inputs[0]) : NULL;
        chain.norm_weight = plain(self, norm->inputs[1]);
        chain.norm_width = cuda_norm_width(norm);
        chain.norm_runs = norm->inputs[1]->columns / chain.norm_width;
        chain.epsilon = norm->parameters.rms_norm.epsilon;
    }
    return chain;
}

/* `later` asks for the mix's part of it, and not the collapse's. */
static cuda_balancing balancing_of(const run *self, const spk_node *collapse, bool later) {
    const spk_tensor *mixes = collapse ? collapse->outputs[1] : NULL;
    bool left = mixes && self->plan->values[mixes->index].unbalanced && self->invariant;
    return collapse
               ? (cuda_balancing){left == later ? collapse->parameters.collapse_streams.iterations
                                                : 0,
                                  collapse->parameters.collapse_streams.epsilon}
               : (cuda_balancing){0};
}

/* Those of a matmul that is left to a mix, whose streams are so wide. NULL for any other step. */
static float *shares_of(const run *self, ptrdiff_t distance, uint32_t width) {
    ptrdiff_t index = self->step - self->plan->steps + distance;
    if (index < 0 || index >= self->plan->step_count || !self->plan->steps[index].left_to_mix) {
        return NULL;
    }
    uint8_t *start = scratch_at(self, &self->plan->work[index][CUDA_WORK_NODE]);
    return (float *)(start + (size_t)self->first_row * (width / CUDA_STREAM_SLICE) *
                                 CUDA_SLICE_SHARE_BYTES);
}

static void queue_collapse(const run *self, const spk_node *node, cuda_chain after) {
    const spk_tensor *const *in = node->inputs;
    cuda_stream_collapse collapse = {plain(self, in[0]),
                                     plain(self, in[1]),
                                     plain(self, in[2]),
                                     plain(self, in[3]),
                                     plain(self, node->outputs[1]),
                                     in[0]->columns / after.columns,
                                     balancing_of(self, node, false),
                                     node->parameters.collapse_streams.norm_epsilon,
                                     after};
    const float *shares = shares_of(self, -1, after.columns);
    if (shares) {
        cuda_collapse_slices(&self->device->queue, &collapse, shares);
    } else {
        cuda_collapse_streams(&self->device->queue, &collapse);
    }
}

static void queue_mix(const run *self, const spk_node *node, cuda_chain after) {
    const spk_tensor *const *in = node->inputs;
    cuda_stream_mix mix = {cuda_sums_of(self, in[0]),
                           plain(self, in[1]),
                           plain(self, in[2]),
                           after.columns / in[0]->columns,
                           balancing_of(self, self->plan->values[in[1]->index].unbalanced, true),
                           after};
    float *shares = shares_of(self, 1, in[0]->columns);
    if (shares) {
        const spk_tensor *weight = self->step[1].nodes[0]->inputs[0];
        cuda_matrix matrix = cuda_matrix_at(weight, plain(self, weight));
        cuda_mix_and_project(&self->device->queue, &mix, &matrix, shares);
    } else {
        cuda_mix_streams(&self->device->queue, &mix);
    }
}

static void queue_streams(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    cuda_queue *queue = &self->device->queue;
    cuda_chain after = finished(self, (cuda_chain){0});
    if (node->op == SPK_OP_COLLAPSE_STREAMS) {
        queue_collapse(self, node, after);
        return;
    }
    if (node->op == SPK_OP_MIX_STREAMS) {
        queue_mix(self, node, after);
        return;
    }
    if (node->op == SPK_OP_READ_STREAMS) {
        cuda_read_streams(queue,
                          &(cuda_stream_reading){plain(self, in[0]), plain(self, in[1]),
                                                 in[0]->columns / after.columns,
                                                 node->parameters.read_streams.scale, after});
        return;
    }
    cuda_write_streams(queue,
                       &(cuda_stream_writing){cuda_sums_of(self, in[0]), plain(self, in[1]),
                                              plain(self, in[2]), after.columns / in[0]->columns,
                                              node->parameters.write_streams.scale,
                                              node->parameters.write_streams.gate_scale, after});
}

void cuda_queue_chain(const run *self) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_node *norm = nodes[CUDA_CHAIN_NORM];
    const spk_node *gate = nodes[CUDA_CHAIN_GATE];
    cuda_profile_label(self->device, "%u rows: %s%s%s%s%u", self->rows,
                       nodes[CUDA_CHAIN_EXPERT_SUM] ? "experts " : "",
                       nodes[CUDA_CHAIN_ADD] ? "add " : "", norm ? "norm " : "",
                       gate ? "gate " : "", self->step->result->columns);
    if (nodes[CUDA_CHAIN_STREAMS]) {
        queue_streams(self, nodes[CUDA_CHAIN_STREAMS]);
        return;
    }
    const spk_tensor *sum = norm ? norm->inputs[0] : gate ? gate->inputs[1] : self->step->result;
    cuda_chain chain = finished(self, cuda_sums_of(self, sum));
    cuda_run_chain(&self->device->queue, &chain);
}

static cuda_norm norm_of(const run *self, const spk_node *node) {
    return node ? (cuda_norm){plain(self, node->inputs[1]), node->parameters.rms_norm.epsilon}
                : (cuda_norm){0};
}

/* Takes the row's value on to the sum's result. */
static cuda_pass_sum sum_of(const run *self, const spk_node *const *nodes,
                            const spk_tensor **value) {
    const spk_node *norm = nodes[CUDA_SUM_NORM];
    const spk_node *addend_norm = nodes[CUDA_SUM_ADDEND_NORM];
    const spk_node *add = nodes[CUDA_SUM_ADD];
    const spk_node *scale = nodes[CUDA_SUM_SCALE];
    const spk_tensor *addend = add ? cuda_other_input(add, norm ? norm->outputs[0] : *value) : NULL;
    *value = (scale ? scale : add)->outputs[0];
    return (cuda_pass_sum){norm_of(self, norm),
                           plain(self, addend_norm ? addend_norm->inputs[0] : addend),
                           norm_of(self, addend_norm), scale ? scale->parameters.scale.factor : 1,
                           result_of(self, *value)};
}

void cuda_queue_row_pass(const run *self) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_node *experts = nodes[CUDA_PASS_EXPERT_SUM];
    const spk_node *const *first = nodes;
    while (!*first) {
        first++;
    }
    /* An ADD that starts a pass takes its first input as the value, and may norm the second. */
    const spk_node *start =
        first == nodes + CUDA_PASS_FIRST_SUM + CUDA_SUM_ADDEND_NORM ? first[1] : *first;
    const spk_tensor *value = experts ? experts->outputs[0] : start->inputs[0];
    cuda_row_pass pass = {.x = plain(self, start->inputs[0]),
                          .run_weights = experts ? plain(self, experts->inputs[1]) : NULL,
                          .run_count = experts ? experts->inputs[1]->columns : 0,
                          .rows = self->rows,
                          .columns = value->columns,
                          .gemm = self->many,
                          .invariant = self->invariant};
    for (int place = CUDA_PASS_FIRST_SUM; place < CUDA_PASS_FIRST_NORM; place += CUDA_SUM_PLACES) {
        if (nodes[place + CUDA_SUM_ADD] || nodes[place + CUDA_SUM_SCALE]) {
            pass.sums[pass.sum_count++] = sum_of(self, nodes + place, &value);
        }
    }
    for (int index = 0; index < CUDA_PASS_NORMS && nodes[CUDA_PASS_FIRST_NORM + index]; index++) {
        pass.norms[index] = norm_of(self, nodes[CUDA_PASS_FIRST_NORM + index]);
        pass.normed[index] = result_of(self, nodes[CUDA_PASS_FIRST_NORM + index]->outputs[0]);
    }
    cuda_profile_label(self->device, "%u rows: %s%u%s", self->rows, experts ? "experts " : "",
                       pass.columns, pass.norms[1].weight ? ", several norms" : "");
    cuda_run_row_pass(&self->device->queue, &pass);
}
