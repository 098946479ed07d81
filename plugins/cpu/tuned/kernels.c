/* A vector plugin's table. The reference keeps the ops that only move or pick a few values. */
#include "cpu-generic/reference.h"
#include "cpu/tuned/tuned.h"

void spk_choose_kernels(spk_kernels *kernels) {
    spk_use_reference(kernels);
    kernels->prompt_tokens = 512;
    kernels->features = SPK_FEATURES_1_1; /* not the reference's, which may know more */
    spk_use_tuned_packing(kernels);
    spk_use_tuned_matmuls(kernels);
    spk_use_tuned_attention(kernels);
    spk_use_tuned_arithmetic(kernels);
    spk_use_tuned_recurrences(kernels);
}
