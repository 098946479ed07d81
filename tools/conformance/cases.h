/* The cases. Each function describes a trial from its format, its variant and its dice. Variants
 * grow with their number; conformance.c says how many of them a quick run takes. */
#ifndef SPK_CONFORMANCE_CASES_H
#define SPK_CONFORMANCE_CASES_H

#include "tools/conformance/trial.h"

typedef void spk_case_function(spk_trial *trial);

/* cases_weights.c */
spk_case_function spk_case_embed, spk_case_matmul, spk_case_expert_matmul, spk_case_borrow,
    spk_case_errors;
/* cases_rows.c */
spk_case_function spk_case_rms_norm, spk_case_gate, spk_case_add, spk_case_select_rows,
    spk_case_concat, spk_case_top_k, spk_case_route, spk_case_expert_sum, spk_case_all_reduce,
    spk_case_lost_rank;
/* cases_sequences.c */
spk_case_function spk_case_rope, spk_case_attention, spk_case_long_attention,
    spk_case_stale_attention, spk_case_convolution, spk_case_delta_rule;
/* cases_layers.c */
spk_case_function spk_case_feed_forward, spk_case_dense_layer, spk_case_last_layer,
    spk_case_hybrid_layer, spk_case_mixture_layer, spk_case_split_layer, spk_case_plans;

/* Traffic for a graph without memory of earlier steps. */
spk_traffic_shape spk_plain_traffic(spk_trial *trial, bool large);

#endif
