/* Holds nodes, graphs and submits to the contract, so that kernels may trust their shapes.
 *
 * These functions keep to ABI 1.0 in every later version, so that rebuilding a plugin never makes
 * it take what its kernels do not know. A plugin that knows more names its features. */
#ifndef SPK_SUPPORT_VALIDATE_H
#define SPK_SUPPORT_VALIDATE_H

#include <sparkplug/plugin.h>

#include <stdbool.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* "matmul", or NULL for an op that this header does not know. */
const char *spk_op_name(uint32_t op);

/* Every feature that these sources know. It is for code that only passes nodes on: one that runs
 * them names its own, so that a rebuild claims nothing new. */
uint64_t spk_known_features(void);
/* Those of them that a node uses. */
uint64_t spk_node_features(const spk_node *node);
/* "sliding windows" and "window", for the lowest bit that is set. */
const char *spk_feature_name(uint64_t bits);
const char *spk_feature_key(uint64_t bits);
/* SPK_ERROR_UNSUPPORTED, with the feature's name, if a node uses one that is not among these. */
spk_status spk_validate_features(const spk_node *node, uint64_t features, spk_error *error);

/* Malformed is SPK_ERROR_ARGUMENT. An op, type, role, operand or parameter that ABI 1.0
 * lacks is SPK_ERROR_UNSUPPORTED. A tensor that passes has a size that fits 63 bits. */
spk_status spk_validate_tensor(const spk_tensor *tensor, spk_error *error);
spk_status spk_validate_node(const spk_node *node, spk_error *error);

/* Also: tensors are listed and have their buffers, and a temporary is written once, before use. */
spk_status spk_validate_graph(const spk_graph *graph, spk_error *error);

/* The same three, for a device that has these SPK_FEATURE_ bits. */
spk_status spk_validate_tensor_with(const spk_tensor *tensor, uint64_t features, spk_error *error);
spk_status spk_validate_node_with(const spk_node *node, uint64_t features, spk_error *error);
spk_status spk_validate_graph_with(const spk_graph *graph, uint64_t features, spk_error *error);

/* Whether a graph's tensor may name the buffer that was allocated for `own`. */
spk_status spk_validate_binding(const spk_tensor *tensor, const spk_tensor *own, spk_error *error);

/* Holds a valid graph's all-reduces to an exchange of so many floats; with 0, there is none. */
spk_status spk_validate_reductions(const spk_graph *graph, uint64_t capacity, spk_error *error);

/* The greatest counts that a graph's tensors allow: for each extent, the fewest rows of any. With
 * no such tensor, tokens are UINT32_MAX, and sequences and outputs as many as tokens. */
typedef struct spk_limits {
    uint32_t tokens;
    uint32_t generation_tokens;
    uint32_t sequences;
    uint32_t outputs;
} spk_limits;

spk_limits spk_graph_limits(const spk_graph *graph);

/* Checks the phase and the counts. The plugin checks each transfer against its own buffer. */
spk_status spk_validate_submit(const spk_submit *submit, const spk_limits *limits,
                               spk_error *error);
spk_status spk_validate_submit_with(const spk_submit *submit, const spk_limits *limits,
                                    uint64_t features, spk_error *error);

/* The pieces of one submit are all of one class, which so is that of their mean length. */
typedef enum spk_piece_class {
    SPK_PIECE_TINY,
    SPK_PIECE_SHORT,
    SPK_PIECE_LONG,
} spk_piece_class;

static inline spk_piece_class spk_piece_class_of(uint32_t tokens) {
    return tokens < SPK_PAGE_TOKENS           ? SPK_PIECE_TINY
           : tokens <= SPK_SHORT_PIECE_TOKENS ? SPK_PIECE_SHORT
                                              : SPK_PIECE_LONG;
}

/* Whether it is a prompt whose pieces each have at least a page of tokens. */
static inline bool spk_has_long_pieces(const spk_submit *submit) {
    return submit->phase == SPK_PHASE_PROMPT &&
           submit->token_count / SPK_PAGE_TOKENS >= submit->sequence_count;
}

/* Checks a range of `upload`, `download` or a transfer against the buffer's tensor: its role, its
 * bounds, and for a matrix the rule of SPK_UPLOAD_ROWS. */
spk_status spk_validate_upload(const spk_tensor *tensor, uint64_t offset, uint64_t length,
                               spk_error *error);
spk_status spk_validate_exchange(const spk_tensor *tensor, uint64_t offset, uint64_t length,
                                 spk_error *error);

/* Checks a plane that ext/planes.h is asked for against the buffer's tensor. */
spk_status spk_validate_plane(const spk_tensor *tensor, uint32_t plane, spk_error *error);

/* Holds the ids, positions, pages and slots that a node is about to follow to their ranges. `data`
 * gives, by a tensor's index, the content of each of its I32 inputs, or NULL for one that
 * spk_indices_fit has vouched for. The node is a valid one. */
spk_status spk_validate_indices(const spk_node *node, const spk_submit *submit, void *const *data,
                                spk_error *error);

/* Whether all that one valid node can write to an I32 output is in range for an input of another,
 * in every submit. So experts that a router picks need no check as the plan runs. */
bool spk_indices_fit(const spk_node *maker, uint32_t output, const spk_node *reader,
                     uint32_t input);

/* How many planes of its weight each row of a valid MATMUL or EXPERT_MATMUL meets. */
static inline uint32_t spk_planes_used(const spk_node *node) {
    return node->outputs[0]->columns / node->inputs[0]->rows;
}

/* How many rows of a tensor are live in a submit. */
uint32_t spk_live_rows(const spk_tensor *tensor, const spk_submit *submit);

#ifdef __cplusplus
}
#endif

#endif
