/* The catalogue of cases, and the loop over it. */
#include "tools/conformance/conformance.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/conformance/cases.h"
#include "tools/conformance/compare.h"
#include "tools/conformance/misuse.h"
#include "tools/conformance/replay.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct family {
    const char *name;
    spk_case_function *describe;
    enum {
        ONCE,
        EACH_WEIGHT_TYPE,
        EACH_CACHE_TYPE
    } formats;
    uint32_t quick_variants;
    uint32_t variants;
} family;

/* The families whose names begin so run other families' graphs on several prompts at once. */
#define PIECES "pieces/"

/* Single ops come first, as their failures explain those of layers. Last are the cases in which a
 * faulty plugin is likeliest to crash. */
static const family families[] = {
    {"add", spk_case_add, ONCE, 6, 8},
    {"gate", spk_case_gate, ONCE, 6, 10},
    {"gate/general", spk_case_general_gate, ONCE, 6, 14},
    {"gate/relu", spk_case_relu, ONCE, 2, 4},
    {"scale", spk_case_scale, ONCE, 4, 10},
    {"rms_norm", spk_case_rms_norm, ONCE, 6, 12},
    {"mean_squares", spk_case_mean_squares, ONCE, 2, 4},
    {"norm_by", spk_case_norm_by, ONCE, 3, 4},
    {"layer_norm", spk_case_layer_norm, ONCE, 6, 12},
    {"gelu", spk_case_gelu, ONCE, 4, 8},
    {"gelu/tanh", spk_case_tanh_gelu, ONCE, 1, 3},
    {"clamp", spk_case_clamp, ONCE, 2, 6},
    {"join_rows", spk_case_join_rows, ONCE, 1, 4},
    {"replace_rows", spk_case_replace_rows, ONCE, 1, 4},
    {"full_attention", spk_case_full_attention, ONCE, 6, 8},
    {"sum_rows", spk_case_sum_rows, ONCE, 1, 2},
    {"select_rows", spk_case_select_rows, ONCE, 4, 8},
    {"select_columns", spk_case_select_columns, ONCE, 3, 8},
    {"concat", spk_case_concat, ONCE, 4, 8},
    {"top_k", spk_case_top_k, ONCE, 5, 8},
    {"route", spk_case_route, ONCE, 9, 18},
    {"route/scores", spk_case_scored_route, ONCE, 8, 16},
    {"expert_sum", spk_case_expert_sum, ONCE, 3, 8},
    {"read_streams", spk_case_read_streams, ONCE, 2, 6},
    {"write_streams", spk_case_write_streams, ONCE, 2, 6},
    {"match_streams", spk_case_match_streams, ONCE, 2, 6},
    {"collapse_streams/mix_streams", spk_case_sinkhorn, ONCE, 3, 6},
    {"rope", spk_case_rope, ONCE, 4, 12},
    {"embed", spk_case_embed, EACH_WEIGHT_TYPE, 1, 3},
    {"matmul", spk_case_matmul, EACH_WEIGHT_TYPE, 3, 7},
    {"matmul/flat", spk_case_flat_matmul, ONCE, 1, 3},
    {"matmul/uneven", spk_case_uneven_matmuls, ONCE, 0, 5},
    {"matmul/long", spk_case_long_matmuls, EACH_WEIGHT_TYPE, 0, 2},
    {"matmul/fp4_inputs", spk_case_fp4_inputs, ONCE, 2, 4},
    {"expert_matmul", spk_case_expert_matmul, EACH_WEIGHT_TYPE, 2, 4},
    {"expert_matmul/biased", spk_case_biased_experts, EACH_WEIGHT_TYPE, 1, 4},
    {"expert_matmul/grouped", spk_case_grouped_matmul, ONCE, 3, 6},
    {"expert_matmul/range", spk_case_expert_range, ONCE, 4, 8},
    {"attention", spk_case_attention, EACH_CACHE_TYPE, 6, 12},
    {"attention/long", spk_case_long_attention, EACH_CACHE_TYPE, 1, 4},
    {"attention/drafts", spk_case_drafts_attention, EACH_CACHE_TYPE, 1, 3},
    {"attention/stale", spk_case_stale_attention, EACH_CACHE_TYPE, 1, 3},
    {"attention/wide", spk_case_wide_attention, EACH_CACHE_TYPE, 2, 7},
    {"attention/window", spk_case_window_attention, EACH_CACHE_TYPE, 4, 13},
    {"attention/sinks", spk_case_sink_attention, EACH_CACHE_TYPE, 2, 6},
    {"attention/shared", spk_case_shared_attention, EACH_CACHE_TYPE, 2, 4},
    {"attention/block", spk_case_block_attention, EACH_CACHE_TYPE, 2, 3},
    {"attention/ahead", spk_case_ahead_attention, EACH_CACHE_TYPE, 2, 3},
    {"rope/offsets", spk_case_offset_rope, ONCE, 2, 4},
    {"select_blocks", spk_case_select_blocks, ONCE, 3, 6},
    {"attention/sparse", spk_case_sparse_attention, EACH_CACHE_TYPE, 2, 6},
    {"attention/latent", spk_case_latent_attention, EACH_CACHE_TYPE, 2, 7},
    {"tail_rope", spk_case_tail_rope, ONCE, 1, 3},
    {"compress", spk_case_compress, ONCE, 2, 5},
    {"compressed_attention", spk_case_compressed_attention, ONCE, 2, 7},
    {"hash_route", spk_case_hash_route, ONCE, 1, 3},
    {"convolution", spk_case_convolution, ONCE, 4, 6},
    {"convolution/general", spk_case_general_convolution, ONCE, 3, 6},
    {"convolution/biased", spk_case_biased_convolution, ONCE, 2, 3},
    {"convolution/replay", spk_case_replayed_convolution, ONCE, 4, 6},
    {"gated_pool", spk_case_gated_pool, ONCE, 2, 4},
    {"block_convolution", spk_case_block_convolution, ONCE, 3, 4},
    {"delta_rule", spk_case_delta_rule, ONCE, 4, 8},
    {"delta_rule/replay", spk_case_replayed_delta_rule, ONCE, 3, 6},
    {"delta_rule/channels", spk_case_channel_decay, ONCE, 3, 6},
    {"scan", spk_case_scan, ONCE, 4, 6},
    {"scan/replay", spk_case_replayed_scan, ONCE, 2, 6},
    {"all_reduce", spk_case_all_reduce, ONCE, 4, 8},
    {"all_reduce/bf16", spk_case_bf16_sums, ONCE, 2, 8},
    {"layer/feed_forward", spk_case_feed_forward, EACH_WEIGHT_TYPE, 1, 2},
    {"layer/dense", spk_case_dense_layer, ONCE, 4, 9},
    {"layer/last", spk_case_last_layer, ONCE, 3, 6},
    {"layer/hybrid", spk_case_hybrid_layer, ONCE, 2, 4},
    {"layer/mixture", spk_case_mixture_layer, ONCE, 3, 10},
    {"layer/mixture_end", spk_case_mixture_end, ONCE, 2, 6},
    {"layer/split", spk_case_split_layer, ONCE, 2, 4},
    {"layer/sinkhorn", spk_case_sinkhorn_layer, ONCE, 2, 3},
    {"layer/gpt_oss", spk_case_gpt_oss_layer, ONCE, 2, 5},
    {"layer/gemma4", spk_case_gemma4_layer, ONCE, 2, 7},
    {"layer/gemma4/model", spk_case_gemma4_model, ONCE, 1, 2},
    {"layer/streams", spk_case_streams_layer, ONCE, 2, 4},
    {"layer/nemotron", spk_case_nemotron_layers, ONCE, 2, 6},
    {"layer/kda", spk_case_kda_layer, ONCE, 2, 4},
    {"layer/minimax", spk_case_minimax_attention, ONCE, 2, 3},
    {"layer/tower", spk_case_tower_layer, ONCE, 3, 4},
    {"layer/large", spk_case_large_feed_forward, EACH_WEIGHT_TYPE, 1, 4},
    {PIECES "matmul", spk_case_matmul, EACH_WEIGHT_TYPE, 0, 2},
    {PIECES "experts", spk_case_expert_matmul, EACH_WEIGHT_TYPE, 0, 1},
    {PIECES "fp4_inputs", spk_case_fp4_inputs, ONCE, 0, 4},
    {PIECES "heads", spk_case_attention, EACH_CACHE_TYPE, 1, 12},
    {PIECES "wide", spk_case_wide_attention, EACH_CACHE_TYPE, 0, 3},
    {PIECES "sliding", spk_case_window_attention, EACH_CACHE_TYPE, 1, 6},
    {PIECES "ahead", spk_case_ahead_attention, EACH_CACHE_TYPE, 0, 2},
    {PIECES "sparse", spk_case_sparse_attention, EACH_CACHE_TYPE, 1, 4},
    {PIECES "latent", spk_case_latent_attention, EACH_CACHE_TYPE, 0, 4},
    {PIECES "channels", spk_case_channel_decay, ONCE, 0, 1},
    {PIECES "taps", spk_case_convolution, ONCE, 1, 4},
    {PIECES "pool", spk_case_gated_pool, ONCE, 0, 1},
    {PIECES "compressor", spk_case_compress, ONCE, 0, 2},
    {PIECES "compressed", spk_case_compressed_attention, ONCE, 0, 2},
    {PIECES "gaps", spk_case_general_convolution, ONCE, 1, 4},
    {PIECES "spans", spk_case_full_attention, ONCE, 1, 5},
    {PIECES "tower", spk_case_tower_layer, ONCE, 2, 3},
    {PIECES "mamba", spk_case_nemotron_layers, ONCE, 0, 2},
    {PIECES "delta", spk_case_delta_rule, ONCE, 1, 6},
    {PIECES "dense", spk_case_dense_layer, ONCE, 0, 4},
    {PIECES "last", spk_case_last_layer, ONCE, 1, 3},
    {PIECES "hybrid", spk_case_hybrid_layer, ONCE, 0, 2},
    {PIECES "mixture", spk_case_mixture_layer, ONCE, 1, 3},
    {PIECES "gpt_oss", spk_case_gpt_oss_layer, ONCE, 0, 2},
    {PIECES "gemma4", spk_case_gemma4_layer, ONCE, 0, 2},
    {PIECES "streams", spk_case_streams_layer, ONCE, 0, 2},
    {"plans", spk_case_plans, ONCE, 4, 4},
    {"borrow", spk_case_borrow, EACH_WEIGHT_TYPE, 1, 3},
    {"borrow/biased", spk_case_biased_borrow, EACH_WEIGHT_TYPE, 1, 3},
    {"errors", spk_case_errors, ONCE, SPK_MISUSE_GROUPS, SPK_MISUSE_GROUPS},
    {"errors/lost_rank", spk_case_lost_rank, ONCE, 1, 1},
};

#define NAME_CAPACITY 64

/* Whether the pattern matches some adjacent parts of the name. */
static bool matches_parts(const char *pattern, const char *name) {
    for (const char *part = name; part; part = strchr(part, '/')) {
        part += *part == '/';
        if (fnmatch(pattern, part, FNM_CASEFOLD | FNM_LEADING_DIR) == 0) {
            return true;
        }
    }
    return false;
}

bool spk_filter_matches(const char *filter, const char *name) {
    while (filter && *filter) {
        filter += strspn(filter, ", ");
        size_t length = strcspn(filter, ", ");
        char pattern[NAME_CAPACITY];
        if (length > 0 && length < sizeof pattern) {
            snprintf(pattern, sizeof pattern, "%.*s", (int)length, filter);
            if (matches_parts(pattern, name)) {
                return true;
            }
        }
        filter += length;
    }
    return !filter;
}

static spk_dice dice_for(uint64_t seed, const char *name) {
    spk_dice dice = {seed};
    for (; *name; name++) {
        dice.state = spk_dice_bits(&dice) ^ (unsigned char)*name;
    }
    return dice;
}

typedef struct suite {
    const spk_open_device *device;
    const spk_open_device *reference;
    const spk_conformance_options *options;
    spk_conformance_totals *totals;
    spk_trial trial;
} suite;

/* Runs a failed graph again with its temporaries in view, to say which node is at fault. */
static spk_status find_origin(suite *self, spk_error *reason, spk_error *error) {
    if (reason->status != SPK_MISMATCH || !spk_trial_expose(&self->trial)) {
        return SPK_OK;
    }
    spk_replay_result unfused;
    SPK_TRY(spk_replay(&self->trial, self->device, self->reference, &unfused, error));
    if (unfused.outcome == SPK_CASE_PASSED) {
        spk_error_append(reason, " It passes with every temporary in a buffer of its own, so "
                                 "suspect a fusion or the scratch layout.");
    } else if (unfused.outcome == SPK_CASE_FAILED) {
        spk_error_append(reason, " With every temporary in view: %s", unfused.reason.message);
    }
    return SPK_OK;
}

static spk_status run_case(suite *self, const char *name, spk_error *error) {
    spk_replay_result result;
    SPK_TRY(spk_replay(&self->trial, self->device, self->reference, &result, error));
    SPK_TRY(find_origin(self, &result.reason, error));
    self->totals->passed += result.outcome == SPK_CASE_PASSED;
    self->totals->declined += result.outcome == SPK_CASE_DECLINED;
    self->totals->failed += result.outcome == SPK_CASE_FAILED;
    if (self->options->report) {
        bool passed = result.outcome == SPK_CASE_PASSED;
        char detail[sizeof self->trial.shape + 2 + SPK_MESSAGE_CAPACITY];
        snprintf(detail, sizeof detail, "%s%s%s", self->trial.shape, passed ? "" : ": ",
                 passed ? "" : result.reason.message);
        self->options->report(self->options->context,
                              &(spk_case_result){name, result.outcome, detail, result.closeness,
                                                 self->trial.nodes, self->trial.node_count});
    }
    spk_status status = result.reason.status;
    if (status == SPK_ERROR_DEVICE || status == SPK_ERROR_TIMEOUT) {
        return spk_fail(error, status, "the device was lost, so no later case ran: %s",
                        result.reason.message);
    }
    return SPK_OK;
}

static spk_status run_variants(suite *self, const family *cases, const spk_format *format,
                               spk_error *error) {
    const spk_conformance_options *options = self->options;
    uint32_t count = options->thorough ? cases->variants : cases->quick_variants;
    for (uint32_t variant = 0; variant < count; variant++) {
        char name[NAME_CAPACITY];
        snprintf(name, sizeof name, "%s%s%s/%u", cases->name, format ? "/" : "",
                 format ? format->name : "", variant);
        if (!spk_filter_matches(options->filter, name)) {
            continue;
        }
        memset(&self->trial, 0, sizeof self->trial);
        self->trial.dice = dice_for(options->seed, name);
        self->trial.format = format;
        self->trial.variant = variant;
        self->trial.thorough = options->thorough;
        self->trial.pieces = strncmp(name, PIECES, strlen(PIECES)) == 0;
        cases->describe(&self->trial);
        spk_status status = run_case(self, name, error);
        if (status != SPK_OK) {
            spk_error_prefix(error, "%s: ", name);
            return status;
        }
    }
    return SPK_OK;
}

static spk_status run_family(suite *self, const family *cases, spk_error *error) {
    if (cases->formats == ONCE) {
        return run_variants(self, cases, NULL, error);
    }
    for (size_t index = 0; spk_format_at(index); index++) {
        const spk_format *format = spk_format_at(index);
        bool is_cache = format->type == SPK_TYPE_F16 || format->type == SPK_TYPE_I8;
        if (cases->formats == EACH_CACHE_TYPE ? is_cache : format->decode != NULL) {
            SPK_TRY(run_variants(self, cases, format, error));
        }
    }
    return SPK_OK;
}

spk_status spk_conformance_run(const spk_open_device *device, const spk_open_device *reference,
                               const spk_conformance_options *options,
                               spk_conformance_totals *totals, spk_error *error) {
    *totals = (spk_conformance_totals){0};
    suite *self = malloc(sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the conformance suite");
    }
    self->device = device;
    self->reference = reference;
    self->options = options;
    self->totals = totals;
    spk_status status = SPK_OK;
    for (size_t index = 0; index < SPK_COUNT(families) && status == SPK_OK; index++) {
        status = run_family(self, &families[index], error);
    }
    free(self);
    if (status == SPK_OK && totals->passed + totals->declined + totals->failed == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "no case matches \"%s\". Name an op, a format or a case, as in matmul, "
                        "q4_k or layer/dense/1.",
                        options->filter);
    }
    return status;
}
