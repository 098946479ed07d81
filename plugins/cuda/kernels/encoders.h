/* The kernels of text encoders and vision towers. */
#ifndef SPK_CUDA_ENCODERS_H
#define SPK_CUDA_ENCODERS_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cuda_layer_norm {
    const float *x;
    const float *weight;
    const float *bias;
    cuda_result y;
    uint32_t rows;
    uint32_t columns;
    float epsilon;
} cuda_layer_norm;

void cuda_run_layer_norm(cuda_queue *queue, const cuda_layer_norm *norm);

typedef enum cuda_map_kind {
    CUDA_MAP_GELU,
    CUDA_MAP_TANH_GELU,
    CUDA_MAP_CLAMP,
} cuda_map_kind;

/* A function of each element. What follows `columns` is for a clamp. */
typedef struct cuda_map {
    cuda_map_kind kind;
    const float *x;
    cuda_result y;
    uint32_t rows;
    uint32_t columns;
    const float *centres; /* either may be NULL */
    const float *factors;
    float low;
    float high;
} cuda_map;

void cuda_run_map(cuda_queue *queue, const cuda_map *map);

/* Row r of y is row picks[r] of the others, if they have it, and else row r of x. */
typedef struct cuda_replacement {
    const float *others;
    const uint32_t *picks;
    const float *x;
    float *y;
    uint32_t other_rows;
    uint32_t rows;
    uint32_t columns;
} cuda_replacement;

void cuda_replace_rows(cuda_queue *queue, const cuda_replacement *replacement);

typedef struct cuda_row_sums {
    const float *x;
    const int32_t *spans;
    float *y;
    uint32_t span_count;
    uint32_t columns;
} cuda_row_sums;

void cuda_sum_rows(cuda_queue *queue, const cuda_row_sums *sums);

#define CUDA_MAX_FULL_HEAD 128

/* The width that a head is padded to. MiniLM has 32, and the large towers 72. */
static inline uint32_t cuda_full_head(uint32_t width) {
    return width <= 32 ? 32 : width <= 64 ? 64 : width <= 72 ? 80 : CUDA_MAX_FULL_HEAD;
}

/* Whether heads of this width may come `rounded`. */
static inline bool cuda_takes_rounded(uint32_t width) {
    return width == 32 || width == 64;
}

typedef struct cuda_full_attention {
    const float *parts[3]; /* q, k and v */
    const float *turns;
    bool rounded;     /* they are F16 already, in the units of an operand, and have no turns */
    uint16_t *halves; /* otherwise, scratch for them as F16: [part][head][token][cuda_full_head] */
    cuda_result y;
    cuda_sequences sequences; /* without a state */
    uint32_t heads;
    uint32_t width;
    uint32_t pairs;
    float scale;
} cuda_full_attention;

void cuda_attend_fully(cuda_queue *queue, const cuda_full_attention *attention);

#ifdef __cplusplus
}
#endif

#endif
