/* The cases. Each function describes a trial from its format, its variant and its dice. Variants
 * grow with their number; conformance.c says how many of them a quick run takes. */
#ifndef SPK_CONFORMANCE_CASES_H
#define SPK_CONFORMANCE_CASES_H

#include "tools/conformance/trial.h"

typedef void spk_case_function(spk_trial *trial);

/* cases_weights.c */
spk_case_function spk_case_embed, spk_case_matmul, spk_case_flat_matmul, spk_case_uneven_matmuls,
    spk_case_long_matmuls, spk_case_fp4_inputs, spk_case_expert_matmul, spk_case_biased_experts,
    spk_case_expert_range, spk_case_borrow, spk_case_biased_borrow, spk_case_errors;
/* cases_rows.c */
spk_case_function spk_case_rms_norm, spk_case_layer_norm, spk_case_gelu, spk_case_gate,
    spk_case_general_gate, spk_case_scale, spk_case_add, spk_case_select_rows,
    spk_case_select_columns, spk_case_concat, spk_case_top_k, spk_case_route, spk_case_scored_route,
    spk_case_expert_sum, spk_case_all_reduce, spk_case_bf16_sums, spk_case_lost_rank;
/* cases_sequences.c */
spk_case_function spk_case_rope, spk_case_convolution, spk_case_replayed_convolution,
    spk_case_delta_rule, spk_case_replayed_delta_rule, spk_case_block_convolution;
/* cases_attention.c */
spk_case_function spk_case_attention, spk_case_long_attention, spk_case_drafts_attention,
    spk_case_stale_attention, spk_case_wide_attention, spk_case_window_attention,
    spk_case_sink_attention, spk_case_shared_attention, spk_case_ahead_attention,
    spk_case_block_attention;
/* cases_latent.c */
spk_case_function spk_case_latent_attention, spk_case_grouped_matmul, spk_case_channel_decay,
    spk_case_kda_layer, spk_case_gated_pool;
/* cases_layers.c */
spk_case_function spk_case_feed_forward, spk_case_dense_layer, spk_case_last_layer,
    spk_case_hybrid_layer, spk_case_mixture_layer, spk_case_mixture_end, spk_case_split_layer,
    spk_case_plans;
/* cases_sinkhorn.c */
spk_case_function spk_case_sinkhorn, spk_case_sinkhorn_layer;
/* cases_compression.c */
spk_case_function spk_case_tail_rope, spk_case_compress, spk_case_compressed_attention,
    spk_case_hash_route;
/* cases_gpt_oss.c */
spk_case_function spk_case_gpt_oss_layer;
/* cases_gemma4.c */
spk_case_function spk_case_gemma4_layer, spk_case_gemma4_model, spk_case_large_feed_forward;
/* cases_qwen4.c */
spk_case_function spk_case_read_streams, spk_case_write_streams, spk_case_match_streams,
    spk_case_general_convolution, spk_case_select_blocks, spk_case_sparse_attention,
    spk_case_streams_layer;
/* cases_mamba.c */
spk_case_function spk_case_scan, spk_case_replayed_scan, spk_case_biased_convolution, spk_case_relu,
    spk_case_nemotron_layers, spk_case_mean_squares, spk_case_norm_by, spk_case_minimax_attention;
/* cases_towers.c */
spk_case_function spk_case_full_attention, spk_case_sum_rows, spk_case_join_rows,
    spk_case_replace_rows, spk_case_clamp, spk_case_tanh_gelu, spk_case_tower_layer,
    spk_case_offset_rope;

/* Traffic for a graph without memory of earlier steps, and for one with. */
spk_traffic_shape spk_plain_traffic(spk_trial *trial, bool large);
spk_traffic_shape spk_busy_traffic(spk_trial *trial, bool large);
/* For one with a journal. */
spk_traffic_shape spk_replaying_traffic(const spk_trial *trial);

/* For the end of a layer, through which the rounding of several products has passed. */
spk_tolerance spk_layer_tolerance(uint32_t type);

/* The first three members of a layer's shape. */
#define SPK_TYPES(first, second, cache) SPK_TYPE_##first, SPK_TYPE_##second, SPK_TYPE_##cache

#endif
