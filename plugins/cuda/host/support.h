/* Which nodes the kernels take, and the scratch that each needs beside its operands. */
#ifndef SPK_CUDA_SUPPORT_H
#define SPK_CUDA_SUPPORT_H

#include "device.h"

#define CUDA_ALIGNMENT 256

spk_status cuda_supports(spk_device *device, const spk_node *node, spk_support *support,
                         spk_error *error);

/* A node's scratch comes in two parts, each a multiple of CUDA_ALIGNMENT:
 *   ATTENTION and COMPRESSED_ATTENTION: queries, partial sums
 *   TOP_K: slices
 *   EXPERT_MATMUL: order (and after it, if it is grouped, the choices), batches
 *   SELECT_BLOCKS: queries, grades      DELTA_RULE and SCAN, if they run in chunks: keys, values
 *   FULL_ATTENTION: q, k and v */
typedef struct cuda_node_scratch {
    uint64_t first;
    uint64_t second;
} cuda_node_scratch;

cuda_node_scratch cuda_scratch_of(const spk_device *device, const spk_node *node);

/* Whether a long prompt rounds a dense weight to bytes, and the scratch for that node's weight. */
bool cuda_takes_int8(const spk_device *device, uint32_t type, uint32_t rows, uint32_t columns);
uint64_t cuda_int8_bytes(const spk_device *device, const spk_node *node);

/* Of a tensor whose rows are taken as runs of so many columns. */
uint64_t cuda_operand_bytes(const spk_tensor *tensor, uint32_t columns);

/* The scratch of a matmul node on FP4 tensor cores; 0 if it does not run there. */
uint64_t cuda_fp4_bytes(const spk_device *device, const spk_node *matmul);

uint32_t cuda_attention_splits(const spk_device *device, const spk_node *node);

/* Of the runs over which an RMS_NORM takes its means. */
static inline uint32_t cuda_norm_width(const spk_node *norm) {
    return norm->parameters.rms_norm.run ? norm->parameters.rms_norm.run : norm->inputs[1]->columns;
}

/* The elements of a key of SCAN. */
static inline uint32_t cuda_scan_size(const spk_node *node) {
    return node->inputs[7]->columns / (node->outputs[0]->columns / node->inputs[7]->rows);
}

#endif
