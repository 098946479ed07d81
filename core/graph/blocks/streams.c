/* Gated hyper-connections. */
#include "core/graph/blocks/blocks.h"

#include <stdio.h>

#define MAX_STREAMS 16U
#define MAX_RANK 65536U

spk_streams spk_streams_read(spk_config *config) {
    bool checkpoint = config->root != NULL;
    uint32_t count = spk_config_count(config, SPK_NAMES("hyper_connection.count", "hc_count"),
                                      checkpoint ? 4 : 0);
    uint32_t rank = spk_config_count(config, SPK_NAMES("hyper_connection.low_rank", "hc_lowrank"),
                                     checkpoint ? 320 : 0);
    spk_streams streams = {.count = spk_config_limit(config, "stream count", count, MAX_STREAMS)};
    spk_config_require(config, streams.count > 1, "hyper-connections have only one stream");
    streams.rank = spk_config_limit(config, "hyper-connection rank", rank, MAX_RANK);
    return streams;
}

spk_operand spk_build_streams(spk_builder *builder, const spk_streams *streams, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_WRITE_STREAMS,
                         .inputs = {x},
                         .like = x,
                         .columns = {streams->count * x->tensor.columns}};
    recipe.parameters.write_streams.scale = 1;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_stream_mean(spk_builder *builder, spk_operand x) {
    const spk_shape *shape = builder->shape;
    if (shape->streams == 1) {
        return x;
    }
    spk_operand sum = spk_build_columns(builder, 0, shape->width, x);
    for (uint32_t i = 1; i < shape->streams; i++) {
        sum = spk_build_add(builder, sum,
                            spk_build_columns(builder, i * shape->width, shape->width, x));
    }
    return spk_build_scale(builder, 1.0 / shape->streams, 0, sum);
}

typedef struct name_room {
    char gguf[64];
    char checkpoint[96];
} name_room;

static spk_names join(name_room *room, spk_names stems, const char *gguf, const char *checkpoint) {
    snprintf(room->gguf, sizeof room->gguf, "%s_%s", stems.gguf, gguf);
    snprintf(room->checkpoint, sizeof room->checkpoint, "%s.%s", stems.checkpoint,
             checkpoint ? checkpoint : "");
    return SPK_NAMES(room->gguf, checkpoint ? room->checkpoint : NULL);
}

spk_stream_reading spk_build_stream_reading(spk_builder *builder, const spk_streams *streams,
                                            spk_names stems, bool writes, spk_operand x) {
    name_room own;
    name_room other;
    uint32_t both = streams->rank + streams->count;
    spk_names merged = join(&other, stems, "down_inject", NULL);
    x = spk_build_stream_norm(builder, join(&own, stems, "norm.weight", "hc_norm.weight"), x);
    spk_matrix down = {.rows = streams->rank,
                       .at = {{.names = join(&own, stems, "down", "input_mix_weight_down")},
                              {.names = merged, .stored_rows = both}}};
    spk_operand low = spk_build_projection(builder, down, SPK_WHOLE, x);
    spk_stream_reading reading = {0};
    if (writes) {
        spk_matrix inject = {.rows = streams->count,
                             .at = {{.names = join(&own, stems, "inject", "block_inject_weight")},
                                    {merged, both, {.spans = {{.first = streams->rank}}}, false}}};
        reading.gates = spk_build_projection(builder, inject, SPK_WHOLE, x);
    }
    low = spk_build_scale(builder, 1.0 / streams->count, 0, low);
    /* SiLU, as a value that gates itself. */
    low = spk_build_gate(builder, (spk_gating){.activation = SPK_ACTIVATION_SIGMOID}, low, low);
    spk_recipe recipe = {
        .op = SPK_OP_READ_STREAMS, .inputs = {x}, .like = x, .columns = {builder->shape->width}};
    recipe.inputs[1] = spk_build_linear(builder, join(&own, stems, "up", "input_mix_weight_up"),
                                        x->tensor.columns, low);
    recipe.parameters.read_streams.scale = 1.0F / (float)streams->count;
    reading.input = spk_build_node(builder, &recipe, NULL);
    return reading;
}

spk_operand spk_build_stream_writing(spk_builder *builder, const spk_streams *streams,
                                     spk_operand gates, spk_operand result, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_WRITE_STREAMS,
                         .inputs = {result},
                         .like = result,
                         .columns = {x->tensor.columns}};
    recipe.inputs[1] = spk_build_matched(builder, gates, result);
    recipe.inputs[2] = spk_build_matched(builder, x, result);
    recipe.parameters.write_streams.scale = 2;
    recipe.parameters.write_streams.gate_scale = 1.0F / (float)streams->count;
    return spk_build_node(builder, &recipe, NULL);
}
