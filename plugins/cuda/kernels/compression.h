/* The launches of TAIL_ROPE, COMPRESS, COMPRESSED_ATTENTION and HASH_ROUTE. */
#ifndef SPK_CUDA_COMPRESSION_H
#define SPK_CUDA_COMPRESSION_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every head is worked on at this width, and is copied in pieces of so many elements. */
#define CUDA_COMPRESSED_WIDTH 512
#define CUDA_COMPRESSED_PIECE 8
#define CUDA_COMPRESSED_SPLITS 16
/* A split's outputs, not yet divided, and then its greatest score and its sum. */
#define CUDA_COMPRESSED_PARTIAL (CUDA_COMPRESSED_WIDTH + 4)

typedef struct cuda_tail_turns {
    const int32_t *positions;
    const float *frequencies;
    uint32_t pairs;
    uint32_t width; /* of a head; it is even */
} cuda_tail_turns;

typedef struct cuda_tail_rope {
    const float *x;
    float *y;
    cuda_tail_turns turns;
    uint32_t tokens;
    uint32_t columns;
} cuda_tail_rope;

void cuda_turn_tails(cuda_queue *queue, const cuda_tail_rope *rope);

/* A cache that is [page][row][element]. */
typedef struct cuda_paged_rows {
    void *memory;
    const int32_t *table_rows;
    const int32_t *table;
    uint32_t table_columns;
    uint32_t rows; /* in a page */
    uint32_t row_bytes;
} cuda_paged_rows;

typedef struct cuda_compression {
    const float *values;
    const float *gates;
    const float *biases;
    const float *weight;
    float *y;
    cuda_paged_rows kept;
    cuda_tail_turns turns;
    uint32_t tokens;
    uint32_t block;
    uint32_t runs;
    float epsilon;
} cuda_compression;

void cuda_compress(cuda_queue *queue, const cuda_compression *compression);

/* As cuda_store_index, for the results of these two, which are stored nowhere else. */
void cuda_store_compressed_index(cuda_queue *queue, const cuda_selection *selection,
                                 const cuda_tail_rope *queries, const cuda_compression *keys);

typedef struct cuda_compressed_attention {
    const float *q;
    const float *k;
    cuda_norm k_norm;            /* left out if its weight is NULL */
    const float *compressed;     /* NULL without blocks, or if they come from the compressor */
    cuda_compression compressor; /* left out if its values are NULL */
    bool indices_ready;          /* no kernel of the plan writes the positions or the tables */
    const float *sinks;
    const int32_t *blocks; /* NULL if it sees all */
    cuda_paged_rows near;
    cuda_paged_rows far;
    cuda_tail_turns turns;
    uint32_t tokens;
    uint32_t heads;
    uint32_t window;
    uint32_t block;
    uint32_t block_count; /* the most that a token sees */
    bool splits;          /* there are too few tokens to fill the GPU */
    float scale;
    float epsilon;
    uint16_t *queries;
    float *partials;
    cuda_result y;
} cuda_compressed_attention;

void cuda_attend_compressed(cuda_queue *queue, const cuda_compressed_attention *attention);

typedef struct cuda_hash_route {
    cuda_route route;
    const uint32_t *ids;
    const float *table;
    uint32_t table_rows;
    float scale;
} cuda_hash_route;

/* A lane has each of a token's experts. */
#define CUDA_MAX_HASHED_EXPERTS 32

void cuda_route_by_hash(cuda_queue *queue, const cuda_hash_route *hashed);

#ifdef __cplusplus
}
#endif

#endif
