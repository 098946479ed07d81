/* The GPU's part in a reduction. For a graph, it asks the host through pinned memory. */
#ifndef SPK_CUDA_EXCHANGE_H
#define SPK_CUDA_EXCHANGE_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* No kernel waits longer for its answer. */
#define CUDA_EXCHANGE_SECONDS 60U

/* An answer that stands for every sequence number, and means that there is no sum. */
#define CUDA_EXCHANGE_ABORTED UINT64_MAX

/* In pinned memory, and zero at first. Each side writes a cache line of its own. */
typedef struct cuda_mailbox {
    uint64_t request; /* the GPU's: a sequence number, above the 32 bits of a count */
    uint64_t expired; /* the GPU's: 1 once it has given up */
    uint64_t padding[14];
    uint64_t answer; /* the host's: the sequence number whose sum is ready */
} cuda_mailbox;

/* On the GPU, and zero at first. */
typedef struct cuda_exchange_state {
    uint32_t sequence;
    uint32_t expired;
} cuda_exchange_state;

typedef struct cuda_exchange {
    cuda_mailbox *mailbox;
    cuda_exchange_state *state;
    float *part; /* these two are pinned */
    const float *sum;
} cuda_exchange;

/* Where a sum goes: to y, or with a residual, on through the ADD and the start of the norm that
 * follow it. Such rows are whole tiles. */
typedef struct cuda_sum {
    float *y;
    uint32_t count;
    uint32_t columns;
    const float *residual;
    float *total; /* the ADD's result; NULL if nothing reads it */
    cuda_norm_start norm;
} cuda_sum;

/* Sends x as this rank's part, and waits for the sum. After an abort or an expiry, that means
 * nothing, and no later call waits. */
void cuda_run_exchange(cuda_queue *queue, const cuda_exchange *exchange, const float *x,
                       const cuda_sum *sum);
/* The same for a sum that is already there, in either memory. */
void cuda_take_sum(cuda_queue *queue, const float *from, const cuda_sum *sum);

/* Rounds x to BF16: into `halves`, which has room for an even count, or if that is NULL into y. */
void cuda_round_part(cuda_queue *queue, const float *x, uint16_t *halves, float *y, uint32_t count);

#ifdef __cplusplus
}
#endif

#endif
