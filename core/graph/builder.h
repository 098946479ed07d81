/* Appends values and nodes to a network. When memory runs out it sets `failed` and goes on
 * returning a placeholder, so callers check once, at the end. */
#ifndef SPK_CORE_BUILDER_H
#define SPK_CORE_BUILDER_H

#include "core/graph/network.h"

#define SPK_WEIGHT_BUCKET_BITS 10

typedef struct spk_builder {
    spk_network *network;
    const spk_shape *shape;
    uint32_t layer;
    bool failed;
    spk_value placeholder;
    /* The weights' values, by a hash of the address. */
    const spk_value *weights[1 << SPK_WEIGHT_BUCKET_BITS];
} spk_builder;

typedef const spk_value *spk_operand;

/* An input port, which is made on its first use. */
spk_operand spk_build_input(spk_builder *builder, spk_port port);
/* Turns a node's result into an output port. */
void spk_build_output(spk_builder *builder, spk_operand result, spk_port port);
/* NULL for NULL. */
spk_operand spk_build_weight(spk_builder *builder, const spk_weight *weight);
/* A KV cache or a recurrent state. */
spk_operand spk_build_memory(spk_builder *builder, uint32_t role, uint32_t rows, uint32_t columns);

/* A node to be. Each of its results has the rows of `like`. */
typedef struct spk_recipe {
    uint32_t op;
    const char *label; /* names the results in messages; by default, the op does */
    spk_operand inputs[SPK_MAX_INPUTS];
    spk_operand like;
    uint32_t columns[SPK_MAX_OUTPUTS]; /* of each result; 0 past the last */
    bool gives_indices;                /* its first result is I32 */
    spk_parameters parameters;
} spk_recipe;

/* Gives the first result, and if `results` is not NULL, them all. */
spk_operand spk_build_node(spk_builder *builder, const spk_recipe *recipe, spk_operand *results);

spk_operand spk_build_norm(spk_builder *builder, spk_operand x, const spk_weight *weight);
spk_operand spk_build_matmul(spk_builder *builder, const spk_projection *projection, spk_operand x);
spk_operand spk_build_gate(spk_builder *builder, uint32_t activation, spk_operand gate,
                           spk_operand x);
spk_operand spk_build_add(spk_builder *builder, spk_operand a, spk_operand b);
/* In a shard, the sum of every rank's x; otherwise x. */
spk_operand spk_build_sum_of_ranks(spk_builder *builder, spk_operand x);
/* The rows of x that the step wants results for. */
spk_operand spk_build_output_rows(spk_builder *builder, spk_operand x);

/* One layer. With `narrow`, only the output rows go on past its attention or recurrence. */
spk_operand spk_build_layer(spk_builder *builder, const spk_layer *layer, spk_operand x,
                            bool narrow);

#endif
