/* The arguments of a step of matmuls. */
#include "borrow.h"
#include "profile.h"
#include "run.h"
#include "support.h"

#include "../kernels/groups.h"
#include "../kernels/int8.h"
#include "../kernels/mixture.h"

#include "support/format.h"

static const float *bias_of(const run *self, const spk_node *matmul) {
    return matmul ? plain(self, matmul->inputs[matmul->op == SPK_OP_MATMUL ? 2 : 4]) : NULL;
}

/* Of a step of matmuls. */
static cuda_operand operand_of(const run *self, const cuda_step *step) {
    const spk_tensor *const *in = step->nodes[0]->inputs;
    const spk_scratch_item *work = self->plan->work[step - self->plan->steps];
    return step->converts ? operand_at(self, in[1], in[0]->columns, &work[CUDA_WORK_CONVERTED])
                          : result_of(self, in[1]).operand;
}

/* To be left as it is, a value is shrunk to where SiLU halves it, and the offset undoes both. */
static void feed(const run *self, const cuda_step *step, cuda_matmul *matmul) {
    if (step->converts) {
        matmul->activation = (cuda_activation){SPK_ACTIVATION_SILU, INFINITY, 0x1p61F};
        matmul->self_factor = 0x1p-60F;
        matmul->gated = operand_of(self, step);
    } else {
        matmul->activation = activation_of(step->nodes[CUDA_CHAIN_GATE]);
        matmul->self_factor = 1;
        matmul->gated = result_of(self, step->result).operand;
    }
}

static cuda_matmul matmul_of(const run *self, const spk_node *const *nodes) {
    const spk_node *main = nodes[CUDA_MATMUL_MAIN];
    const spk_node *up = nodes[CUDA_MATMUL_UP];
    const spk_node *tail = nodes[CUDA_MATMUL_TAIL];
    cuda_result result = result_of(self, (tail ? tail : main)->outputs[0]);
    cuda_matmul matmul = {
        .weight = cuda_matrix_at(main->inputs[0], plain(self, main->inputs[0])),
        .up = up ? plain(self, up->inputs[0]) : NULL,
        .planes = {cuda_planes_of(main->inputs[0]), up ? cuda_planes_of(up->inputs[0]) : NULL},
        .scale = plain(self, main->inputs[3]),
        .up_scale = up ? plain(self, up->inputs[3]) : NULL,
        .bias = bias_of(self, main),
        .up_bias = bias_of(self, up),
        .activation = up && tail ? activation_of(tail) : (cuda_activation){0},
        .residual = tail && !up ? plain(self, cuda_other_input(tail, main->outputs[0])) : NULL,
        .y = result.plain,
        .halves = !self->invariant && self->plan->values[main->outputs[0]->index].halves,
        .gated = result.operand,
    };
    if (matmul.halves) {
        matmul.y -= (size_t)self->first_row * main->outputs[0]->columns / 2;
    }
    const cuda_value *value = &self->plan->values[main->outputs[0]->index];
    if (value->deferred_gate && self->invariant) {
        matmul.activation = activation_of(value->deferred_gate->nodes[CUDA_CHAIN_GATE]);
        matmul.self_factor = value->gate_factor;
        matmul.gated = result_of(self, value->deferred_gate->result).operand;
    } else if (is_fed(self, value->feeds)) {
        feed(self, value->feeds, &matmul);
    } else if (value->deferred_gelu && !self->invariant) {
        bool by_tanh = value->deferred_gelu->parameters.gelu.by_tanh;
        matmul.activation.kind = by_tanh ? SPK_ACTIVATION_GELU : CUDA_EXACT_GELU;
        matmul.gated = result_of(self, value->deferred_gelu->outputs[0]).operand;
    }
    return matmul;
}

/* The next weight that the step's choices select from, if that is resident. */
static void add_down_projection(const run *self, cuda_fused_matmul *fused) {
    const spk_node *own = self->step->nodes[CUDA_MATMUL_MAIN];
    const cuda_step *end = self->plan->steps + self->plan->step_count;
    const cuda_step *step = self->step + 1;
    while (step < end && !(step->nodes[0] && step->nodes[0]->op == SPK_OP_EXPERT_MATMUL)) {
        step++;
    }
    if (step < end && !step->borrows && cuda_choose_alike(own, step->nodes[0])) {
        fused->down = plain(self, step->nodes[0]->inputs[0]);
        fused->down_bytes = cuda_plane_bytes(step->nodes[0]->inputs[0]);
    }
}

static spk_status add_experts(const run *self, cuda_fused_matmul *fused, spk_error *error) {
    const spk_node *node = self->step->nodes[CUDA_MATMUL_MAIN];
    const spk_plan *plan = self->plan;
    const cuda_step *sorter =
        self->step->sorter ? self->step->sorter : self->step - self->step->shares_sort;
    fused->sorted = sorter != self->step;
    uint8_t *scratch = scratch_at(self, &plan->work[sorter - plan->steps][CUDA_WORK_NODE]);
    fused->choices = spk_planes_used(node);
    fused->rows *= fused->choices;
    if (node->inputs[2]) {
        fused->experts = plain(self, node->inputs[2]);
        fused->experts_ready = self->previous &&
                               !cuda_step_writes(self->previous, node->inputs[2]) &&
                               !does_routing(self, self->previous);
        if (does_routing(self, self->step)) {
            fused->route = cuda_route_of(self, self->step[-1].nodes[0]);
            add_down_projection(self, fused);
            fused->experts_ready = false;
        }
    } else {
        cuda_groups groups = {(int32_t *)scratch + fused->rows, fused->rows, fused->choices};
        if (!fused->sorted) {
            cuda_number_groups(&self->device->queue, &groups);
        }
        fused->experts_ready = fused->sorted;
        fused->experts = groups.choices;
    }
    fused->expert_count = node->inputs[0]->planes;
    fused->first_expert = node->parameters.expert_matmul.first;
    if (node->parameters.expert_matmul.total) {
        cuda_clear_absent(&self->device->queue, fused);
    }
    fused->choices_per_x =
        node->inputs[1]->columns == node->inputs[0]->columns ? fused->choices : 1;
    fused->order = (uint32_t *)scratch;
    fused->batches = (cuda_batch *)(scratch + cuda_scratch_of(self->device, node).first);
    return self->step->borrows ? cuda_queue_fetches(self, fused, error) : SPK_OK;
}

/* The least power of two, from 1 on, that no weight of a norm exceeds. */
static float weight_bound(const spk_node *norm) {
    return exp2f(ceilf(log2f(fmaxf(norm->inputs[1]->buffer->greatest, 1))));
}

cuda_norm_start cuda_start_norm(const run *self, const cuda_step *chain) {
    const spk_node *norm = chain->nodes[CUDA_CHAIN_NORM];
    return (cuda_norm_start){plain(self, norm->inputs[1]), 1 / weight_bound(norm),
                             result_of(self, chain->result).operand,
                             scratch_at(self, &self->plan->squares[chain->result->index])};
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
        fused->matmuls[0].norm = cuda_start_norm(self, next);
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

static cuda_operand prepare_operand(const run *self, const cuda_step *step) {
    const spk_tensor *x = step->nodes[0]->inputs[1];
    cuda_operand operand = operand_of(self, step);
    if (step->converts && !is_fed(self, step)) {
        cuda_run_chain(&self->device->queue, &(cuda_chain){.x = plain(self, x),
                                                           .y.operand = operand,
                                                           .rows = self->rows,
                                                           .columns = x->columns});
    }
    return operand;
}

/* Queues only what they need done first. */
static spk_status prepare_matmuls(const run *self, cuda_fused_matmul *prepared, spk_error *error) {
    const spk_node *const *nodes = self->step->nodes;
    uint32_t columns = nodes[0]->inputs[0]->columns;
    cuda_fused_matmul fused = {.rows = self->rows,
                               .choices = 1,
                               .choices_per_x = 1,
                               .short_prompt = self->short_prompt,
                               .fp4_scratch = scratch_at(self, &self->work[CUDA_WORK_FP4]),
                               .x = prepare_operand(self, self->step)};
    uint32_t rows = add_matmuls(self, self->step, &fused.x, &fused);
    if (self->invariant && self->step->joins_next) {
        cuda_operand other = prepare_operand(self, self->step + 1);
        rows += add_matmuls(self, self->step + 1, &other, &fused);
    }
    if (self->invariant) {
        add_norms(self, &fused);
    }
    if (nodes[0]->op == SPK_OP_EXPERT_MATMUL) {
        SPK_TRY(add_experts(self, &fused, error));
    }
    cuda_profile_label(self->device, "%u rows: %s%s %u x %u", self->rows,
                       fused.experts ? "experts " : "",
                       spk_format_of(nodes[0]->inputs[0]->type)->name, rows, columns);
    *prepared = fused;
    return SPK_OK;
}

static void queue_long_prompt(const run *self, const cuda_fused_matmul *all) {
    void *scratch = scratch_at(self, &self->work[CUDA_WORK_INT8]);
    cuda_fused_matmul rounded = *all;
    cuda_fused_matmul rest = *all;
    rounded.matmul_count = rest.matmul_count = 0;
    for (uint32_t index = 0; index < all->matmul_count; index++) {
        const cuda_matrix *weight = &all->matmuls[index].weight;
        bool rounds = scratch && !(all->fp4_scratch && weight->type == SPK_TYPE_NVFP4) &&
                      cuda_takes_int8(self->device, weight->type, weight->rows, weight->columns);
        cuda_fused_matmul *own = rounds ? &rounded : &rest;
        own->matmuls[own->matmul_count++] = all->matmuls[index];
    }
    if (rounded.matmul_count > 0) {
        cuda_run_int8(&self->device->queue, &rounded, scratch);
    }
    if (rest.matmul_count > 0) {
        cuda_run_gemm(&self->device->queue, &rest);
    }
}

spk_status cuda_queue_matmuls(const run *self, spk_error *error) {
    cuda_fused_matmul fused;
    SPK_TRY(prepare_matmuls(self, &fused, error));
    if (self->invariant) {
        cuda_run_invariant(&self->device->queue, &fused);
    } else if (self->short_prompt) {
        cuda_run_gemm(&self->device->queue, &fused);
    } else {
        queue_long_prompt(self, &fused);
    }
    return SPK_OK;
}

spk_status cuda_queue_mixture(const run *self, spk_error *error) {
    const cuda_step *step = self->step;
    cuda_fused_matmul projections[2];
    uint32_t count = step->projections ? (uint32_t)(step - step->projections) : 0;
    for (uint32_t index = count; index-- > 0;) {
        run earlier = *self;
        earlier.step = step->projections + index;
        earlier.work = self->plan->work[earlier.step - self->plan->steps];
        SPK_TRY(prepare_matmuls(&earlier, &projections[index], error));
    }
    const spk_node *norm = step->nodes[CUDA_CHAIN_NORM];
    const spk_tensor *sum = norm ? norm->inputs[0] : step->result;
    cuda_mixture mixture = {cuda_sums_of(self, sum),
                            norm ? cuda_start_norm(self, step) : (cuda_norm_start){0}};
    mixture.sums.sum = plain(self, sum);
    cuda_run_mixture(&self->device->queue, &mixture, count > 0 ? projections : NULL,
                     count > 1 ? projections + 1 : NULL);
    return SPK_OK;
}
