/* Hyper-connections whose streams are mixed by Sinkhorn's iteration. */
#include "core/graph/blocks/sinkhorn.h"

#include <stdio.h>

spk_sinkhorn spk_sinkhorn_read(spk_config *config, spk_shape *shape) {
    bool checkpoint = config->root != NULL;
    uint32_t count = spk_config_count(config, SPK_NAMES("hyper_connection.count", "hc_mult"),
                                      checkpoint ? 4 : 0);
    uint32_t iterations = spk_config_count(
        config, SPK_NAMES("hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"),
        checkpoint ? 20 : 0);
    spk_sinkhorn own = {.epsilon = spk_config_number(
                            config, SPK_NAMES("hyper_connection.epsilon", "hc_eps"), 1e-6)};
    own.streams.count = spk_config_limit(config, "stream count", count, SPK_MAX_MIXED_STREAMS);
    own.iterations = spk_config_limit(config, "count of Sinkhorn iterations", iterations,
                                      SPK_MAX_SINKHORN_ITERATIONS);
    spk_config_require(config, own.streams.count > 1, "hyper-connections have only one stream");
    spk_config_require(config, own.epsilon >= 0 && own.epsilon < 1,
                       "hyper-connections have an epsilon that is not from 0 to 1");
    shape->streams = own.streams.count;
    return own;
}

typedef struct name_room {
    char gguf[64];
    char checkpoint[64];
} name_room;

static spk_names name_part(name_room *room, spk_names stems, const char *part, const char *suffix) {
    snprintf(room->gguf, sizeof room->gguf, "%s_%s%s", stems.gguf, part, suffix);
    snprintf(room->checkpoint, sizeof room->checkpoint, "%s_%s", stems.checkpoint, part);
    return SPK_NAMES(room->gguf, room->checkpoint);
}

static spk_operand build_row(spk_builder *builder, spk_names stems, const char *part,
                             uint32_t columns) {
    name_room room;
    spk_constant row = {.names = name_part(&room, stems, part, ".weight"), .columns = columns};
    return spk_build_constant(builder, row, SPK_WHOLE);
}

/* The projection is of the streams as they are, and the op divides it by their size. */
static spk_stream_reading collapse(spk_builder *builder, const spk_sinkhorn *sinkhorn,
                                   spk_names stems, bool writes, spk_operand x) {
    uint32_t count = sinkhorn->streams.count;
    uint32_t mixes = writes ? count + count * count : 0;
    name_room room;
    spk_matrix matrix = {
        .rows = count + mixes, .exact = true, .at = {{.names = name_part(&room, stems, "fn", "")}}};
    spk_recipe recipe = {.op = SPK_OP_COLLAPSE_STREAMS,
                         .inputs = {x, spk_build_projection(builder, matrix, SPK_WHOLE, x)},
                         .like = x,
                         .columns = {builder->shape->width, mixes}};
    recipe.inputs[2] = build_row(builder, stems, "scale", writes ? 3 : 1);
    recipe.inputs[3] = build_row(builder, stems, "base", matrix.rows);
    recipe.parameters.collapse_streams.norm_epsilon = (float)builder->shape->epsilon;
    recipe.parameters.collapse_streams.epsilon = (float)sinkhorn->epsilon;
    recipe.parameters.collapse_streams.iterations = writes ? sinkhorn->iterations : 0;
    spk_operand results[SPK_MAX_OUTPUTS] = {0};
    spk_build_node(builder, &recipe, results);
    return (spk_stream_reading){results[0], results[1]};
}

spk_stream_reading spk_build_sinkhorn_reading(spk_builder *builder, const spk_sinkhorn *sinkhorn,
                                              const char *stem, spk_operand x) {
    return collapse(builder, sinkhorn, SPK_NAMES(stem, stem), true, x);
}

spk_operand spk_build_sinkhorn_end(spk_builder *builder, const spk_sinkhorn *sinkhorn,
                                   spk_names stems, spk_operand x) {
    return collapse(builder, sinkhorn, stems, false, x).input;
}

spk_operand spk_build_sinkhorn_writing(spk_builder *builder, spk_operand gates, spk_operand result,
                                       spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_MIX_STREAMS,
                         .inputs = {result, spk_build_matched(builder, gates, result)},
                         .like = result,
                         .columns = {x->tensor.columns}};
    recipe.inputs[2] = spk_build_matched(builder, x, result);
    return spk_build_node(builder, &recipe, NULL);
}
