/* Queues a plan's steps, and fills the arguments of those that are a single node. */
#include "steps.h"

#include "profile.h"
#include "run.h"
#include "support.h"

#include "../kernels/chunks.h"
#include "../kernels/convolution.h"
#include "../kernels/routing.h"

/* The kernels for each class of pieces round differently, so this follows from each piece alone.
 * Below a page of rows, those of generation are the faster. */
static spk_piece_class class_of(const spk_submit *submit, const spk_tensor *result) {
    uint32_t pieces = result->extent == SPK_EXTENT_FIXED ? 1 : submit->sequence_count;
    return submit->phase == SPK_PHASE_PROMPT
               ? spk_piece_class_of(spk_live_rows(result, submit) / pieces)
               : SPK_PIECE_TINY;
}

uint32_t cuda_page_bound(const spk_submit *submit) {
    uint32_t pages = 4;
    while (pages <= 32 && pages * SPK_PAGE_TOKENS < submit->length_bound) {
        pages *= 2;
    }
    return pages <= 32 ? pages : UINT32_MAX;
}

/* `in` starts at the spans. */
static cuda_sequences sequences_of(const run *self, const spk_tensor *const *in) {
    cuda_sequences sequences = {.spans = plain(self, in[0]),
                                .targets = plain(self, in[1]),
                                .state = plain(self, in[2]),
                                .count = self->submit->sequence_count,
                                .tokens = self->rows,
                                .ready = self->step->indices_ready};
    if (in[3] && self->submit->phase == SPK_PHASE_GENERATION) {
        sequences.replays = plain(self, in[3]);
        sequences.replay_columns = in[3]->columns;
        sequences.entries = plain(self, in[4]);
        sequences.journal = plain(self, in[5]);
    }
    return sequences;
}

static void queue_convolution(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    bool pools = node->op == SPK_OP_GATED_POOL;
    cuda_convolution convolution = {.kernel = plain(self, in[1]),
                                    .y = plain(self, node->outputs[0]),
                                    .sequences = sequences_of(self, in + 2),
                                    .columns = node->outputs[0]->columns,
                                    .width = pools ? in[1]->rows : in[1]->columns,
                                    .dilation = pools ? 1 : node->parameters.convolution.gap + 1,
                                    .linear = pools || node->parameters.convolution.linear,
                                    .pools = pools,
                                    .bias = plain(self, in[8])};
    cuda_row_parts parts = {0};
    for (int part = 0; part < CUDA_ROW_PARTS && self->step->nodes[part]; part++) {
        const spk_node *next = self->step->nodes[part + 1];
        const spk_tensor *x = next ? next->inputs[1] : self->step->nodes[part]->inputs[0];
        parts.x[part] = plain(self, x);
        parts.columns[part] = x->columns;
    }
    cuda_run_convolution(&self->device->queue, &convolution, &parts);
}

static void queue_delta_rule(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    cuda_delta_rule rule = {
        .x = plain(self, in[0]),
        .alpha = plain(self, in[1]),
        .beta = plain(self, in[2]),
        .decay = plain(self, in[3]),
        .alpha_bias = plain(self, in[4]),
        .y = plain(self, node->outputs[0]),
        .sequences = sequences_of(self, in + 5),
        .key_heads = node->parameters.delta_rule.key_heads,
        .key_width = node->parameters.delta_rule.key_width,
        .value_heads = in[7]->rows,
        .value_width = node->outputs[0]->columns / in[7]->rows,
        .value_run = node->parameters.delta_rule.value_run,
        .epsilon = node->parameters.delta_rule.epsilon,
        .per_channel = node->parameters.delta_rule.per_channel,
        .floor = node->parameters.delta_rule.floor,
    };
    uint8_t *scratch = scratch_at(self, &self->work[CUDA_WORK_NODE]);
    if (!self->invariant && scratch) {
        rule.chunk_keys = scratch;
        rule.chunk_values = scratch + cuda_scratch_of(self->device, node).first;
        (rule.per_channel ? cuda_run_channel_chunks : cuda_run_delta_chunks)(&self->device->queue,
                                                                             &rule);
    } else {
        cuda_run_delta_rule(&self->device->queue, &rule);
    }
}

static void queue_scan(const run *self, const spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    uint32_t size = cuda_scan_size(node);
    cuda_scan scan = {
        .x = plain(self, in[0]),
        .steps = plain(self, in[1]),
        .decay = plain(self, in[2]),
        .step_bias = plain(self, in[3]),
        .skip = plain(self, in[4]),
        .gate = gate_of(self, self->step->nodes[CUDA_SCAN_GATE]),
        .y = plain(self, self->step->result),
        .sequences = sequences_of(self, in + 5),
        .heads = in[7]->rows,
        .width = in[7]->columns / size,
        .groups = (in[0]->columns - node->outputs[0]->columns) / 2 / size,
        .size = size,
    };
    uint8_t *scratch = scratch_at(self, &self->work[CUDA_WORK_NODE]);
    if (!self->invariant && scratch) {
        cuda_run_scan_chunks(&self->device->queue, &scan, scratch,
                             scratch + cuda_scratch_of(self->device, node).first);
    } else {
        cuda_run_scan(&self->device->queue, &scan);
    }
}

cuda_wide_norms cuda_wide_norms_of(const run *self, const spk_node *means,
                                   const spk_node *norm_by) {
    const spk_node *node = norm_by ? norm_by : means;
    cuda_wide_norms norms = {.means = plain(self, norm_by ? node->inputs[2] : node->outputs[0]),
                             .rows = self->rows,
                             .epsilon = node->parameters.norm_by.epsilon};
    for (int part = 0; part < 2; part++) {
        norms.x[part] = plain(self, node->inputs[part]);
        norms.columns[part] = node->inputs[part]->columns;
        norms.scales[part] = means ? means->parameters.mean_squares.scales[part] : 0;
        norms.weights[part] = plain(self, node->inputs[3 + part]);
        norms.y[part] = plain(self, node->outputs[part]);
    }
    return norms;
}

static void queue_wide_norms(const run *self, const spk_node *node) {
    bool finds = node->op == SPK_OP_MEAN_SQUARES;
    cuda_wide_norms norms = cuda_wide_norms_of(self, finds ? node : NULL, finds ? NULL : node);
    (finds ? cuda_find_mean_squares : cuda_norm_by_means)(&self->device->queue, &norms);
}

cuda_route cuda_route_of(const run *self, const spk_node *node) {
    return (cuda_route){plain(self, node->inputs[0]),    plain(self, node->outputs[0]),
                        plain(self, node->outputs[1]),   self->rows,
                        node->inputs[0]->columns,        node->outputs[0]->columns,
                        node->parameters.route.normalize};
}

static void queue_route(const run *self, const spk_node *node) {
    float scale = node->parameters.route.scale;
    cuda_scored_route scored = {
        .route = cuda_route_of(self, node),
        .bias = plain(self, node->inputs[1]),
        .scoring = node->parameters.route.scoring,
        .scale = scale != 0 ? scale : 1,
        .groups = node->parameters.route.groups,
        .groups_used = node->parameters.route.groups_used,
    };
    if (scored.scoring == SPK_SCORING_SOFTMAX) {
        cuda_run_route(&self->device->queue, &scored.route);
    } else {
        cuda_route_by_scores(&self->device->queue, &scored);
    }
}

/* The nodes whose arguments a function of their own fills. */
static spk_status queue_delegated(const run *self, const spk_node *node, spk_error *error) {
    switch (node->op) {
    case SPK_OP_ROUTE:
        queue_route(self, node);
        break;
    case SPK_OP_TAIL_ROPE:
        cuda_queue_tail_rope(self, node);
        break;
    case SPK_OP_COMPRESS:
        cuda_queue_compression(self, node);
        break;
    case SPK_OP_COMPRESSED_ATTENTION:
        cuda_queue_compressed_attention(self, node);
        break;
    case SPK_OP_HASH_ROUTE:
        cuda_queue_hash_route(self, node);
        break;
    case SPK_OP_MEAN_SQUARES:
    case SPK_OP_NORM_BY:
        queue_wide_norms(self, node);
        break;
    case SPK_OP_CONVOLUTION:
    case SPK_OP_GATED_POOL:
        queue_convolution(self, node);
        break;
    case SPK_OP_SCAN:
        queue_scan(self, node);
        break;
    case SPK_OP_LAYER_NORM:
    case SPK_OP_GELU:
    case SPK_OP_FULL_ATTENTION:
    case SPK_OP_JOIN_ROWS:
    case SPK_OP_REPLACE_ROWS:
    case SPK_OP_CLAMP:
    case SPK_OP_SUM_ROWS:
        cuda_queue_encoder_op(self, node);
        break;
    case SPK_OP_DELTA_RULE:
        queue_delta_rule(self, node);
        break;
    default:
        return cuda_queue_reduction(self, error);
    }
    return SPK_OK;
}

static spk_status queue_single(const run *self, spk_error *error) {
    cuda_queue *queue = &self->device->queue;
    const spk_node *node = self->step->nodes[0];
    const spk_tensor *const *in = node->inputs;
    const spk_tensor *const *out = node->outputs;
    void *x = plain(self, in[0]);
    void *second = plain(self, in[1]);
    void *y = plain(self, out[0]);
    uint32_t rows = self->rows;
    uint32_t columns = in[0]->columns;
    switch (node->op) {
    case SPK_OP_EMBED:
        cuda_run_embed(queue, &(cuda_embed){cuda_matrix_at(in[0], x), second, y, rows});
        break;
    case SPK_OP_ROPE:
        cuda_run_rope(queue, &(cuda_rope){heads_of(self, in[0], NULL, node), y, rows, columns,
                                          node->parameters.rope.head_width});
        break;
    case SPK_OP_SELECT_ROWS:
        cuda_run_gather(queue, &(cuda_gather){x, second, y, rows, columns, columns, columns});
        break;
    case SPK_OP_SELECT_COLUMNS:
        cuda_run_gather(queue,
                        &(cuda_gather){(float *)x + node->parameters.select_columns.first, NULL, y,
                                       rows, out[0]->columns, columns, out[0]->columns});
        break;
    case SPK_OP_SCALE:
        cuda_run_scale(queue, &(cuda_scale){x, y, rows * columns, node->parameters.scale.factor,
                                            node->parameters.scale.cap});
        break;
    case SPK_OP_CONCAT:
        cuda_run_gather(queue, &(cuda_gather){x, NULL, y, rows, columns, columns, out[0]->columns});
        cuda_run_gather(queue, &(cuda_gather){second, NULL, (float *)y + columns, rows,
                                              in[1]->columns, in[1]->columns, out[0]->columns});
        break;
    case SPK_OP_TOP_K:
        cuda_run_top_k(queue, &(cuda_top_k){x, second, plain(self, in[2]), plain(self, in[3]), y,
                                            plain(self, out[1]), plain(self, out[2]),
                                            scratch_at(self, &self->work[CUDA_WORK_NODE]), rows,
                                            columns, out[0]->columns});
        break;
    case SPK_OP_BLOCK_CONVOLUTION:
        cuda_convolve_blocks(queue, &(cuda_block_convolution){
                                        x, second, plain(self, in[2]), plain(self, in[3]), y, rows,
                                        columns, in[2]->rows, in[1]->columns / in[2]->rows});
        break;
    case SPK_OP_MATCH_STREAMS:
        cuda_match_streams(queue, &(cuda_stream_match){x, second, y, rows * out[0]->columns,
                                                       columns / out[0]->columns,
                                                       node->parameters.match_streams.scale});
        break;
    default:
        return queue_delegated(self, node, error);
    }
    return SPK_OK;
}

spk_status cuda_queue_step(const run *self, spk_error *error) {
    cuda_profile_label(self->device, "%u rows", self->rows);
    switch (self->step->kind) {
    case CUDA_STEP_MATMULS:
        return self->step->left_to_mix ? SPK_OK : cuda_queue_matmuls(self, error);
    case CUDA_STEP_CHAIN:
        if (self->step->ends_mixture && self->invariant) {
            return cuda_queue_mixture(self, error);
        }
        if (!is_fed(self, self->step)) {
            cuda_queue_chain(self);
        }
        break;
    case CUDA_STEP_ROW_PASS:
        cuda_queue_row_pass(self);
        break;
    case CUDA_STEP_ATTENTION:
        cuda_queue_attention(self);
        break;
    case CUDA_STEP_SELECTION:
        cuda_queue_selection(self);
        break;
    default:
        SPK_TRY(queue_single(self, error));
    }
    return SPK_OK;
}

spk_status cuda_queue_steps(spk_device *device, const spk_plan *plan, const spk_submit *submit,
                            spk_error *error) {
    /* Kernels read the submit's indices ahead of their turn, so those must have been written. */
    device->queue.barrier = true;
    run self = {.device = device, .plan = plan, .submit = submit};
    for (uint32_t index = 0; index < plan->step_count; index++) {
        self.step = &plan->steps[index];
        self.work = plan->work[index];
        self.rows = spk_live_rows(self.step->result, submit);
        spk_piece_class pieces = plan->is_encoder && submit->phase == SPK_PHASE_PROMPT
                                     ? SPK_PIECE_LONG
                                     : class_of(submit, self.step->result);
        self.invariant = pieces == SPK_PIECE_TINY;
        self.short_prompt = pieces == SPK_PIECE_SHORT;
        self.many = !self.invariant ||
                    self.rows > (plan->has_experts ? CUDA_GEMV_EXPERT_ROWS : CUDA_GEMV_ROWS);
        bool joined = index > 0 && self.step[-1].joins_next;
        bool deferred = self.step->defers_norm || self.step->defers_gate || joined ||
                        self.step->left_to_mixture ||
                        (index + 1 < plan->step_count && does_routing(&self, self.step + 1));
        if (self.rows == 0 || (deferred && self.invariant)) {
            continue;
        }
        if (cuda_count_bands(&self) > 1) {
            SPK_TRY(cuda_queue_bands(&self, error));
            index += self.step->banded_steps - 1;
        } else {
            SPK_TRY(cuda_queue_step(&self, error));
        }
        if (self.step->kind != CUDA_STEP_CHAIN || !is_fed(&self, self.step)) {
            self.previous = &plan->steps[index];
        }
    }
    return cuda_check_queue(device, "launching kernels", error);
}
