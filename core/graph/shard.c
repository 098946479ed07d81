/* Copies a network for one rank after another. Weights and caches are cut as they say, and what
 * follows from that is worked out node by node: a matmul with some of a matrix's rows gives some
 * of the columns, and one with some of its columns gives a partial sum. An all-reduce goes before
 * the first node that cannot work on a partial sum. */
#include "core/graph/shard.h"

#include "core/graph/divide.h"
#include "loader/base/array.h"
#include "support/fail.h"

/* A rank's part of a value of the whole network. */
typedef struct part {
    const spk_value *value;
    bool partial; /* the ranks' parts add up to the whole */
} part;

/* The first failure is kept in `failed`; after it, parts are the whole network's values. */
typedef struct cutter {
    const spk_network *whole;
    spk_network *own;
    spk_division **divisions;
    part *parts; /* by the index of the whole's value */
    spk_arena *arena;
    uint32_t rank;
    uint32_t layer;
    bool failed;
} cutter;

static const spk_value *add_value(cutter *state, const spk_value *value) {
    const spk_value *added = state->failed ? NULL : spk_network_add_value(state->own, value);
    state->failed = !added;
    return added ? added : state->whole->values[0];
}

static void add_node(cutter *state, const spk_node *node) {
    state->failed = state->failed || !spk_network_add_operation(state->own, node, state->layer);
}

/* The rank's elements along the sharded axis: a range in each section. */
static spk_ranges own_ranges(cutter *state, const spk_value *value, uint32_t *total) {
    const spk_sharding *sharding = &value->sharding;
    spk_range run = state->divisions[value->tensor.index]->runs[state->rank];
    uint32_t items = sharding->partition->items;
    if (sharding->by_group) {
        uint32_t group = sharding->partition->group;
        run = (spk_range){run.first / group, (run.count + group - 1) / group};
        items /= group;
    }
    uint32_t count = sharding->sections[0].count + sharding->sections[1].count;
    spk_range *ranges = spk_arena_allocate(state->arena, count, sizeof *ranges);
    state->failed |= !ranges;
    *total = 0;
    for (uint32_t i = 0, start = 0; ranges && i < count; i++) {
        uint32_t width = sharding->sections[i >= sharding->sections[0].count].width;
        ranges[i] = (spk_range){start + run.first * width, run.count * width};
        *total += run.count * width;
        start += items * width;
    }
    return (spk_ranges){ranges, ranges ? count : 0};
}

/* A value that no node makes: a port, a weight or a cache. */
static const spk_value *cut_source(cutter *state, const spk_value *whole) {
    spk_value value = *whole;
    if (whole->sharding.by_planes) {
        spk_range run = state->divisions[whole->tensor.index]->runs[state->rank];
        uint32_t each = whole->weight->planes / whole->sharding.partition->items;
        spk_weight own =
            spk_weight_planes(whole->weight, (spk_range){run.first * each, run.count * each});
        value.tensor.planes = own.planes;
        value.weight = spk_weight_set_add(&state->whole->model->weights, &own);
        state->failed |= !value.weight;
    } else if (whole->sharding.partition) {
        bool by_columns = whole->sharding.by_columns;
        spk_ranges ranges =
            own_ranges(state, whole, by_columns ? &value.tensor.columns : &value.tensor.rows);
        if (whole->weight) {
            spk_weight slice = by_columns
                                   ? spk_weight_slice(whole->weight, (spk_ranges){0}, ranges)
                                   : spk_weight_slice(whole->weight, ranges, (spk_ranges){0});
            value.weight = spk_weight_set_add(&state->whole->model->weights, &slice);
            state->failed |= !value.weight;
        }
    }
    if (whole->weight == state->whole->embedding) {
        state->own->embedding = value.weight;
    }
    if (whole->weight == state->whole->head) {
        state->own->head = value.weight;
    }
    return add_value(state, &value);
}

static part *part_of(cutter *state, const spk_tensor *tensor) {
    part *known = &state->parts[tensor->index];
    if (!known->value) {
        known->value = cut_source(state, spk_value_of(tensor));
    }
    return known;
}

static void take_view(cutter *state, const spk_tensor *tensor, spk_weight view) {
    spk_value value = *spk_value_of(tensor);
    value.tensor.planes = view.planes;
    value.tensor.rows = view.rows;
    value.tensor.columns = view.columns;
    value.weight = spk_weight_set_add(&state->whole->model->weights, &view);
    state->failed |= !value.weight;
    state->parts[tensor->index].value = add_value(state, &value);
}

/* Gives a matmul the rank's whole experts, with their scales and biases. */
static void take_experts(cutter *state, const spk_division *division, spk_node *node) {
    const spk_tensor *const *in = node->inputs;
    const spk_ranges own = {&division->runs[state->rank], 1};
    take_view(state, in[0], spk_weight_planes(spk_value_of(in[0])->weight, *own.items));
    if (in[3]) {
        take_view(state, in[3],
                  spk_weight_slice(spk_value_of(in[3])->weight, (spk_ranges){0}, own));
    }
    if (in[4]) {
        take_view(state, in[4],
                  spk_weight_slice(spk_value_of(in[4])->weight, own, (spk_ranges){0}));
    }
    node->parameters.expert_matmul.total = division->experts;
    node->parameters.expert_matmul.first = own.items->first;
}

/* Appends a node whose result is like x, which becomes that result. */
static void replace(cutter *state, spk_node node, part *x) {
    spk_tensor form = x->value->tensor;
    form.name = node.op == SPK_OP_ALL_REDUCE ? "the sum of the ranks" : form.name;
    x->value = add_value(state, &(spk_value){.tensor = form, .layer = state->layer});
    node.size = sizeof node;
    node.outputs[0] = &x->value->tensor;
    add_node(state, &node);
}

static void sum_ranks(cutter *state, part *x) {
    spk_node node = {.op = SPK_OP_ALL_REDUCE, .inputs = {&x->value->tensor}};
    /* Narrower sums, such as a norm's, cost little and matter more. */
    node.parameters.all_reduce.bf16 = state->whole->capacity.bf16_sums &&
                                      x->value->tensor.columns >= state->whole->model->shape.width;
    replace(state, node, x);
    x->partial = false;
}

/* One rank has each token's row of a table, and the others' sigmoid is zero. */
static void keep_owned_rows(cutter *state, part *x) {
    const spk_value *owned = state->own->ports[SPK_PORT_OWNED];
    if (!owned) {
        spk_tensor form = state->whole->ports[SPK_PORT_IDS]->tensor;
        form.type = SPK_TYPE_F32;
        form.name = "owned ids";
        owned = add_value(state, &(spk_value){.tensor = form, .port = SPK_PORT_OWNED});
    }
    spk_node node = {.op = SPK_OP_GATE, .inputs = {&owned->tensor, &x->value->tensor}};
    node.parameters.gate.activation = SPK_ACTIVATION_SIGMOID;
    replace(state, node, x);
}

static bool is_partial(const cutter *state, const spk_tensor *tensor) {
    return tensor && state->parts[tensor->index].partial;
}

/* Whether the node is linear in this input, so that partial sums may pass through it. */
static bool passes_sums(const cutter *state, const spk_node *node, size_t place) {
    switch (node->op) {
    case SPK_OP_EXPERT_SUM:
        return place == 0;
    case SPK_OP_GATE:
        return place == 1 && node->parameters.gate.limit == 0 && node->parameters.gate.offset == 0;
    case SPK_OP_MATMUL: /* as out of the experts' latent, after which the shared one is added */
        return place == 1 && !node->inputs[2] && spk_value_of(node->inputs[1])->users == 1 &&
               !spk_value_of(node->inputs[0])->sharding.partition;
    case SPK_OP_ADD:
        return is_partial(state, node->inputs[0]) && is_partial(state, node->inputs[1]);
    default:
        return false;
    }
}

static bool is_matmul(const spk_node *node) {
    return node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL;
}

/* The rank's share of so many columns of the node's result. */
static uint32_t own_share(const spk_node *whole, const spk_node *own, uint32_t columns) {
    if (whole->op == SPK_OP_MEAN_SQUARES) {
        return columns;
    }
    if (is_matmul(whole) && !spk_value_of(whole->inputs[0])->sharding.by_planes) {
        return columns / whole->inputs[0]->rows * own->inputs[0]->rows;
    }
    if (whole->op == SPK_OP_TOP_K) {
        return SPK_MIN(columns, own->inputs[0]->columns);
    }
    size_t place = whole->op == SPK_OP_GATE || is_matmul(whole);
    return (uint32_t)((uint64_t)columns * own->inputs[place]->columns /
                      whole->inputs[place]->columns);
}

/* How many ranks have each of a rank's keys: several where they share out one KV head's queries. */
static uint32_t copies_of_keys(const spk_node *whole, const spk_node *own) {
    return whole->inputs[0]->columns / whole->inputs[1]->columns /
           (own->inputs[0]->columns / own->inputs[1]->columns);
}

static void cut_node(cutter *state, const spk_node *whole) {
    spk_node node = *whole;
    const spk_sharding *first = &spk_value_of(whole->inputs[0])->sharding;
    bool partial = is_matmul(whole) && first->by_columns;
    size_t bias = whole->op == SPK_OP_MATMUL ? 2 : 4;
    const spk_division *division = state->divisions[whole->inputs[0]->index];
    if (division && division->by_experts) {
        take_experts(state, division, &node);
    } else if (partial && state->rank > 0) {
        node.inputs[bias] = NULL; /* the ranks' results are summed, so only the first adds it */
    }
    for (size_t i = 0; i < SPK_MAX_INPUTS; i++) {
        part *input = node.inputs[i] ? part_of(state, node.inputs[i]) : NULL;
        if (input && input->partial && !passes_sums(state, whole, i)) {
            sum_ranks(state, input);
        }
        partial |= input && input->partial;
        node.inputs[i] = input ? &input->value->tensor : NULL;
    }
    if (state->failed) {
        return;
    }
    if (whole->op == SPK_OP_MEAN_SQUARES) {
        partial = true;
        node.parameters.mean_squares.scales[1] /= (float)copies_of_keys(whole, &node);
    }
    if (whole->op == SPK_OP_DELTA_RULE) {
        node.parameters.delta_rule.key_heads =
            own_share(whole, &node, whole->parameters.delta_rule.key_heads);
    }
    for (size_t i = 0; i < SPK_MAX_OUTPUTS && whole->outputs[i]; i++) {
        spk_value result = *spk_value_of(whole->outputs[i]);
        result.tensor.columns = whole->op == SPK_OP_NORM_BY
                                    ? node.inputs[i]->columns
                                    : own_share(whole, &node, result.tensor.columns);
        part *made = &state->parts[whole->outputs[i]->index];
        *made = (part){add_value(state, &result), partial};
        node.outputs[i] = &made->value->tensor;
    }
    add_node(state, &node);
    if (whole->op == SPK_OP_EMBED && first->partition) {
        part *rows = &state->parts[whole->outputs[0]->index];
        keep_owned_rows(state, rows);
        sum_ranks(state, rows);
    }
}

static spk_status cut_ranks(spk_network *network, const double *shares, uint32_t count,
                            bool whole_experts, spk_arena *arena, spk_error *error) {
    spk_division **divisions = spk_arena_allocate(arena, network->value_count, sizeof(void *));
    network->ranks = spk_arena_allocate(&network->arena, count, sizeof *network->ranks);
    if (!divisions || !network->ranks) {
        return spk_fail_memory(error, "the model's shards");
    }
    network->rank_count = count;
    SPK_TRY(spk_divide(network, shares, count, whole_experts, arena, divisions, error));
    for (uint32_t r = 0; r < count; r++) {
        network->ranks[r] =
            (spk_network){.model = network->model, .capacity = network->capacity, .is_rank = true};
        cutter state = {network, &network->ranks[r], divisions, .arena = arena, .rank = r};
        state.parts = spk_arena_allocate(arena, network->value_count, sizeof *state.parts);
        state.failed = !state.parts;
        for (size_t i = 0; !state.failed && i < network->operation_count; i++) {
            state.layer = network->operations[i].layer;
            cut_node(&state, &network->operations[i].node);
        }
        if (state.failed) {
            return spk_fail_memory(error, "the model's shards");
        }
    }
    return SPK_OK;
}

spk_status spk_network_shard(spk_network *network, const double *shares, uint32_t count,
                             bool whole_experts, spk_error *error) {
    spk_arena arena = {0};
    spk_status status = cut_ranks(network, shares, count, whole_experts, &arena, error);
    spk_arena_free(&arena);
    return status;
}

uint32_t spk_network_widest_sum(const spk_network *network) {
    uint32_t widest = 0;
    for (size_t i = 0; network->ranks && i < network->ranks->operation_count; i++) {
        const spk_node *node = &network->ranks->operations[i].node;
        widest = SPK_MAX(widest, node->op == SPK_OP_ALL_REDUCE ? node->outputs[0]->columns : 0);
    }
    return widest;
}
