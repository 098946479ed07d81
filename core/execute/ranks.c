/* The host's side of a tensor split's step. */
#include "core/execute/ranks.h"

#include "core/devices/group.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

#include <math.h>
#include <stdlib.h>

#define CERTAIN 1e4F /* its sigmoid is 1, and its negative's 0 */

/* The ports whose content differs from rank to rank. Without a head there are the first two. */
static const spk_port own_ports[] = {SPK_PORT_IDS,         SPK_PORT_OWNED,   SPK_PORT_BIAS_SPANS,
                                     SPK_PORT_BIAS_IDS,    SPK_PORT_TOP_IDS, SPK_PORT_TOP_VALUES,
                                     SPK_PORT_BIAS_VALUES, SPK_PORT_LOG_SUM};

typedef struct rank {
    const spk_network *network;
    spk_program program;
    void *ports[SPK_PORT_COUNT];
} rank;

struct spk_ranks {
    spk_arena arena;
    const spk_network *network;
    spk_group *group;
    rank members[SPK_MAX_RANKS];
};

static size_t count_own_ports(const spk_network *network) {
    return network->ports[SPK_PORT_TOP_IDS] ? SPK_COUNT(own_ports) : 2;
}

static spk_status create_rank(spk_ranks *ranks, uint32_t r, const spk_device_set *devices,
                              spk_weight_store *weight_store, spk_error *error) {
    rank *own = &ranks->members[r];
    own->network = &ranks->network->ranks[r];
    for (size_t i = 0; i < count_own_ports(own->network); i++) {
        const spk_tensor *tensor = &own->network->ports[own_ports[i]]->tensor;
        if (!(own->ports[own_ports[i]] =
                  spk_arena_allocate(&ranks->arena, spk_plain_bytes(tensor), 1))) {
            return spk_fail_memory(error, "a step's inputs and results");
        }
    }
    return spk_program_compile(&own->program, own->network, devices, weight_store, false, error);
}

spk_status spk_ranks_create(const spk_network *network, const spk_device_set *devices,
                            spk_weight_store *weight_store, spk_ranks **ranks, spk_error *error) {
    spk_ranks *made = *ranks = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "the ranks");
    }
    made->network = network;
    made->group = devices->group;
    for (uint32_t r = 0; r < network->rank_count; r++) {
        SPK_TRY(create_rank(made, r, devices, weight_store, error));
    }
    return SPK_OK;
}

void spk_ranks_destroy(spk_ranks *ranks) {
    if (ranks) {
        for (size_t r = 0; r < SPK_MAX_RANKS; r++) {
            spk_program_free(&ranks->members[r].program);
        }
        spk_arena_free(&ranks->arena);
        free(ranks);
    }
}

/* An id as a row of the rank's part of a table; -1 if it lies in another's. */
static int32_t own_row(const spk_weight *table, int32_t id) {
    uint32_t row = (uint32_t)id - spk_weight_first_row(table);
    return row < table->rows ? (int32_t)row : -1;
}

static void take_ids(rank *own, const spk_step *step) {
    const int32_t *ids = step->ranges[SPK_PORT_IDS].host;
    for (uint32_t t = 0; t < step->counts.token_count; t++) {
        int32_t row = own_row(own->network->embedding, ids[t]);
        ((int32_t *)own->ports[SPK_PORT_IDS])[t] = SPK_MAX(row, 0);
        ((float *)own->ports[SPK_PORT_OWNED])[t] = row < 0 ? -CERTAIN : CERTAIN;
    }
}

/* Gives the count of entries. */
static uint32_t take_biases(rank *own, const spk_step *step) {
    const int32_t *spans = step->ranges[SPK_PORT_BIAS_SPANS].host;
    const int32_t *ids = step->ranges[SPK_PORT_BIAS_IDS].host;
    const float *values = step->ranges[SPK_PORT_BIAS_VALUES].host;
    int32_t *own_spans = own->ports[SPK_PORT_BIAS_SPANS];
    int32_t count = 0;
    for (size_t at = 0; own_spans && at < 2 * (size_t)step->counts.output_count; at += 2) {
        int32_t first = count;
        for (int32_t i = spans[at]; i < spans[at] + spans[at + 1]; i++) {
            int32_t row = own_row(own->network->head, ids[i]);
            if (row >= 0) {
                ((int32_t *)own->ports[SPK_PORT_BIAS_IDS])[count] = row;
                ((float *)own->ports[SPK_PORT_BIAS_VALUES])[count++] = values[i];
            }
        }
        own_spans[at] = count > first ? first : 0;
        own_spans[at + 1] = count - first;
    }
    return (uint32_t)count;
}

static spk_submit prepare(rank *own, bool first, const spk_step *whole) {
    spk_step step = *whole;
    for (size_t i = 0; i < count_own_ports(own->network); i++) {
        const spk_tensor *tensor = &own->network->ports[own_ports[i]]->tensor;
        uint64_t row_bytes = spk_row_bytes(tensor->type, tensor->columns);
        step.ranges[own_ports[i]] = (spk_port_range){
            own->ports[own_ports[i]], 0, spk_live_rows(tensor, &step.counts) * row_bytes};
    }
    take_ids(own, whole);
    step.ranges[SPK_PORT_BIAS_IDS].length = take_biases(own, whole) * sizeof(int32_t);
    step.ranges[SPK_PORT_BIAS_VALUES].length = step.ranges[SPK_PORT_BIAS_IDS].length;
    if (!first) {
        step.ranges[SPK_PORT_HIDDEN_OUT].length = 0; /* every rank has the same */
    }
    return spk_segment_submit(spk_program_segment(&own->program, &step), &step);
}

static uint32_t candidates_of(const spk_network *network) {
    return network->ports[SPK_PORT_TOP_IDS]->tensor.columns;
}

/* Ranks hold ascending ids, so taking the earlier rank on a tie takes the lower id. */
static void merge_candidates(const spk_ranks *ranks, size_t output, int32_t *ids, float *values) {
    uint32_t taken[SPK_MAX_RANKS] = {0};
    for (uint32_t i = 0; i < candidates_of(ranks->network); i++) {
        uint32_t best = UINT32_MAX;
        for (uint32_t r = 0; r < ranks->network->rank_count; r++) {
            const rank *own = &ranks->members[r];
            if (taken[r] == candidates_of(own->network)) {
                continue;
            }
            size_t at = output * candidates_of(own->network) + taken[r];
            float value = ((const float *)own->ports[SPK_PORT_TOP_VALUES])[at];
            if (best == UINT32_MAX || value > values[i]) {
                best = r;
                values[i] = value;
                ids[i] = (int32_t)(((const uint32_t *)own->ports[SPK_PORT_TOP_IDS])[at] +
                                   spk_weight_first_row(own->network->head));
            }
        }
        taken[best % SPK_MAX_RANKS]++;
    }
}

static float merge_log_sums(const spk_ranks *ranks, size_t output) {
    double total = ((const float *)ranks->members[0].ports[SPK_PORT_LOG_SUM])[output];
    for (uint32_t r = 1; r < ranks->network->rank_count; r++) {
        double part = ((const float *)ranks->members[r].ports[SPK_PORT_LOG_SUM])[output];
        total = fmax(total, part) + log1p(exp(-fabs(total - part)));
    }
    return (float)total;
}

spk_program *spk_ranks_first(spk_ranks *ranks) {
    return &ranks->members[0].program;
}

uint32_t spk_ranks_slices(const spk_ranks *ranks) {
    return ranks->members[0].program.slice_count;
}

static spk_status run_plans(spk_ranks *ranks, const spk_step *step, spk_error *error) {
    spk_plan *plans[SPK_MAX_RANKS] = {0};
    spk_submit submits[SPK_MAX_RANKS] = {0};
    for (uint32_t r = 0; r < ranks->network->rank_count; r++) {
        plans[r] = spk_program_segment(&ranks->members[r].program, step)->plan;
        submits[r] = prepare(&ranks->members[r], r == 0, step);
    }
    SPK_TRY(spk_group_run(ranks->group, plans, submits, error));
    if (!ranks->network->ports[SPK_PORT_TOP_IDS] ||
        (step->sliced && step->slice + 1 < spk_ranks_slices(ranks))) {
        return SPK_OK;
    }
    size_t count = candidates_of(ranks->network);
    for (size_t output = 0; output < step->counts.output_count; output++) {
        merge_candidates(ranks, output,
                         (int32_t *)step->ranges[SPK_PORT_TOP_IDS].host + output * count,
                         (float *)step->ranges[SPK_PORT_TOP_VALUES].host + output * count);
        ((float *)step->ranges[SPK_PORT_LOG_SUM].host)[output] = merge_log_sums(ranks, output);
    }
    return SPK_OK;
}

spk_status spk_ranks_run(spk_ranks *ranks, const spk_step *step, spk_error *error) {
    if (!spk_step_needs_slices(step, spk_ranks_slices(ranks))) {
        return run_plans(ranks, step, error);
    }
    spk_step own = *step;
    own.sliced = true;
    own.track = SPK_OWN_TRACK;
    for (own.slice = 0; own.slice < spk_ranks_slices(ranks); own.slice++) {
        SPK_TRY(run_plans(ranks, &own, error));
    }
    return SPK_OK;
}

spk_status spk_ranks_logits(spk_ranks *ranks, uint32_t output, float *logits, spk_error *error) {
    for (uint32_t r = 0; r < ranks->network->rank_count; r++) {
        const spk_weight *head = ranks->members[r].network->head;
        uint64_t bytes = head->rows * sizeof *logits;
        spk_port_range range = {logits + spk_weight_first_row(head), output * bytes, bytes};
        SPK_TRY(spk_program_fetch(&ranks->members[r].program, SPK_PORT_LOGITS, range, error));
    }
    return SPK_OK;
}
