/* Manifold-constrained hyper-connections. A sublayer reads a weighted sum of the residual's
 * streams. Its result is added to a mix of them, whose weights Sinkhorn's iteration makes doubly
 * stochastic. All those weights are a projection of the streams themselves. */
#ifndef SPK_CORE_BLOCKS_SINKHORN_H
#define SPK_CORE_BLOCKS_SINKHORN_H

#include "core/graph/blocks/blocks.h"

typedef struct spk_sinkhorn {
    spk_streams streams; /* of no rank */
    uint32_t iterations;
    double epsilon;
} spk_sinkhorn;

/* It also sets the shape's streams. */
spk_sinkhorn spk_sinkhorn_read(spk_config *config, spk_shape *shape);

/* `stem` is what the names of its tensors begin with. The input has yet to be normalized. */
spk_stream_reading spk_build_sinkhorn_reading(spk_builder *builder, const spk_sinkhorn *sinkhorn,
                                              const char *stem, spk_operand x);
spk_operand spk_build_sinkhorn_writing(spk_builder *builder, spk_operand gates, spk_operand result,
                                       spk_operand x);
/* A reading that nothing is written after, as before the head. */
spk_operand spk_build_sinkhorn_end(spk_builder *builder, const spk_sinkhorn *sinkhorn,
                                   spk_names stems, spk_operand x);

#endif
