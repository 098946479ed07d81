/* The tuned kernels, which every vector plugin compiles with its own isa.h. Each file enters its
 * kernels in the table, over the reference's. */
#ifndef SPK_CPU_TUNED_TUNED_H
#define SPK_CPU_TUNED_TUNED_H

#include "cpu/kernels.h"
#include "cpu/tuned/vector.h"

void spk_use_tuned_packing(spk_kernels *kernels);
void spk_use_tuned_matmuls(spk_kernels *kernels);
void spk_use_tuned_attention(spk_kernels *kernels);
void spk_use_tuned_arithmetic(spk_kernels *kernels);
void spk_use_tuned_recurrences(spk_kernels *kernels);
void spk_use_tuned_streams(spk_kernels *kernels);
void spk_use_tuned_indexer(spk_kernels *kernels);
void spk_use_tuned_encoders(spk_kernels *kernels);
void spk_use_tuned_towers(spk_kernels *kernels);
void spk_use_tuned_sinkhorn(spk_kernels *kernels);
void spk_use_tuned_compression(spk_kernels *kernels);
void spk_use_tuned_scan(spk_kernels *kernels);

#endif
