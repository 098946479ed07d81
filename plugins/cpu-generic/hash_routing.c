/* Reference HASH_ROUTE. */
#include "cpu-generic/reference.h"

static size_t place_among(const int32_t *experts, size_t count, int32_t expert) {
    size_t place = 0;
    while (place < count && experts[place] != expert) {
        place++;
    }
    return place;
}

static void route_row(const spk_call *call, size_t row) {
    const spk_node *node = call->nodes[0];
    size_t count = node->inputs[0]->columns;
    size_t used = node->inputs[2]->columns;
    size_t id = spk_least(((const uint32_t *)spk_input(call, 1))[row], node->inputs[2]->rows - 1);
    const float *entries = (const float *)spk_input(call, 2) + id * used;
    const float *logits = (const float *)spk_input(call, 0) + row * count;
    int32_t *experts = (int32_t *)spk_output(call, 0) + row * used;
    float *weights = (float *)spk_output(call, 1) + row * used;
    size_t distinct = 0;
    float sum = 0;
    for (size_t at = 0; at < used; at++) {
        int32_t expert = (int32_t)fminf(fmaxf(entries[at], 0), (float)(count - 1));
        float score = sqrtf(spk_softplus(logits[expert]));
        size_t place = place_among(experts, distinct, expert);
        weights[at] = 0;
        weights[place] += score;
        experts[place] = expert;
        distinct += place == distinct;
        sum += score;
    }
    for (int32_t spare = 0; distinct < used; spare++) {
        if (place_among(experts, distinct, spare) == distinct) {
            experts[distinct++] = spare;
        }
    }
    for (size_t at = 0; at < used; at++) {
        weights[at] = weights[at] / (sum + 1e-20F) * node->parameters.hash_route.scale;
    }
}

static void hash_route(const spk_call *call) {
    for (size_t row = 0; row < spk_rows(call); row++) {
        route_row(call, row);
    }
}

void spk_use_reference_hash_routing(spk_kernels *kernels) {
    kernels->ops[SPK_OP_HASH_ROUTE] = (spk_kernel){hash_route, NULL};
}
