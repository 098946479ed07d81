/* Two moves. Matmuls of different inputs come together, to share a launch. Routing goes as early
 * as it can, so that the chosen experts' weights are fetched while another step runs. */
#include "reorder.h"

#include <string.h>

static bool are_independent(const cuda_step *one, const cuda_step *other) {
    for (int first = 0; first < CUDA_STEP_PLACES; first++) {
        for (int second = 0; one->nodes[first] && second < CUDA_STEP_PLACES; second++) {
            if (other->nodes[second] &&
                !cuda_are_independent(one->nodes[first], other->nodes[second])) {
                return false;
            }
        }
    }
    return true;
}

/* More than a launch takes, unless they are dense matmuls without a residual. */
static uint32_t count_matmuls(const cuda_step *step) {
    uint32_t count = step->nodes[0] && step->nodes[0]->op == SPK_OP_MATMUL ? 0 : CUDA_MAX_MATMULS;
    for (int first = 0; first < CUDA_STEP_PLACES; first += CUDA_MATMUL_PLACES) {
        const spk_node *const *nodes = step->nodes + first;
        bool adds = nodes[CUDA_MATMUL_TAIL] && !nodes[CUDA_MATMUL_UP];
        count += adds ? CUDA_MAX_MATMULS : nodes[CUDA_MATMUL_MAIN] != NULL;
    }
    return count;
}

static bool can_join(const cuda_step *one, const cuda_step *other) {
    if (count_matmuls(one) + count_matmuls(other) > CUDA_MAX_MATMULS) {
        return false;
    }
    const spk_tensor *first = one->nodes[0]->inputs[1];
    const spk_tensor *second = other->nodes[0]->inputs[1];
    return first->columns == second->columns && first->extent == second->extent &&
           first->rows == second->rows;
}

static bool is_joined_to_last(const cuda_step *steps, uint32_t index) {
    return index > 0 && steps[index - 1].joins_next;
}

static void move_back(cuda_step *steps, uint32_t from, uint32_t to) {
    cuda_step moved = steps[from];
    memmove(steps + to + 1, steps + to, (from - to) * sizeof *steps);
    steps[to] = moved;
}

static void join_matmuls(cuda_step *steps, uint32_t index) {
    for (uint32_t earlier = index;
         earlier-- > 0 && are_independent(&steps[earlier], &steps[index]);) {
        if (can_join(&steps[earlier], &steps[index]) && !steps[earlier].joins_next &&
            !is_joined_to_last(steps, earlier)) {
            steps[earlier].joins_next = true;
            move_back(steps, index, earlier + 1);
            return;
        }
    }
}

static void advance_route(cuda_step *steps, uint32_t index) {
    uint32_t place = index;
    while (place > 0 && are_independent(&steps[place - 1], &steps[index])) {
        place--;
    }
    move_back(steps, index, place + is_joined_to_last(steps, place));
}

void cuda_reorder(cuda_step *steps, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        if (steps[index].kind == CUDA_STEP_MATMULS) {
            join_matmuls(steps, index);
        } else if (steps[index].kind == CUDA_STEP_SINGLE &&
                   steps[index].nodes[0]->op == SPK_OP_ROUTE) {
            advance_route(steps, index);
        }
    }
}
