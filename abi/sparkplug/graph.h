/* Graphs, which a plugin compiles once into a plan, and submits, which run a plan for one step. */
#ifndef SPARKPLUG_GRAPH_H
#define SPARKPLUG_GRAPH_H

#include <sparkplug/ops.h>
#include <sparkplug/tensor.h>

#define SPK_MAX_INPUTS 12
#define SPK_MAX_OUTPUTS 4

typedef struct spk_node {
    uint32_t size;
    uint32_t op;
    const spk_tensor *inputs[SPK_MAX_INPUTS]; /* NULL past the op's own */
    /* Temporary or exchange; never in an input's buffer. */
    const spk_tensor *outputs[SPK_MAX_OUTPUTS];
    spk_parameters parameters;
} spk_node;

/* Lists hold pointers, so that their items can grow. */
typedef struct spk_graph {
    uint32_t size;
    uint32_t tensor_count;
    uint32_t node_count;
    uint32_t max_generation_tokens;   /* the most tokens in a generation submit */
    const spk_tensor *const *tensors; /* all that the nodes name; tensors[i]->index == i */
    const spk_node *const *nodes;     /* in the order of their effects */
} spk_graph;

#define SPK_SHORT_PIECE_TOKENS 256

enum {
    /* Consecutive positions of one sequence. Equal submits give equal results.
     * PIECES: or such pieces of several sequences, one after another, each with a row of the page
     * table to itself and at most one output. Either each has more than SPK_SHORT_PIECE_TOKENS; or
     * each has from SPK_PAGE_TOKENS to that many; or each has fewer, and they are no more in all
     * than generation may have. On a row-invariant device a piece's results have the same bits as
     * in a submit of its own. */
    SPK_PHASE_PROMPT = 0,
    /* Any sequences, each one's tokens adjacent and at consecutive positions. On a row-invariant
     * device a token's results do not depend, in any bit, on the other sequences of the submit,
     * on its counts or length bound, or on how its own sequence was cut into such submits. */
    SPK_PHASE_GENERATION = 1,
};

/* A range of an exchange buffer, and the host memory that it is copied from or to. Its layout is
 * final, so lists of it are plain arrays. */
typedef struct spk_transfer {
    spk_buffer *buffer;
    uint64_t offset; /* bytes; like `length`, a multiple of 4 */
    uint64_t length;
    void *host;
} spk_transfer;

/* One step: the writes, then the plan, then the reads. Carrying them together lets a GPU batch its
 * copies and a remote device answer in one round trip.
 *
 * A plugin may compute more rows than are live, but it stores none of them in a cache, a state or
 * an exchange buffer. Indices in live rows (ids, positions, pages, slots) are in range. */
typedef struct spk_submit {
    uint32_t size;
    uint32_t phase;
    uint32_t token_count;    /* at least 1 */
    uint32_t sequence_count; /* at least 1 */
    uint32_t output_count;   /* at most token_count; 0 in the middle of a prompt */
    uint32_t length_bound;   /* above every position; in a prompt, the greatest + 1 */
    uint32_t write_count;
    uint32_t read_count;
    const spk_transfer *writes; /* their host memory is free again when `submit` returns */
    const spk_transfer *reads;  /* theirs is filled by the time that `wait` succeeds */
} spk_submit;

#endif
