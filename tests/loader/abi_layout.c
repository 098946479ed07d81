/* The plugin ABI's layouts and numbers, as plugins that are already built rely on them. Lines are
 * only ever added. It is compiled for x86-64 and for aarch64. */
#include <sparkplug/ext/borrow.h>
#include <sparkplug/ext/planes.h>
#include <sparkplug/ext/sampling.h>
#include <sparkplug/ext/serve.h>
#include <sparkplug/ext/staging.h>
#include <sparkplug/manifest.h>

#include <stddef.h>

#define FINAL(type, bytes) _Static_assert(sizeof(type) == (bytes), #type " changed its size")
#define GROWING(type, bytes) _Static_assert(sizeof(type) >= (bytes), #type " shrank")
#define FIELD(type, field, offset, bytes)                                                          \
    _Static_assert(offsetof(type, field) == (offset) &&                                            \
                       sizeof(__typeof__(((type *)0)->field)) == (bytes),                          \
                   #type "." #field " moved or changed its size")
#define NUMBER(name, value) _Static_assert((name) == (value), #name " changed")

FINAL(spk_error, 2048);
FIELD(spk_error, status, 0, 4);
FIELD(spk_error, message, 4, 2044);

GROWING(spk_tensor, 48);
FIELD(spk_tensor, size, 0, 4);
FIELD(spk_tensor, index, 4, 4);
FIELD(spk_tensor, role, 8, 4);
FIELD(spk_tensor, type, 12, 4);
FIELD(spk_tensor, extent, 16, 4);
FIELD(spk_tensor, columns, 20, 4);
FIELD(spk_tensor, rows, 24, 4);
FIELD(spk_tensor, planes, 28, 4);
FIELD(spk_tensor, buffer, 32, 8);
FIELD(spk_tensor, name, 40, 8);

FINAL(spk_parameters, 64);
FIELD(spk_parameters, words, 0, 64);
FIELD(spk_parameters, rms_norm.epsilon, 0, 4);
FIELD(spk_parameters, rope.head_width, 0, 4);
FIELD(spk_parameters, rope.scale, 4, 4);
FIELD(spk_parameters, attention.scale, 0, 4);
FIELD(spk_parameters, gate.activation, 0, 4);
FIELD(spk_parameters, route.normalize, 0, 4);
FIELD(spk_parameters, delta_rule.key_heads, 0, 4);
FIELD(spk_parameters, delta_rule.key_width, 4, 4);
FIELD(spk_parameters, delta_rule.value_run, 8, 4);
FIELD(spk_parameters, delta_rule.epsilon, 12, 4);
FIELD(spk_parameters, delta_rule.per_channel, 16, 4);
FIELD(spk_parameters, delta_rule.floor, 20, 4);
FIELD(spk_parameters, expert_matmul.grouped, 0, 4);
FIELD(spk_parameters, attention.window, 4, 4);
FIELD(spk_parameters, attention.reads_only, 8, 4);
FIELD(spk_parameters, gate.limit, 4, 4);
FIELD(spk_parameters, gate.offset, 8, 4);
FIELD(spk_parameters, scale.factor, 0, 4);
FIELD(spk_parameters, scale.cap, 4, 4);
FIELD(spk_parameters, select_columns.first, 0, 4);
FIELD(spk_parameters, rms_norm.run, 4, 4);
FIELD(spk_parameters, attention.block, 12, 4);
FIELD(spk_parameters, convolution.gap, 0, 4);
FIELD(spk_parameters, convolution.linear, 4, 4);
FIELD(spk_parameters, read_streams.scale, 0, 4);
FIELD(spk_parameters, match_streams.scale, 0, 4);
FIELD(spk_parameters, write_streams.scale, 0, 4);
FIELD(spk_parameters, write_streams.gate_scale, 4, 4);

GROWING(spk_node, 200);
FIELD(spk_node, size, 0, 4);
FIELD(spk_node, op, 4, 4);
FIELD(spk_node, inputs, 8, 96);
FIELD(spk_node, outputs, 104, 32);
FIELD(spk_node, parameters, 136, 64);

GROWING(spk_graph, 32);
FIELD(spk_graph, size, 0, 4);
FIELD(spk_graph, tensor_count, 4, 4);
FIELD(spk_graph, node_count, 8, 4);
FIELD(spk_graph, max_generation_tokens, 12, 4);
FIELD(spk_graph, tensors, 16, 8);
FIELD(spk_graph, nodes, 24, 8);

FINAL(spk_transfer, 32);
FIELD(spk_transfer, buffer, 0, 8);
FIELD(spk_transfer, offset, 8, 8);
FIELD(spk_transfer, length, 16, 8);
FIELD(spk_transfer, host, 24, 8);

GROWING(spk_submit, 48);
FIELD(spk_submit, size, 0, 4);
FIELD(spk_submit, phase, 4, 4);
FIELD(spk_submit, token_count, 8, 4);
FIELD(spk_submit, sequence_count, 12, 4);
FIELD(spk_submit, output_count, 16, 4);
FIELD(spk_submit, length_bound, 20, 4);
FIELD(spk_submit, write_count, 24, 4);
FIELD(spk_submit, read_count, 28, 4);
FIELD(spk_submit, writes, 32, 8);
FIELD(spk_submit, reads, 40, 8);

GROWING(spk_services, 32);
FIELD(spk_services, size, 0, 4);
FIELD(spk_services, reserved, 4, 4);
FIELD(spk_services, context, 8, 8);
FIELD(spk_services, log, 16, 8);
FIELD(spk_services, clock, 24, 8);

GROWING(spk_device_info, 304);
FIELD(spk_device_info, size, 0, 4);
FIELD(spk_device_info, kind, 4, 4);
FIELD(spk_device_info, capabilities, 8, 4);
FIELD(spk_device_info, prompt_tokens, 12, 4);
FIELD(spk_device_info, compute_capability, 16, 4);
FIELD(spk_device_info, reserved, 20, 4);
FIELD(spk_device_info, memory_total, 24, 8);
FIELD(spk_device_info, memory_available, 32, 8);
FIELD(spk_device_info, name, 40, 128);
FIELD(spk_device_info, pool, 168, 128);
FIELD(spk_device_info, features, 296, 8);

FINAL(spk_option, 16);
FIELD(spk_option, key, 0, 8);
FIELD(spk_option, help, 8, 8);

FINAL(spk_option_value, 16);
FIELD(spk_option_value, key, 0, 8);
FIELD(spk_option_value, value, 8, 8);

GROWING(spk_open_request, 32);
FIELD(spk_open_request, size, 0, 4);
FIELD(spk_open_request, index, 4, 4);
FIELD(spk_open_request, option_count, 8, 4);
FIELD(spk_open_request, reserved, 12, 4);
FIELD(spk_open_request, options, 16, 8);
FIELD(spk_open_request, services, 24, 8);

GROWING(spk_support, 112);
FIELD(spk_support, size, 0, 4);
FIELD(spk_support, reserved, 4, 4);
FIELD(spk_support, scratch_bytes, 8, 8);
FIELD(spk_support, input_bytes, 16, 96);

GROWING(spk_plugin, 128);
FIELD(spk_plugin, size, 0, 4);
FIELD(spk_plugin, abi_major, 4, 2);
FIELD(spk_plugin, abi_minor, 6, 2);
FIELD(spk_plugin, options, 8, 8);
FIELD(spk_plugin, count_devices, 16, 8);
FIELD(spk_plugin, open, 24, 8);
FIELD(spk_plugin, close, 32, 8);
FIELD(spk_plugin, describe, 40, 8);
FIELD(spk_plugin, supports, 48, 8);
FIELD(spk_plugin, allocate, 56, 8);
FIELD(spk_plugin, release, 64, 8);
FIELD(spk_plugin, upload, 72, 8);
FIELD(spk_plugin, download, 80, 8);
FIELD(spk_plugin, compile, 88, 8);
FIELD(spk_plugin, destroy_plan, 96, 8);
FIELD(spk_plugin, submit, 104, 8);
FIELD(spk_plugin, wait, 112, 8);
FIELD(spk_plugin, extension, 120, 8);

GROWING(spk_planes_extension, 32);
FIELD(spk_planes_extension, size, 0, 4);
FIELD(spk_planes_extension, reserved, 4, 4);
FIELD(spk_planes_extension, plane_bytes, 8, 8);
FIELD(spk_planes_extension, read, 16, 8);
FIELD(spk_planes_extension, write, 24, 8);

FINAL(spk_draw_row, 32);
FIELD(spk_draw_row, key, 0, 8);
FIELD(spk_draw_row, output, 8, 4);
FIELD(spk_draw_row, top_k, 12, 4);
FIELD(spk_draw_row, temperature, 16, 4);
FIELD(spk_draw_row, top_p, 20, 4);
FIELD(spk_draw_row, min_p, 24, 4);
FIELD(spk_draw_row, reserved, 28, 4);

GROWING(spk_draw, 64);
FIELD(spk_draw, size, 0, 4);
FIELD(spk_draw, row_count, 4, 4);
FIELD(spk_draw, rows, 8, 8);
FIELD(spk_draw, ids, 16, 8);
FIELD(spk_draw, values, 24, 8);
FIELD(spk_draw, log_sums, 32, 8);
FIELD(spk_draw, table, 40, 8);
FIELD(spk_draw, tokens, 48, 8);
FIELD(spk_draw, drawn, 56, 8);

FINAL(spk_masked_row, 16);
FIELD(spk_masked_row, mask, 0, 8);
FIELD(spk_masked_row, word_count, 8, 4);
FIELD(spk_masked_row, output, 12, 4);

GROWING(spk_masked_top_k, 72);
FIELD(spk_masked_top_k, size, 0, 4);
FIELD(spk_masked_top_k, row_count, 4, 4);
FIELD(spk_masked_top_k, rows, 8, 8);
FIELD(spk_masked_top_k, logits, 16, 8);
FIELD(spk_masked_top_k, bias_spans, 24, 8);
FIELD(spk_masked_top_k, bias_ids, 32, 8);
FIELD(spk_masked_top_k, bias_values, 40, 8);
FIELD(spk_masked_top_k, ids, 48, 8);
FIELD(spk_masked_top_k, values, 56, 8);
FIELD(spk_masked_top_k, log_sums, 64, 8);

GROWING(spk_sampling_extension, 24);
FIELD(spk_sampling_extension, size, 0, 4);
FIELD(spk_sampling_extension, reserved, 4, 4);
FIELD(spk_sampling_extension, draw, 8, 8);
FIELD(spk_sampling_extension, masked_top_k, 16, 8);

GROWING(spk_staging_extension, 32);
FIELD(spk_staging_extension, size, 0, 4);
FIELD(spk_staging_extension, reserved, 4, 4);
FIELD(spk_staging_extension, lend, 8, 8);
FIELD(spk_staging_extension, settle, 16, 8);
FIELD(spk_staging_extension, reclaim, 24, 8);

GROWING(spk_borrow_extension, 16);
FIELD(spk_borrow_extension, size, 0, 4);
FIELD(spk_borrow_extension, reserved, 4, 4);
FIELD(spk_borrow_extension, borrow, 8, 8);

GROWING(spk_borrow_terms, 16);
FIELD(spk_borrow_terms, size, 0, 4);
FIELD(spk_borrow_terms, cached_planes, 4, 4);
FIELD(spk_borrow_terms, flags, 8, 8);

GROWING(spk_borrow_cache_extension, 16);
FIELD(spk_borrow_cache_extension, size, 0, 4);
FIELD(spk_borrow_cache_extension, reserved, 4, 4);
FIELD(spk_borrow_cache_extension, borrow, 8, 8);

GROWING(spk_exchange, 72);
FIELD(spk_exchange, size, 0, 4);
FIELD(spk_exchange, rank, 4, 4);
FIELD(spk_exchange, rank_count, 8, 4);
FIELD(spk_exchange, use_engine, 12, 4);
FIELD(spk_exchange, capacity, 16, 8);
FIELD(spk_exchange, part, 24, 8);
FIELD(spk_exchange, sum, 32, 8);
FIELD(spk_exchange, context, 40, 8);
FIELD(spk_exchange, reduce, 48, 8);
FIELD(spk_exchange, check, 56, 8);
FIELD(spk_exchange, cancel, 64, 8);
FIELD(spk_exchange, reduce_bf16, 72, 8);
FIELD(spk_exchange, reduce_range, 80, 8);

GROWING(spk_collective_extension, 24);
FIELD(spk_collective_extension, size, 0, 4);
FIELD(spk_collective_extension, reserved, 4, 4);
FIELD(spk_collective_extension, engine, 8, 8);
FIELD(spk_collective_extension, compile, 16, 8);

FINAL(spk_contact, 424);
FIELD(spk_contact, name, 0, 128);
FIELD(spk_contact, address, 128, 288);
FIELD(spk_contact, is_loopback, 416, 4);
FIELD(spk_contact, transport, 420, 4);

GROWING(spk_remote_info, 696);
FIELD(spk_remote_info, size, 0, 4);
FIELD(spk_remote_info, takes_offers, 4, 4);
FIELD(spk_remote_info, memory_cap, 8, 8);
FIELD(spk_remote_info, contact, 16, 424);
FIELD(spk_remote_info, plugin, 440, 128);
FIELD(spk_remote_info, engine, 568, 128);
FIELD(spk_remote_info, is_encrypted, 696, 4);

FINAL(spk_link_speed, 16);
FIELD(spk_link_speed, round_trip_seconds, 0, 8);
FIELD(spk_link_speed, bytes_per_second, 8, 8);

GROWING(spk_group_request, 3448);
FIELD(spk_group_request, size, 0, 4);
FIELD(spk_group_request, rank_count, 4, 4);
FIELD(spk_group_request, use_engine, 8, 4);
FIELD(spk_group_request, reserved, 12, 4);
FIELD(spk_group_request, capacity, 16, 8);
FIELD(spk_group_request, secret, 24, 32);
FIELD(spk_group_request, contacts, 56, 3392);
FIELD(spk_group_request, lanes, 3448, 4);

FINAL(spk_offer, 56);
FIELD(spk_offer, buffer, 0, 8);
FIELD(spk_offer, offset, 8, 8);
FIELD(spk_offer, length, 16, 8);
FIELD(spk_offer, id, 24, 16);
FIELD(spk_offer, source, 40, 8);
FIELD(spk_offer, source_length, 48, 8);

GROWING(spk_remote_extension, 88);
FIELD(spk_remote_extension, size, 0, 4);
FIELD(spk_remote_extension, reserved, 4, 4);
FIELD(spk_remote_extension, describe, 8, 8);
FIELD(spk_remote_extension, measure, 16, 8);
FIELD(spk_remote_extension, enter, 24, 8);
FIELD(spk_remote_extension, connect, 32, 8);
FIELD(spk_remote_extension, compile, 40, 8);
FIELD(spk_remote_extension, cancel, 48, 8);
FIELD(spk_remote_extension, leave, 56, 8);
FIELD(spk_remote_extension, attach, 64, 8);
FIELD(spk_remote_extension, detach, 72, 8);
FIELD(spk_remote_extension, offer, 80, 8);

GROWING(spk_loan, 40);
FIELD(spk_loan, size, 0, 4);
FIELD(spk_loan, reserved, 4, 4);
FIELD(spk_loan, api, 8, 8);
FIELD(spk_loan, device, 16, 8);
FIELD(spk_loan, plugin, 24, 8);
FIELD(spk_loan, memory_cap, 32, 8);

GROWING(spk_serve_request, 96);
FIELD(spk_serve_request, size, 0, 4);
FIELD(spk_serve_request, reserved, 4, 4);
FIELD(spk_serve_request, address, 8, 8);
FIELD(spk_serve_request, key_file, 16, 8);
FIELD(spk_serve_request, services, 24, 8);
FIELD(spk_serve_request, context, 32, 8);
FIELD(spk_serve_request, lend, 40, 8);
FIELD(spk_serve_request, give_back, 48, 8);
FIELD(spk_serve_request, describe, 56, 8);
FIELD(spk_serve_request, charge, 64, 8);
FIELD(spk_serve_request, find, 72, 8);
FIELD(spk_serve_request, keep, 80, 8);
FIELD(spk_serve_request, settle, 88, 8);
FIELD(spk_serve_request, allows_plaintext, 96, 4);

GROWING(spk_serve_extension, 32);
FIELD(spk_serve_extension, size, 0, 4);
FIELD(spk_serve_extension, reserved, 4, 4);
FIELD(spk_serve_extension, start, 8, 8);
FIELD(spk_serve_extension, address, 16, 8);
FIELD(spk_serve_extension, stop, 24, 8);

NUMBER(SPK_OK, 0);
NUMBER(SPK_ERROR_ARGUMENT, 1);
NUMBER(SPK_ERROR_SETTINGS, 2);
NUMBER(SPK_ERROR_UNSUPPORTED, 3);
NUMBER(SPK_ERROR_MEMORY, 4);
NUMBER(SPK_ERROR_IO, 5);
NUMBER(SPK_ERROR_FORMAT, 6);
NUMBER(SPK_ERROR_REFUSED, 7);
NUMBER(SPK_ERROR_DEVICE, 8);
NUMBER(SPK_ERROR_TIMEOUT, 9);
NUMBER(SPK_ERROR_LIMIT, 10);
NUMBER(SPK_ERROR_CONTEXT, 11);
NUMBER(SPK_ERROR_CANCELLED, 12);
NUMBER(SPK_MESSAGE_CAPACITY, 2044);
NUMBER(SPK_TYPE_F32, 0);
NUMBER(SPK_TYPE_F16, 1);
NUMBER(SPK_TYPE_Q4_0, 2);
NUMBER(SPK_TYPE_Q4_1, 3);
NUMBER(SPK_TYPE_Q5_0, 6);
NUMBER(SPK_TYPE_Q5_1, 7);
NUMBER(SPK_TYPE_Q8_0, 8);
NUMBER(SPK_TYPE_Q2_K, 10);
NUMBER(SPK_TYPE_Q3_K, 11);
NUMBER(SPK_TYPE_Q4_K, 12);
NUMBER(SPK_TYPE_Q5_K, 13);
NUMBER(SPK_TYPE_Q6_K, 14);
NUMBER(SPK_TYPE_IQ2_XXS, 16);
NUMBER(SPK_TYPE_IQ2_XS, 17);
NUMBER(SPK_TYPE_IQ3_XXS, 18);
NUMBER(SPK_TYPE_IQ1_S, 19);
NUMBER(SPK_TYPE_IQ4_NL, 20);
NUMBER(SPK_TYPE_IQ3_S, 21);
NUMBER(SPK_TYPE_IQ2_S, 22);
NUMBER(SPK_TYPE_IQ4_XS, 23);
NUMBER(SPK_TYPE_I8, 24);
NUMBER(SPK_TYPE_I32, 26);
NUMBER(SPK_TYPE_IQ1_M, 29);
NUMBER(SPK_TYPE_BF16, 30);
NUMBER(SPK_TYPE_MXFP4, 39);
NUMBER(SPK_TYPE_NVFP4, 40);
NUMBER(SPK_TYPE_Q2_0, 42);
NUMBER(SPK_TYPE_F8_E4M3, 43);
NUMBER(SPK_TYPE_F8_BLOCK, 256);
NUMBER(SPK_TYPE_MXFP8, 257);
NUMBER(SPK_TYPE_F8_G128, 258);
NUMBER(SPK_TYPE_INT4_G128, 259);
NUMBER(SPK_TYPE_INT4_G64, 260);
NUMBER(SPK_TYPE_INT4_G32, 261);
NUMBER(SPK_ROLE_TEMPORARY, 0);
NUMBER(SPK_ROLE_EXCHANGE, 1);
NUMBER(SPK_ROLE_CONSTANT, 2);
NUMBER(SPK_ROLE_MATRIX, 3);
NUMBER(SPK_ROLE_KV_CACHE, 4);
NUMBER(SPK_ROLE_STATE, 5);
NUMBER(SPK_ROLE_BORROWED, 6);
NUMBER(SPK_EXTENT_FIXED, 0);
NUMBER(SPK_EXTENT_TOKENS, 1);
NUMBER(SPK_EXTENT_SEQUENCES, 2);
NUMBER(SPK_EXTENT_OUTPUTS, 3);
NUMBER(SPK_PAGE_TOKENS, 64);
NUMBER(SPK_OP_EMBED, 1);
NUMBER(SPK_OP_RMS_NORM, 2);
NUMBER(SPK_OP_MATMUL, 3);
NUMBER(SPK_OP_ROPE, 4);
NUMBER(SPK_OP_ATTENTION, 5);
NUMBER(SPK_OP_GATE, 6);
NUMBER(SPK_OP_ADD, 7);
NUMBER(SPK_OP_SELECT_ROWS, 8);
NUMBER(SPK_OP_TOP_K, 9);
NUMBER(SPK_OP_CONCAT, 10);
NUMBER(SPK_OP_ROUTE, 11);
NUMBER(SPK_OP_EXPERT_MATMUL, 12);
NUMBER(SPK_OP_EXPERT_SUM, 13);
NUMBER(SPK_OP_CONVOLUTION, 14);
NUMBER(SPK_OP_DELTA_RULE, 15);
NUMBER(SPK_OP_ALL_REDUCE, 16);
NUMBER(SPK_ACTIVATION_SILU, 0);
NUMBER(SPK_ACTIVATION_SIGMOID, 1);
NUMBER(SPK_MAX_CANDIDATES, 64);
NUMBER(SPK_PHASE_PROMPT, 0);
NUMBER(SPK_PHASE_GENERATION, 1);
NUMBER(SPK_MAX_INPUTS, 12);
NUMBER(SPK_MAX_OUTPUTS, 4);
NUMBER(SPK_LOG_ERROR, 0);
NUMBER(SPK_LOG_WARNING, 1);
NUMBER(SPK_LOG_NOTICE, 2);
NUMBER(SPK_LOG_DEBUG, 3);
NUMBER(SPK_DEVICE_CPU, 0);
NUMBER(SPK_DEVICE_GPU, 1);
NUMBER(SPK_DEVICE_OTHER, 2);
NUMBER(SPK_CAPABILITY_ROW_INVARIANT, 1);
NUMBER(SPK_CAPABILITY_ALL_REDUCE, 2);
NUMBER(SPK_CAPABILITY_NARROW_PROMPTS, 4);
NUMBER(SPK_NAME_CAPACITY, 128);
NUMBER(SPK_UPLOAD_ROWS, 64);
NUMBER(SPK_NOTE_TYPE, 0x53504B31);

/* ABI 1.1 */
NUMBER(SPK_OP_SCALE, 17);
NUMBER(SPK_OP_SELECT_COLUMNS, 18);
NUMBER(SPK_ACTIVATION_GELU, 2);
NUMBER(SPK_ACTIVATION_QUICK_GELU, 3);
NUMBER(SPK_FEATURE_WINDOW, 1);
NUMBER(SPK_FEATURE_SINKS, 2);
NUMBER(SPK_FEATURE_SHARED_CACHE, 4);
NUMBER(SPK_FEATURE_EXPERT_BIAS, 8);
NUMBER(SPK_FEATURE_GATES, 16);
NUMBER(SPK_FEATURE_SCALE, 32);
NUMBER(SPK_FEATURE_SELECT_COLUMNS, 64);
NUMBER(SPK_FEATURE_Q2_0, 128);
NUMBER(SPK_FEATURES_1_1, 255);
NUMBER(SPK_OP_READ_STREAMS, 19);
NUMBER(SPK_OP_WRITE_STREAMS, 20);
NUMBER(SPK_OP_MATCH_STREAMS, 21);
NUMBER(SPK_OP_SELECT_BLOCKS, 22);
NUMBER(SPK_OP_BLOCK_CONVOLUTION, 23);
NUMBER(SPK_FEATURE_STREAMS, 256);
NUMBER(SPK_FEATURE_SPARSE, 512);
NUMBER(SPK_FEATURE_CONVOLUTIONS, 1024);
NUMBER(SPK_FEATURE_REPLAY, 4096);
NUMBER(SPK_FEATURE_PIECES, 8192);
NUMBER(SPK_FEATURE_FP8, 2048);
NUMBER(SPK_FEATURE_INT4, 16384);
NUMBER(SPK_FEATURE_BLOCK_CONVOLUTION, 32768);
NUMBER(SPK_OP_LAYER_NORM, 24);
NUMBER(SPK_OP_GELU, 25);
NUMBER(SPK_FEATURE_ENCODERS, 65536);
NUMBER(SPK_ROLE_LATENT_CACHE, 7);
NUMBER(SPK_OP_GATED_POOL, 26);
NUMBER(SPK_FEATURE_LATENT, 262144);
NUMBER(SPK_FEATURE_GROUPS, 524288);
NUMBER(SPK_FEATURE_CHANNEL_DECAY, 1048576);
NUMBER(SPK_FEATURE_GATED_POOL, 2097152);
NUMBER(SPK_FEATURE_FP4_INPUTS, 134217728);
FIELD(spk_parameters, matmul.fp4_inputs, 0, 4);
FIELD(spk_parameters, expert_matmul.fp4_inputs, 4, 4);
NUMBER(SPK_FEATURE_BF16_SUMS, 268435456);
FIELD(spk_parameters, all_reduce.bf16, 0, 4);
NUMBER(SPK_FEATURE_SCORES, 131072);
NUMBER(SPK_OP_COLLAPSE_STREAMS, 27);
NUMBER(SPK_OP_MIX_STREAMS, 28);
NUMBER(SPK_FEATURE_SINKHORN, 4194304);
NUMBER(SPK_OP_TAIL_ROPE, 29);
NUMBER(SPK_OP_COMPRESS, 30);
NUMBER(SPK_OP_COMPRESSED_ATTENTION, 31);
NUMBER(SPK_OP_HASH_ROUTE, 32);
NUMBER(SPK_FEATURE_COMPRESSION, 8388608);
NUMBER(SPK_OP_FULL_ATTENTION, 36);
NUMBER(SPK_OP_JOIN_ROWS, 37);
NUMBER(SPK_OP_REPLACE_ROWS, 38);
NUMBER(SPK_OP_CLAMP, 39);
NUMBER(SPK_OP_SUM_ROWS, 40);
NUMBER(SPK_FEATURE_TOWERS, 67108864);
NUMBER(SPK_SCORING_SOFTMAX, 0);
NUMBER(SPK_SCORING_SIGMOID, 1);
NUMBER(SPK_SCORING_SQRT_SOFTPLUS, 2);
NUMBER(SPK_OP_MEAN_SQUARES, 33);
NUMBER(SPK_OP_NORM_BY, 34);
NUMBER(SPK_OP_SCAN, 35);
NUMBER(SPK_FEATURE_WIDE_NORMS, 16777216);
NUMBER(SPK_FEATURE_MAMBA, 33554432);
NUMBER(SPK_ACTIVATION_RELU, 4);
NUMBER(SPK_FEATURE_EXPERT_RANGES, 536870912);

/* A version's size is a constant, and ends where that version's last field does. */
#define FROZEN(name, bytes, type, last)                                                            \
    _Static_assert((name) == (bytes) &&                                                            \
                       offsetof(type, last) + sizeof(__typeof__(((type *)0)->last)) == (bytes),    \
                   #name " changed")

FROZEN(SPK_TENSOR_SIZE_1_0, 48, spk_tensor, name);
FROZEN(SPK_NODE_SIZE_1_0, 200, spk_node, parameters);
FROZEN(SPK_GRAPH_SIZE_1_0, 32, spk_graph, nodes);
FROZEN(SPK_SUBMIT_SIZE_1_0, 48, spk_submit, reads);
FROZEN(SPK_OPEN_REQUEST_SIZE_1_0, 32, spk_open_request, services);
FROZEN(SPK_SERVICES_SIZE_1_0, 32, spk_services, clock);
FROZEN(SPK_SUPPORT_SIZE_1_0, 112, spk_support, input_bytes);
FROZEN(SPK_PLUGIN_SIZE_1_0, 128, spk_plugin, extension);
FROZEN(SPK_DEVICE_INFO_SIZE_1_0, 296, spk_device_info, pool);
FROZEN(SPK_DEVICE_INFO_SIZE_1_1, 304, spk_device_info, features);
