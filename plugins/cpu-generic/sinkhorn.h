/* The few weights of COLLAPSE_STREAMS, which every CPU plugin works out alike. */
#ifndef SPK_CPU_GENERIC_SINKHORN_H
#define SPK_CPU_GENERIC_SINKHORN_H

#include "cpu/kernels.h"

/* From the sum of a row's squares: fills `weights`, one for each stream, and stores its mixes. */
void spk_weigh_streams(const spk_call *call, size_t row, float squares, float *weights);

#endif
