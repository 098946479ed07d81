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

/* One multiprocessor has too few transfers under way to fill the bus, so a sum has several blocks.
 */
#define CUDA_EXCHANGE_BLOCKS 32U
#define CUDA_EXCHANGE_BLOCK_FLOATS 256U

static inline uint32_t cuda_exchange_blocks(uint32_t count) {
    uint32_t blocks = (count - 1) / CUDA_EXCHANGE_BLOCK_FLOATS + 1;
    return blocks < CUDA_EXCHANGE_BLOCKS ? blocks : CUDA_EXCHANGE_BLOCKS;
}

/* A word with a cache line to itself. */
typedef struct cuda_flag {
    uint64_t value;
    uint64_t padding[15];
} cuda_flag;

/* In pinned memory, and zero at first. */
typedef struct cuda_mailbox {
    /* Of each block that has written its share: a sequence number, above the 32 bits of a count. */
    cuda_flag requests[CUDA_EXCHANGE_BLOCKS];
    /* The host's: the sequence number whose sum is ready. Each block polls its own, because reads
     * of one line cross the bus one after another. */
    cuda_flag answers[CUDA_EXCHANGE_BLOCKS];
    cuda_flag expired; /* the GPU's: 1 once it has given up */
} cuda_mailbox;

/* On the GPU, and zero at first. Of the two kernels, each reads the number that the other writes.
 */
typedef struct cuda_exchange_state {
    uint32_t sent;
    uint32_t received;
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
