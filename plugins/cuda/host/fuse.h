/* Groups a graph's nodes into steps, each of which one family of kernels runs as a whole. */
#ifndef SPK_CUDA_FUSE_H
#define SPK_CUDA_FUSE_H

#include "../kernels/kernels.h"

#include <sparkplug/error.h>
#include <sparkplug/graph.h>

typedef enum cuda_step_kind {
    CUDA_STEP_SINGLE, /* one node, and those that its kernels take in */
    CUDA_STEP_MATMULS,
    CUDA_STEP_CHAIN,
    CUDA_STEP_ROW_PASS,
    CUDA_STEP_ATTENTION,
    CUDA_STEP_SELECTION, /* a SELECT_BLOCKS, with the places of attention */
} cuda_step_kind;

/* The places of a step's nodes. Matmuls repeat theirs for each matmul, and a row pass for each
 * of its sums. */
enum {
    CUDA_MATMUL_MAIN,
    CUDA_MATMUL_UP,
    CUDA_MATMUL_TAIL, /* the GATE of main and up, or else an ADD */
    CUDA_MATMUL_PLACES,
};

enum {
    CUDA_CHAIN_EXPERT_SUM,
    CUDA_CHAIN_SIDE_GATE,
    CUDA_CHAIN_SIDE_ADD,
    CUDA_CHAIN_ADD,
    CUDA_CHAIN_STREAMS, /* a writing or a mix; or, first in its chain, a reading or a collapse */
    CUDA_CHAIN_NORM,
    CUDA_CHAIN_GATE,
};

enum {
    CUDA_SUM_NORM,
    CUDA_SUM_ADDEND_NORM,
    CUDA_SUM_ADD,
    CUDA_SUM_SCALE,
    CUDA_SUM_PLACES,
};

enum {
    CUDA_PASS_EXPERT_SUM,
    CUDA_PASS_FIRST_SUM,
    CUDA_PASS_FIRST_NORM = CUDA_PASS_FIRST_SUM + CUDA_PASS_SUMS * CUDA_SUM_PLACES,
    CUDA_PASS_PLACES = CUDA_PASS_FIRST_NORM + CUDA_PASS_NORMS,
};

enum {
    CUDA_ATTENTION_MAIN,
    CUDA_ATTENTION_Q_NORM,
    CUDA_ATTENTION_Q_ROPE,
    CUDA_ATTENTION_K_NORM,
    CUDA_ATTENTION_K_ROPE,
    CUDA_ATTENTION_V_NORM,
    CUDA_ATTENTION_V_ROPE,
    CUDA_ATTENTION_GATE,
    CUDA_ATTENTION_NORM_BY, /* of the queries and the keys, in place of their two norms */
    CUDA_ATTENTION_MEAN_SQUARES,
    CUDA_ATTENTION_COMPRESS,
};

/* The other nodes of a convolution are CONCATs, from the last one back. */
enum {
    CUDA_SCAN_GATE = 1,
};

#define CUDA_STEP_PLACES (CUDA_MAX_MATMULS * CUDA_MATMUL_PLACES)
_Static_assert(CUDA_PASS_PLACES <= CUDA_STEP_PLACES, "a step has room for a row pass");

typedef struct cuda_step {
    cuda_step_kind kind;
    const spk_node *nodes[CUDA_STEP_PLACES]; /* NULL in the places that are left out */
    const spk_tensor *result;                /* the last node's; of the last matmul */
    bool converts;      /* matmuls: x is not written as an operand, so the step makes one */
    bool indices_ready; /* no other step writes the indices or the state that it reads */
    bool joins_next;    /* matmuls: the next step's are independent, and may share its launch */
    bool shares_sort;   /* matmuls: the step before has sorted the same choices of experts */
    bool defers_gate;   /* a SCALE or a GATE that is left to the GEMV before it */
    bool defers_norm;   /* a chain that is left to its neighbours when they are GEMVs */
    bool fed;           /* its conversion, or its GATE, may be left to x's writer: see is_fed */
    bool left_to_mix;   /* matmuls: the mix before it projects its streams itself */
    bool borrows;       /* matmuls: some of its weights are borrowed */
    bool fetches_next;  /* the next borrower has the same choices, and one fetch serves both */
    /* How many steps, from this one on, a long prompt runs in bands of rows around a reduction. */
    uint32_t banded_steps;
    bool routes;          /* matmuls: for one token, it does the work of the ROUTE before it */
    bool ends_mixture;    /* a chain that is a cuda_mixture in generation */
    bool left_to_mixture; /* matmuls: in generation, such a chain runs them */
    const struct cuda_step *projections; /* the first that is left to this one, or NULL */
    /* The borrowers on either side. Each is NULL if there is none, or if it has the same weight. */
    const struct cuda_step *last_borrower;
    const struct cuda_step *next_borrower;
    const struct cuda_step *sorter; /* matmuls: an earlier step that has sorted the same choices */
} cuda_step;

/* Fills `steps`, which has room for one for each node, in the order in which they are to run. */
spk_status cuda_fuse(const spk_graph *graph, cuda_step *steps, uint32_t *count, spk_error *error);

/* Whether two nodes may run in either order. */
bool cuda_are_independent(const spk_node *one, const spk_node *other);

/* A node that reads it twice counts twice. */
uint32_t cuda_count_readers(const spk_graph *graph, const spk_tensor *tensor);

static inline bool cuda_has_one_reader(const spk_graph *graph, const spk_tensor *tensor) {
    return tensor->role == SPK_ROLE_TEMPORARY && cuda_count_readers(graph, tensor) == 1;
}

static inline bool cuda_is_matmul(const spk_node *node) {
    return node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL;
}

/* The place of the step's matmul whose own result is x; -1 if there is none. */
static inline int cuda_find_product(const cuda_step *step, const spk_tensor *x) {
    for (int place = 0; step->kind == CUDA_STEP_MATMULS && place < CUDA_STEP_PLACES;
         place += CUDA_MATMUL_PLACES) {
        if (step->nodes[place] && step->nodes[place]->outputs[0] == x) {
            return place;
        }
    }
    return -1;
}

static inline bool cuda_writes_streams(const spk_node *node) {
    return node->op == SPK_OP_WRITE_STREAMS || node->op == SPK_OP_MIX_STREAMS;
}

/* Whether two matmuls of experts take the same plane for each choice. */
static inline bool cuda_choose_alike(const spk_node *one, const spk_node *other) {
    return one->inputs[2] == other->inputs[2] &&
           one->inputs[0]->planes == other->inputs[0]->planes &&
           one->parameters.expert_matmul.first == other->parameters.expert_matmul.first;
}

static inline bool cuda_same_memory(const spk_tensor *one, const spk_tensor *other) {
    return one && other && (one == other || (one->buffer && one->buffer == other->buffer));
}

/* Of an ADD's two inputs, the one that is not `known`. */
static inline const spk_tensor *cuda_other_input(const spk_node *node, const spk_tensor *known) {
    return node->inputs[node->inputs[0] == known];
}

#endif
