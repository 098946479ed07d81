/* Fills each kernel's arguments from a step's nodes, as sparkplug/ops.h places their operands. */
#include "steps.h"

#include "buffer.h"
#include "profile.h"
#include "support.h"

#include "support/format.h"

#include <math.h>

/* Up to so many rows of a prompt, the kernels of generation are the faster. */
#define GEMV_ROWS 48

typedef struct run {
    spk_device *device;
    const spk_plan *plan;
    const spk_submit *submit;
    const cuda_step *step;
    const cuda_step *previous; /* the last that launched anything */
    const spk_scratch_item *work;
    uint32_t rows;
    bool gemm;
} run;

uint32_t cuda_page_bound(const spk_submit *submit) {
    return submit->length_bound <= 16 * SPK_PAGE_TOKENS ? 16 : UINT32_MAX;
}

static void *scratch_at(const run *self, const spk_scratch_item *item) {
    return item->bytes ? self->device->scratch + item->offset : NULL;
}

/* NULL for no tensor, and for one that is not kept in plain form. */
static void *plain(const run *self, const spk_tensor *tensor) {
    if (!tensor) {
        return NULL;
    }
    return tensor->buffer ? tensor->buffer->memory
                          : scratch_at(self, &self->plan->plain[tensor->index]);
}

static cuda_operand operand_at(const run *self, const spk_tensor *tensor, uint32_t columns,
                               const spk_scratch_item *item) {
    return (cuda_operand){scratch_at(self, item), self->rows * (tensor->columns / columns), columns,
                          self->gemm};
}

static cuda_result result_of(const run *self, const spk_tensor *tensor) {
    cuda_result result = {.plain = plain(self, tensor)};
    uint32_t columns = self->plan->values[tensor->index].operand_columns;
    if (columns) {
        result.operand = operand_at(self, tensor, columns, &self->plan->operands[tensor->index]);
    }
    return result;
}

static cuda_activation activation_of(const spk_node *gate) {
    float limit = gate->parameters.gate.limit;
    return (cuda_activation){gate->parameters.gate.activation, limit > 0 ? limit : INFINITY,
                             gate->parameters.gate.offset};
}

static cuda_gate gate_of(const run *self, const spk_node *node) {
    if (!node) {
        return (cuda_gate){0};
    }
    return (cuda_gate){plain(self, node->inputs[0]), activation_of(node),
                       node->inputs[0]->columns == 1};
}

static const float *bias_of(const run *self, const spk_node *matmul) {
    return matmul ? plain(self, matmul->inputs[matmul->op == SPK_OP_MATMUL ? 2 : 4]) : NULL;
}

static cuda_matmul matmul_of(const run *self, const spk_node *const *nodes) {
    const spk_node *main = nodes[CUDA_MATMUL_MAIN];
    const spk_node *up = nodes[CUDA_MATMUL_UP];
    const spk_node *tail = nodes[CUDA_MATMUL_TAIL];
    cuda_result result = result_of(self, (tail ? tail : main)->outputs[0]);
    return (cuda_matmul){
        .weight = cuda_matrix_at(main->inputs[0], plain(self, main->inputs[0])),
        .up = up ? plain(self, up->inputs[0]) : NULL,
        .scale = plain(self, main->inputs[3]),
        .up_scale = up ? plain(self, up->inputs[3]) : NULL,
        .bias = bias_of(self, main),
        .up_bias = bias_of(self, up),
        .activation = up ? activation_of(tail) : (cuda_activation){0},
        .residual = tail && !up ? plain(self, cuda_other_input(tail, main->outputs[0])) : NULL,
        .y = result.plain,
        .gated = result.operand,
    };
}

static spk_status add_experts(const run *self, cuda_fused_matmul *fused, spk_error *error) {
    const spk_node *node = self->step->nodes[CUDA_MATMUL_MAIN];
    const spk_plan *plan = self->plan;
    fused->sorted = self->step->shares_sort;
    uint8_t *scratch =
        scratch_at(self, &plan->work[self->step - plan->steps - fused->sorted][CUDA_WORK_NODE]);
    fused->choices = node->inputs[2]->columns;
    fused->rows *= fused->choices;
    fused->experts = plain(self, node->inputs[2]);
    fused->experts_ready = self->previous && !cuda_step_writes(self->previous, node->inputs[2]);
    fused->expert_count = node->inputs[0]->planes;
    fused->choices_per_x =
        node->inputs[1]->columns == node->inputs[0]->columns ? fused->choices : 1;
    fused->order = (uint32_t *)scratch;
    fused->batches = (cuda_batch *)(scratch + cuda_scratch_of(self->device, node).first);
    for (int place = CUDA_MATMUL_MAIN; place <= CUDA_MATMUL_UP; place++) {
        uint8_t *tiles = scratch_at(self, &self->work[CUDA_WORK_MAIN + place]);
        if (!tiles || !self->step->nodes[place]) {
            continue;
        }
        SPK_TRY(cuda_fetch_experts(self->device, self->step->nodes[place]->inputs[0]->buffer,
                                   fused->experts, fused->rows, tiles, error));
        if (place == CUDA_MATMUL_UP) {
            fused->matmuls[0].up = tiles;
        } else {
            fused->matmuls[0].weight.tiles = tiles;
        }
    }
    return SPK_OK;
}

/* The least power of two, from 1 on, that no weight of a norm exceeds. */
static float weight_bound(const spk_node *norm) {
    return exp2f(ceilf(log2f(fmaxf(norm->inputs[1]->buffer->greatest, 1))));
}

/* The ends of the deferred norms on either side of a step. */
static void add_norms(const run *self, cuda_fused_matmul *fused) {
    const spk_plan *plan = self->plan;
    uint32_t x = self->step->nodes[0]->inputs[1]->index;
    if (plan->values[x].deferred_norm) {
        fused->x_squares = scratch_at(self, &plan->squares[x]);
        fused->x_epsilon = plan->values[x].deferred_norm->parameters.rms_norm.epsilon;
        fused->x_growth = weight_bound(plan->values[x].deferred_norm);
    }
    const cuda_step *next = self->step + 1;
    if (next < plan->steps + plan->step_count && next->defers_norm) {
        const spk_node *norm = next->nodes[CUDA_CHAIN_NORM];
        fused->matmuls[0].norm =
            (cuda_norm_start){plain(self, norm->inputs[1]), 1 / weight_bound(norm),
                              result_of(self, next->result).operand,
                              scratch_at(self, &plan->squares[next->result->index])};
    }
}

/* Returns the rows of their weights. */
static uint32_t add_matmuls(const run *self, const cuda_step *step, const cuda_operand *x,
                            cuda_fused_matmul *fused) {
    const spk_node *const *nodes = step->nodes;
    uint32_t rows = 0;
    for (int first = 0; first < CUDA_STEP_PLACES && nodes[first]; first += CUDA_MATMUL_PLACES) {
        fused->matmuls[fused->matmul_count] = matmul_of(self, nodes + first);
        fused->matmuls[fused->matmul_count++].x = x->data;
        rows += nodes[first]->inputs[0]->rows * (nodes[first + CUDA_MATMUL_UP] ? 2 : 1);
    }
    return rows;
}

static spk_status queue_matmuls(const run *self, spk_error *error) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_tensor *x = nodes[0]->inputs[1];
    uint32_t columns = nodes[0]->inputs[0]->columns;
    cuda_fused_matmul fused = {.rows = self->rows,
                               .choices = 1,
                               .choices_per_x = 1,
                               .fp4_scratch = scratch_at(self, &self->work[CUDA_WORK_FP4]),
                               .x = result_of(self, x).operand};
    if (self->step->converts) {
        fused.x = operand_at(self, x, columns, &self->work[CUDA_WORK_CONVERTED]);
        cuda_run_chain(&self->device->queue, &(cuda_chain){.x = plain(self, x),
                                                           .y.operand = fused.x,
                                                           .rows = self->rows,
                                                           .columns = x->columns});
    }
    uint32_t rows = add_matmuls(self, self->step, &fused.x, &fused);
    if (!self->gemm && self->step->joins_next) {
        cuda_operand other = result_of(self, self->step[1].nodes[0]->inputs[1]).operand;
        rows += add_matmuls(self, self->step + 1, &other, &fused);
    }
    if (!self->gemm) {
        add_norms(self, &fused);
    }
    if (nodes[0]->op == SPK_OP_EXPERT_MATMUL) {
        SPK_TRY(add_experts(self, &fused, error));
    }
    cuda_profile_label(self->device, "%u rows: %s%s %u x %u", self->rows,
                       fused.experts ? "experts " : "",
                       spk_format_of(nodes[0]->inputs[0]->type)->name, rows, columns);
    (self->gemm ? cuda_run_gemm : cuda_run_gemv)(&self->device->queue, &fused);
    return SPK_OK;
}

static void queue_chain(const run *self) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_node *norm = nodes[CUDA_CHAIN_NORM];
    const spk_node *add = nodes[CUDA_CHAIN_ADD];
    const spk_node *experts = nodes[CUDA_CHAIN_EXPERT_SUM];
    cuda_chain chain = {.side_gate = gate_of(self, nodes[CUDA_CHAIN_SIDE_GATE]),
                        .gate = gate_of(self, nodes[CUDA_CHAIN_GATE]),
                        .y = result_of(self, self->step->result),
                        .rows = self->rows,
                        .columns = self->step->result->columns};
    const spk_node *first = experts ? experts : add ? add : norm;
    chain.x = plain(self, first ? first->inputs[0] : nodes[CUDA_CHAIN_GATE]->inputs[1]);
    const spk_tensor *augend = add ? add->inputs[0] : NULL;
    if (experts) {
        chain.run_weights = plain(self, experts->inputs[1]);
        chain.run_count = experts->inputs[1]->columns;
        augend = experts->outputs[0];
    }
    if (nodes[CUDA_CHAIN_SIDE_ADD]) {
        chain.side = plain(self, nodes[CUDA_CHAIN_SIDE_GATE]->inputs[1]);
        augend = nodes[CUDA_CHAIN_SIDE_ADD]->outputs[0];
    }
    if (add) {
        chain.residual = plain(self, cuda_other_input(add, augend));
    }
    if (norm) {
        chain.sum = first == norm ? NULL : plain(self, norm->inputs[0]);
        chain.norm_weight = plain(self, norm->inputs[1]);
        chain.norm_width = norm->inputs[1]->columns;
        chain.epsilon = norm->parameters.rms_norm.epsilon;
    }
    cuda_profile_label(self->device, "%u rows: %s%s%s%s%u", self->rows, experts ? "experts " : "",
                       add ? "add " : "", norm ? "norm " : "", chain.gate.values ? "gate " : "",
                       chain.columns);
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

static void queue_row_pass(const run *self) {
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
                          .gemm = self->gemm};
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

static cuda_heads heads_of(const run *self, const spk_tensor *x, const spk_node *norm,
                           const spk_node *rope) {
    cuda_heads heads = {.x = plain(self, norm ? norm->inputs[0] : rope ? rope->inputs[0] : x)};
    if (norm) {
        heads.norm_weight = plain(self, norm->inputs[1]);
        heads.epsilon = norm->parameters.rms_norm.epsilon;
    }
    if (rope) {
        heads.frequencies = plain(self, rope->inputs[2]);
        heads.frequency_count = rope->inputs[2]->columns;
        heads.scale = rope->parameters.rope.scale;
    }
    return heads;
}

static void queue_attention(const run *self) {
    const spk_node *const *nodes = self->step->nodes;
    const spk_tensor *const *in = nodes[CUDA_ATTENTION_MAIN]->inputs;
    uint8_t *scratch = scratch_at(self, &self->work[CUDA_WORK_NODE]);
    bool quantized = in[6]->type == SPK_TYPE_I8;
    uint32_t window = nodes[CUDA_ATTENTION_MAIN]->parameters.attention.window;
    cuda_attention attention = {
        .q = heads_of(self, in[0], nodes[CUDA_ATTENTION_Q_NORM], nodes[CUDA_ATTENTION_Q_ROPE]),
        .k = heads_of(self, in[1], nodes[CUDA_ATTENTION_K_NORM], nodes[CUDA_ATTENTION_K_ROPE]),
        .v = heads_of(self, in[2], nodes[CUDA_ATTENTION_V_NORM], nodes[CUDA_ATTENTION_V_ROPE]),
        .positions = plain(self, in[3]),
        .table_rows = plain(self, in[4]),
        .page_table = plain(self, in[5]),
        .table_columns = in[5]->columns,
        .indices_ready = self->step->indices_ready,
        .cache = plain(self, in[6]),
        .slab_bytes = cuda_slab_bytes(in[6]->columns, quantized),
        .quantized = quantized,
        .tokens = self->rows,
        .heads = in[0]->columns / in[6]->columns,
        .kv_heads = in[6]->rows,
        .width = in[6]->columns,
        .padded_width = cuda_padded_head(in[6]->columns),
        .window = window > 0 && window < INT32_MAX ? window : INT32_MAX,
        .sinks = plain(self, in[7]),
        .splits = cuda_attention_splits(self->device, in[6]),
        .page_bound = cuda_page_bound(self->submit),
        .scale = nodes[CUDA_ATTENTION_MAIN]->parameters.attention.scale,
        .queries = (uint16_t *)scratch,
        .partials = (float *)(scratch + cuda_scratch_of(self->device, nodes[0]).first),
        .gate = gate_of(self, nodes[CUDA_ATTENTION_GATE]),
        .y = result_of(self, self->step->result),
    };
    cuda_profile_label(self->device, "%u rows: heads of %u%s", self->rows, attention.width,
                       window ? " in a window" : "");
    cuda_store_heads(&self->device->queue, &attention);
    (self->gemm ? cuda_attend_prefill : cuda_attend_decode)(&self->device->queue, &attention);
}

/* `in` starts at the spans. */
static cuda_sequences sequences_of(const run *self, const spk_tensor *const *in) {
    return (cuda_sequences){plain(self, in[0]), plain(self, in[1]),
                            plain(self, in[2]), self->submit->sequence_count,
                            self->rows,         self->step->indices_ready};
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
    };
    cuda_run_delta_rule(&self->device->queue, &rule);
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
        cuda_run_rope(queue, &(cuda_rope){heads_of(self, in[0], NULL, node), second, y, rows,
                                          columns, node->parameters.rope.head_width});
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
    case SPK_OP_ROUTE:
        cuda_run_route(queue, &(cuda_route){x, y, plain(self, out[1]), rows, columns,
                                            out[0]->columns, node->parameters.route.normalize});
        break;
    case SPK_OP_CONVOLUTION:
        cuda_run_convolution(queue, &(cuda_convolution){x, second, y, sequences_of(self, in + 2),
                                                        columns, in[1]->columns});
        break;
    case SPK_OP_DELTA_RULE:
        queue_delta_rule(self, node);
        break;
    default:
        return cuda_rank_reduce(self->device, self->plan->rank, x, y, (uint64_t)rows * columns,
                                error);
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
        self.gemm = submit->phase == SPK_PHASE_PROMPT && self.rows > GEMV_ROWS;
        bool joined = index > 0 && self.step[-1].joins_next;
        if (self.rows == 0 || ((self.step->defers_norm || joined) && !self.gemm)) {
            continue;
        }
        cuda_profile_label(device, "%u rows", self.rows);
        switch (self.step->kind) {
        case CUDA_STEP_MATMULS:
            SPK_TRY(queue_matmuls(&self, error));
            break;
        case CUDA_STEP_CHAIN:
            queue_chain(&self);
            break;
        case CUDA_STEP_ROW_PASS:
            queue_row_pass(&self);
            break;
        case CUDA_STEP_ATTENTION:
            queue_attention(&self);
            break;
        default:
            SPK_TRY(queue_single(&self, error));
        }
        self.previous = self.step;
    }
    return cuda_check_queue(device, "launching kernels", error);
}
