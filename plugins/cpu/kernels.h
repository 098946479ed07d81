/* What the executor asks of a plugin's kernels: one table, which the reference fills and a tuned
 * plugin overwrites in part. Kernels may trust shapes and indices, and cannot fail. */
#ifndef SPK_CPU_KERNELS_H
#define SPK_CPU_KERNELS_H

#include "cpu/pool.h"
#include "support/validate.h"

#include <stddef.h>

#define SPK_CPU_OP_LIMIT (SPK_OP_SUM_ROWS + 1)
#define SPK_CPU_ALIGNMENT 64

/* One step of a running plan: a node, or several in a row that a kernel has fused. */
typedef struct spk_call {
    const spk_node *const *nodes;
    uint32_t node_count;
    uint32_t threads;
    const spk_submit *submit;
    spk_pool *pool;
    void *const *data; /* by a tensor's index */
    uint8_t *shared;   /* the workspace that the kernel asked for */
    uint8_t *per_thread;
    size_t thread_stride;
} spk_call;

/* Bytes that a kernel works in, at a node's greatest extents. Each part is aligned, and holds
 * whatever was there before. A fused step has the most that any of its nodes asks for. */
typedef struct spk_workspace {
    uint64_t shared;
    uint64_t per_thread;
} spk_workspace;

typedef struct spk_kernel {
    void (*run)(const spk_call *call);
    spk_workspace (*workspace)(const spk_node *node); /* NULL if it needs none */
} spk_kernel;

/* Rows of one plane of a matrix, in the file's layout, on their way into its buffer. */
typedef struct spk_piece {
    const spk_tensor *tensor;
    uint32_t plane;
    uint32_t first_row;
    uint32_t rows;
    const uint8_t *source;
} spk_piece;

typedef struct spk_kernels {
    uint32_t prompt_tokens;
    uint64_t features;
    spk_kernel ops[SPK_CPU_OP_LIMIT];

    uint64_t (*matrix_bytes)(const spk_tensor *matrix);
    void (*store_matrix)(const spk_piece *piece, uint8_t *matrix);
    uint64_t (*cache_bytes)(const spk_tensor *cache);

    /* How many of these `count` nodes `run_fused` takes as one step, or 0. `readers` counts, by a
     * tensor's index, the inputs that name it. Only a step's last node may write to a buffer, and
     * no node may take indices from another. Both are NULL where nothing is fused. */
    uint32_t (*fuse)(const spk_node *const *nodes, uint32_t count, const uint32_t *readers);
    void (*run_fused)(const spk_call *call);
} spk_kernels;

/* Each plugin defines this. */
void spk_choose_kernels(spk_kernels *kernels);

static inline void *spk_data(const spk_call *call, const spk_tensor *tensor) {
    return tensor ? call->data[tensor->index] : NULL;
}

/* These four speak of a step's first node. */
static inline void *spk_input(const spk_call *call, uint32_t place) {
    return call->data[call->nodes[0]->inputs[place]->index];
}

/* NULL if it is absent. */
static inline void *spk_optional_input(const spk_call *call, uint32_t place) {
    return spk_data(call, call->nodes[0]->inputs[place]);
}

static inline void *spk_output(const spk_call *call, uint32_t place) {
    return call->data[call->nodes[0]->outputs[place]->index];
}

static inline uint32_t spk_rows(const spk_call *call) {
    return spk_live_rows(call->nodes[0]->outputs[0], call->submit);
}

static inline void *spk_thread_space(const spk_call *call, uint32_t thread) {
    return call->per_thread + thread * call->thread_stride;
}

static inline uint64_t spk_divide_up(uint64_t value, uint64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline uint64_t spk_round_up(uint64_t value, uint64_t multiple) {
    return spk_divide_up(value, multiple) * multiple;
}

static inline size_t spk_least(size_t first, size_t second) {
    return first < second ? first : second;
}

/* Runs `count` light tasks that touch so many elements each. Handing work to another core costs
 * as much as some thousands of elements, so the caller does a small job by itself. */
static inline void spk_run_light(const spk_call *call, uint32_t count, size_t elements,
                                 spk_task_function *function, const void *job) {
    if (count * elements < 16384) {
        function(job, 0, count, 0);
    } else {
        spk_pool_run(call->pool, count, function, job);
    }
}

/* A task for each live row of the first output, with the call as the job. */
static inline void spk_run_rows(const spk_call *call, spk_task_function *function) {
    spk_run_light(call, spk_rows(call), call->nodes[0]->outputs[0]->columns, function, call);
}

#endif
