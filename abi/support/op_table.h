/* What is known of each op, as one row of a table. It serves validation, and is no part of the
 * SDK's interface: plugins call the functions of validate.h. */
#ifndef SPK_SUPPORT_OP_TABLE_H
#define SPK_SUPPORT_OP_TABLE_H

#include "support/validate.h"

#include <stdbool.h>

#define SPK_PARAMETER_WORDS (sizeof(spk_parameters) / sizeof(uint32_t))

typedef enum spk_operand_kind {
    SPK_KIND_NONE,
    SPK_KIND_FLOATS,
    SPK_KIND_INTEGERS,
    SPK_KIND_CONSTANT,
    SPK_KIND_MATRIX,
    SPK_KIND_EXPERTS,
    SPK_KIND_CACHE,
    SPK_KIND_STATE,
    SPK_KIND_HALF_STATE,
} spk_operand_kind;

typedef enum spk_row_rule {
    SPK_ROWS_ANY,
    SPK_ROWS_ONE,
    SPK_ROWS_SAME, /* as the first output */
    SPK_ROWS_TOKENS,
    SPK_ROWS_SEQUENCES,
    SPK_ROWS_FIXED,
} spk_row_rule;

/* Of integers that pick from the node's first input: what they pick. */
typedef enum spk_index_rule {
    SPK_PICKS_NOTHING, /* or else the op's `check_indices` knows their range */
    SPK_PICKS_ROWS,
    SPK_PICKS_COLUMNS,
    SPK_PICKS_PLANES,
    SPK_PICKS_SAFELY, /* the op gives every value a meaning */
} spk_index_rule;

typedef struct spk_operand_rule {
    const char *name;
    spk_operand_kind kind;
    spk_row_rule rows;
    uint32_t columns; /* 0 leaves them to the op's `check_shapes` */
    bool optional;
    spk_index_rule picks;
    uint64_t feature; /* that a node uses by having it */
} spk_operand_rule;

/* One word of spk_parameters. */
typedef struct spk_parameter_rule {
    const char *name;
    uint32_t greatest; /* a greater value is unknown */
    uint32_t plain;    /* a greater value uses the feature */
    uint64_t feature;
    uint64_t last_feature; /* if not 0, the greatest value uses this one instead */
} spk_parameter_rule;

/* Returns what is wrong, or NULL. */
typedef const char *spk_shape_check(const spk_tensor *const *in, const spk_tensor *const *out,
                                    const spk_parameters *parameters);
/* As spk_validate_indices. */
typedef spk_status spk_index_check(const spk_node *node, const spk_submit *submit,
                                   void *const *data, spk_error *error);

typedef struct spk_op_rule {
    const char *name;
    spk_shape_check *check_shapes;
    spk_operand_rule inputs[SPK_MAX_INPUTS];
    spk_operand_rule outputs[SPK_MAX_OUTPUTS];
    spk_parameter_rule parameters[SPK_PARAMETER_WORDS];
    spk_index_check *check_indices; /* may be NULL */
    uint64_t feature;               /* that every node of the op uses */
} spk_op_rule;

/* NULL for an op that this build does not know. */
const spk_op_rule *spk_op_rule_of(uint32_t op);

/* validate_indices.c */
spk_index_check spk_check_pages, spk_check_both_pages, spk_check_bias_spans, spk_check_spans,
    spk_check_state_spans;

#endif
