/* Hidden states on their way from a target to its drafter. */
#include "core/graph/blocks/blocks.h"

#include "loader/base/array.h"

void spk_read_taps(spk_config *config, const json_t *section, const char *name, uint32_t offset,
                   spk_taps *taps) {
    const json_t *text = config->text;
    config->text = json_object_get(section, name) ? section : config->root;
    int64_t layers[SPK_MAX_TAPS];
    size_t count =
        spk_config_integers(config, SPK_NAMES("target_layers", name), layers, SPK_MAX_TAPS);
    config->text = text;
    spk_config_refuse(config, count > SPK_MAX_TAPS, "more than 16 target layers");
    taps->count = (uint32_t)SPK_MIN(count, SPK_MAX_TAPS);
    for (uint32_t i = 0; i < taps->count; i++) {
        taps->layers[i] = spk_count_of((double)layers[i] + offset);
    }
}

/* These nodes come after all others, so that they part none that a plugin would fuse. */
void spk_build_taps(spk_builder *builder) {
    spk_network *network = builder->network;
    const spk_taps *taps = &network->model->taps;
    if (taps->count == 0 || builder->binder.status != SPK_OK) {
        return;
    }
    spk_operand all = spk_build_stream_mean(builder, builder->tapped[0]);
    for (uint32_t i = 1; i < taps->count; i++) {
        all = spk_build_concat(builder, all, spk_build_stream_mean(builder, builder->tapped[i]));
    }
    if (taps->count == 1) {
        all = spk_build_columns(builder, 0, builder->shape->width, all); /* a copy */
    }
    const spk_value *for_mtp = network->ports[SPK_PORT_HIDDEN_OUT];
    if (for_mtp) {
        network->values[for_mtp->tensor.index]->port = SPK_PORT_NONE;
    }
    spk_build_output(builder, all, SPK_PORT_HIDDEN_OUT);
}

spk_operand spk_build_given_states(spk_builder *builder, uint32_t width) {
    builder->given_width = width;
    spk_operand rows = spk_build_input(builder, SPK_PORT_HIDDEN_ROWS);
    spk_recipe recipe = {.op = SPK_OP_SELECT_ROWS,
                         .inputs = {spk_build_input(builder, SPK_PORT_HIDDEN_IN), rows},
                         .like = rows,
                         .columns = {width}};
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_tapped_states(spk_builder *builder) {
    const spk_draft_traits *draft = &builder->network->model->draft;
    return spk_build_given_states(builder, draft->taps.count * draft->target->shape.width);
}
