/* The GEMV for the formats of quantized checkpoints. */
#include "gemv.cuh"

DEFINE_TUNED_KERNELS(checkpoint_gemv_kernels, CheckpointFormats, CHECKPOINT_FORMATS)
