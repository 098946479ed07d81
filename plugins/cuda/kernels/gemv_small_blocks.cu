/* The GEMV for the formats that models take whose rows are no multiple of 256. */
#include "gemv.cuh"

#define FORMATS(X) X(MXFP4) X(Q4_0) X(Q5_0) X(Q5_1)

DEFINE_TUNED_KERNELS(small_block_gemv_kernels, SmallBlockFormats, FORMATS)
