/* The kernels behind ext/sampling.h. */
#ifndef SPK_CUDA_KERNELS_SAMPLING_H
#define SPK_CUDA_KERNELS_SAMPLING_H

#include "kernels.h"

#include <sparkplug/ext/sampling.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cuda_draw {
    const spk_draw_row *rows;
    const int32_t *ids;
    const float *values;
    const float *log_sums;
    const int32_t *table;
    int32_t *tokens;
    int32_t *drawn;
    uint32_t row_count;
    uint32_t count; /* of a row's candidates */
    uint32_t table_count;
} cuda_draw;

void cuda_run_draw(cuda_queue *queue, const cuda_draw *draw);

/* Each row has a record in `masks`: its row of the logits, and then a word for each slice. */
void cuda_run_masked_top_k(cuda_queue *queue, const cuda_top_k *top_k, const uint64_t *masks);

#ifdef __cplusplus
}
#endif

#endif
