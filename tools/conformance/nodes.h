/* One function for each op, which adds its node to a trial with whatever weights it needs. */
#ifndef SPK_CONFORMANCE_NODES_H
#define SPK_CONFORMANCE_NODES_H

#include "tools/conformance/trial.h"

spk_operand *spk_add_rms_norm(spk_trial *trial, const spk_operand *x, uint32_t run);
/* With a weight of about `size`. */
spk_operand *spk_add_sized_norm(spk_trial *trial, const spk_operand *x, uint32_t run, float size);

/* Bits of `extras`. An NVFP4 weight always has a scale, as it does in files. */
enum {
    SPK_WITH_BIAS = 1,
    SPK_WITH_SCALE = 2
};
spk_operand *spk_add_matmul(spk_trial *trial, uint32_t type, const spk_operand *x, uint32_t rows,
                            uint32_t extras);
spk_operand *spk_add_expert_matmul(spk_trial *trial, uint32_t type, const spk_operand *x,
                                   const spk_operand *experts, uint32_t planes, uint32_t rows,
                                   uint32_t columns, uint32_t extras);

spk_operand *spk_add_frequencies(spk_trial *trial, uint32_t count);
spk_operand *spk_add_rope(spk_trial *trial, const spk_operand *x, const spk_operand *frequencies,
                          uint32_t head_width, float scale);
spk_operand *spk_add_attention(spk_trial *trial, const spk_operand *q, const spk_operand *k,
                               const spk_operand *v, uint32_t cache_type, uint32_t head_width);
/* Attends to the cache of an earlier attention node, with its table and its window. */
spk_operand *spk_add_shared_attention(spk_trial *trial, const spk_operand *q,
                                      const spk_node *owner);
/* These two change the attention node that was added last. The window is the traffic's. */
void spk_set_window(spk_trial *trial);
void spk_set_sinks(spk_trial *trial);

spk_operand *spk_add_gate(spk_trial *trial, const spk_operand *gate, const spk_operand *x,
                          uint32_t activation);
spk_operand *spk_add_scale(spk_trial *trial, const spk_operand *x, float factor, float cap);
spk_operand *spk_add_select_columns(spk_trial *trial, const spk_operand *x, uint32_t first,
                                    uint32_t count);
spk_operand *spk_add_sum(spk_trial *trial, const spk_operand *a, const spk_operand *b);
spk_operand *spk_add_select_rows(spk_trial *trial, const spk_operand *x);

/* Checks all three outputs. With a tolerance above 0, near ties may swap. */
void spk_add_top_k(spk_trial *trial, const spk_operand *logits, uint32_t count, bool biased,
                   float tolerance);
/* Returns the experts; the weights are the operand after them. */
spk_operand *spk_add_route(spk_trial *trial, const spk_operand *logits, uint32_t used,
                           bool normalize);
/* To the node added last, from this place on, if the traffic replays. */
void spk_add_journal(spk_trial *trial, uint32_t place, uint32_t columns);
spk_operand *spk_add_convolution(spk_trial *trial, const spk_operand *x, uint32_t width);
spk_operand *spk_add_gated_pool(spk_trial *trial, const spk_operand *x, uint32_t rows);

typedef struct spk_delta_shape {
    uint32_t key_heads;
    uint32_t key_width;
    uint32_t value_heads;
    uint32_t value_width;
    uint32_t value_run;
} spk_delta_shape;

uint32_t spk_delta_channels(spk_delta_shape shape);
spk_operand *spk_add_delta_rule(spk_trial *trial, const spk_operand *x, const spk_operand *alpha,
                                const spk_operand *beta, spk_delta_shape shape);

#endif
