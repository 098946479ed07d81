/* Checks the indices that a node is about to follow, so that a wrong one is an error and never a
 * stray read or write. */
#include "support/fail.h"
#include "support/op_table.h"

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

/* Kernels find a prompt's pieces by their rows of the page table, and count on their lengths. */
static spk_status check_pieces(const spk_submit *submit, const int32_t *positions,
                               const int32_t *table_rows, spk_error *error) {
    uint32_t pieces = 0;
    for (uint32_t first = 0, end = 1; end <= submit->token_count; end++) {
        if (end < submit->token_count && table_rows[end] == table_rows[first]) {
            if (positions[end] - positions[end - 1] != 1) {
                return spk_fail(error, SPK_ERROR_ARGUMENT,
                                "the positions of the prompt's piece %u are not consecutive.",
                                pieces);
            }
            continue;
        }
        if (spk_piece_class_of(end - first) !=
            spk_piece_class_of(submit->token_count / submit->sequence_count)) {
            return spk_fail(error, SPK_ERROR_ARGUMENT,
                            "a prompt's pieces must all have fewer than %d tokens, or all more "
                            "than %d, or all lie between.",
                            SPK_PAGE_TOKENS, SPK_SHORT_PIECE_TOKENS);
        }
        first = end;
        pieces++;
    }
    return pieces == submit->sequence_count
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_ARGUMENT, "the prompt has %u pieces, and says %u.",
                          pieces, submit->sequence_count);
}

/* `place` is that of a table, which its cache follows. */
static spk_status check_table(const step *call, const spk_node *node, size_t place,
                              spk_error *error) {
    const spk_tensor *table = node->inputs[place];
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
            SPK_TRY(check(table, row[checked], 0, node->inputs[place + 1]->planes, error));
        }
    }
    return SPK_OK;
}

/* A token looks ahead only to what its own piece stores, and no token in between sees less far. */
static spk_status check_aheads(const step *call, const spk_node *node, spk_error *error) {
    const int32_t *aheads = values_of(call, node->inputs[9]);
    const int32_t *positions = values_of(call, node->inputs[3]);
    const int32_t *table_rows = values_of(call, node->inputs[4]);
    bool is_prompt = call->submit->phase == SPK_PHASE_PROMPT;
    uint32_t count = spk_live_rows(node->inputs[3], call->submit);
    for (uint32_t token = count; aheads && token-- > 0;) {
        bool goes_on = is_prompt && token + 1 < count &&
                       table_rows[token + 1] == table_rows[token] &&
                       positions[token + 1] == positions[token] + 1;
        SPK_TRY(check(node->inputs[9], aheads[token], 0,
                      goes_on ? (int64_t)aheads[token + 1] + 2 : 1, error));
    }
    return SPK_OK;
}

spk_status spk_check_pages(const spk_node *node, const spk_submit *submit, void *const *data,
                           spk_error *error) {
    const step *call = &(step){submit, data};
    SPK_TRY(check_table(call, node, 5, error));
    SPK_TRY(node->op == SPK_OP_ATTENTION ? check_aheads(call, node, error) : SPK_OK);
    return submit->phase == SPK_PHASE_PROMPT && submit->sequence_count > 1
               ? check_pieces(submit, values_of(call, node->inputs[3]),
                              values_of(call, node->inputs[4]), error)
               : SPK_OK;
}

spk_status spk_check_both_pages(const spk_node *node, const spk_submit *submit, void *const *data,
                                spk_error *error) {
    SPK_TRY(spk_check_pages(node, submit, data, error));
    return node->inputs[9] ? check_table(&(step){submit, data}, node, 9, error) : SPK_OK;
}

spk_status spk_check_bias_spans(const spk_node *node, const spk_submit *submit, void *const *data,
                                spk_error *error) {
    const step *call = &(step){submit, data};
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

/* `in` starts at the replays. */
static spk_status check_journal(const step *call, const spk_tensor *const *in, spk_error *error) {
    int64_t planes = call->submit->phase == SPK_PHASE_GENERATION ? in[2]->planes : 0;
    SPK_TRY(check_all(call, in[0], -1, planes, error));
    return check_all(call, in[1], -1, planes, error);
}

/* The spans are the first input with a row for each sequence. */
static size_t place_of_spans(const spk_node *node) {
    size_t place = 0;
    while (spk_op_rule_of(node->op)->inputs[place].rows != SPK_ROWS_SEQUENCES) {
        place++;
    }
    return place;
}

spk_status spk_check_spans(const spk_node *node, const spk_submit *submit, void *const *data,
                           spk_error *error) {
    const spk_tensor *tensor = node->inputs[place_of_spans(node)];
    const int32_t *spans = data[tensor->index];
    int64_t tokens = submit->token_count;
    int64_t covered = 0;
    for (size_t row = 0; row < submit->sequence_count; row++) {
        const int32_t *span = spans + 3 * row;
        SPK_TRY(check(tensor, span[0], covered, covered + 1, error));
        SPK_TRY(check(tensor, span[1], 0, tokens - covered + 1, error));
        covered += span[1];
    }
    return covered == tokens
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_ARGUMENT, "%s covers %lld of the %lld tokens.",
                          tensor->name, (long long)covered, (long long)tokens);
}

/* The targets and the state follow the spans. */
spk_status spk_check_state_spans(const spk_node *node, const spk_submit *submit, void *const *data,
                                 spk_error *error) {
    const step *call = &(step){submit, data};
    const spk_tensor *const *in = node->inputs + place_of_spans(node);
    SPK_TRY(spk_check_spans(node, submit, data, error));
    for (size_t row = 0; row < submit->sequence_count; row++) {
        SPK_TRY(check(in[0], values_of(call, in[0])[3 * row + 2], -1, in[2]->planes, error));
    }
    SPK_TRY(check_all(call, in[1], -1, in[2]->planes, error));
    return in[3] ? check_journal(call, in + 3, error) : SPK_OK;
}

/* With no submit, the rows of an extent may be none. */
static uint32_t choices(const spk_node *node, spk_index_rule picks, const spk_submit *submit) {
    const spk_tensor *first = node->inputs[0];
    switch (picks) {
    case SPK_PICKS_ROWS:
        return submit || first->extent == SPK_EXTENT_FIXED ? spk_live_rows(first, submit) : 0;
    case SPK_PICKS_COLUMNS:
        return first->columns;
    case SPK_PICKS_PLANES:
        return node->parameters.expert_matmul.total ? node->parameters.expert_matmul.total
                                                    : first->planes;
    default:
        return 0;
    }
}

bool spk_indices_fit(const spk_node *maker, uint32_t output, const spk_node *reader,
                     uint32_t input) {
    uint32_t made = choices(maker, spk_op_rule_of(maker->op)->outputs[output].picks, NULL);
    spk_index_rule picks = spk_op_rule_of(reader->op)->inputs[input].picks;
    return picks == SPK_PICKS_SAFELY || (made > 0 && made <= choices(reader, picks, NULL));
}

spk_status spk_validate_indices(const spk_node *node, const spk_submit *submit, void *const *data,
                                spk_error *error) {
    const step *call = &(step){submit, data};
    const spk_op_rule *rule = spk_op_rule_of(node->op);
    for (size_t place = 0; place < SPK_MAX_INPUTS; place++) {
        spk_index_rule picks = rule->inputs[place].picks;
        if (picks != SPK_PICKS_NOTHING && picks != SPK_PICKS_SAFELY &&
            values_of(call, node->inputs[place])) {
            SPK_TRY(check_all(call, node->inputs[place], 0, choices(node, picks, submit), error));
        }
    }
    return rule->check_indices ? rule->check_indices(node, submit, data, error) : SPK_OK;
}
