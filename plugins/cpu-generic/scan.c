/* Mamba2's selective scan. The rows of a head's state never mix, so a strip of them stays in the
 * nearest cache while all the tokens pass. It is read from its source and written straight to its
 * targets, and lies in the workspace only between those. */
#include "cpu-generic/scan.h"

#include "cpu-generic/reference.h"

#include <string.h>

#define STRIP_ROWS 16

typedef struct scan {
    const spk_call *call;
    spk_scan_rows *advance;
    size_t heads;
    size_t width; /* of a head */
    size_t size;  /* of a key */
    size_t groups;
} scan;

static scan scan_of(const spk_node *node) {
    scan own = {.heads = node->inputs[7]->rows};
    own.width = node->outputs[0]->columns / own.heads;
    own.size = node->inputs[7]->columns / own.width;
    own.groups = (node->inputs[0]->columns - node->outputs[0]->columns) / 2 / own.size;
    return own;
}

/* The values and the keys, with which both a row of x and an entry of the journal begin. */
static size_t kept_columns(const scan *own) {
    return own->heads * own->width + own->groups * own->size;
}

/* After those it has the steps. */
static float *entry_at(const scan *own, int32_t entry) {
    return (float *)spk_input(own->call, 10) + (size_t)entry * (kept_columns(own) + own->heads);
}

static spk_scan_token token_of(const scan *own, const float *x, const float *steps, size_t head) {
    const float *decay = spk_input(own->call, 2);
    const float *bias = spk_input(own->call, 3);
    const float *skip = spk_input(own->call, 4);
    const float *key = x + own->heads * own->width + head / (own->heads / own->groups) * own->size;
    float step = spk_softplus(steps[head] + bias[head]);
    return (spk_scan_token){.value = x + head * own->width,
                            .key = key,
                            .query = key,
                            .step = step,
                            .retention = expf(decay[head] * step),
                            .skip = skip[head]};
}

static float *state_at(const scan *own, int32_t slot, size_t head) {
    float *states = spk_input(own->call, 7);
    return slot < 0 ? NULL : states + ((size_t)slot * own->heads + head) * own->width * own->size;
}

/* It also stores the head's share of the token in the journal. */
static spk_scan_token take_token(const scan *own, size_t index, size_t head) {
    const spk_call *call = own->call;
    const float *x = (const float *)spk_input(call, 0) + index * call->nodes[0]->inputs[0]->columns;
    const float *steps = (const float *)spk_input(call, 1) + index * own->heads;
    spk_scan_token token = token_of(own, x, steps, head);
    token.query += own->groups * own->size;
    token.y = (float *)spk_output(call, 0) + (index * own->heads + head) * own->width;
    token.state = state_at(own, ((const int32_t *)spk_input(call, 6))[index], head);
    const int32_t *entries = spk_optional_input(call, 9);
    if (entries && entries[index] >= 0) {
        float *entry = entry_at(own, entries[index]);
        memcpy(entry + (token.value - x), token.value, own->width * sizeof *x);
        if (head % (own->heads / own->groups) == 0) {
            memcpy(entry + (token.key - x), token.key, own->size * sizeof *x);
        }
        entry[kept_columns(own) + head] = steps[head];
    }
    return token;
}

static size_t strip_bytes(const scan *own) {
    return spk_round_up(STRIP_ROWS * own->size * sizeof(float), SPK_CPU_ALIGNMENT);
}

static void scan_head(const scan *own, size_t sequence, size_t head, void *workspace) {
    const int32_t *span = (const int32_t *)spk_input(own->call, 5) + 3 * sequence;
    spk_replays replays = spk_replays_of(own->call, 8, sequence);
    float *strip = workspace;
    spk_scan_token *tokens = (spk_scan_token *)((char *)workspace + strip_bytes(own));
    size_t count = 0;
    for (; count < replays.count; count++) {
        const float *entry = entry_at(own, replays.entries[count]);
        tokens[count] = token_of(own, entry, entry + kept_columns(own), head);
    }
    for (int32_t index = span[0]; index < span[0] + span[1]; index++) {
        tokens[count++] = take_token(own, (size_t)index, head);
    }
    const float *source = state_at(own, span[2], head);
    for (size_t first = 0; first < own->width; first += STRIP_ROWS) {
        size_t rows = spk_least(STRIP_ROWS, own->width - first);
        const float *from =
            source ? source + first * own->size : memset(strip, 0, strip_bytes(own));
        for (const spk_scan_token *token = tokens; token < tokens + count; token++) {
            float *to = token->state ? token->state + first * own->size : strip;
            own->advance(token, first, rows, own->size, from, to);
            from = to;
        }
    }
}

static void scan_heads(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const scan *own = job;
    for (size_t task = first; task < end; task++) {
        scan_head(own, task / own->heads, task % own->heads, spk_thread_space(own->call, thread));
    }
}

void spk_scan(const spk_call *call, spk_scan_rows *advance) {
    scan own = scan_of(call->nodes[0]);
    own.call = call;
    own.advance = advance;
    uint32_t sequences = spk_live_rows(call->nodes[0]->inputs[5], call->submit);
    spk_pool_run(call->pool, sequences * (uint32_t)own.heads, scan_heads, &own);
}

spk_workspace spk_scan_workspace(const spk_node *node) {
    scan own = scan_of(node);
    size_t tokens = node->outputs[0]->rows;
    tokens += node->inputs[8] ? node->inputs[8]->columns : 0;
    return (spk_workspace){.per_thread = strip_bytes(&own) + tokens * sizeof(spk_scan_token)};
}

static void advance_rows(const spk_scan_token *token, size_t first, size_t count, size_t size,
                         const float *from, float *to) {
    for (size_t row = first; row < first + count; row++, from += size, to += size) {
        float input = token->step * token->value[row];
        for (size_t index = 0; index < size; index++) {
            to[index] = from[index] * token->retention + input * token->key[index];
        }
        if (token->y) {
            token->y[row] =
                spk_reference_dot(to, token->query, size) + token->skip * token->value[row];
        }
    }
}

static void reference_scan(const spk_call *call) {
    spk_scan(call, advance_rows);
}

void spk_use_reference_scan(spk_kernels *kernels) {
    kernels->ops[SPK_OP_SCAN] = (spk_kernel){reference_scan, spk_scan_workspace};
}
