/* The narrow product for the formats that a large mixture's experts take in its smaller files. */
#include "narrow.cuh"

#define FORMATS(X) X(Q2_0) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(IQ4_NL) X(IQ4_XS)

DEFINE_TUNED_KERNELS(low_bit_narrow_kernels, LowBitFormats, FORMATS)
