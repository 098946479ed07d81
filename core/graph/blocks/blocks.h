/* The blocks that families are built from. Each has a reader for the hyperparameters that files
 * usually state, and a function that binds its weights and appends its nodes. A block knows every
 * way in which files store its weights, and says how a tensor split may divide them. */
#ifndef SPK_CORE_BLOCKS_H
#define SPK_CORE_BLOCKS_H

#include "core/graph/builder.h"
#include "core/model/rope.h"

/* The two ends. */

/* Each token's row of a table that has so many columns. */
spk_operand spk_build_lookup(spk_builder *builder, spk_names names, uint32_t columns);
spk_operand spk_build_embedding(spk_builder *builder);
/* The final norm, the logits, with a soft cap unless that is 0, and the candidates. */
void spk_build_head(spk_builder *builder, double cap, spk_operand x);
/* The parts of that before and after the norm, for a family that has its own. The first gives x to
 * the MTP block, if there is one, and leaves only the output rows. */
spk_operand spk_build_hidden_states(spk_builder *builder, spk_operand x);
void spk_build_logits(spk_builder *builder, double cap, spk_operand x);
/* The name of the head, which may be the embedding table. It leaves the builder where that is. */
spk_names spk_find_head(spk_builder *builder);
/* The whole MTP block, around the family's layer. */
void spk_build_mtp(spk_builder *builder);
/* The ends of a drafter that has a target: its own tables, and where it has none, the target's. */
spk_operand spk_build_draft_embedding(spk_builder *builder, bool may_have_own);
void spk_build_draft_logits(spk_builder *builder, double cap, spk_operand x);

/* Hidden states for a drafter. */

/* GGUF's `target_layers`, or the list of this name in a section of config.json or at its top. */
void spk_read_taps(spk_config *config, const json_t *section, const char *name, uint32_t offset,
                   spk_taps *taps);
/* Gives out the model's taps, if it has any, in place of its final hidden states. */
void spk_build_taps(spk_builder *builder);
/* Each token's row of what the network before gave out; and that for a drafter's taps. */
spk_operand spk_build_given_states(spk_builder *builder, uint32_t width);
spk_operand spk_build_tapped_states(spk_builder *builder);

/* The end of a model that embeds or reranks. */

/* Gives out the final hidden states, or for a reranker the logits of its labels. */
void spk_build_pooling(spk_builder *builder, spk_operand x);
/* Gives out x, or for a mean the sum of each sequence's rows. */
void spk_build_pooled_rows(spk_builder *builder, spk_operand x);
spk_operand spk_build_classifier(spk_builder *builder, spk_names names, spk_operand x);
/* Of a small matrix whose size only its tensor tells. */
uint32_t spk_stored_rows_of(const spk_builder *builder, spk_names names);

/* Attention, with grouped queries. */

/* It picks the blocks of positions that a token attends to. */
typedef struct spk_indexer {
    uint32_t heads; /* 0 for dense attention */
    uint32_t width;
    uint32_t block;  /* positions in each */
    uint32_t blocks; /* how many it picks */
} spk_indexer;

typedef struct spk_attention {
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_width;
    uint32_t window; /* 0 for the whole context */
    double scale;
    spk_rope rope;
    bool adjacent_pairs; /* in GGUF, query and key rows are ordered to rotate in adjacent pairs */
    bool head_norms;     /* queries and keys are normalized per head */
    bool wide_norms;     /* or instead, over all their heads */
    bool value_norm;     /* values are normalized per head, without a weight */
    bool value_is_key;   /* the key's projection also gives the value */
    bool gated;          /* each head of the query is followed by a gate for its result */
    bool sinks;
    bool lacks_rope;
    bool keeps_all;     /* its cache has every position, whatever its window */
    bool bidirectional; /* a token sees up to the last of its sequence in the step */
    spk_indexer indexer;
} spk_attention;

/* For a family whose layers all have the same heads. It has no window and no flags. */
spk_attention spk_attention_read(spk_config *config, spk_shape *shape, spk_rope_defaults rope);
/* The same, with these KV heads and this width of a head. */
spk_attention spk_attention_of(spk_config *config, spk_shape *shape, uint32_t kv_heads,
                               uint32_t head_width, spk_rope_defaults rope);

/* An encoder's: it goes both ways, and has no RoPE and no cache. */
spk_attention spk_encoder_attention_read(spk_config *config, const spk_shape *shape);
spk_operand spk_build_encoder_attention(spk_builder *builder, const spk_attention *attention,
                                        spk_operand x);

/* With a `cache` that is set, the layer has no keys and values of its own and reads those. One
 * that is not yet set receives the layer's own. The pointer itself may be NULL. */
spk_operand spk_build_attention(spk_builder *builder, const spk_attention *attention,
                                spk_operand *cache, spk_operand x);

/* Only stores the keys and values of x. */
void spk_build_keys_and_values(spk_builder *builder, const spk_attention *attention, spk_operand x);

/* Turns each head of x, of this width, by the positions that a port gives. */
spk_operand spk_build_rope(spk_builder *builder, const spk_rope *rope, uint32_t head_width,
                           spk_port positions, spk_operand x);
spk_operand spk_build_frequencies(spk_builder *builder, const spk_rope *rope);

spk_indexer spk_indexer_read(spk_config *config, const spk_shape *shape, const spk_rope *rope);
/* Holds sizes that a family has read to their limits. The budget is in positions. */
spk_indexer spk_indexer_of(spk_config *config, uint32_t heads, uint32_t width, uint32_t block,
                           uint32_t budget);
/* See SPK_OP_SELECT_BLOCKS. The weights may be NULL. */
spk_operand spk_build_selection(spk_builder *builder, const spk_indexer *indexer,
                                spk_operand queries, spk_operand keys, spk_operand weights);
/* Each token's blocks. Attention that has an indexer calls this itself. */
spk_operand spk_build_indexer(spk_builder *builder, const spk_attention *attention, spk_operand x);

/* Gated DeltaNet. */

typedef struct spk_delta_net {
    uint32_t key_heads;
    uint32_t key_width;
    uint32_t value_heads;
    uint32_t value_width;
    uint32_t kernel;
    bool tiled;        /* value head h takes key head h % key_heads; otherwise they come in runs */
    spk_gating gating; /* of its output */
} spk_delta_net;

spk_delta_net spk_delta_net_read(spk_config *config);
void spk_read_recurrent_layers(spk_config *config, uint32_t layers, bool *recurrent);
spk_operand spk_build_delta_net(spk_builder *builder, const spk_delta_net *delta, spk_operand x);

/* Gated MLPs: dense, and a mixture of experts. */

#define SPK_MAX_INTERMEDIATE (1U << 20)

typedef struct spk_mlp {
    uint32_t intermediate;
    spk_gating gating;
    bool shared;       /* it is the expert that every token uses, beside the routed ones */
    bool gates_itself; /* it has no gate matrix: the result of `up` is its own gate */
} spk_mlp;

spk_mlp spk_mlp_read(spk_config *config);
spk_operand spk_build_mlp(spk_builder *builder, const spk_mlp *mlp, spk_operand x);

/* See SPK_OP_ROUTE. Zeroed, it is a softmax. */
typedef struct spk_scores {
    uint32_t scoring;
    float scale;
    uint32_t groups;
    uint32_t groups_used;
} spk_scores;

typedef struct spk_experts {
    uint32_t count;
    uint32_t used;
    uint32_t intermediate;
    bool normalize;
    spk_scores scores;
    bool hashed; /* a table has each token's, and the scores only weigh them */
    spk_gating gating;
    bool interleaved;  /* a checkpoint alternates gate and up rows, and stores floats transposed */
    bool gates_itself; /* as in spk_mlp */
} spk_experts;

/* `normalize` is what a checkpoint means when it is silent. */
spk_experts spk_experts_read(spk_config *config, bool normalize);
/* For a family whose routers have this scoring, and a selection bias. `scale` is what a checkpoint
 * means when it is silent. */
spk_experts spk_scored_experts_read(spk_config *config, uint32_t scoring, double scale);

typedef struct spk_routing {
    spk_operand experts;
    spk_operand weights;
} spk_routing;

spk_routing spk_build_router(spk_builder *builder, const spk_experts *experts, spk_operand x);
spk_operand spk_build_experts(spk_builder *builder, const spk_experts *experts, spk_routing routing,
                              spk_operand x);
/* Both, on one input. */
spk_operand spk_build_moe(spk_builder *builder, const spk_experts *experts, spk_operand x);

spk_mlp spk_shared_expert_read(spk_config *config);
/* That of a family which counts its shared experts, each as wide as a routed one. */
spk_mlp spk_counted_shared_experts_read(spk_config *config, const spk_experts *experts);
/* The MLP alone; or if there are experts, they and the MLP as a shared one. That is gated where the
 * router is a softmax. */
spk_operand spk_build_feed_forward(spk_builder *builder, const spk_experts *experts,
                                   const spk_mlp *mlp, spk_operand x);

/* Hyper-connections: the residual is several streams, side by side. A sublayer reads a gated mean
 * of them, in place of a norm, and its result is added to each through a gate. */

typedef struct spk_streams {
    uint32_t count;
    uint32_t rank; /* of the matrix that gives the gates for reading */
} spk_streams;

typedef struct spk_stream_reading {
    spk_operand input; /* of the sublayer */
    spk_operand gates; /* for its result; NULL if none is written */
} spk_stream_reading;

spk_streams spk_streams_read(spk_config *config);
/* Each stream begins as a copy of x. */
spk_operand spk_build_streams(spk_builder *builder, const spk_streams *streams, spk_operand x);
spk_operand spk_build_stream_mean(spk_builder *builder, spk_operand x);
/* `stems` are what the names of its tensors begin with. */
spk_stream_reading spk_build_stream_reading(spk_builder *builder, const spk_streams *streams,
                                            spk_names stems, bool writes, spk_operand x);
spk_operand spk_build_stream_writing(spk_builder *builder, const spk_streams *streams,
                                     spk_operand gates, spk_operand result, spk_operand x);

/* The n-gram embedding, which one layer adds to its streams. */

typedef struct spk_ngrams {
    uint32_t layer; /* UINT32_MAX for none */
    uint32_t kernel;
    spk_ngram_table table;
} spk_ngrams;

spk_ngrams spk_ngrams_read(spk_config *config, const spk_shape *shape);
spk_operand spk_build_ngrams(spk_builder *builder, const spk_ngrams *ngrams, spk_operand x);

/* The usual layer: attention, then an MLP or experts, each after a norm and added to x. */

typedef struct spk_decoder {
    spk_attention attention;
    spk_mlp mlp;
    spk_experts experts; /* instead, if it has any */
} spk_decoder;

/* Every layer alike, from the embedding to the head. It serves as a family's `build`. */
void spk_build_decoder(spk_builder *builder, const void *decoder);

#endif
