/* Checks the indices that a node is about to follow, so that a wrong one is an error and never a
 * stray read or write. */
#include "support/fail.h"
#include "support/validate.h"

#include <stddef.h>

typedef struct step {
    const spk_submit *submit;
    void *const *data;
} step;

static const int32_t *values_of(const step *call, const spk_tensor *tensor) {
    return tensor ? call->data[tensor->index] : NULL;
}

static spk_status check(const spk_tensor *tensor, int64_t value, int64_t least, int64_t limit,
                        spk_error *error) {
    if (value < least || value >= limit) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "%s holds %lld, which is out of range: it must be from %lld to %lld.",
                        tensor->name, (long long)value, (long long)least, (long long)limit - 1);
    }
    return SPK_OK;
}

static spk_status check_all(const step *call, const spk_tensor *tensor, int64_t least,
                            int64_t limit, spk_error *error) {
    const int32_t *values = values_of(call, tensor);
    size_t count = (size_t)spk_live_rows(tensor, call->submit) * tensor->columns;
    for (size_t index = 0; index < count; index++) {
        SPK_TRY(check(tensor, values[index], least, limit, error));
    }
    return SPK_OK;
}

static spk_status check_attention(const step *call, const spk_node *node, spk_error *error) {
    const spk_tensor *table = node->inputs[5];
    SPK_TRY(check_all(call, node->inputs[3], 0, (int64_t)table->columns * SPK_PAGE_TOKENS, error));
    SPK_TRY(check_all(call, node->inputs[4], 0, table->rows, error));
    const int32_t *positions = values_of(call, node->inputs[3]);
    const int32_t *table_rows = values_of(call, node->inputs[4]);
    const int32_t *pages = values_of(call, table);
    int32_t checked = 0; /* pages of the current row; its tokens are mostly adjacent */
    for (uint32_t token = 0; token < spk_live_rows(node->inputs[3], call->submit); token++) {
        if (token && table_rows[token] != table_rows[token - 1]) {
            checked = 0;
        }
        const int32_t *row = pages + (size_t)table_rows[token] * table->columns;
        for (; checked <= positions[token] / SPK_PAGE_TOKENS; checked++) {
            SPK_TRY(check(table, row[checked], 0, node->inputs[6]->planes, error));
        }
    }
    return SPK_OK;
}

static spk_status check_biases(const step *call, const spk_node *node, spk_error *error) {
    const int32_t *spans = values_of(call, node->inputs[1]);
    const int32_t *ids = values_of(call, node->inputs[2]);
    for (size_t row = 0; spans && row < spk_live_rows(node->inputs[1], call->submit); row++) {
        int64_t first = spans[2 * row];
        int64_t count = spans[2 * row + 1];
        if (count == 0) {
            continue;
        }
        SPK_TRY(check(node->inputs[1], first, 0, node->inputs[2]->rows, error));
        SPK_TRY(check(node->inputs[1], count, 0, node->inputs[2]->rows - first + 1, error));
        int64_t least = 0;
        for (int64_t entry = first; entry < first + count; entry++) {
            SPK_TRY(check(node->inputs[2], ids[entry], least, node->inputs[0]->columns, error));
            least = (int64_t)ids[entry] + 1;
        }
    }
    return SPK_OK;
}

/* The spans are input `place`; the targets and the state follow them. */
static spk_status check_spans(const step *call, const spk_node *node, uint32_t place,
                              spk_error *error) {
    const spk_tensor *tensor = node->inputs[place];
    const int32_t *spans = values_of(call, tensor);
    int64_t slots = node->inputs[place + 2]->planes;
    int64_t tokens = spk_live_rows(node->outputs[0], call->submit);
    int64_t covered = 0;
    for (size_t row = 0; row < spk_live_rows(tensor, call->submit); row++) {
        const int32_t *span = spans + 3 * row;
        SPK_TRY(check(tensor, span[0], covered, covered + 1, error));
        SPK_TRY(check(tensor, span[1], 0, tokens - covered + 1, error));
        SPK_TRY(check(tensor, span[2], -1, slots, error));
        covered += span[1];
    }
    if (covered != tokens) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "%s covers %lld of the %lld tokens.",
                        tensor->name, (long long)covered, (long long)tokens);
    }
    return check_all(call, node->inputs[place + 1], -1, slots, error);
}

spk_status spk_validate_indices(const spk_node *node, const spk_submit *submit, void *const *data,
                                spk_error *error) {
    const step *call = &(step){submit, data};
    const spk_tensor *first = node->inputs[0];
    switch (node->op) {
    case SPK_OP_EMBED:
    case SPK_OP_SELECT_ROWS:
        return check_all(call, node->inputs[1], 0, spk_live_rows(first, call->submit), error);
    case SPK_OP_ATTENTION:
        return check_attention(call, node, error);
    case SPK_OP_TOP_K:
        return check_biases(call, node, error);
    case SPK_OP_EXPERT_MATMUL:
        return check_all(call, node->inputs[2], 0, first->planes, error);
    case SPK_OP_CONVOLUTION:
        return check_spans(call, node, 2, error);
    case SPK_OP_DELTA_RULE:
        return check_spans(call, node, 5, error);
    default:
        return SPK_OK;
    }
}
