/* Finds the unit in which each partition can be cut, and shares the units out. */
#include "core/graph/divide.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <math.h>

#define LEAST_UNIT 32U /* the block in which activations are quantized */
#define WIDE_UNIT 128U /* kinder to kernels' tiles, where there are plenty */
#define VOCABULARY_UNIT 64U

static const char *const kind_names[SPK_PARTITION_KINDS] = {"KV heads", "recurrent key heads",
                                                            "feed-forward columns",
                                                            "expert columns", "vocabulary tokens"};

typedef struct dealer {
    uint32_t count;
    double shares[SPK_MAX_RANKS];                    /* they add up to 1 */
    double owed[SPK_PARTITION_KINDS][SPK_MAX_RANKS]; /* spare units, in an account for each kind */
} dealer;

static uint32_t least_multiple(uint32_t step, uint32_t width, uint32_t block) {
    uint32_t multiple = step;
    while ((uint64_t)multiple * width % block != 0) {
        multiple += step;
    }
    return multiple;
}

static uint32_t first_unit(const spk_partition *partition, uint32_t ranks) {
    switch (partition->kind) {
    case SPK_PARTITION_VOCABULARY:
        return VOCABULARY_UNIT;
    case SPK_PARTITION_COLUMNS:
    case SPK_PARTITION_EXPERT_COLUMNS:
        return partition->items >= 16 * WIDE_UNIT * ranks ? WIDE_UNIT : LEAST_UNIT;
    default:
        return 1;
    }
}

static void respect_blocks(spk_division *division, const spk_value *value) {
    const spk_sharding *sharding = &value->sharding;
    if (!sharding->by_columns) {
        return;
    }
    uint32_t items = sharding->partition->items;
    division->unit = least_multiple(division->unit, sharding->sections[0].width,
                                    spk_format_of(value->tensor.type)->block_elements);
    /* A section that ends inside a block cannot be cut at all. */
    if (sharding->sections[0].count > 1 && items % division->unit != 0) {
        division->unit = items;
    }
}

/* With fewer groups than ranks, several ranks take equal parts of one group, and each keeps a copy
 * of what its items share. */
static bool split_groups(spk_division *division, uint32_t ranks) {
    const spk_partition *partition = division->partition;
    uint32_t each = partition->items / ranks;
    if (partition->items % ranks != 0 || partition->group % each != 0 ||
        each % division->unit != 0) {
        return false;
    }
    for (uint32_t r = 0; r < ranks; r++) {
        division->runs[r] = (spk_range){r * each, each};
    }
    return true;
}

/* The greatest of n normal deviates is near 0.18 + 0.6 log(n), for n from 2 to 8. */
double spk_most_choices(double choices, double ranks) {
    double mean = choices / ranks;
    return mean + (0.18 + 0.6 * log(ranks)) * sqrt(mean);
}

/* The ranks wait for the busiest, so this compares its work for one token. */
static bool prefers_whole_experts(const spk_division *division, uint32_t ranks) {
    double items = division->partition->items;
    double units = ceil(items / division->unit);
    double share = ceil(units / ranks) * division->unit / items;
    return division->experts >= ranks &&
           (units < ranks || spk_most_choices(division->used, ranks) < share * division->used);
}

/* Every rank gets a unit, and the rest go one at a time to whoever is owed most. */
static spk_status deal(dealer *state, spk_division *division, spk_error *error) {
    const spk_partition *partition = division->partition;
    division->by_experts = prefers_whole_experts(division, state->count);
    uint32_t items = division->by_experts ? division->experts : partition->items;
    uint32_t unit = division->by_experts ? 1 : least_multiple(partition->group, 1, division->unit);
    uint32_t units = (items + unit - 1) / unit;
    if (units < state->count) {
        return split_groups(division, state->count)
                   ? SPK_OK
                   : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "the model's %u %s divide into only %u parts of whole quantization "
                              "blocks, too few for %u devices",
                              partition->items / partition->group, kind_names[partition->kind],
                              units, state->count);
    }
    double *owed = state->owed[partition->kind];
    uint32_t given[SPK_MAX_RANKS] = {0};
    for (uint32_t r = 0; r < state->count; r++) {
        /* Tables of one size must be divided alike, in any network. */
        owed[r] = partition->kind == SPK_PARTITION_VOCABULARY ? 0 : owed[r];
        owed[r] += units * state->shares[r] - 1;
        given[r] = 1;
    }
    for (uint32_t left = units - state->count; left > 0; left--) {
        uint32_t most = 0;
        for (uint32_t r = 1; r < state->count; r++) {
            most = owed[r] > owed[most] ? r : most;
        }
        owed[most]--;
        given[most]++;
    }
    for (uint32_t r = 0, first = 0; r < state->count; first += given[r++] * unit) {
        division->runs[r] = (spk_range){first, SPK_MIN(given[r] * unit, items - first)};
    }
    return SPK_OK;
}

spk_status spk_divide(const spk_network *network, const double *shares, uint32_t count,
                      bool whole_experts, spk_arena *arena, spk_division **divisions,
                      spk_error *error) {
    spk_division *all = spk_arena_allocate(arena, network->partition_count, sizeof *all);
    if (!all) {
        return spk_fail_memory(error, "the model's shards");
    }
    for (size_t i = 0; i < network->value_count; i++) {
        const spk_partition *partition = network->values[i]->sharding.partition;
        spk_division *division = divisions[i] = partition ? &all[partition->index] : NULL;
        if (division && !division->partition) {
            *division =
                (spk_division){.partition = partition, .unit = first_unit(partition, count)};
        }
        if (division) {
            respect_blocks(division, network->values[i]);
        }
    }
    for (size_t i = 0; whole_experts && i < network->operation_count; i++) {
        const spk_node *node = &network->operations[i].node;
        spk_division *division = divisions[node->inputs[0]->index];
        if (division && division->partition->kind == SPK_PARTITION_EXPERT_COLUMNS) {
            division->experts = node->inputs[0]->planes;
            division->used = node->inputs[2]->columns;
        }
    }
    dealer state = {.count = count};
    double sum = 0;
    for (uint32_t r = 0; r < count; r++) {
        sum += shares[r];
    }
    for (uint32_t r = 0; r < count; r++) {
        state.shares[r] = shares[r] / sum;
    }
    for (size_t i = 0; i < network->partition_count; i++) {
        SPK_TRY(deal(&state, &all[i], error));
    }
    return SPK_OK;
}
