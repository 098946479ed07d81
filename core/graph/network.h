/* A model as one list of nodes, before it is placed on any device. */
#ifndef SPK_CORE_NETWORK_H
#define SPK_CORE_NETWORK_H

#include "core/model/ngram_table.h"

#include <sparkplug/graph.h>

/* The exchange tensors through which the host talks to a network. */
typedef enum spk_port {
    SPK_PORT_NONE,
    SPK_PORT_IDS,
    SPK_PORT_OWNED, /* on a rank: far above 0 for an id of its part of the table, else far below */
    SPK_PORT_WHOLE_IDS, /* as the ids, but not made a rank's own */
    SPK_PORT_POSITIONS,
    SPK_PORT_SEGMENTS,       /* each token's type: 1 in the second text of a pair */
    SPK_PORT_BLOCK_STARTS,   /* each position, rounded down to the indexer's block */
    SPK_PORT_LAST_POSITIONS, /* for each token, that of its sequence's last in the step */
    SPK_PORT_NGRAMS,         /* each token's rows of the n-gram table */
    SPK_PORT_TABLE_ROWS,
    SPK_PORT_PAGE_TABLE,
    SPK_PORT_WINDOW_TABLE, /* the sliding layers' own page table */
    SPK_PORT_OUTPUT_ROWS,
    SPK_PORT_BIAS_SPANS,
    SPK_PORT_BIAS_IDS,
    SPK_PORT_BIAS_VALUES,
    SPK_PORT_SPANS,
    SPK_PORT_TARGETS,
    SPK_PORT_REPLAYS,
    SPK_PORT_ENTRIES,
    SPK_PORT_PICTURE_ROWS, /* each token's row of the next; -1 for text */
    SPK_PORT_PICTURE_STATES,
    SPK_PORT_OFFSETS,       /* from each position to its three of RoPE, */
    SPK_PORT_BLOCK_OFFSETS, /* and likewise from each block start */
    SPK_PORT_AHEADS,        /* for each token, the later ones of its picture */
    SPK_PORT_PIXELS,        /* this and the next five are a tower's */
    SPK_PORT_PLACES,        /* each patch's rows of the table of positions, with a port for each */
    SPK_PORT_PLACE_WEIGHTS = SPK_PORT_PLACES + SPK_MAX_PLACES,
    SPK_PORT_TURNS,
    SPK_PORT_GROUPS, /* each token's patches */
    SPK_PORT_GROUP_WEIGHTS,
    SPK_PORT_HIDDEN_ROWS, /* each token's row of the next */
    SPK_PORT_HIDDEN_IN,
    SPK_PORT_HIDDEN_OUT,
    SPK_PORT_LOGITS,
    SPK_PORT_TOP_IDS,
    SPK_PORT_TOP_VALUES,
    SPK_PORT_LOG_SUM,
    SPK_PORT_COUNT,
    SPK_PORT_FIRST_OUTPUT = SPK_PORT_HIDDEN_OUT,
} spk_port;

/* Steps that may stand between two slices at once. Each has a track: buffers of its own for the
 * values that pass from one slice to the next. */
#define SPK_TRACKS 2U

/* The most that a network's steps may hold. */
typedef struct spk_capacity {
    uint32_t tokens;
    uint32_t generation_tokens;
    uint32_t sequences;
    uint32_t outputs;
    uint32_t pages;
    uint32_t window_pages;
    uint32_t sequence_pages;
    uint32_t slots;
    uint32_t replays; /* the most drafts that a sequence has in the journal; 0 without one */
    uint32_t entries; /* of the journal */
    uint32_t slices;  /* runs of layers that a step may be run in, with others between; or 0 */
    uint32_t bias_entries;
    uint32_t kv_type;
    bool borrow_experts;
    bool bf16_sums;  /* ranks round a prompt's rows to BF16 before they add them up */
    bool fp4_inputs; /* devices are told which weights were calibrated for them */
} spk_capacity;

/* Each kind of cache has a pool of its own. */
typedef enum spk_cache_group {
    SPK_CACHE_NONE,
    SPK_CACHE_FULL,      /* pages for every position */
    SPK_CACHE_WINDOW,    /* pages for the last positions */
    SPK_CACHE_RECURRENT, /* a slot for each state */
    SPK_CACHE_JOURNAL,   /* an entry for the inputs of each draft, to replay if it is accepted */
} spk_cache_group;

typedef enum spk_partition_kind {
    SPK_PARTITION_HEADS,
    SPK_PARTITION_RECURRENT_HEADS,
    SPK_PARTITION_COLUMNS,
    SPK_PARTITION_EXPERT_COLUMNS,
    SPK_PARTITION_VOCABULARY,
    SPK_PARTITION_KINDS,
} spk_partition_kind;

/* Items that a tensor split deals out, such as one layer's heads. Each rank gets a run of them. */
typedef struct spk_partition {
    uint32_t index; /* among its network's */
    spk_partition_kind kind;
    uint32_t items;
    uint32_t group; /* so many in a row belong together, as the query heads of one KV head do */
} spk_partition;

/* How a weight or a cache follows a partition. Along the axis it is a series of sections, each of
 * which has `width` elements for each item. Zeroed, it is whole on every rank. */
typedef struct spk_sharding {
    const spk_partition *partition;
    bool by_columns; /* otherwise by rows, */
    bool by_planes;  /* or for a grouped matrix, by those */
    bool by_group;   /* the elements are for each group, and not for each item */
    struct {
        uint32_t count;
        uint32_t width;
    } sections[2];
} spk_sharding;

typedef struct spk_value {
    spk_tensor tensor; /* first, so that a node's operand leads to its value */
    const spk_weight *weight;
    spk_port port;
    spk_cache_group group;
    uint32_t layer; /* in which it was made */
    uint32_t users; /* the nodes that read it */
    spk_sharding sharding;
    const struct spk_value *twin; /* of an earlier network, whose buffer it names; or NULL */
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
    spk_model *model;
    spk_capacity capacity;
    spk_value **values; /* values[i]->tensor.index == i */
    size_t value_count;
    size_t value_capacity;
    spk_operation *operations;
    size_t operation_count;
    size_t operation_capacity;
    uint32_t partition_count;
    const spk_value *ports[SPK_PORT_COUNT]; /* NULL for those that it does not have */
    const spk_weight *embedding;
    const spk_weight *head;
    const int32_t *head_ids; /* the token of each of its rows; NULL if that is the row's number */
    const spk_ngram_table *ngrams; /* NULL if it has none */
    uint32_t block;                /* positions in each of its indexers' blocks */
    uint32_t segments;             /* the token types that it knows; 0 without any */
    /* Under a tensor split the network itself is not placed: each device runs one of these. */
    struct spk_network *ranks;
    uint32_t rank_count;
    bool is_rank;
    bool is_tower;       /* its slices have one track, as it takes one view at a time */
    bool takes_pictures; /* it is fed by one */
} spk_network;

/* The tokens that a drafter chooses among: `count` ids, or without `ids`, all. */
typedef struct spk_head_rows {
    const int32_t *ids; /* they outlive the model's use */
    uint32_t count;
} spk_head_rows;

/* From token ids to candidates. A model with an MTP block also gives every token's final hidden
 * state, used or not, so that drafting cannot change its arithmetic. One with taps gives those. */
spk_status spk_network_of_model(spk_model *model, spk_head_rows head, const spk_capacity *capacity,
                                spk_network *network, spk_error *error);

/* From token ids, and the hidden states of the positions before them, to candidates and to the
 * output rows' own hidden states. */
spk_status spk_network_of_mtp(spk_model *model, spk_head_rows head, const spk_capacity *capacity,
                              spk_network *network, spk_error *error);

/* The second network of a drafter that has a target: see family.h. */
spk_status spk_network_of_second(spk_model *model, spk_head_rows head, const spk_capacity *capacity,
                                 spk_network *network, spk_error *error);

/* Both give NULL when memory runs out. The value's size, index and least of one plane are set. */
spk_value *spk_network_add_value(spk_network *network, const spk_value *value);
spk_operation *spk_network_add_operation(spk_network *network, const spk_node *node,
                                         uint32_t layer);

/* Whether a slice begins at this operation. They are alike on every rank. */
bool spk_network_starts_slice(const spk_network *network, size_t operation);
/* The cache or state that a node keeps, or NULL. */
const spk_value *spk_node_cache(const spk_node *node);
void spk_network_find_traits(const spk_network *network, spk_traits *traits);

void spk_network_free(spk_network *network);

static inline uint32_t spk_pages_for(size_t tokens) {
    return (uint32_t)((tokens + SPK_PAGE_TOKENS - 1) / SPK_PAGE_TOKENS);
}

/* The token of a row of its head, or 0 if that is not below `vocabulary`. Results that are not
 * numbers may name any row. */
static inline int32_t spk_network_head_token(const spk_network *network, int32_t row,
                                             uint32_t vocabulary) {
    row = (uint32_t)row < network->head->rows ? row : 0;
    int32_t id = network->head_ids ? network->head_ids[row] : row;
    return (uint32_t)id < vocabulary ? id : 0;
}

static inline const spk_value *spk_value_of(const spk_tensor *tensor) {
    return (const spk_value *)tensor;
}

#endif
