/* Cases for the ops that work on each row alone, without a matrix. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

#include <math.h>

static const spk_tolerance exact = {0, 0, 0};
static const spk_tolerance rounding = {1e-4F, 0, 0};

/* Sets the traffic, and gives a width: tiny, odd, whole vectors, then a real model's. */
static uint32_t begin(spk_trial *trial) {
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant == 6));
    switch (trial->variant % 4) {
    case 0:
        return spk_trial_between(trial, 1, 7);
    case 1:
        return spk_trial_between(trial, 8, 400) * 2 + 1;
    case 2:
        return 64 * spk_trial_between(trial, 1, 9);
    default:
        return SPK_PICK(trial, 2048, 4096, 5120);
    }
}

static uint32_t any_extent(const spk_trial *trial) {
    const uint32_t extents[] = {SPK_EXTENT_TOKENS, SPK_EXTENT_OUTPUTS, SPK_EXTENT_TOKENS,
                                SPK_EXTENT_TOKENS, SPK_EXTENT_FIXED,   SPK_EXTENT_SEQUENCES,
                                SPK_EXTENT_TOKENS};
    return extents[trial->variant % SPK_COUNT(extents)];
}

static spk_operand *add_rows(spk_trial *trial, uint32_t columns) {
    return spk_trial_floats(trial, any_extent(trial), columns, SPK_FEED_NORMAL, 1);
}

void spk_case_rms_norm(spk_trial *trial) {
    uint32_t run = begin(trial);
    uint32_t runs = run < 2048 ? spk_trial_between(trial, 1, 5) : 1;
    /* Epsilon counts at the least of these sizes, and F16 squares overflow at the greatest. */
    const float sizes[] = {1, 0.003F, 3000};
    float size = sizes[trial->variant % 3];
    spk_trial_describe(trial, "%u runs of %u, of size %g", runs, run, (double)size);
    const spk_operand *x =
        spk_trial_floats(trial, any_extent(trial), runs * run, SPK_FEED_ACTIVATIONS, size);
    spk_trial_check(spk_add_rms_norm(trial, x, run), rounding);
}

void spk_case_layer_norm(spk_trial *trial) {
    /* With a width of two or three, rounding alone may decide what is left after the mean. */
    uint32_t columns = begin(trial) + (trial->variant % 4 ? 0 : 4);
    const float sizes[] = {1, 0.003F, 3000};
    float size = sizes[trial->variant % 3];
    spk_trial_describe(trial, "%u columns, of size %g", columns, (double)size);
    const spk_operand *x =
        spk_trial_floats(trial, any_extent(trial), columns, SPK_FEED_ACTIVATIONS, size);
    const spk_operand *weight = spk_trial_constant(trial, columns, 1, 0.25F);
    const spk_operand *bias = spk_trial_constant(trial, columns, 0, 0.5F);
    spk_operand *y = SPK_NODE(trial, SPK_OP_LAYER_NORM, x, columns, x, weight, bias);
    spk_trial_parameters(trial)->layer_norm.epsilon = 1e-5F;
    spk_trial_check(y, rounding);
}

/* The tolerance tells the error function from the GELU of a gate, which takes tanh. */
void spk_case_gelu(spk_trial *trial) {
    uint32_t columns = begin(trial);
    spk_trial_describe(trial, "%u columns", columns);
    const spk_operand *x = spk_trial_floats(
        trial, any_extent(trial), columns, trial->variant % 2 ? SPK_FEED_NORMAL : SPK_FEED_WIDE, 2);
    spk_trial_check(SPK_NODE(trial, SPK_OP_GELU, x, columns, x), (spk_tolerance){2e-5F, 1, 1});
}

void spk_case_gate(spk_trial *trial) {
    uint32_t columns = begin(trial);
    uint32_t activation = trial->variant % 2;
    uint32_t gate_columns = trial->variant % 5 < 3 ? columns : 1;
    spk_trial_describe(trial, "%s of %u columns, on %u", activation ? "sigmoid" : "silu",
                       gate_columns, columns);
    const spk_operand *gate =
        spk_trial_floats(trial, any_extent(trial), gate_columns, SPK_FEED_WIDE, 3);
    spk_trial_check(spk_add_gate(trial, gate, add_rows(trial, columns), activation),
                    (spk_tolerance){1e-3F, 1, 1});
}

void spk_case_general_gate(spk_trial *trial) {
    static const struct {
        const char *name;
        uint32_t activation;
        float limit;
        float offset;
    } kinds[] = {{"gelu", SPK_ACTIVATION_GELU, 0, 0},
                 {"gelu", SPK_ACTIVATION_GELU, 0, 0},
                 {"quick gelu", SPK_ACTIVATION_QUICK_GELU, 7, 1},
                 {"quick gelu", SPK_ACTIVATION_QUICK_GELU, 0, 0},
                 {"silu", SPK_ACTIVATION_SILU, 2.5F, 0},
                 {"sigmoid", SPK_ACTIVATION_SIGMOID, 0, -0.5F},
                 {"gelu", SPK_ACTIVATION_GELU, 3, 2}};
    uint32_t columns = begin(trial);
    size_t kind = trial->variant % SPK_COUNT(kinds);
    uint32_t gate_columns = trial->variant % 6 == 5 ? 1 : columns;
    spk_trial_describe(trial, "%s of %u columns, on %u, limit %g, offset %g", kinds[kind].name,
                       gate_columns, columns, (double)kinds[kind].limit,
                       (double)kinds[kind].offset);
    const spk_operand *gate =
        spk_trial_floats(trial, any_extent(trial), gate_columns, SPK_FEED_WIDE, 3);
    const spk_operand *x = spk_trial_floats(trial, any_extent(trial), columns, SPK_FEED_NORMAL,
                                            fmaxf(kinds[kind].limit / 2, 1));
    spk_trial_check(spk_add_gate(trial, gate, x, kinds[kind].activation),
                    (spk_tolerance){1e-3F, 1, 1});
    spk_trial_parameters(trial)->gate.limit = kinds[kind].limit;
    spk_trial_parameters(trial)->gate.offset = kinds[kind].offset;
}

void spk_case_scale(spk_trial *trial) {
    uint32_t columns = begin(trial);
    /* With the third, a careless tanh overflows. With the fourth, it loses its digits near 0. */
    const float kinds[][2] = {{53.066F, 0}, {1, 30}, {-40, 5}, {0.01F, 30}, {0.3F, 0}};
    const float *kind = kinds[trial->variant % SPK_COUNT(kinds)];
    spk_trial_describe(trial, "%u columns, factor %g, cap %g", columns, (double)kind[0],
                       (double)kind[1]);
    const spk_operand *x = spk_trial_floats(trial, any_extent(trial), columns, SPK_FEED_WIDE, 10);
    spk_trial_check(spk_add_scale(trial, x, kind[0], kind[1]),
                    kind[1] > 0 ? (spk_tolerance){1e-4F, 1, 1} : exact);
}

void spk_case_select_columns(spk_trial *trial) {
    uint32_t count = begin(trial);
    uint32_t first =
        trial->variant % 2 ? spk_trial_between(trial, 1, 99) : count * (trial->variant % 3);
    uint32_t columns =
        first + count + (trial->variant % 3 == 1 ? 0 : spk_trial_between(trial, 1, 64));
    spk_trial_describe(trial, "%u columns from %u on, of %u", count, first, columns);
    spk_trial_check(spk_add_select_columns(trial, add_rows(trial, columns), first, count), exact);
}

void spk_case_add(spk_trial *trial) {
    uint32_t columns = begin(trial);
    spk_trial_describe(trial, "%u columns", columns);
    const spk_operand *a = add_rows(trial, columns);
    spk_trial_check(spk_add_sum(trial, a, trial->variant == 2 ? a : add_rows(trial, columns)),
                    exact);
}

void spk_case_select_rows(spk_trial *trial) {
    uint32_t columns = begin(trial);
    bool fixed = trial->variant % 3 == 2;
    spk_trial_describe(trial, "%u columns, from %s", columns, fixed ? "fixed rows" : "the tokens");
    const spk_operand *x = spk_trial_floats(trial, fixed ? SPK_EXTENT_FIXED : SPK_EXTENT_TOKENS,
                                            columns, SPK_FEED_NORMAL, 1);
    const spk_operand *rows =
        fixed ? spk_trial_integers(trial, SPK_EXTENT_TOKENS, 1, SPK_FEED_INDICES, x->tensor.rows)
              : spk_trial_shared(trial, SPK_FEED_OUTPUT_ROWS);
    spk_trial_check(SPK_NODE(trial, SPK_OP_SELECT_ROWS, rows, columns, x, rows), exact);
}

void spk_case_concat(spk_trial *trial) {
    uint32_t left = begin(trial);
    uint32_t right = trial->variant % 2 ? spk_trial_between(trial, 1, 99) : left;
    spk_trial_describe(trial, "%u and %u columns", left, right);
    const spk_operand *a = add_rows(trial, left);
    const spk_operand *b = add_rows(trial, right);
    spk_trial_check(SPK_NODE(trial, SPK_OP_CONCAT, a, left + right, a, b), exact);
}

void spk_case_top_k(spk_trial *trial) {
    const uint32_t widths[] = {3, 64, 1001, 49152, 65, 151936, 248320, 8193};
    uint32_t width = widths[trial->variant % SPK_COUNT(widths)];
    spk_traffic_shape traffic = spk_plain_traffic(trial, trial->variant == 7);
    traffic.outputs = width > 10000 ? 6 : 0;
    spk_trial_traffic(trial, traffic);
    uint32_t most = SPK_MIN(width, (uint32_t)SPK_MAX_CANDIDATES);
    uint32_t count = trial->variant % 2 ? most : spk_trial_between(trial, 1, most);
    bool biased = trial->variant % 3 != 1;
    spk_trial_describe(trial, "%u of %u%s", count, width, biased ? ", biased" : "");
    spk_add_top_k(trial, spk_trial_floats(trial, SPK_EXTENT_OUTPUTS, width, SPK_FEED_LOGITS, 3),
                  count, biased, 0);
    trial->samples = true;
}

void spk_case_route(spk_trial *trial) {
    const uint32_t shapes[][2] = {{1, 1}, {8, 2},  {128, 8}, {256, 8}, {512, 10},
                                  {5, 5}, {61, 3}, {33, 16}, {100, 70}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    begin(trial);
    bool normalize = trial->variant % 2 == 0;
    spk_trial_describe(trial, "%u of %u%s", shape[1], shape[0], normalize ? ", normalized" : "");
    spk_operand *logits = spk_trial_floats(trial, any_extent(trial), shape[0], SPK_FEED_GRID, 2);
    logits->mean = trial->variant / 2 % 2 ? 100 : -100;
    spk_operand *experts = spk_add_route(trial, logits, shape[1], normalize);
    spk_trial_check(experts, exact);
    spk_trial_check(experts + 1, rounding);
}

/* Plugins round scores differently, so biases are spread widely, and near ties are rare. Without a
 * bias, the grid has exact ties. */
void spk_case_scored_route(spk_trial *trial) {
    static const struct {
        uint32_t count, used, groups, groups_used;
    } shapes[] = {{8, 2, 0, 0},    {256, 6, 0, 0}, {24, 5, 4, 2},  {100, 70, 0, 0},
                  {512, 22, 0, 0}, {288, 8, 8, 3}, {64, 6, 32, 3}, {600, 9, 3, 1}};
    uint32_t variant = trial->variant;
    __typeof__(&shapes[0]) shape = &shapes[variant % SPK_COUNT(shapes)];
    begin(trial);
    bool sigmoid = (variant + variant / SPK_COUNT(shapes)) % 2 == 0;
    bool biased = shape->used < 64;
    spk_trial_describe(trial, "%u of %u by %s, in %u of %u groups%s", shape->used, shape->count,
                       sigmoid ? "sigmoid" : "softplus", shape->groups_used, shape->groups,
                       biased ? ", biased" : "");
    spk_operand *logits =
        spk_trial_floats(trial, any_extent(trial), shape->count, SPK_FEED_GRID, 2);
    const spk_operand *bias = biased ? spk_trial_constant(trial, shape->count, -3, 1) : NULL;
    spk_operand *experts = spk_add_route(trial, logits, shape->used, variant % 3 != 2);
    trial->nodes[trial->node_count - 1].inputs[1] = bias ? &bias->tensor : NULL;
    spk_parameters *parameters = spk_trial_parameters(trial);
    parameters->route.scoring = sigmoid ? SPK_SCORING_SIGMOID : SPK_SCORING_SQRT_SOFTPLUS;
    parameters->route.scale = variant % 4 == 3 ? 0 : 2.5F;
    parameters->route.groups = shape->groups;
    parameters->route.groups_used = shape->groups_used;
    spk_trial_check(experts, exact);
    spk_trial_check(experts + 1, rounding);
}

void spk_case_expert_sum(spk_trial *trial) {
    uint32_t columns = begin(trial);
    uint32_t used = spk_trial_between(trial, 1, 10);
    spk_trial_describe(trial, "%u runs of %u", used, columns);
    const spk_operand *x = add_rows(trial, used * columns);
    const spk_operand *weights = add_rows(trial, used);
    spk_trial_check(SPK_NODE(trial, SPK_OP_EXPERT_SUM, x, columns, x, weights),
                    (spk_tolerance){1e-5F, 1, 0});
}

void spk_case_all_reduce(spk_trial *trial) {
    uint32_t columns = begin(trial);
    spk_trial_describe(trial, "%u columns", columns);
    const spk_operand *x = add_rows(trial, columns);
    spk_trial_check(SPK_NODE(trial, SPK_OP_ALL_REDUCE, x, columns, x), exact);
}

void spk_case_bf16_sums(spk_trial *trial) {
    spk_case_all_reduce(trial);
    spk_trial_parameters(trial)->all_reduce.bf16 = 1;
}

void spk_case_lost_rank(spk_trial *trial) {
    spk_case_all_reduce(trial);
    trial->loses_rank = true;
}
