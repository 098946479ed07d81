/* The reference kernels: plain C in float arithmetic, on weights as the file has them. Every other
 * plugin is held to these. Each result depends on its own row alone, so they are row-invariant. */
#ifndef SPK_CPU_GENERIC_REFERENCE_H
#define SPK_CPU_GENERIC_REFERENCE_H

#include "cpu/kernels.h"

#include <math.h>

/* Each file enters its kernels in the table. */
void spk_use_reference_matrices(spk_kernels *kernels);
void spk_use_reference_attention(spk_kernels *kernels);
void spk_use_reference_arithmetic(spk_kernels *kernels);
void spk_use_reference_selection(spk_kernels *kernels);
void spk_use_reference_recurrences(spk_kernels *kernels);

static inline void spk_use_reference(spk_kernels *kernels) {
    *kernels = (spk_kernels){.prompt_tokens = 256, .features = SPK_FEATURES_1_1};
    spk_use_reference_matrices(kernels);
    spk_use_reference_attention(kernels);
    spk_use_reference_arithmetic(kernels);
    spk_use_reference_selection(kernels);
    spk_use_reference_recurrences(kernels);
}

float spk_reference_dot(const float *first, const float *second, size_t count);

/* A row of TOP_K's logits with its biases added, in the thread's workspace if it has any. */
const float *spk_biased_logits(const spk_call *call, size_t row, uint32_t thread);

/* What one token brings to one value head of DELTA_RULE. */
typedef struct spk_delta_token {
    size_t key_width;
    size_t value_width;
    const float *query;
    const float *key;
    const float *value;
    float *y;
    float query_scale; /* with the division by sqrt(key_width) */
    float key_scale;
    float retention; /* what the state is multiplied by */
    float strength;  /* sigmoid(beta) */
} spk_delta_token;

spk_delta_token spk_delta_token_at(const spk_call *call, size_t token, size_t head);

static inline float spk_sigmoid(float value) {
    return 1.0F / (1.0F + expf(-value));
}

static inline float spk_softplus(float value) {
    return fmaxf(value, 0.0F) + log1pf(expf(-fabsf(value)));
}

#endif
