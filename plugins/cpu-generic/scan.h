/* SCAN's walk through sequences, heads and the journal, around a plugin's own arithmetic. */
#ifndef SPK_CPU_GENERIC_SCAN_H
#define SPK_CPU_GENERIC_SCAN_H

#include "cpu/kernels.h"

/* What one token brings to one head. */
typedef struct spk_scan_token {
    const float *value;
    const float *key;
    const float *query;
    float *y;     /* NULL for a token of the journal, whose query is then of no account */
    float *state; /* where the head's state after it is stored, or NULL */
    float step;
    float retention; /* what the state is multiplied by */
    float skip;
} spk_scan_token;

/* Takes some rows of a head's state, each of `size` elements, through a token. `from` and `to`
 * begin at the first of them, and may be the same. */
typedef void spk_scan_rows(const spk_scan_token *token, size_t first, size_t count, size_t size,
                           const float *from, float *to);

void spk_scan(const spk_call *call, spk_scan_rows *advance);
spk_workspace spk_scan_workspace(const spk_node *node);

#endif
