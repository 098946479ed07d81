/* The n-gram embedding. A token's rows of the table give one value, and a key for each stream. Each
 * stream takes the value as far as it matches its key, and a dilated convolution of that. */
#include "core/graph/blocks/blocks.h"

#include <math.h>

#define MAX_KERNEL 16U

spk_ngrams spk_ngrams_read(spk_config *config, const spk_shape *shape) {
    bool checkpoint = config->root != NULL;
    int64_t layer = 0;
    size_t count = spk_config_integers(config, SPK_NAMES("ple.layers", "ple_layer_ids"), &layer, 1);
    if (count == 0) {
        return (spk_ngrams){.layer = UINT32_MAX};
    }
    spk_config_refuse(config, count > 1, "n-gram embeddings in several layers");
    /* A checkpoint counts from one. */
    spk_ngrams ngrams = {.layer = spk_count_of((double)layer - checkpoint)};
    spk_config_require(config, ngrams.layer < shape->layers, "n-gram embedding is in no layer");
    uint32_t kernel = spk_config_count(config, SPK_NAMES("ple.conv_kernel", "ple_conv_kernel_size"),
                                       checkpoint ? 4 : 0);
    ngrams.kernel = spk_config_limit(config, "n-gram convolution length", kernel, MAX_KERNEL);
    spk_config_refuse(config, kernel == 1, "an n-gram convolution of one tap");
    ngrams.table = spk_ngram_table_read(config, shape);
    return ngrams;
}

spk_operand spk_build_ngrams(spk_builder *builder, const spk_ngrams *ngrams, spk_operand x) {
    spk_network *network = builder->network;
    uint32_t width = builder->shape->width;
    uint32_t all = x->tensor.columns;
    network->ngrams = spk_ngram_table_bind(&builder->binder, &ngrams->table, &network->arena);
    spk_operand rows = spk_build_input(builder, SPK_PORT_NGRAMS);
    spk_operand keys = spk_build_linear(builder, SPK_NAMES("ple_key", "ple.key_proj"), all, rows);
    spk_operand value =
        spk_build_linear(builder, SPK_NAMES("ple_value", "ple.value_proj"), width, rows);

    spk_recipe match = {.op = SPK_OP_MATCH_STREAMS, .like = x, .columns = {all / width}};
    match.inputs[0] = spk_build_stream_norm(
        builder, SPK_NAMES("ple_norm_key.weight", "ple.norm_key.weight"), keys);
    match.inputs[1] = spk_build_stream_norm(
        builder, SPK_NAMES("ple_norm_query.weight", "ple.norm_query.weight"), x);
    match.parameters.match_streams.scale = 1 / sqrtf((float)width);
    spk_recipe write = {.op = SPK_OP_WRITE_STREAMS,
                        .inputs = {value, spk_build_node(builder, &match, NULL)},
                        .like = x,
                        .columns = {all}};
    write.parameters.write_streams.scale = write.parameters.write_streams.gate_scale = 1;
    spk_operand gated = spk_build_node(builder, &write, NULL);

    spk_operand y = spk_build_stream_norm(
        builder, SPK_NAMES("ple_norm_conv.weight", "ple.norm_conv.weight"), gated);
    spk_constant kernel = {.names = SPK_NAMES("ple_conv1d.weight", "ple.conv1d.weight"),
                           .rows = all,
                           .columns = ngrams->kernel};
    y = spk_build_convolution(builder, spk_build_constant(builder, kernel, SPK_WHOLE),
                              ngrams->table.length - 1, false, y);
    return spk_build_add(builder, x, spk_build_add(builder, gated, y));
}
