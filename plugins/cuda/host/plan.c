/* Compiling: after fusion, decides which values are written in which form, and lays out scratch. */
#include "plan.h"

#include "borrow.h"
#include "feed.h"
#include "mixtures.h"
#include "plan_encoders.h"
#include "recordings.h"
#include "reductions.h"
#include "reorder.h"
#include "streams.h"
#include "submit.h"
#include "support.h"

#include "../kernels/int8.h"
#include "support/format.h"
#include "support/graph_copy.h"

#include <stdlib.h>

bool cuda_step_writes(const cuda_step *step, const spk_tensor *tensor) {
    for (int place = 0; place < CUDA_STEP_PLACES; place++) {
        for (int output = 0; step->nodes[place] && output < SPK_MAX_OUTPUTS; output++) {
            if (cuda_same_memory(step->nodes[place]->outputs[output], tensor)) {
                return true;
            }
        }
    }
    return false;
}

static bool step_reads(const cuda_step *step, const spk_tensor *tensor) {
    for (int place = 0; place < CUDA_STEP_PLACES; place++) {
        for (int input = 0; step->nodes[place] && input < SPK_MAX_INPUTS; input++) {
            if (cuda_same_memory(step->nodes[place]->inputs[input], tensor)) {
                return true;
            }
        }
    }
    return false;
}

/* Of the runs in which a chain's threads take a row, four columns at a time. */
static uint32_t chain_run_width(const cuda_step *step) {
    const spk_node *streams = step->nodes[CUDA_CHAIN_STREAMS];
    const spk_node *norm = step->nodes[CUDA_CHAIN_NORM];
    if (streams && cuda_writes_streams(streams)) {
        return streams->inputs[0]->columns;
    }
    return norm ? cuda_norm_width(norm) : step->result->columns;
}

/* These also write the zeros that fill an operand's last step. */
static bool pads_operand(const spk_node *node) {
    return node->op == SPK_OP_LAYER_NORM || node->op == SPK_OP_GELU || node->op == SPK_OP_CLAMP;
}

static bool can_write_alone(const spk_node *node, uint32_t columns) {
    return pads_operand(node) || node->op == SPK_OP_FULL_ATTENTION
               ? columns == node->outputs[0]->columns
               : node->op == SPK_OP_COMPRESSED_ATTENTION;
}

static bool can_write_operand(const cuda_step *step, const spk_tensor *tensor, uint32_t columns) {
    if (columns % CUDA_STEP_COLUMNS != 0 &&
        !(step->kind == CUDA_STEP_SINGLE && pads_operand(step->nodes[0]))) {
        return false;
    }
    switch (step->kind) {
    case CUDA_STEP_MATMULS:
        for (int first = 0; first < CUDA_STEP_PLACES; first += CUDA_MATMUL_PLACES) {
            if (step->nodes[first + CUDA_MATMUL_UP] &&
                step->nodes[first + CUDA_MATMUL_TAIL]->outputs[0] == tensor) {
                return true;
            }
        }
        return false;
    case CUDA_STEP_CHAIN:
        return step->result == tensor && chain_run_width(step) % 4 == 0;
    case CUDA_STEP_ROW_PASS:
        return columns == tensor->columns && cuda_step_writes(step, tensor);
    case CUDA_STEP_ATTENTION:
        return step->result == tensor && columns == tensor->columns &&
               step->nodes[CUDA_ATTENTION_MAIN]->inputs[6]->columns % 2 == 0;
    case CUDA_STEP_SINGLE:
        return step->result == tensor && can_write_alone(step->nodes[0], columns);
    default:
        return false;
    }
}

static void choose_operand(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_tensor *x = step->nodes[0]->inputs[1];
    uint32_t columns = step->nodes[0]->inputs[0]->columns;
    uint32_t *chosen = &plan->values[x->index].operand_columns;
    if (x->role == SPK_ROLE_TEMPORARY) {
        for (uint32_t writer = index; writer-- > 0 && *chosen == 0;) {
            *chosen = can_write_operand(&plan->steps[writer], x, columns) ? columns : 0;
        }
    }
    step->converts = *chosen != columns;
}

static bool are_indices_ready(const spk_plan *plan, uint32_t index, const spk_node *node) {
    for (int place = 0; place < SPK_MAX_INPUTS; place++) {
        const spk_tensor *input = node->inputs[place];
        /* Only its second kernel reads them. */
        bool blocks = (node->op == SPK_OP_ATTENTION && place == 8) ||
                      (node->op == SPK_OP_COMPRESSED_ATTENTION && place == 11);
        if (!input || blocks || (input->type != SPK_TYPE_I32 && input->role != SPK_ROLE_STATE)) {
            continue;
        }
        for (uint32_t earlier = 0; earlier < index; earlier++) {
            if (input->role == SPK_ROLE_STATE ? step_reads(&plan->steps[earlier], input)
                                              : cuda_step_writes(&plan->steps[earlier], input)) {
                return false;
            }
        }
    }
    return true;
}

static void place_node(spk_plan *plan, uint32_t index, const spk_node *node) {
    const cuda_step *step = &plan->steps[index];
    for (int place = 0; place < SPK_MAX_INPUTS; place++) {
        const spk_tensor *input = node->inputs[place];
        if (!input || input->role != SPK_ROLE_TEMPORARY || cuda_step_writes(step, input)) {
            continue;
        }
        if (cuda_is_matmul(node) && place == 1 && !step->converts) {
            plan->operands[input->index].bytes =
                cuda_operand_bytes(input, plan->values[input->index].operand_columns);
            plan->operands[input->index].last = index;
        } else {
            plan->plain[input->index].bytes = spk_plain_bytes(input);
            plan->plain[input->index].last = index;
        }
    }
    for (int place = 0; place < SPK_MAX_OUTPUTS; place++) {
        const spk_tensor *output = node->outputs[place];
        if (!output || output->role != SPK_ROLE_TEMPORARY) {
            continue;
        }
        /* Until a later step reads it plain, a value is stored so only if it has nowhere else. */
        bool stored = !step_reads(step, output) && plan->values[output->index].operand_columns == 0;
        uint32_t first = index - (index > 0 && step[-1].joins_next);
        plan->plain[output->index] =
            (spk_scratch_item){stored ? spk_plain_bytes(output) : 0, first, index, 0};
        plan->operands[output->index] = (spk_scratch_item){0, first, index, 0};
    }
}

/* A step's NVFP4 matmuls share one x, which is rounded only if they all allow it. */
static uint64_t fp4_bytes(const spk_device *device, const cuda_step *step) {
    uint64_t bytes = 0;
    for (int place = 0; place < CUDA_STEP_PLACES; place++) {
        const spk_node *node = step->nodes[place];
        if (node && (node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL) &&
            node->inputs[0]->type == SPK_TYPE_NVFP4) {
            bytes = cuda_fp4_bytes(device, node);
            if (bytes == 0) {
                break;
            }
        }
    }
    return bytes;
}

static uint64_t int8_bytes(const spk_device *device, const cuda_step *step) {
    uint64_t bytes = 0;
    for (int place = 0; place < CUDA_STEP_PLACES; place++) {
        bytes += step->nodes[place] ? cuda_int8_bytes(device, step->nodes[place]) : 0;
    }
    const spk_tensor *x = step->nodes[0]->inputs[1];
    return bytes ? bytes + cuda_rounded_bytes(x->rows, x->columns) : 0;
}

static void place_work(const spk_device *device, spk_plan *plan, uint32_t index) {
    const cuda_step *step = &plan->steps[index];
    uint64_t bytes[CUDA_WORK_PARTS] = {0};
    if (step->kind != CUDA_STEP_CHAIN && step->kind != CUDA_STEP_ROW_PASS) {
        cuda_node_scratch scratch = cuda_scratch_of(device, step->nodes[0]);
        bytes[CUDA_WORK_NODE] = scratch.first + scratch.second;
    }
    if (step->kind == CUDA_STEP_MATMULS) {
        bytes[CUDA_WORK_FP4] = fp4_bytes(device, step);
        bytes[CUDA_WORK_INT8] = int8_bytes(device, step);
    }
    if (step->converts) {
        bytes[CUDA_WORK_CONVERTED] =
            cuda_operand_bytes(step->nodes[0]->inputs[1], step->nodes[0]->inputs[0]->columns);
    }
    for (int part = 0; part < CUDA_WORK_PARTS; part++) {
        plan->work[index][part] = (spk_scratch_item){bytes[part], index, index, 0};
    }
}

bool cuda_defer_norm(spk_plan *plan, const spk_node *norm, uint32_t writer) {
    const spk_tensor *result = norm->outputs[0];
    cuda_value *value = &plan->values[result->index];
    if (value->operand_columns != result->columns || cuda_norm_width(norm) != result->columns ||
        plan->plain[result->index].bytes > 0) {
        return false;
    }
    value->deferred_norm = norm;
    plan->operands[result->index].first = writer;
    plan->squares[result->index] = plan->operands[result->index];
    plan->squares[result->index].bytes = spk_plain_bytes(result) / CUDA_TILE_ROWS;
    return true;
}

/* A norm of a whole row, between a matmul that writes the row and matmuls that alone read it. */
static void try_deferring_norm(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const cuda_step *before = step - 1;
    const spk_node *norm = step->kind == CUDA_STEP_CHAIN ? step->nodes[CUDA_CHAIN_NORM] : NULL;
    if (!norm || norm->outputs[0] != step->result || cuda_step_writes(step, norm->inputs[0]) ||
        before->kind != CUDA_STEP_MATMULS || before->nodes[CUDA_MATMUL_PLACES] ||
        before->nodes[CUDA_MATMUL_UP] || !before->nodes[CUDA_MATMUL_TAIL] ||
        before->result != norm->inputs[0]) {
        return;
    }
    step->defers_norm = cuda_defer_norm(plan, norm, index - 1);
}

/* A value that is scaled and gates itself, between the matmul that writes it and those that alone
 * read the result. */
static void try_deferring_gate(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_node *gate = step->kind == CUDA_STEP_CHAIN ? step->nodes[CUDA_CHAIN_GATE] : NULL;
    const spk_node *scale = step[-1].kind == CUDA_STEP_SINGLE ? step[-1].nodes[0] : NULL;
    if (index < 2 || !gate || !scale || scale->op != SPK_OP_SCALE ||
        scale->parameters.scale.cap != 0 || gate->inputs[0] != scale->outputs[0] ||
        gate->inputs[1] != scale->outputs[0] || gate->inputs[0]->role != SPK_ROLE_TEMPORARY) {
        return;
    }
    const spk_tensor *x = scale->inputs[0];
    uint32_t result = step->result->index;
    if (plan->plain[scale->outputs[0]->index].last != index || plan->plain[result].bytes > 0 ||
        plan->values[result].operand_columns != x->columns || x->role != SPK_ROLE_TEMPORARY) {
        return;
    }
    const cuda_step *matmuls = &step[-2];
    int place = cuda_find_product(matmuls, x);
    if (place >= 0 && matmuls->nodes[place]->op == SPK_OP_MATMUL &&
        !matmuls->nodes[place + CUDA_MATMUL_TAIL]) {
        step->defers_gate = step[-1].defers_gate = true;
        plan->values[x->index].deferred_gate = step;
        plan->values[x->index].gate_factor = scale->parameters.scale.factor;
        plan->operands[result].first = plan->plain[x->index].first;
    }
}

/* Returns how many of a step's weights are borrowed. Their fetch may begin at step `first`. */
static uint32_t place_spares(spk_plan *plan, uint32_t index, uint32_t first) {
    const cuda_step *step = &plan->steps[index];
    uint32_t count = 0;
    for (int place = 0; step->kind == CUDA_STEP_MATMULS && place <= CUDA_MATMUL_UP; place++) {
        const spk_node *node = step->nodes[place];
        if (node && node->inputs[0]->role == SPK_ROLE_BORROWED) {
            const cuda_loan *loan = &node->inputs[0]->buffer->loan;
            plan->work[index][CUDA_WORK_SPARE + place] =
                (spk_scratch_item){cuda_spare_bytes(node, loan->slot_count), first, index, 0};
            plan->uploads = plan->uploads || !loan->plain;
            count++;
        }
    }
    return count;
}

static bool share_weights(const cuda_step *one, const cuda_step *other) {
    for (int first = 0; first <= CUDA_MATMUL_UP; first++) {
        if (one->nodes[first] && step_reads(other, one->nodes[first]->inputs[0])) {
            return true;
        }
    }
    return false;
}

/* The projections of one layer's experts are fetched together, which keeps the bus busy. */
static void place_fetches(spk_plan *plan) {
    cuda_step *last = NULL;
    const spk_tensor *choices = NULL;
    uint32_t last_count = 0;
    for (uint32_t index = 0; index < plan->step_count; index++) {
        cuda_step *step = &plan->steps[index];
        uint32_t count = place_spares(plan, index, last ? (uint32_t)(last - plan->steps) : index);
        step->borrows = count > 0;
        if (step->borrows && last && !share_weights(last, step)) {
            step->last_borrower = last;
            last->next_borrower = step;
            last->fetches_next =
                !(last->last_borrower && last->last_borrower->fetches_next) &&
                step->nodes[0]->inputs[2] == choices &&
                last->nodes[0]->inputs[0]->planes == step->nodes[0]->inputs[0]->planes &&
                last_count + count <= CUDA_FETCHED_WEIGHTS;
        }
        if (step->borrows) {
            last = step;
            last_count = count;
            choices = step->nodes[0]->inputs[2];
        }
        choices = cuda_step_writes(step, choices) ? NULL : choices;
    }
}

/* The down projection of experts follows their gate's, and takes the same choices. */
static void try_sharing_sort(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_node *own = step->nodes[0];
    const spk_node *before = step[-1].nodes[0];
    if (own && before && own->op == SPK_OP_EXPERT_MATMUL && before->op == SPK_OP_EXPERT_MATMUL &&
        own->inputs[2] && cuda_choose_alike(own, before) && !step[-1].shares_sort &&
        !step[-1].sorter) {
        step->shares_sort = true;
        plan->work[index - 1][CUDA_WORK_NODE].last = index;
        plan->work[index][CUDA_WORK_NODE].bytes = 0;
    }
}

/* Grouped matmuls of one shape have the same choices, and so have experts on either side of a gate
 * that is fed. The first of them numbers and sorts those for all. */
static void find_sorter(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_node *own = step->nodes[0];
    if (!own || own->op != SPK_OP_EXPERT_MATMUL || (own->inputs[2] && !step[-1].fed)) {
        return;
    }
    for (uint32_t first = own->inputs[2] && index > 1 ? index - 2 : 0;
         first < index && !step->sorter; first++) {
        const cuda_step *other = &plan->steps[first];
        if (other->nodes[0] && other->nodes[0]->op == own->op &&
            cuda_choose_alike(own, other->nodes[0]) &&
            other->result->extent == step->result->extent &&
            other->result->rows == step->result->rows && !other->sorter && !other->shares_sort &&
            !step->shares_sort) {
            step->sorter = other;
            plan->work[first][CUDA_WORK_NODE].last = index;
            plan->work[index][CUDA_WORK_NODE].bytes = 0;
        }
    }
}

/* Whether a step of matmuls finds its operand whole, and needs nothing else. */
static bool has_operand(const spk_plan *plan, const cuda_step *step) {
    return (!step->converts || step->fed) &&
           !plan->values[step->nodes[0]->inputs[1]->index].deferred_norm;
}

static spk_status grow_scratch(spk_device *device, uint64_t bytes, spk_error *error) {
    if (bytes <= device->scratch_bytes) {
        return SPK_OK;
    }
    uint8_t *larger = NULL;
    SPK_TRY(cuda_reserve(device, bytes, "a plan's scratch", &larger, error));
    cudaFree(device->scratch);
    device->scratch = larger;
    device->scratch_bytes = bytes;
    return SPK_OK;
}

static spk_status build(spk_device *device, spk_plan *plan, spk_error *error) {
    size_t tensors = plan->graph->tensor_count;
    size_t item_count = 3 * tensors + CUDA_WORK_PARTS * (size_t)plan->graph->node_count;
    plan->limits = spk_graph_limits(plan->graph);
    plan->steps = calloc(plan->graph->node_count, sizeof *plan->steps);
    plan->values = calloc(tensors, sizeof *plan->values);
    plan->items = calloc(item_count, sizeof *plan->items);
    if (!plan->steps || !plan->values || !plan->items) {
        return spk_fail_memory(error, "a plan");
    }
    plan->plain = plan->items;
    plan->operands = plan->items + tensors;
    plan->squares = plan->items + 2 * tensors;
    plan->work = (spk_scratch_item(*)[CUDA_WORK_PARTS])(plan->items + 3 * tensors);
    SPK_TRY(cuda_fuse(plan->graph, plan->steps, &plan->step_count, error));
    cuda_reorder(plan->steps, plan->step_count);
    for (uint32_t index = 0; index < plan->step_count; index++) {
        cuda_step *step = &plan->steps[index];
        if (step->kind == CUDA_STEP_MATMULS) {
            choose_operand(plan, index);
            plan->has_experts = plan->has_experts || step->nodes[0]->op == SPK_OP_EXPERT_MATMUL;
        } else if (step->kind == CUDA_STEP_ATTENTION || step->kind == CUDA_STEP_SINGLE) {
            plan->is_encoder = plan->is_encoder || step->nodes[0]->op == SPK_OP_FULL_ATTENTION;
            step->indices_ready = true;
            for (int place = 0; place < CUDA_STEP_PLACES; place++) {
                step->indices_ready &=
                    !step->nodes[place] || are_indices_ready(plan, index, step->nodes[place]);
            }
        }
    }
    for (uint32_t index = 0; index < plan->step_count; index++) {
        for (int place = 0; place < CUDA_STEP_PLACES; place++) {
            if (plan->steps[index].nodes[place]) {
                place_node(plan, index, plan->steps[index].nodes[place]);
            }
        }
        place_work(device, plan, index);
    }
    cuda_defer_norms_to_reductions(plan);
    for (uint32_t index = 1; index < plan->step_count; index++) {
        try_deferring_norm(plan, index);
        try_deferring_gate(plan, index);
        cuda_plan_encoder_op(plan, index);
        cuda_plan_streams(plan, index);
        cuda_try_feeding(plan, index);
        try_sharing_sort(plan, index);
        find_sorter(plan, index);
        cuda_plan_mixture(plan, index);
        cuda_step *step = &plan->steps[index];
        step[-1].joins_next =
            step[-1].joins_next && has_operand(plan, step - 1) && has_operand(plan, step);
    }
    place_fetches(plan);
    cuda_separate_layouts(plan);
    cuda_plan_bands(plan);
    uint64_t bytes = 0;
    SPK_TRY(spk_scratch_assign(plan->items, item_count, CUDA_ALIGNMENT, &bytes, error));
    /* Kernels read weights ahead of their turn, and submits may be using the old scratch. */
    SPK_TRY(cuda_check(device, cudaStreamSynchronize(device->queue.stream), "uploading", error));
    return grow_scratch(device, bytes, error);
}

spk_status cuda_compile_rank(spk_device *device, const spk_graph *graph,
                             const spk_exchange *exchange, spk_plan **plan, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    SPK_TRY(spk_validate_graph_with(graph, CUDA_FEATURES, error));
    SPK_TRY(spk_validate_reductions(graph, exchange ? exchange->capacity : 0, error));
    for (uint32_t index = 0; index < graph->node_count; index++) {
        spk_support support = {.size = sizeof support};
        SPK_TRY(cuda_supports(device, graph->nodes[index], &support, error));
    }
    for (uint32_t index = 0; index < graph->tensor_count; index++) {
        const spk_tensor *tensor = graph->tensors[index];
        if (tensor->buffer) {
            SPK_TRY(spk_validate_binding(tensor, &tensor->buffer->tensor, error));
        }
    }
    spk_plan *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a plan");
    }
    device->plan_count++;
    spk_status status = spk_graph_copy(graph, &made->graph, error);
    if (status == SPK_OK) {
        status = build(device, made, error);
    }
    if (status == SPK_OK && exchange) {
        status = cuda_rank_join(device, exchange, &made->rank, error);
    }
    if (status != SPK_OK) {
        cuda_destroy_plan(device, made);
        return status;
    }
    *plan = made;
    return SPK_OK;
}

spk_status cuda_compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                        spk_error *error) {
    return cuda_compile_rank(device, graph, NULL, plan, error);
}

void cuda_destroy_plan(spk_device *device, spk_plan *plan) {
    if (!plan) {
        return;
    }
    spk_error ignored;
    cuda_wait(device, device->last_ticket, SPK_WAIT_FOREVER, &ignored);
    cuda_destroy_recordings(device, plan);
    cuda_rank_leave(device, plan->rank);
    if (--device->plan_count == 0) {
        cudaFree(device->scratch);
        device->scratch = NULL;
        device->scratch_bytes = 0;
    }
    free(plan->items);
    free(plan->values);
    free(plan->steps);
    free(plan->graph);
    free(plan);
}
