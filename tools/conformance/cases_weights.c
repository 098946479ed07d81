/* Cases for the ops that read a weight, in each format. */
#include "tools/conformance/cases.h"

#include "loader/base/array.h"
#include "tools/conformance/nodes.h"

spk_traffic_shape spk_plain_traffic(spk_trial *trial, bool large) {
    spk_traffic_shape shape = {.sequences = 2, .generation_steps = trial->thorough ? 6 : 4};
    shape.tokens = large ? spk_trial_between(trial, 256, 300) : spk_trial_between(trial, 17, 70);
    shape.generation_tokens = large ? SPK_PICK(trial, 70, 256) : spk_trial_between(trial, 9, 20);
    return shape;
}

static void check_matmul(spk_operand *y, uint32_t type) {
    /* Rounding to 8 bits leaves errors of 0.7% of a result's size, and up to twice that in a type
     * with offsets. BF16 leaves 0.1%, and 10 bits of mantissa 0.03%. */
    float share = type == SPK_TYPE_F16 || type == SPK_TYPE_BF16 ? 0.012F : 0.07F;
    spk_trial_check(y, (spk_tolerance){type == SPK_TYPE_F32 ? 0.004F : share, 1, 0});
    y->drift = 0.006F; /* rounding has no bias, and this is less than 128 taken for 127 */
}

/* Whole blocks, with about `least` to `most` elements. */
static uint32_t any_columns(spk_trial *trial, uint32_t least, uint32_t most) {
    uint32_t block = trial->format->block_elements;
    return block * spk_trial_between(trial, (least + block - 1) / block, SPK_MAX(most / block, 1U));
}

void spk_case_embed(spk_trial *trial) {
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant == 2));
    uint32_t rows = spk_trial_between(trial, 1, 300);
    uint32_t columns = any_columns(trial, 1, trial->variant == 0 ? 800 : 5120);
    spk_trial_describe(trial, "table %u x %u", rows, columns);
    uint32_t type = trial->format->type;
    const spk_operand *table = spk_trial_matrix(trial, type, rows, columns, 1);
    const spk_operand *ids =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, 1, SPK_FEED_INDICES, rows);
    /* A packed table may keep the product of two scales in F16. */
    spk_trial_check(SPK_NODE(trial, SPK_OP_EMBED, ids, columns, table, ids),
                    (spk_tolerance){0.003F, 0, 0});
}

typedef struct matmul_shape {
    uint32_t rows;
    uint32_t columns;
    bool many_tokens;
} matmul_shape;

static matmul_shape choose_matmul(spk_trial *trial) {
    matmul_shape shape = {0};
    switch (trial->variant) {
    case 0: /* smaller than any tile */
        shape.rows = spk_trial_between(trial, 1, 15);
        shape.columns = any_columns(trial, 1, 256);
        return shape;
    case 1: /* odd every way */
    case 3:
        shape.rows = spk_trial_between(trial, 32, 100) * 2 + 1;
        shape.columns = any_columns(trial, 200, trial->variant == 1 ? 800 : 2000);
        shape.many_tokens = trial->variant == 3;
        return shape;
    case 2: /* whole tiles */
        return (matmul_shape){128, 512, false};
    case 4: /* long rows, which kernels split */
        return (matmul_shape){192, SPK_PICK(trial, 12288, 17408), false};
    case 5: /* a head */
        return (matmul_shape){spk_trial_between(trial, 9000, 10000), 256, false};
    default:
        return (matmul_shape){512, 2048, true};
    }
}

void spk_case_matmul(spk_trial *trial) {
    matmul_shape shape = choose_matmul(trial);
    spk_trial_traffic(trial, spk_plain_traffic(trial, shape.many_tokens));
    uint32_t extras = trial->variant == 2 ? 0 : spk_trial_between(trial, 0, 3);
    spk_trial_describe(trial, "weight %u x %u%s%s", shape.rows, shape.columns,
                       extras & SPK_WITH_BIAS ? ", bias" : "",
                       extras & SPK_WITH_SCALE ? ", scale" : "");
    uint32_t type = trial->format->type;
    uint32_t extent = trial->variant == 5 ? SPK_EXTENT_OUTPUTS : SPK_EXTENT_TOKENS;
    const spk_operand *x = spk_trial_floats(trial, extent, shape.columns, SPK_FEED_ACTIVATIONS, 1);
    check_matmul(spk_add_matmul(trial, type, x, shape.rows, extras), type);
}

/* Few rows that are very long, which a GPU shares out among its multiprocessors. */
void spk_case_flat_matmul(spk_trial *trial) {
    const uint32_t shapes[][3] = {
        {SPK_TYPE_Q8_0, 9, 8288}, {SPK_TYPE_Q6_K, 324, 10240}, {SPK_TYPE_F32, 100, 16384}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_traffic_shape traffic = spk_plain_traffic(trial, trial->variant == 1);
    traffic.generation_tokens = trial->variant == 1 ? 256 : traffic.generation_tokens;
    spk_trial_traffic(trial, traffic);
    spk_trial_describe(trial, "weight %u x %u", shape[1], shape[2]);
    const spk_operand *x =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, shape[2], SPK_FEED_ACTIVATIONS, 1);
    check_matmul(spk_add_matmul(trial, shape[0], x, shape[1], SPK_WITH_BIAS), shape[0]);
}

/* A gated unit whose tiles divide badly among a GPU's multiprocessors: four, and then 132. */
void spk_case_uneven_matmuls(spk_trial *trial) {
    const uint32_t shapes[][2] = {{576, 40}, {192, 192}, {640, 128}, {17408, 64}, {12288, 256}};
    const uint32_t *shape = shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, (spk_traffic_shape){.tokens = shape[1],
                                                 .generation_tokens = shape[1],
                                                 .sequences = 2,
                                                 .chunks = 1,
                                                 .generation_steps = 2});
    spk_trial_describe(trial, "weights %u x 2048", shape[0]);
    const spk_operand *x = spk_trial_floats(trial, SPK_EXTENT_TOKENS, 2048, SPK_FEED_NORMAL, 1);
    const spk_operand *gate = spk_add_matmul(trial, SPK_TYPE_Q8_0, x, shape[0], 0);
    const spk_operand *up = spk_add_matmul(trial, SPK_TYPE_Q8_0, x, shape[0], 0);
    const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_SILU);
    spk_trial_check(spk_add_matmul(trial, SPK_TYPE_F16, gated, 64, 0),
                    spk_layer_tolerance(SPK_TYPE_Q8_0));
}

/* A long prompt through matrices that a GPU may round to bytes: one of an odd size, and in variant
 * 1 a gated unit, with a residual. */
void spk_case_long_matmuls(spk_trial *trial) {
    spk_trial_traffic(trial, (spk_traffic_shape){.tokens = spk_trial_between(trial, 260, 400),
                                                 .generation_tokens = 2,
                                                 .sequences = 1,
                                                 .generation_steps = 1});
    uint32_t type = trial->format->type;
    uint32_t columns = any_columns(trial, 512, trial->variant ? 2400 : 800);
    uint32_t rows = trial->variant ? 768 : spk_trial_between(trial, 256, 300) * 2 + 1;
    spk_trial_describe(trial, "weight %u x %u", rows, columns);
    const spk_operand *x =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, columns,
                         trial->variant ? SPK_FEED_NORMAL : SPK_FEED_ACTIVATIONS, 1);
    if (trial->variant == 0) {
        check_matmul(spk_add_matmul(trial, type, x, rows, SPK_WITH_BIAS | SPK_WITH_SCALE), type);
        return;
    }
    const spk_operand *gate = spk_add_matmul(trial, type, x, rows, 0);
    const spk_operand *up = spk_add_matmul(trial, type, x, rows, 0);
    const spk_operand *gated = spk_add_gate(trial, gate, up, SPK_ACTIVATION_SILU);
    spk_trial_check(spk_add_sum(trial, x, spk_add_matmul(trial, type, gated, columns, 0)),
                    spk_layer_tolerance(type));
}

static void add_experts(spk_trial *trial, uint32_t bias) {
    uint32_t variant = trial->variant;
    spk_trial_traffic(trial, spk_plain_traffic(trial, variant == 2));
    bool many = variant == 3;
    uint32_t planes = many ? SPK_PICK(trial, 128, 256) : spk_trial_between(trial, 2, 9);
    uint32_t used = many ? 8 : spk_trial_between(trial, 1, SPK_MIN(planes, 3U));
    uint32_t rows =
        variant == 0 ? spk_trial_between(trial, 1, 40) * 2 + 1 : 64 * SPK_MIN(variant, 2U);
    uint32_t columns = variant == 0 ? any_columns(trial, 1, 600) : 256 * SPK_MIN(variant, 3U);
    if (bias && variant > 0 && 64 % trial->format->block_elements == 0) {
        rows = variant == 1 ? 2880 : 192; /* gpt-oss's width, which is no multiple of 128 */
        columns = variant == 2 ? 2880 : 192;
    }
    bool per_expert = spk_dice_one_in(&trial->dice, 2);
    uint32_t extras = spk_trial_between(trial, 0, 1) * SPK_WITH_SCALE | bias;
    spk_trial_describe(trial, "%u of %u experts of %u x %u, %s%s%s", used, planes, rows, columns,
                       per_expert ? "a run of x for each" : "one x",
                       extras & SPK_WITH_SCALE ? ", scales" : "", bias ? ", biases" : "");
    uint32_t type = trial->format->type;
    const spk_operand *x = spk_trial_tokens(trial, per_expert ? used * columns : columns, 1);
    const spk_operand *experts =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, used, SPK_FEED_DISTINCT, planes);
    check_matmul(spk_add_expert_matmul(trial, type, x, experts, planes, rows, columns, extras),
                 type);
}

void spk_case_expert_matmul(spk_trial *trial) {
    add_experts(trial, 0);
}

void spk_case_biased_experts(spk_trial *trial) {
    add_experts(trial, SPK_WITH_BIAS);
}

/* Rounding to four bits moves these inputs no further than rounding to eight moves any others. */
void spk_case_fp4_inputs(spk_trial *trial) {
    spk_trial_traffic(trial, spk_plain_traffic(trial, true));
    uint32_t rows = spk_trial_between(trial, 8, 40) * 2 + 1;
    uint32_t columns = 64 * (trial->variant + 3);
    uint32_t runs = trial->variant % 4 == 3 ? 2 : 1;
    bool has_experts = trial->variant % 2;
    spk_trial_describe(trial, "%s %u x %u", has_experts ? "experts of" : "weight", rows, columns);
    const spk_operand *x =
        spk_trial_floats(trial, SPK_EXTENT_TOKENS, runs * columns, SPK_FEED_NEAR_FP4, 1);
    spk_operand *y = NULL;
    if (has_experts) {
        const spk_operand *experts =
            spk_trial_integers(trial, SPK_EXTENT_TOKENS, 2, SPK_FEED_DISTINCT, 3);
        y = spk_add_expert_matmul(trial, SPK_TYPE_NVFP4, x, experts, 3, rows, columns,
                                  SPK_WITH_SCALE);
        spk_trial_parameters(trial)->expert_matmul.fp4_inputs = 1;
    } else {
        y = spk_add_matmul(trial, SPK_TYPE_NVFP4, x, rows, SPK_WITH_SCALE);
        spk_trial_parameters(trial)->matmul.fp4_inputs = 1;
    }
    check_matmul(y, SPK_TYPE_NVFP4);
}

/* The weight has the first experts, some in the middle or the last. In variant 1 a gate lies
 * between two such matmuls and a third, and in variant 3 the one expert is seldom chosen. */
void spk_case_expert_range(spk_trial *trial) {
    static const struct {
        uint32_t type, total, first, planes, used;
    } shapes[] = {{SPK_TYPE_F32, 5, 0, 2, 3},
                  {SPK_TYPE_Q8_0, 7, 2, 3, 2},
                  {SPK_TYPE_Q4_K, 128, 64, 64, 8},
                  {SPK_TYPE_MXFP4, 9, 8, 1, 1}};
    __typeof__(&shapes[0]) shape = &shapes[trial->variant % SPK_COUNT(shapes)];
    spk_trial_traffic(trial, spk_plain_traffic(trial, trial->variant >= 4));
    spk_trial_describe(trial, "%u of %u experts, of which it has %u from %u on", shape->used,
                       shape->total, shape->planes, shape->first);
    bool gated = trial->variant % SPK_COUNT(shapes) == 1;
    uint32_t columns = gated ? 64 : 256;
    uint32_t rows = gated ? 64 : 37;
    uint32_t extras = gated ? 0 : SPK_WITH_SCALE | SPK_WITH_BIAS;
    const spk_operand *x = spk_trial_tokens(trial, columns, 1);
    const spk_operand *experts =
        spk_trial_integers(trial, SPK_EXTENT_TOKENS, shape->used, SPK_FEED_DISTINCT, shape->total);
    spk_operand *results[3] = {0};
    uint32_t count = gated ? 3 : 1;
    for (uint32_t index = 0; index < count; index++) {
        x = index == 2 ? spk_add_gate(trial, results[0], results[1], SPK_ACTIVATION_SILU) : x;
        results[index] = spk_add_expert_matmul(trial, shape->type, x, experts, shape->planes, rows,
                                               columns, extras);
        spk_trial_parameters(trial)->expert_matmul.total = shape->total;
        spk_trial_parameters(trial)->expert_matmul.first = shape->first;
    }
    spk_tolerance tolerance = spk_layer_tolerance(shape->type);
    tolerance.floor = 0.1F;
    tolerance.run = rows;
    spk_trial_check(results[count - 1], tolerance);
}

/* Repeats the first node with a borrowed copy of its weight. */
static void add_borrowed(spk_trial *trial, spk_borrow_terms terms) {
    const spk_tensor *const *inputs = trial->nodes[0].inputs;
    const spk_operand *resident = spk_operand_of(inputs[0]);
    const spk_operand *first = spk_operand_of(trial->nodes[0].outputs[0]);
    spk_operand *weight =
        spk_trial_matrix(trial, inputs[0]->type, inputs[0]->rows, inputs[0]->columns, 1);
    weight->tensor.role = SPK_ROLE_BORROWED;
    weight->tensor.planes = inputs[0]->planes;
    weight->deviation = resident->deviation;
    weight->copies = resident;
    weight->terms = terms;
    spk_operand *second = SPK_NODE(trial, SPK_OP_EXPERT_MATMUL, first, first->tensor.columns,
                                   weight, spk_operand_of(inputs[1]), spk_operand_of(inputs[2]),
                                   spk_operand_of(inputs[3]), spk_operand_of(inputs[4]));
    spk_trial_check(second, first->tolerance)->equals = first;
}

/* With no cache, and with caches that have to evict, filled by the host and by the device. */
static void add_loans(spk_trial *trial) {
    uint32_t planes = trial->nodes[0].inputs[0]->planes;
    const uint32_t size = sizeof(spk_borrow_terms);
    add_borrowed(trial, (spk_borrow_terms){0});
    add_borrowed(trial, (spk_borrow_terms){size, spk_trial_between(trial, 1, planes - 1), 0});
    add_borrowed(trial, (spk_borrow_terms){size, planes / 2, SPK_BORROW_MAY_LOCK});
}

void spk_case_borrow(spk_trial *trial) {
    add_experts(trial, 0);
    add_loans(trial);
}

void spk_case_biased_borrow(spk_trial *trial) {
    add_experts(trial, SPK_WITH_BIAS);
    add_borrowed(trial, (spk_borrow_terms){sizeof(spk_borrow_terms), 2, SPK_BORROW_MAY_LOCK});
}

/* The matmul is the one that every device must have, since admission runs it. */
void spk_case_errors(spk_trial *trial) {
    spk_trial_traffic(
        trial, (spk_traffic_shape){
                   .tokens = 8, .generation_tokens = 4, .sequences = 1, .generation_steps = 3});
    spk_trial_describe(trial, "wrong calls, then a weight of 128 x 256");
    trial->misuses = true;
    const spk_operand *x = spk_trial_tokens(trial, 256, 1);
    check_matmul(spk_add_matmul(trial, SPK_TYPE_Q8_0, x, 128, 0), SPK_TYPE_Q8_0);
}
