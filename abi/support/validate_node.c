/* Holds a node to its row of the table of ops. */
#include "support/fail.h"
#include "support/format.h"
#include "support/op_table.h"
#include "support/sized.h"

#include <stddef.h>

static const char *const kind_names[] = {
    [SPK_KIND_FLOATS] = "F32 rows",
    [SPK_KIND_INTEGERS] = "I32 rows",
    [SPK_KIND_CONSTANT] = "a constant",
    [SPK_KIND_MATRIX] = "a matrix of one plane",
    [SPK_KIND_EXPERTS] = "a matrix, resident or borrowed",
    [SPK_KIND_CACHE] = "a KV cache",
    [SPK_KIND_STATE] = "a state",
    [SPK_KIND_HALF_STATE] = "a state of F16",
};

static const char *const row_names[] = {
    [SPK_ROWS_ONE] = "one row",
    [SPK_ROWS_SAME] = "the extent of the result",
    [SPK_ROWS_TOKENS] = "a row for each token",
    [SPK_ROWS_SEQUENCES] = "a row for each sequence",
    [SPK_ROWS_FIXED] = "a fixed extent",
};

static uint64_t operand_features(const spk_tensor *tensor, const spk_operand_rule *rule) {
    return tensor ? rule->feature | spk_tensor_features(tensor) : 0;
}

uint64_t spk_node_features(const spk_node *node) {
    const spk_op_rule *rule = spk_op_rule_of(node->op);
    if (!rule) {
        return 0;
    }
    uint64_t features = rule->feature;
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        features |= operand_features(node->inputs[place], &rule->inputs[place]);
    }
    for (size_t place = 0; place < SPK_MAX_OUTPUTS; place++) {
        features |= operand_features(node->outputs[place], &rule->outputs[place]);
    }
    for (size_t word = 0; word < SPK_PARAMETER_WORDS; word++) {
        const spk_parameter_rule *parameter = &rule->parameters[word];
        uint32_t value = node->parameters.words[word];
        if (parameter->last_feature && value == parameter->greatest) {
            features |= parameter->last_feature;
        } else if (value > parameter->plain) {
            features |= parameter->feature;
        }
    }
    return features;
}

spk_status spk_validate_features(const spk_node *node, uint64_t features, spk_error *error) {
    uint64_t lacking = spk_node_features(node) & ~features;
    return lacking ? spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "the plugin does not know %s. Use a newer build of it.",
                              spk_feature_name(lacking))
                   : SPK_OK;
}

static bool is_kind(const spk_tensor *tensor, spk_operand_kind kind) {
    uint32_t role = tensor->role;
    switch (kind) {
    case SPK_KIND_FLOATS:
    case SPK_KIND_INTEGERS:
        return (role == SPK_ROLE_TEMPORARY || role == SPK_ROLE_EXCHANGE) &&
               tensor->type == (kind == SPK_KIND_FLOATS ? SPK_TYPE_F32 : SPK_TYPE_I32);
    case SPK_KIND_CONSTANT:
        return role == SPK_ROLE_CONSTANT;
    case SPK_KIND_MATRIX:
        return role == SPK_ROLE_MATRIX && tensor->planes == 1;
    case SPK_KIND_EXPERTS:
        return role == SPK_ROLE_MATRIX || role == SPK_ROLE_BORROWED;
    case SPK_KIND_CACHE:
        return spk_cached_vectors(role) > 0;
    default:
        return role == SPK_ROLE_STATE &&
               (tensor->type == SPK_TYPE_F16) == (kind == SPK_KIND_HALF_STATE);
    }
}

static bool has_rows(const spk_tensor *tensor, spk_row_rule rule, const spk_tensor *result) {
    switch (rule) {
    case SPK_ROWS_ONE:
        return tensor->rows == 1;
    case SPK_ROWS_SAME:
        return tensor->extent == result->extent &&
               (tensor->extent != SPK_EXTENT_FIXED || tensor->rows == result->rows);
    case SPK_ROWS_TOKENS:
        return tensor->extent == SPK_EXTENT_TOKENS;
    case SPK_ROWS_SEQUENCES:
        return tensor->extent == SPK_EXTENT_SEQUENCES;
    case SPK_ROWS_FIXED:
        return tensor->extent == SPK_EXTENT_FIXED;
    default:
        return true;
    }
}

static spk_status check_operand(const spk_tensor *tensor, const spk_operand_rule *rule,
                                const spk_tensor *result, spk_error *error) {
    if (!tensor) {
        return rule->kind == SPK_KIND_NONE || rule->optional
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

static spk_status check_parameters(const spk_node *node, const spk_op_rule *rule,
                                   spk_error *error) {
    for (size_t word = 0; word < SPK_PARAMETER_WORDS; word++) {
        const spk_parameter_rule *parameter = &rule->parameters[word];
        uint32_t value = node->parameters.words[word];
        if (value > parameter->greatest) {
            return parameter->name
                       ? spk_fail(error, SPK_ERROR_UNSUPPORTED,
                                  "its parameter %s has the unknown value %u.", parameter->name,
                                  value)
                       : spk_fail(error, SPK_ERROR_UNSUPPORTED, "it sets an unknown parameter.");
        }
    }
    return SPK_OK;
}

static spk_status check_known(const spk_tensor *const *operands, const spk_operand_rule *places,
                              int count, uint64_t features, spk_error *error) {
    for (int place = 0; place < count; place++) {
        if (operands[place] && places[place].kind == SPK_KIND_NONE) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it has an unknown operand.");
        }
        if (operands[place]) {
            SPK_TRY(spk_validate_tensor_with(operands[place], features, error));
        }
    }
    return SPK_OK;
}

/* What is unknown comes first: with it, a later version may allow other shapes. */
static spk_status check_node(const spk_node *node, const spk_op_rule *rule, uint64_t features,
                             spk_error *error) {
    if (spk_sets_unknown_field(node, SPK_NODE_SIZE_1_0)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it sets an unknown field.");
    }
    SPK_TRY(check_parameters(node, rule, error));
    SPK_TRY(spk_validate_features(node, features, error));
    SPK_TRY(check_known(node->inputs, rule->inputs, SPK_MAX_INPUTS, features, error));
    SPK_TRY(check_known(node->outputs, rule->outputs, SPK_MAX_OUTPUTS, features, error));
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
    const char *fault = rule->check_shapes(node->inputs, node->outputs, &node->parameters);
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
    const spk_op_rule *rule = spk_op_rule_of(node->op);
    if (!rule) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "op %u is unknown.", node->op);
    }
    spk_status status = check_node(node, rule, features, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", rule->name);
    }
    return status;
}
