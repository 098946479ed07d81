/* A prompt's sparse attention to one latent of 512 in F16. */
#ifndef SPK_CUDA_LATENT_PREFILL_H
#define SPK_CUDA_LATENT_PREFILL_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline bool cuda_gathers_latents(const cuda_attention *attention) {
    return attention->latent && attention->blocks && attention->prefill_end > 0 &&
           attention->kv_heads == 1 && attention->padded_width == CUDA_MAX_HEAD_WIDTH &&
           !attention->quantized && attention->window == INT32_MAX;
}

/* In place of cuda_attend_decode, where that says so. */
void cuda_attend_latents(cuda_queue *queue, const cuda_attention *attention);

#ifdef __cplusplus
}
#endif

#endif
