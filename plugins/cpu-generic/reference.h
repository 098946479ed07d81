/* The reference kernels: plain C in float arithmetic, on weights as the file has them. Every other
 * plugin is held to these. Each result depends on its own row alone, so they are row-invariant. */
#ifndef SPK_CPU_GENERIC_REFERENCE_H
#define SPK_CPU_GENERIC_REFERENCE_H

#include "cpu/kernels.h"

#include <math.h>

/* Each file enters its kernels in the table. */
void spk_use_reference_matrices(spk_kernels *kernels);
void spk_use_reference_attention(spk_kernels *kernels);
void spk_use_reference_arithmetic(spk_kernels *kernels);
void spk_use_reference_selection(spk_kernels *kernels);
void spk_use_reference_recurrences(spk_kernels *kernels);
void spk_use_reference_streams(spk_kernels *kernels);
void spk_use_reference_indexer(spk_kernels *kernels);
void spk_use_reference_sinkhorn(spk_kernels *kernels);
void spk_use_reference_encoders(spk_kernels *kernels);
void spk_use_reference_towers(spk_kernels *kernels);
void spk_use_reference_hash_routing(spk_kernels *kernels);
void spk_use_reference_compression(spk_kernels *kernels);
void spk_use_reference_wide_norms(spk_kernels *kernels);
void spk_use_reference_scan(spk_kernels *kernels);

static inline void spk_use_reference(spk_kernels *kernels) {
    *kernels = (spk_kernels){
        .prompt_tokens = 256,
        .features = SPK_FEATURES_1_1 | SPK_FEATURE_STREAMS | SPK_FEATURE_SPARSE |
                    SPK_FEATURE_CONVOLUTIONS | SPK_FEATURE_FP8 | SPK_FEATURE_INT4 |
                    SPK_FEATURE_REPLAY | SPK_FEATURE_ENCODERS | SPK_FEATURE_TOWERS |
                    SPK_FEATURE_PIECES | SPK_FEATURE_BLOCK_CONVOLUTION | SPK_FEATURE_SCORES |
                    SPK_FEATURE_BF16_SUMS | SPK_FEATURE_FP4_INPUTS | SPK_FEATURE_LATENT |
                    SPK_FEATURE_GROUPS | SPK_FEATURE_CHANNEL_DECAY | SPK_FEATURE_GATED_POOL |
                    SPK_FEATURE_SINKHORN | SPK_FEATURE_COMPRESSION | SPK_FEATURE_WIDE_NORMS |
                    SPK_FEATURE_MAMBA | SPK_FEATURE_EXPERT_RANGES};
    spk_use_reference_matrices(kernels);
    spk_use_reference_attention(kernels);
    spk_use_reference_arithmetic(kernels);
    spk_use_reference_selection(kernels);
    spk_use_reference_recurrences(kernels);
    spk_use_reference_streams(kernels);
    spk_use_reference_indexer(kernels);
    spk_use_reference_encoders(kernels);
    spk_use_reference_towers(kernels);
    spk_use_reference_sinkhorn(kernels);
    spk_use_reference_compression(kernels);
    spk_use_reference_hash_routing(kernels);
    spk_use_reference_wide_norms(kernels);
    spk_use_reference_scan(kernels);
}

float spk_reference_dot(const float *first, const float *second, size_t count);

/* The position by which a pair of a row of ROPE turns. */
float spk_rope_position(const spk_call *call, size_t row, size_t pair);
/* One head of a row of FULL_ATTENTION's q or k, after its turns. */
void spk_turn_head(const spk_call *call, size_t row, const float *x, float *y);

/* A row of TOP_K's logits with its biases added, in the thread's workspace if it has any. */
const float *spk_biased_logits(const spk_call *call, size_t row, uint32_t thread);

/* The positions that a token of ATTENTION sees, as a list, whose places are the positions
 * themselves unless the token has `blocks`. A window is not counted, and what lies ahead is. */
typedef struct spk_sight {
    const int32_t *blocks; /* NULL if it sees all */
    size_t listed;
    size_t block; /* positions in each */
    size_t whole; /* blocks that it has */
    size_t count; /* places */
} spk_sight;

spk_sight spk_sight_of(const spk_call *call, size_t token);

static inline size_t spk_seen_position(const spk_sight *sight, size_t place) {
    if (!sight->blocks) {
        return place;
    }
    size_t entry = place / sight->block;
    size_t block = entry < sight->listed
                       ? spk_least((uint32_t)sight->blocks[entry], sight->whole - 1)
                       : sight->whole;
    return block * sight->block + place % sight->block;
}

/* SELECT_BLOCKS, with a plugin's own function for one block's score. `weights` may be NULL. */
typedef float spk_block_score(const float *queries, const float *weights, size_t heads,
                              const float *key, size_t width);
void spk_select_blocks(const spk_call *call, spk_block_score *score);

/* What one token brings to one value head of DELTA_RULE. */
typedef struct spk_delta_token {
    size_t key_width;
    size_t value_width;
    const float *query;
    const float *key;
    const float *value;
    float *y;
    float query_scale; /* with the division by sqrt(key_width) */
    float key_scale;
    const float *alpha; /* the head's one, or with `per_channel` one for each row of its state */
    const float *alpha_bias;
    float decay;
    float floor;
    float strength; /* sigmoid(beta) */
    bool per_channel;
} spk_delta_token;

spk_delta_token spk_delta_token_at(const spk_call *call, size_t token, size_t head);
/* A token in the journal. Its query is of no account, and its y is NULL. */
spk_delta_token spk_delta_token_in(const spk_call *call, size_t entry, size_t head);
/* Stores a head's share of a token's inputs, if the token has an entry. */
void spk_delta_store_token(const spk_call *call, size_t token, size_t head);

/* The journal's entries that a sequence goes through before its own tokens. */
typedef struct spk_replays {
    const int32_t *entries;
    size_t count;
} spk_replays;

/* `place` is that of the node's replays. */
static inline spk_replays spk_replays_of(const spk_call *call, uint32_t place, size_t sequence) {
    const spk_tensor *tensor = call->nodes[0]->inputs[place];
    spk_replays replays = {0};
    if (tensor) {
        replays.entries = (const int32_t *)spk_data(call, tensor) + sequence * tensor->columns;
        while (replays.count < tensor->columns && replays.entries[replays.count] >= 0) {
            replays.count++;
        }
    }
    return replays;
}

static inline float spk_sigmoid(float value) {
    return 1.0F / (1.0F + expf(-value));
}

/* What WRITE_STREAMS multiplies x by, for a run of y that is counted over all rows. */
static inline float spk_stream_weight(const spk_call *call, size_t run) {
    const spk_parameters *parameters = &call->nodes[0]->parameters;
    const float *gates = spk_optional_input(call, 1);
    return parameters->write_streams.scale *
           (gates ? spk_sigmoid(parameters->write_streams.gate_scale * gates[run]) : 1.0F);
}

/* It keeps a NaN. */
static inline float spk_relu(float value) {
    return value < 0 ? 0.0F : value;
}

static inline float spk_softplus(float value) {
    return fmaxf(value, 0.0F) + log1pf(expf(-fabsf(value)));
}

/* What a token multiplies a row of the state by. */
static inline float spk_delta_retention(const spk_delta_token *step, size_t row) {
    size_t own = step->per_channel ? row : 0;
    float alpha = step->alpha[own] + step->alpha_bias[own];
    return expf(step->floor != 0 ? step->floor * spk_sigmoid(-step->decay * alpha)
                                 : step->decay * spk_softplus(alpha));
}

#endif
