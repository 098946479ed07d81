/* Reference ops that pick and move values: rows, candidates and experts. */
#include "cpu-generic/ranking.h"
#include "cpu-generic/reference.h"

#include <string.h>

static void copy_selected(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    const float *x = spk_input(call, 0);
    const int32_t *rows = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        memcpy(y + row * columns, x + (size_t)rows[row] * columns, columns * sizeof *y);
    }
}

static void select_rows(const spk_call *call) {
    spk_run_rows(call, copy_selected);
}

static void concat_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t left = call->nodes[0]->inputs[0]->columns;
    size_t right = call->nodes[0]->inputs[1]->columns;
    const float *a = spk_input(call, 0);
    const float *b = spk_input(call, 1);
    for (size_t row = first; row < end; row++) {
        float *y = (float *)spk_output(call, 0) + row * (left + right);
        memcpy(y, a + row * left, left * sizeof *y);
        memcpy(y + left, b + row * right, right * sizeof *y);
    }
}

static void concat(const spk_call *call) {
    spk_run_rows(call, concat_rows);
}

/* Fills one row of the first two outputs with the greatest of these values. */
static spk_ranking rank(const spk_call *call, size_t row, const float *values, size_t count) {
    spk_ranking ranking = spk_ranking_of_row(call, row);
    for (size_t id = 0; id < count; id++) {
        spk_ranking_offer(&ranking, id, values[id]);
    }
    return ranking;
}

static double sum_of_exponentials(const float *values, size_t count, float shift) {
    double sum = 0;
    for (size_t index = 0; index < count; index++) {
        sum += expf(values[index] - shift);
    }
    return sum;
}

const float *spk_biased_logits(const spk_call *call, size_t row, uint32_t thread) {
    size_t count = call->nodes[0]->inputs[0]->columns;
    const float *logits = (const float *)spk_input(call, 0) + row * count;
    const int32_t *spans = spk_optional_input(call, 1);
    if (!spans || spans[2 * row + 1] == 0) {
        return logits;
    }
    const int32_t *ids = (const int32_t *)spk_input(call, 2) + spans[2 * row];
    const float *biases = (const float *)spk_input(call, 3) + spans[2 * row];
    float *biased = memcpy(spk_thread_space(call, thread), logits, count * sizeof *logits);
    for (int32_t entry = 0; entry < spans[2 * row + 1]; entry++) {
        biased[ids[entry]] += biases[entry];
    }
    return biased;
}

static void top_k_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t count = call->nodes[0]->inputs[0]->columns;
    float *log_sums = spk_output(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *logits = spk_biased_logits(call, row, thread);
        float greatest = rank(call, row, logits, count).values[0];
        float shift = greatest == -INFINITY ? 0.0F : greatest;
        log_sums[row] = shift + (float)log(sum_of_exponentials(logits, count, shift));
    }
}

static void top_k(const spk_call *call) {
    spk_pool_run(call->pool, spk_rows(call), top_k_rows, call);
}

static spk_workspace biased_row(const spk_node *node) {
    return (spk_workspace){.per_thread = sizeof(float) * node->inputs[0]->columns};
}

static void route_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t count = call->nodes[0]->inputs[0]->columns;
    for (size_t row = first; row < end; row++) {
        const float *logits = (const float *)spk_input(call, 0) + row * count;
        spk_ranking chosen = rank(call, row, logits, count);
        float greatest = chosen.values[0];
        double sum = call->nodes[0]->parameters.route.normalize
                         ? sum_of_exponentials(chosen.values, chosen.count, greatest)
                         : sum_of_exponentials(logits, count, greatest);
        for (size_t place = 0; place < chosen.count; place++) {
            chosen.values[place] = (float)(expf(chosen.values[place] - greatest) / sum);
        }
    }
}

static float score_of(const spk_node *node, float logit) {
    return node->parameters.route.scoring == SPK_SCORING_SIGMOID ? spk_sigmoid(logit)
                                                                 : sqrtf(spk_softplus(logit));
}

/* Offers the experts of the best groups. `space` has room for two words for each group. */
static void offer_best_groups(const spk_node *node, const float *biased, float *space,
                              spk_ranking *chosen) {
    size_t groups = node->parameters.route.groups;
    size_t size = node->inputs[0]->columns / groups;
    spk_ranking best = {(int32_t *)(space + groups), space, node->parameters.route.groups_used, 0};
    for (size_t group = 0; group < groups; group++) {
        spk_ranking pair = {(int32_t[2]){0}, (float[2]){0}, 2, 0};
        for (size_t id = group * size; id < (group + 1) * size; id++) {
            spk_ranking_offer(&pair, id, biased[id]);
        }
        spk_ranking_offer(&best, group, pair.values[0] + pair.values[1]);
    }
    for (size_t group = 0; group < groups; group++) {
        bool kept = false;
        for (size_t place = 0; place < best.count; place++) {
            kept |= (size_t)best.ids[place] == group;
        }
        for (size_t id = group * size; kept && id < (group + 1) * size; id++) {
            spk_ranking_offer(chosen, id, biased[id]);
        }
    }
}

static void weigh_by_scores(const spk_node *node, const float *logits, const spk_ranking *chosen) {
    float sum = 0;
    for (size_t place = 0; place < chosen->count; place++) {
        chosen->values[place] = score_of(node, logits[chosen->ids[place]]);
        sum += chosen->values[place];
    }
    float divisor = node->parameters.route.normalize ? sum + 1e-20F : 1;
    float scale = node->parameters.route.scale != 0 ? node->parameters.route.scale : 1;
    for (size_t place = 0; place < chosen->count; place++) {
        chosen->values[place] = chosen->values[place] / divisor * scale;
    }
}

static void route_by_scores(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t count = node->inputs[0]->columns;
    const float *bias = spk_optional_input(call, 1);
    float *biased = spk_thread_space(call, thread);
    for (size_t row = first; row < end; row++) {
        const float *logits = (const float *)spk_input(call, 0) + row * count;
        for (size_t id = 0; id < count; id++) {
            biased[id] = score_of(node, logits[id]) + (bias ? bias[id] : 0);
        }
        spk_ranking chosen = spk_ranking_of_row(call, row);
        if (node->parameters.route.groups) {
            offer_best_groups(node, biased, biased + count, &chosen);
        } else {
            chosen = rank(call, row, biased, count);
        }
        weigh_by_scores(node, logits, &chosen);
    }
}

static void route(const spk_call *call) {
    const spk_node *node = call->nodes[0];
    spk_run_light(call, spk_rows(call), node->inputs[0]->columns,
                  node->parameters.route.scoring ? route_by_scores : route_rows, call);
}

static spk_workspace biased_scores(const spk_node *node) {
    uint64_t words = node->inputs[0]->columns + 2 * (uint64_t)node->parameters.route.groups;
    return (spk_workspace){.per_thread =
                               node->parameters.route.scoring ? sizeof(float) * words : 0};
}

static void select_columns(const spk_call *call) {
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    const float *x = (const float *)spk_input(call, 0) + node->parameters.select_columns.first;
    float *y = spk_output(call, 0);
    for (size_t row = 0; row < spk_rows(call); row++) {
        memcpy(y + row * columns, x + row * node->inputs[0]->columns, columns * sizeof *y);
    }
}

void spk_use_reference_selection(spk_kernels *kernels) {
    kernels->ops[SPK_OP_SELECT_COLUMNS] = (spk_kernel){select_columns, NULL};
    kernels->ops[SPK_OP_SELECT_ROWS] = (spk_kernel){select_rows, NULL};
    kernels->ops[SPK_OP_CONCAT] = (spk_kernel){concat, NULL};
    kernels->ops[SPK_OP_TOP_K] = (spk_kernel){top_k, biased_row};
    kernels->ops[SPK_OP_ROUTE] = (spk_kernel){route, biased_scores};
}
