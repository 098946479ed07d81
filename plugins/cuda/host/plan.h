/* A compiled graph: its steps, where its values lie in scratch, and its recorded CUDA graphs. */
#ifndef SPK_CUDA_PLAN_H
#define SPK_CUDA_PLAN_H

#include "collective.h"
#include "fuse.h"

#include "support/scratch.h"
#include "support/validate.h"

/* All that the launches of a generation submit depend on. */
typedef struct cuda_shape {
    uint32_t tokens;
    uint32_t sequences;
    uint32_t outputs;
    uint32_t page_bound;
    const uint8_t *scratch;
} cuda_shape;

#define CUDA_RECORDINGS 64

typedef struct cuda_recording {
    cuda_shape shape;
    cudaGraphExec_t graph; /* NULL until the shape has come at least twice */
    uint64_t last_ticket;
} cuda_recording;

/* The parts of a step's own scratch. */
enum {
    CUDA_WORK_NODE,      /* cuda_scratch_of its first node */
    CUDA_WORK_CONVERTED, /* the operand that it makes */
    CUDA_WORK_FP4,
    CUDA_WORK_INT8,
    CUDA_WORK_SPARE, /* of its main weight and of its up, if they are borrowed */
    CUDA_WORK_PARTS = CUDA_WORK_SPARE + 2,
};

typedef struct cuda_value {
    uint32_t operand_columns;       /* 0 unless its writer makes an operand of it */
    const spk_node *deferred_norm;  /* its writer, if that is in a step that `defers_norm` */
    const cuda_step *deferred_gate; /* the GATE that it goes to, if that `defers_gate` */
    const spk_node *deferred_gelu;  /* its only reader, which a prompt leaves to its writer */
    const cuda_step *feeds;         /* the step that it goes to, if that is `fed` */
    const spk_node *unbalanced; /* its writer, if that may leave Sinkhorn's iteration to a mix */
    float gate_factor;          /* of the SCALE between */
    bool halves;                /* a prompt's GEMM writes it as F16 */
    bool apart_from_experts;    /* its operand's layout need not be that of theirs */
} cuda_value;

struct spk_plan {
    spk_graph *graph;
    spk_limits limits;
    cuda_step *steps;
    uint32_t step_count;
    bool has_experts;
    bool is_encoder;    /* its pieces come many at once, so all take the arithmetic of long ones */
    bool uploads;       /* the host sends it experts */
    cuda_rank *rank;    /* NULL unless it is part of a tensor split */
    cuda_value *values; /* of each tensor */
    spk_scratch_item *items; /* the lists below, one after another */
    spk_scratch_item *plain; /* of each tensor */
    spk_scratch_item *operands;
    spk_scratch_item *squares;
    spk_scratch_item (*work)[CUDA_WORK_PARTS]; /* of each step */
    cuda_recording recordings[CUDA_RECORDINGS];
};

bool cuda_step_writes(const cuda_step *step, const spk_tensor *tensor);
/* Leaves a norm to the step at `writer` and to the matmuls that alone read it, if it can be. */
bool cuda_defer_norm(spk_plan *plan, const spk_node *norm, uint32_t writer);

spk_status cuda_compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                        spk_error *error);
spk_status cuda_compile_rank(spk_device *device, const spk_graph *graph,
                             const spk_exchange *exchange, spk_plan **plan, spk_error *error);
void cuda_destroy_plan(spk_device *device, spk_plan *plan);

#endif
