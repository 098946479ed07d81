/* The GEMV for the formats that a large MoE's experts take in its smaller files. */
#include "gemv.cuh"

#define FORMATS(X) X(Q2_0) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(IQ4_NL) X(IQ4_XS)

DEFINE_TUNED_KERNELS(low_bit_gemv_kernels, LowBitFormats, FORMATS)
