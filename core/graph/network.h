/* A model as one list of nodes, before it is placed on any device. */
#ifndef SPK_CORE_NETWORK_H
#define SPK_CORE_NETWORK_H

#include "core/graph/shard.h"

#include <sparkplug/graph.h>

/* The exchange tensors through which the host talks to a network. */
typedef enum spk_port {
    SPK_PORT_NONE,
    SPK_PORT_IDS,
    SPK_PORT_OWNED, /* on a rank: far above 0 for an id of its part of the table, else far below */
    SPK_PORT_POSITIONS,
    SPK_PORT_TABLE_ROWS,
    SPK_PORT_PAGE_TABLE,
    SPK_PORT_OUTPUT_ROWS,
    SPK_PORT_BIAS_SPANS,
    SPK_PORT_BIAS_IDS,
    SPK_PORT_BIAS_VALUES,
    SPK_PORT_SPANS,
    SPK_PORT_TARGETS,
    SPK_PORT_HIDDEN_IN,
    SPK_PORT_HIDDEN_OUT,
    SPK_PORT_LOGITS,
    SPK_PORT_TOP_IDS,
    SPK_PORT_TOP_VALUES,
    SPK_PORT_LOG_SUM,
    SPK_PORT_COUNT,
} spk_port;

/* The most that a network's steps may hold. */
typedef struct spk_capacity {
    uint32_t tokens;
    uint32_t generation_tokens;
    uint32_t sequences;
    uint32_t outputs;
    uint32_t pages;
    uint32_t sequence_pages;
    uint32_t slots;
    uint32_t bias_entries;
    uint32_t kv_type;
    bool borrow_experts;
} spk_capacity;

typedef struct spk_value {
    spk_tensor tensor; /* first, so that a node's operand leads to its value */
    const spk_weight *weight;
    spk_port port;
    const struct spk_value *next_in_bucket; /* the builder's */
} spk_value;

typedef struct spk_operation {
    spk_node node;
    uint32_t layer;  /* what comes before the first layer or after the last counts with it */
    uint32_t home;   /* set by placement: its layer's device, */
    uint32_t device; /* and the one that runs it */
} spk_operation;

/* A zeroed struct is empty. */
typedef struct spk_network {
    spk_arena arena;
    const spk_model *model;
    spk_capacity capacity;
    spk_value **values; /* values[i]->tensor.index == i */
    size_t value_count;
    size_t value_capacity;
    spk_operation *operations;
    size_t operation_count;
    size_t operation_capacity;
    const spk_value *ports[SPK_PORT_COUNT]; /* NULL for those that it does not have */
    const spk_weight *embedding;
    const spk_weight *head;
    /* Under a tensor split the network itself is not placed: each device runs one of these. */
    struct spk_network *ranks;
    uint32_t rank_count;
    spk_sharding sharding; /* what they were built from; the MTP block's use their model's */
} spk_network;

/* From token ids to the candidates of `head`. A model with an MTP block also gives every token's
 * final hidden state, used or not, so that drafting cannot change its arithmetic. */
spk_status spk_network_of_model(const spk_model *model, const spk_projection *head,
                                const spk_capacity *capacity, spk_network *network,
                                spk_error *error);

/* From token ids, and the hidden states of the positions before them, to candidates and to the
 * output rows' own hidden states. */
spk_status spk_network_of_mtp(const spk_model *model, const spk_projection *head,
                              const spk_capacity *capacity, spk_network *network, spk_error *error);

/* Builds the ranks of a model's network, and of its MTP block's unless that is NULL. */
spk_status spk_network_split(spk_network *network, spk_network *mtp, const spk_projection *mtp_head,
                             const double *shares, uint32_t count, spk_error *error);

void spk_network_free(spk_network *network);

static inline uint32_t spk_pages_for(size_t tokens) {
    return (uint32_t)((tokens + SPK_PAGE_TOKENS - 1) / SPK_PAGE_TOKENS);
}

static inline const spk_value *spk_value_of(const spk_tensor *tensor) {
    return (const spk_value *)tensor;
}

#endif
