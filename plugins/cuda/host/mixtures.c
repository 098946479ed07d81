#include "mixtures.h"

#include "../kernels/mixture.h"

/* Of experts that are all resident here. */
static bool has_all_experts(const spk_node *node) {
    return node && node->op == SPK_OP_EXPERT_MATMUL && node->inputs[2] &&
           node->inputs[0]->role == SPK_ROLE_MATRIX && !node->parameters.expert_matmul.total;
}

static void try_routing(spk_plan *plan, uint32_t index) {
    cuda_step *step = &plan->steps[index];
    const spk_node *route = step[-1].kind == CUDA_STEP_SINGLE ? step[-1].nodes[0] : NULL;
    if (route && route->op == SPK_OP_ROUTE && step->kind == CUDA_STEP_MATMULS &&
        route->parameters.route.scoring == SPK_SCORING_SOFTMAX &&
        route->inputs[0]->columns <= CUDA_ROUTED_EXPERTS &&
        route->outputs[0]->columns <= CUDA_ROUTED_CHOICES &&
        has_all_experts(step->nodes[CUDA_MATMUL_MAIN]) &&
        has_all_experts(step->nodes[CUDA_MATMUL_UP]) && !step->converts &&
        step->nodes[0]->inputs[2] == route->outputs[0]) {
        step->routes = true;
        const spk_tensor *kept[] = {route->inputs[0], route->outputs[1]};
        for (int each = 0; each < 2; each++) {
            spk_scratch_item *item = &plan->plain[kept[each]->index];
            item->last = item->last > index ? item->last : index;
        }
    }
}

/* The step of one bare matmul whose result goes to one input of the step at `index`, and nowhere
 * else. NULL if there is none. */
static cuda_step *sole_feeder(spk_plan *plan, uint32_t index, const spk_tensor *tensor) {
    cuda_step *step = &plan->steps[index];
    while (step > plan->steps && step->result != tensor) {
        step--;
    }
    return cuda_has_one_reader(plan->graph, tensor) && step->result == tensor &&
                   step->kind == CUDA_STEP_MATMULS && !step->nodes[CUDA_MATMUL_TAIL] &&
                   !step->nodes[CUDA_MATMUL_PLACES]
               ? step
               : NULL;
}

/* Whether cuda_run_mixture can do a chain's work. If so, its norm is deferred. */
static bool try_ending(spk_plan *plan, uint32_t index) {
    const cuda_step *step = &plan->steps[index];
    const spk_node *side = step->nodes[CUDA_CHAIN_SIDE_GATE];
    const spk_node *norm = step->nodes[CUDA_CHAIN_NORM];
    if (step->nodes[CUDA_CHAIN_STREAMS] || step->nodes[CUDA_CHAIN_GATE] ||
        step->result->columns % CUDA_STEP_COLUMNS != 0 || (side && side->inputs[0]->columns > 1) ||
        step->nodes[CUDA_CHAIN_EXPERT_SUM]->inputs[1]->columns > CUDA_MAX_MIXED_CHOICES) {
        return false;
    }
    return norm ? cuda_step_writes(step, norm->inputs[0]) && cuda_defer_norm(plan, norm, index)
                : plan->values[step->result->index].operand_columns == 0;
}

static bool can_wait(const spk_plan *plan, const cuda_step *step) {
    return !step->converts && !plan->values[step->nodes[0]->inputs[1]->index].deferred_norm;
}

/* The chain's results are then written while the projections' inputs are still being read. */
static void take_projections(spk_plan *plan, uint32_t index, cuda_step *experts) {
    cuda_step *step = &plan->steps[index];
    const spk_node *side = step->nodes[CUDA_CHAIN_SIDE_GATE];
    const spk_tensor *const *in = experts->nodes[0]->inputs;
    if (experts + (side ? 2 : 1) != step || !has_all_experts(experts->nodes[0]) ||
        !can_wait(plan, experts) || in[1]->columns != in[0]->columns * in[2]->columns ||
        in[2]->columns != step->nodes[CUDA_CHAIN_EXPERT_SUM]->inputs[1]->columns ||
        (side && (sole_feeder(plan, index, side->inputs[1]) != step - 1 ||
                  step[-1].nodes[0]->op != SPK_OP_MATMUL || !can_wait(plan, step - 1)))) {
        return;
    }
    step->projections = experts;
    experts->left_to_mixture = step[-1].left_to_mixture = true;
    for (int place = 0; place < CUDA_STEP_PLACES; place++) {
        if (step->nodes[place]) {
            uint32_t result = step->nodes[place]->outputs[0]->index;
            plan->plain[result].first = plan->operands[result].first = plan->squares[result].first =
                (uint32_t)(experts - plan->steps);
        }
    }
}

void cuda_plan_mixture(spk_plan *plan, uint32_t index) {
    try_routing(plan, index);
    cuda_step *step = &plan->steps[index];
    const spk_node *sum = step->kind == CUDA_STEP_CHAIN ? step->nodes[CUDA_CHAIN_EXPERT_SUM] : NULL;
    if (!sum) {
        return;
    }
    step->ends_mixture = try_ending(plan, index);
    cuda_step *experts = sole_feeder(plan, index, sum->inputs[0]);
    const spk_node *down = experts ? experts->nodes[0] : NULL;
    if (!down || down->op != SPK_OP_EXPERT_MATMUL || down->parameters.expert_matmul.total ||
        down->inputs[0]->rows != sum->outputs[0]->columns) {
        return;
    }
    plan->values[sum->inputs[0]->index].halves = down->inputs[0]->rows % (2 * CUDA_TILE_ROWS) == 0;
    if (step->ends_mixture) {
        take_projections(plan, index, experts);
    }
}

/* Of dense matmuls that share their launch with no others, and whose operands are their own affair.
 */
static bool stands_alone(const spk_plan *plan, const cuda_step *step) {
    bool alone =
        !step->converts && !step->joins_next && (step == plan->steps || !step[-1].joins_next);
    for (int first = 0; first < CUDA_STEP_PLACES && step->nodes[first];
         first += CUDA_MATMUL_PLACES) {
        const spk_node *node = step->nodes[first];
        const cuda_value *value = &plan->values[node->outputs[0]->index];
        alone = alone && node->op == SPK_OP_MATMUL && !step->nodes[first + CUDA_MATMUL_UP] &&
                !value->feeds && !value->deferred_gate;
    }
    return alone;
}

void cuda_separate_layouts(spk_plan *plan) {
    for (const cuda_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind == CUDA_STEP_ATTENTION ||
            (step->kind == CUDA_STEP_CHAIN && !step->fed && !step->defers_gate)) {
            plan->values[step->result->index].apart_from_experts = true;
        } else if (step->kind == CUDA_STEP_MATMULS && !stands_alone(plan, step)) {
            plan->values[step->nodes[0]->inputs[1]->index].apart_from_experts = false;
        }
    }
}
