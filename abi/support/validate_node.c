/* Validation of nodes: a table gives each op's kinds of operand, and a function relates their
 * widths. Both restate sparkplug/ops.h. */
#include "support/validate.h"

#include "support/fail.h"
#include "support/sized.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum operand_kind {
    NONE,
    FLOATS,
    INTEGERS,
    CONSTANT,
    MATRIX,
    EXPERTS,
    CACHE,
    STATE,
} operand_kind;

static const char *const kind_names[] = {
    [FLOATS] = "F32 rows",
    [INTEGERS] = "I32 rows",
    [CONSTANT] = "a constant",
    [MATRIX] = "a matrix of one plane",
    [EXPERTS] = "a matrix, resident or borrowed",
    [CACHE] = "a KV cache",
    [STATE] = "a state",
};

typedef enum row_rule {
    ANY,
    ONE,
    SAME, /* as the first output */
    TOKENS,
    SEQUENCES,
    FIXED,
} row_rule;

static const char *const row_names[] = {
    [ONE] = "one row",
    [SAME] = "the extent of the result",
    [TOKENS] = "a row for each token",
    [SEQUENCES] = "a row for each sequence",
    [FIXED] = "a fixed extent",
};

typedef struct operand_rule {
    const char *name;
    operand_kind kind;
    row_rule rows;
    uint32_t columns; /* 0 leaves them to the op's function */
    bool optional;
} operand_rule;

/* Returns what is wrong, or NULL. */
typedef const char *shape_check(const spk_tensor *const *in, const spk_tensor *const *out,
                                const spk_parameters *parameters);

#define SHAPE_CHECK(name)                                                                          \
    static const char *name(const spk_tensor *const *in, const spk_tensor *const *out,             \
                            __attribute__((unused)) const spk_parameters *parameters)

static bool is_not_negative(float value) {
    return isfinite(value) && value >= 0;
}

SHAPE_CHECK(check_copied_width) {
    return out[0]->columns == in[0]->columns ? NULL : "y must be as wide as the first input";
}

SHAPE_CHECK(check_rms_norm) {
    if (in[0]->columns % in[1]->columns != 0) {
        return "x must be whole runs of the weight's width";
    }
    if (!is_not_negative(parameters->rms_norm.epsilon)) {
        return "epsilon must be finite and not negative";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_matmul) {
    if (in[1]->columns != in[0]->columns) {
        return "x must be as wide as the weight";
    }
    if (out[0]->columns != in[0]->rows || (in[2] && in[2]->columns != in[0]->rows)) {
        return "y and the bias must have a column for each row of the weight";
    }
    return NULL;
}

SHAPE_CHECK(check_rope) {
    uint32_t head_width = parameters->rope.head_width;
    if (head_width == 0 || in[0]->columns % head_width != 0) {
        return "x must be whole heads";
    }
    if (in[2]->columns > head_width / 2) {
        return "a head must have two elements for each frequency";
    }
    if (!isfinite(parameters->rope.scale)) {
        return "the scale must be finite";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_attention) {
    uint64_t kv_width = (uint64_t)in[6]->rows * in[6]->columns;
    if (parameters->attention.reads_only ? in[1] || in[2] : !in[1] || !in[2]) {
        return "k and v must be given, unless the node only reads its cache";
    }
    if (in[1] && (in[1]->columns != kv_width || in[2]->columns != kv_width)) {
        return "k and v must have the cache's heads";
    }
    if (in[0]->columns % kv_width != 0) {
        return "q must have equally many heads for each KV head";
    }
    if (in[7] && in[7]->columns != in[0]->columns / in[6]->columns) {
        return "there must be a sink for each head of q";
    }
    if (!isfinite(parameters->attention.scale)) {
        return "the scale must be finite";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_gate) {
    if (in[0]->columns != 1 && in[0]->columns != in[1]->columns) {
        return "the gate must have one column, or be as wide as x";
    }
    if (!is_not_negative(parameters->gate.limit) || !isfinite(parameters->gate.offset)) {
        return "the limit and the offset must be finite, and the limit not negative";
    }
    return out[0]->columns == in[1]->columns ? NULL : "y must be as wide as x";
}

SHAPE_CHECK(check_scale) {
    if (!isfinite(parameters->scale.factor) || !is_not_negative(parameters->scale.cap)) {
        return "the factor and the cap must be finite, and the cap not negative";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_select_columns) {
    return (uint64_t)parameters->select_columns.first + out[0]->columns <= in[0]->columns
               ? NULL
               : "the columns of y must lie within x";
}

SHAPE_CHECK(check_add) {
    return in[0]->columns == in[1]->columns ? check_copied_width(in, out, parameters)
                                            : "a and b must be equally wide";
}

SHAPE_CHECK(check_top_k) {
    if (!in[1] != !in[2] || !in[1] != !in[3]) {
        return "the three bias operands must come together";
    }
    if (in[2] && in[2]->rows != in[3]->rows) {
        return "there must be a bias value for each bias id";
    }
    if (out[0]->columns > in[0]->columns || out[0]->columns > SPK_MAX_CANDIDATES) {
        return "there must be no more candidates than logits, or than SPK_MAX_CANDIDATES";
    }
    return out[0]->columns == out[1]->columns ? NULL : "ids and values must be equally wide";
}

SHAPE_CHECK(check_concat) {
    return out[0]->columns == (uint64_t)in[0]->columns + in[1]->columns
               ? NULL
               : "y must be as wide as a and b together";
}

SHAPE_CHECK(check_route) {
    if (out[0]->columns > in[0]->columns) {
        return "no more experts can be used than there are";
    }
    return out[0]->columns == out[1]->columns ? NULL : "experts and weights must be equally wide";
}

SHAPE_CHECK(check_expert_matmul) {
    uint64_t used = in[2]->columns;
    if (used > in[0]->planes) {
        return "no more experts can be used than there are";
    }
    if (in[1]->columns != in[0]->columns && in[1]->columns != used * in[0]->columns) {
        return "x must be as wide as the weight, or have such a run for each used expert";
    }
    if (in[3] && in[3]->columns != in[0]->planes) {
        return "there must be a scale for each expert";
    }
    if (in[4] && (in[4]->rows != in[0]->planes || in[4]->columns != in[0]->rows)) {
        return "there must be a bias for each row of each expert";
    }
    return out[0]->columns == used * in[0]->rows ? NULL : "y must have a run for each used expert";
}

SHAPE_CHECK(check_expert_sum) {
    return in[0]->columns == (uint64_t)in[1]->columns * out[0]->columns
               ? NULL
               : "x must have a run as wide as y for each weight";
}

SHAPE_CHECK(check_convolution) {
    if (in[1]->rows != in[0]->columns) {
        return "the kernel must have a row for each column of x";
    }
    if (in[4]->columns != in[0]->columns || in[4]->rows != in[1]->columns - 1) {
        return "the state must hold one row of x fewer than the kernel is wide";
    }
    return check_copied_width(in, out, parameters);
}

SHAPE_CHECK(check_delta_rule) {
    uint32_t value_heads = in[7]->rows;
    uint32_t key_heads = parameters->delta_rule.key_heads;
    uint32_t key_width = parameters->delta_rule.key_width;
    if (key_heads == 0 || key_width == 0 || parameters->delta_rule.value_run == 0) {
        return "key_heads, key_width and value_run must be at least 1";
    }
    if (!is_not_negative(parameters->delta_rule.epsilon)) {
        return "epsilon must be finite and not negative";
    }
    for (int place = 1; place <= 4; place++) {
        if (in[place]->columns != value_heads) {
            return "alpha, beta, decay and alpha_bias must have a column for each value head";
        }
    }
    if (in[7]->columns % key_width != 0 ||
        out[0]->columns != (uint64_t)value_heads * (in[7]->columns / key_width)) {
        return "the state must hold key_width rows of each value head of y";
    }
    uint64_t keys = (uint64_t)key_heads * key_width;
    if (keys > UINT32_MAX || in[0]->columns != 2 * keys + out[0]->columns) {
        return "x must hold the queries, the keys and the values";
    }
    return NULL;
}

typedef struct op_rule {
    const char *name;
    shape_check *check;
    uint32_t parameter_words;
    operand_rule inputs[SPK_MAX_INPUTS];
    operand_rule outputs[SPK_MAX_OUTPUTS];
} op_rule;

/* clang-format off */
#define NEEDS(name, kind, rows, columns) {name, kind, rows, columns, false}
#define TAKES(name, kind, rows, columns) {name, kind, rows, columns, true}
#define ROWS(name) NEEDS(name, FLOATS, SAME, 0)
#define POSITIONS NEEDS("positions", INTEGERS, TOKENS, 1)
#define SPANS_AND_STATE NEEDS("spans", INTEGERS, SEQUENCES, 3), \
                        NEEDS("targets", INTEGERS, TOKENS, 1), NEEDS("state", STATE, ANY, 0)
#define PER_TOKEN_RESULT {NEEDS("y", FLOATS, TOKENS, 0)}

static const op_rule rules[] = {
    [SPK_OP_EMBED] = {"embed", check_copied_width, 0,
        {NEEDS("table", MATRIX, ANY, 0), NEEDS("ids", INTEGERS, SAME, 1)}, {ROWS("y")}},
    [SPK_OP_RMS_NORM] = {"rms_norm", check_rms_norm, 1,
        {ROWS("x"), NEEDS("weight", CONSTANT, ONE, 0)}, {ROWS("y")}},
    [SPK_OP_MATMUL] = {"matmul", check_matmul, 0,
        {NEEDS("weight", MATRIX, ANY, 0), ROWS("x"), TAKES("bias", CONSTANT, ONE, 0),
         TAKES("scale", CONSTANT, ONE, 1)}, {ROWS("y")}},
    [SPK_OP_ROPE] = {"rope", check_rope, 2,
        {ROWS("x"), POSITIONS, NEEDS("frequencies", CONSTANT, ONE, 0)}, PER_TOKEN_RESULT},
    [SPK_OP_ATTENTION] = {"attention", check_attention, 3,
        {ROWS("q"), TAKES("k", FLOATS, SAME, 0), TAKES("v", FLOATS, SAME, 0), POSITIONS,
         NEEDS("table_rows", INTEGERS, TOKENS, 1), NEEDS("page_table", INTEGERS, FIXED, 0),
         NEEDS("cache", CACHE, ANY, 0), TAKES("sinks", CONSTANT, ONE, 0)}, PER_TOKEN_RESULT},
    [SPK_OP_GATE] = {"gate", check_gate, 3, {ROWS("gate"), ROWS("x")}, {ROWS("y")}},
    [SPK_OP_ADD] = {"add", check_add, 0, {ROWS("a"), ROWS("b")}, {ROWS("y")}},
    [SPK_OP_SELECT_ROWS] = {"select_rows", check_copied_width, 0,
        {NEEDS("x", FLOATS, ANY, 0), NEEDS("rows", INTEGERS, SAME, 1)}, {ROWS("y")}},
    [SPK_OP_TOP_K] = {"top_k", check_top_k, 0,
        {ROWS("logits"), TAKES("bias_spans", INTEGERS, SAME, 2),
         TAKES("bias_ids", INTEGERS, FIXED, 1), TAKES("bias_values", FLOATS, FIXED, 1)},
        {NEEDS("ids", INTEGERS, SAME, 0), ROWS("values"), NEEDS("log_sum", FLOATS, SAME, 1)}},
    [SPK_OP_CONCAT] = {"concat", check_concat, 0, {ROWS("a"), ROWS("b")}, {ROWS("y")}},
    [SPK_OP_ROUTE] = {"route", check_route, 1,
        {ROWS("logits")}, {NEEDS("experts", INTEGERS, SAME, 0), ROWS("weights")}},
    [SPK_OP_EXPERT_MATMUL] = {"expert_matmul", check_expert_matmul, 0,
        {NEEDS("weight", EXPERTS, ANY, 0), ROWS("x"), NEEDS("experts", INTEGERS, SAME, 0),
         TAKES("scales", CONSTANT, ONE, 0), TAKES("biases", CONSTANT, ANY, 0)}, {ROWS("y")}},
    [SPK_OP_EXPERT_SUM] = {"expert_sum", check_expert_sum, 0,
        {ROWS("x"), ROWS("weights")}, {ROWS("y")}},
    [SPK_OP_CONVOLUTION] = {"convolution", check_convolution, 0,
        {ROWS("x"), NEEDS("kernel", CONSTANT, ANY, 0), SPANS_AND_STATE}, PER_TOKEN_RESULT},
    [SPK_OP_DELTA_RULE] = {"delta_rule", check_delta_rule, 4,
        {ROWS("x"), ROWS("alpha"), ROWS("beta"), NEEDS("decay", CONSTANT, ONE, 0),
         NEEDS("alpha_bias", CONSTANT, ONE, 0), SPANS_AND_STATE}, PER_TOKEN_RESULT},
    [SPK_OP_ALL_REDUCE] = {"all_reduce", check_copied_width, 0, {ROWS("x")}, {ROWS("y")}},
    [SPK_OP_SCALE] = {"scale", check_scale, 2, {ROWS("x")}, {ROWS("y")}},
    [SPK_OP_SELECT_COLUMNS] = {"select_columns", check_select_columns, 1, {ROWS("x")}, {ROWS("y")}},
};
/* clang-format on */

const char *spk_op_name(uint32_t op) {
    return op < sizeof rules / sizeof rules[0] ? rules[op].name : NULL;
}

uint64_t spk_node_features(const spk_node *node) {
    const spk_parameters *parameters = &node->parameters;
    switch (node->op) {
    case SPK_OP_ATTENTION:
        return (parameters->attention.window ? SPK_FEATURE_WINDOW : 0U) |
               (parameters->attention.reads_only ? SPK_FEATURE_SHARED_CACHE : 0U) |
               (node->inputs[7] ? SPK_FEATURE_SINKS : 0U);
    case SPK_OP_GATE:
        return parameters->gate.activation > SPK_ACTIVATION_SIGMOID || parameters->words[1] ||
                       parameters->words[2]
                   ? SPK_FEATURE_GATES
                   : 0;
    case SPK_OP_EXPERT_MATMUL:
        return node->inputs[4] ? SPK_FEATURE_EXPERT_BIAS : 0;
    case SPK_OP_SCALE:
        return SPK_FEATURE_SCALE;
    case SPK_OP_SELECT_COLUMNS:
        return SPK_FEATURE_SELECT_COLUMNS;
    default:
        return 0;
    }
}

const char *spk_feature_name(uint64_t features) {
    static const char *const names[] = {
        "sliding windows",        "attention sinks", "shared KV caches",     "biases in experts",
        "GELU and clamped gates", "the scale op",    "the select_columns op"};
    size_t bit = features ? (size_t)__builtin_ctzll(features) : SIZE_MAX;
    return bit < sizeof names / sizeof names[0] ? names[bit] : "an unknown feature";
}

spk_status spk_validate_features(const spk_node *node, uint64_t features, spk_error *error) {
    uint64_t lacking = spk_node_features(node) & ~features;
    return lacking ? spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "the plugin does not know %s. Use a newer build of it.",
                              spk_feature_name(lacking))
                   : SPK_OK;
}

static bool is_kind(const spk_tensor *tensor, operand_kind kind) {
    uint32_t role = tensor->role;
    switch (kind) {
    case FLOATS:
    case INTEGERS:
        return (role == SPK_ROLE_TEMPORARY || role == SPK_ROLE_EXCHANGE) &&
               tensor->type == (kind == FLOATS ? SPK_TYPE_F32 : SPK_TYPE_I32);
    case CONSTANT:
        return role == SPK_ROLE_CONSTANT;
    case MATRIX:
        return role == SPK_ROLE_MATRIX && tensor->planes == 1;
    case EXPERTS:
        return role == SPK_ROLE_MATRIX || role == SPK_ROLE_BORROWED;
    case CACHE:
        return role == SPK_ROLE_KV_CACHE;
    default:
        return role == SPK_ROLE_STATE;
    }
}

static bool has_rows(const spk_tensor *tensor, row_rule rule, const spk_tensor *result) {
    switch (rule) {
    case ONE:
        return tensor->rows == 1;
    case SAME:
        return tensor->extent == result->extent &&
               (tensor->extent != SPK_EXTENT_FIXED || tensor->rows == result->rows);
    case TOKENS:
        return tensor->extent == SPK_EXTENT_TOKENS;
    case SEQUENCES:
        return tensor->extent == SPK_EXTENT_SEQUENCES;
    case FIXED:
        return tensor->extent == SPK_EXTENT_FIXED;
    default:
        return true;
    }
}

static spk_status check_operand(const spk_tensor *tensor, const operand_rule *rule,
                                const spk_tensor *result, spk_error *error) {
    if (!tensor) {
        return rule->kind == NONE || rule->optional
                   ? SPK_OK
                   : spk_fail(error, SPK_ERROR_ARGUMENT, "%s is missing.", rule->name);
    }
    if (!is_kind(tensor, rule->kind)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s (%s) must be %s.", rule->name, tensor->name,
                        kind_names[rule->kind]);
    }
    if (!has_rows(tensor, rule->rows, result)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s (%s) must have %s.", rule->name,
                        tensor->name, row_names[rule->rows]);
    }
    if (rule->columns != 0 && tensor->columns != rule->columns) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s (%s) must be %u wide.", rule->name,
                        tensor->name, rule->columns);
    }
    return SPK_OK;
}

static bool shares_memory(const spk_tensor *tensor, const spk_tensor *const *others, int count) {
    for (int place = 0; tensor && place < count; place++) {
        const spk_tensor *other = others[place];
        if (other == tensor || (other && other->buffer && other->buffer == tensor->buffer)) {
            return true;
        }
    }
    return false;
}

static spk_status check_parameters(const spk_node *node, const op_rule *rule, spk_error *error) {
    const spk_parameters *parameters = &node->parameters;
    for (size_t word = rule->parameter_words; word < sizeof *parameters / 4; word++) {
        if (parameters->words[word] != 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it sets an unknown parameter.");
        }
    }
    if ((node->op == SPK_OP_GATE && parameters->gate.activation > SPK_ACTIVATION_QUICK_GELU) ||
        (node->op == SPK_OP_ATTENTION && parameters->attention.reads_only > 1) ||
        (node->op == SPK_OP_ROUTE && parameters->route.normalize > 1)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "its parameter has an unknown value.");
    }
    return SPK_OK;
}

static spk_status check_known(const spk_tensor *const *operands, const operand_rule *places,
                              int count, spk_error *error) {
    for (int place = 0; place < count; place++) {
        if (operands[place] && places[place].kind == NONE) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it has an unknown operand.");
        }
        if (operands[place]) {
            SPK_TRY(spk_validate_tensor(operands[place], error));
        }
    }
    return SPK_OK;
}

/* What is unknown comes first: with it, a later version may allow other shapes. */
static spk_status check_node(const spk_node *node, const op_rule *rule, uint64_t features,
                             spk_error *error) {
    if (spk_sets_unknown_field(node, SPK_NODE_SIZE_1_0)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it sets an unknown field.");
    }
    SPK_TRY(check_parameters(node, rule, error));
    SPK_TRY(spk_validate_features(node, features, error));
    SPK_TRY(check_known(node->inputs, rule->inputs, SPK_MAX_INPUTS, error));
    SPK_TRY(check_known(node->outputs, rule->outputs, SPK_MAX_OUTPUTS, error));
    const spk_tensor *result = node->outputs[0];
    if (!result) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s is missing.", rule->outputs[0].name);
    }
    for (int place = 0; place < SPK_MAX_OUTPUTS; place++) {
        SPK_TRY(check_operand(node->outputs[place], &rule->outputs[place], result, error));
    }
    for (int place = 0; place < SPK_MAX_INPUTS; place++) {
        SPK_TRY(check_operand(node->inputs[place], &rule->inputs[place], result, error));
    }
    for (int place = 0; place < SPK_MAX_OUTPUTS; place++) {
        if (shares_memory(node->outputs[place], node->inputs, SPK_MAX_INPUTS) ||
            shares_memory(node->outputs[place], node->outputs, place)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT, "%s shares memory with another operand.",
                            rule->outputs[place].name);
        }
    }
    const char *fault = rule->check(node->inputs, node->outputs, &node->parameters);
    return fault ? spk_fail(error, SPK_ERROR_ARGUMENT, "%s (result: %s).", fault, result->name)
                 : SPK_OK;
}

spk_status spk_validate_node(const spk_node *node, spk_error *error) {
    return spk_validate_node_with(node, 0, error);
}

spk_status spk_validate_node_with(const spk_node *node, uint64_t features, spk_error *error) {
    if (!node || node->size < SPK_NODE_SIZE_1_0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "a node is missing, or lacks its size.");
    }
    const char *name = spk_op_name(node->op);
    if (!name) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "op %u is unknown.", node->op);
    }
    spk_status status = check_node(node, &rules[node->op], features, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", name);
    }
    return status;
}
