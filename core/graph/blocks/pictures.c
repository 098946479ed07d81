/* Where pictures enter the text model. */
#include "core/graph/blocks/vision.h"

static spk_operand indices(spk_builder *builder, spk_port port, const char *name,
                           uint32_t columns) {
    return spk_build_port(builder, port,
                          (spk_tensor){.type = SPK_TYPE_I32,
                                       .extent = SPK_EXTENT_TOKENS,
                                       .columns = columns,
                                       .rows = builder->network->capacity.tokens,
                                       .name = name});
}

spk_operand spk_build_pictures(spk_builder *builder, spk_operand embeddings) {
    if (!builder->network->takes_pictures) {
        return embeddings;
    }
    spk_tensor states = {.columns = embeddings->tensor.columns,
                         .rows = builder->network->capacity.tokens,
                         .name = "picture states"};
    spk_recipe recipe = {.op = SPK_OP_REPLACE_ROWS,
                         .inputs = {spk_build_port(builder, SPK_PORT_PICTURE_STATES, states)},
                         .like = embeddings,
                         .columns = {states.columns}};
    recipe.inputs[1] = indices(builder, SPK_PORT_PICTURE_ROWS, "picture rows", 1);
    recipe.inputs[2] = embeddings;
    return spk_build_node(builder, &recipe, NULL);
}

void spk_add_picture_positions(spk_builder *builder, spk_port positions, spk_recipe *rope) {
    const uint32_t *sections = builder->network->model->tower.sections;
    if (builder->network->takes_pictures && sections[0] > 0) {
        rope->inputs[3] = positions == SPK_PORT_BLOCK_STARTS
                              ? indices(builder, SPK_PORT_BLOCK_OFFSETS, "block offsets", 3)
                              : indices(builder, SPK_PORT_OFFSETS, "position offsets", 3);
        rope->parameters.rope.sections[0] = sections[0];
        rope->parameters.rope.sections[1] = sections[1];
    }
}

void spk_add_picture_sight(spk_builder *builder, spk_recipe *attention) {
    if (builder->network->takes_pictures && builder->network->model->tower.both_ways &&
        attention->parameters.attention.window > 0) {
        attention->inputs[9] = indices(builder, SPK_PORT_AHEADS, "tokens ahead", 1);
    }
}
