/* A vector plugin's table. The reference keeps the ops that only move or pick a few values. */
#include "cpu-generic/reference.h"
#include "cpu/tuned/tuned.h"

void spk_choose_kernels(spk_kernels *kernels) {
    spk_use_reference(kernels);
    kernels->prompt_tokens = 512;
    /* Not the reference's, which may know more. */
    kernels->features = SPK_FEATURES_1_1 | SPK_FEATURE_STREAMS | SPK_FEATURE_SPARSE |
                        SPK_FEATURE_CONVOLUTIONS | SPK_FEATURE_FP8 | SPK_FEATURE_INT4 |
                        SPK_FEATURE_REPLAY | SPK_FEATURE_ENCODERS | SPK_FEATURE_TOWERS |
                        SPK_FEATURE_PIECES | SPK_FEATURE_BLOCK_CONVOLUTION | SPK_FEATURE_SCORES |
                        SPK_FEATURE_BF16_SUMS | SPK_FEATURE_FP4_INPUTS | SPK_FEATURE_LATENT |
                        SPK_FEATURE_GROUPS | SPK_FEATURE_CHANNEL_DECAY | SPK_FEATURE_GATED_POOL |
                        SPK_FEATURE_SINKHORN | SPK_FEATURE_COMPRESSION | SPK_FEATURE_WIDE_NORMS |
                        SPK_FEATURE_MAMBA | SPK_FEATURE_EXPERT_RANGES;
    spk_use_tuned_packing(kernels);
    spk_use_tuned_matmuls(kernels);
    spk_use_tuned_attention(kernels);
    spk_use_tuned_arithmetic(kernels);
    spk_use_tuned_recurrences(kernels);
    spk_use_tuned_streams(kernels);
    spk_use_tuned_indexer(kernels);
    spk_use_tuned_encoders(kernels);
    spk_use_tuned_towers(kernels);
    spk_use_tuned_sinkhorn(kernels);
    spk_use_tuned_compression(kernels);
    spk_use_tuned_scan(kernels);
}
