/* Binds weights and appends nodes to a network, in one step. The first failure is kept in the
 * binder's status. After it every call gives a placeholder, so callers check once, at the end. */
#ifndef SPK_CORE_BUILDER_H
#define SPK_CORE_BUILDER_H

#include "core/graph/network.h"
#include "core/model/binder.h"

#define SPK_WEIGHT_BUCKET_BITS 10

typedef const spk_value *spk_operand;

typedef struct spk_builder {
    spk_network *network;
    const spk_shape *shape;
    spk_binder binder;
    const char *root; /* what the names of the text model's tensors begin with */
    spk_head_rows head;
    uint32_t layer;
    /* The last layer computes only the output rows, once it has mixed its tokens. */
    bool narrows;
    spk_operand residual; /* the layer's input, */
    spk_operand narrowed; /* and its output rows */
    spk_operand tapped[SPK_MAX_TAPS];
    uint32_t given_width; /* of the hidden states that a drafter takes */
    const spk_partition *vocabulary;
    spk_value placeholder;
    /* The weights' values, by a hash of the address. */
    const spk_value *weights[1 << SPK_WEIGHT_BUCKET_BITS];
} spk_builder;

void spk_builder_start(spk_builder *builder, spk_model *model, spk_head_rows head,
                       const spk_capacity *capacity, spk_network *network, spk_error *error);
/* From here on, names are those within a layer, whose input is x; or else those outside all. */
void spk_enter_layer(spk_builder *builder, uint32_t layer, spk_operand x);
void spk_leave_layers(spk_builder *builder);

/* Values. */

/* An input port, which is made on its first use. */
spk_operand spk_build_input(spk_builder *builder, spk_port port);
/* The same, for one whose form the caller knows. */
spk_operand spk_build_port(spk_builder *builder, spk_port port, spk_tensor form);
/* Turns a node's result into an output port. */
void spk_build_output(spk_builder *builder, spk_operand result, spk_port port);
/* NULL for NULL. */
spk_operand spk_build_weight(spk_builder *builder, const spk_weight *weight, spk_sharding sharding);
spk_operand spk_build_constant(spk_builder *builder, spk_constant constant, spk_sharding sharding);
spk_operand spk_build_cache(spk_builder *builder, spk_cache_group group, uint32_t rows,
                            uint32_t columns, spk_sharding sharding);
/* One vector for each position, which all heads share. So every rank has all of it. */
spk_operand spk_build_latent_cache(spk_builder *builder, spk_cache_group group, uint32_t width);
/* Gives a recurrent node its journal, if the network has them, in three inputs from this one on. */
void spk_build_journal(spk_builder *builder, uint32_t rows, uint32_t columns, spk_sharding sharding,
                       spk_operand *inputs);
/* An indexer's cache, which has a key for each block of so many positions. */
spk_operand spk_build_block_keys(spk_builder *builder, uint32_t block, uint32_t width);
/* Likewise a state in pages, for compressed attention. */
spk_operand spk_build_paged_rows(spk_builder *builder, spk_cache_group group, uint32_t type,
                                 uint32_t block, uint32_t width);

/* Sharding. A family that uses only the blocks needs none of this. */

#define SPK_WHOLE ((spk_sharding){0})

const spk_partition *spk_build_partition(spk_builder *builder, spk_partition_kind kind,
                                         uint32_t items, uint32_t group);

static inline spk_sharding spk_by_rows(const spk_partition *partition, uint32_t width) {
    return (spk_sharding){.partition = partition, .sections = {{1, width}}};
}

static inline spk_sharding spk_by_columns(spk_sharding sharding) {
    sharding.by_columns = true;
    return sharding;
}

/* Nodes. */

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

/* A recipe whose first input and bias and scale are these, to which the caller adds. */
spk_recipe spk_recipe_of_projection(spk_builder *builder, uint32_t op, spk_projection projection,
                                    spk_sharding sharding, spk_operand x);
/* By a matrix that is bound already, and is whole on every rank. */
spk_operand spk_build_matmul(spk_builder *builder, spk_projection projection, spk_operand x);
/* The matrix's columns are those of x. */
spk_operand spk_build_projection(spk_builder *builder, spk_matrix matrix, spk_sharding sharding,
                                 spk_operand x);
/* Multiplies each run of x by a plane of its own, whose sizes the matrix gives. See
 * spk_bind_groups. Each item of the partition is a whole number of those groups. */
spk_operand spk_build_grouped_projection(spk_builder *builder, spk_matrix matrix, bool transposed,
                                         const spk_partition *partition, spk_operand x);
/* Up to SPK_MAX_STACKED projections of x, side by side. Where it can, that is one matmul. */
spk_operand spk_build_projections(spk_builder *builder, const spk_names *names, uint32_t count,
                                  uint32_t rows, spk_sharding each, spk_operand x);
/* A matrix of so many rows that has one name, and is whole on every rank. */
spk_operand spk_build_linear(spk_builder *builder, spk_names names, uint32_t rows, spk_operand x);

/* RMS norm of each run of x that is as wide as the weight. */
spk_operand spk_build_norm_with(spk_builder *builder, const spk_weight *weight, spk_operand x);
spk_operand spk_build_run_norm(spk_builder *builder, spk_names names, uint32_t width,
                               spk_operand x);
/* Of each run of x that is as wide as the model, with a weight as wide as all of x. */
spk_operand spk_build_stream_norm(spk_builder *builder, spk_names names, spk_operand x);
/* Of all of x. */
spk_operand spk_build_norm(spk_builder *builder, spk_names names, spk_operand x);
/* See SPK_OP_LAYER_NORM. */
spk_operand spk_build_layer_norm_with(spk_builder *builder, spk_operand weight, spk_operand bias,
                                      double epsilon, spk_operand x);

spk_operand spk_build_gelu(spk_builder *builder, bool by_tanh, spk_operand x);

/* See SPK_OP_GATE. Zeroed, it is SwiGLU. */
typedef struct spk_gating {
    uint32_t activation;
    float limit;
    float offset;
} spk_gating;

/* x, or if it still has every token's row and the other has only the output rows, those. */
spk_operand spk_build_matched(spk_builder *builder, spk_operand x, spk_operand other);
/* In these two, each operand is matched to the other. */
spk_operand spk_build_gate(spk_builder *builder, spk_gating gating, spk_operand gate,
                           spk_operand x);
spk_operand spk_build_add(spk_builder *builder, spk_operand a, spk_operand b);
/* See SPK_OP_SCALE. Where that would change nothing, it gives x. */
spk_operand spk_build_scale(spk_builder *builder, double factor, double cap, spk_operand x);
spk_operand spk_build_concat(spk_builder *builder, spk_operand a, spk_operand b);
spk_operand spk_build_columns(spk_builder *builder, uint32_t first, uint32_t count, spk_operand x);
/* See SPK_OP_CONVOLUTION. Its state is divided as the kernel is. */
spk_operand spk_build_convolution(spk_builder *builder, spk_operand kernel, uint32_t gap,
                                  bool linear, spk_operand x);
/* With silu, and a bias unless that is NULL. */
spk_operand spk_build_biased_convolution(spk_builder *builder, spk_operand kernel, spk_operand bias,
                                         spk_operand x);
/* The rows of x that the step wants results for. */
spk_operand spk_build_output_rows(spk_builder *builder, spk_operand x);
/* For a block that has just mixed tokens: x, or in the last layer its output rows. */
spk_operand spk_build_narrowing(spk_builder *builder, spk_operand x);

#endif
