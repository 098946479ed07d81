/* The nodes of one layer: attention or a gated delta rule, then a dense or routed feed-forward.
 * Head counts are taken from the weights, so that the same code builds a shard. */
#include "core/graph/builder.h"

#include <math.h>

static spk_operand rotate(spk_builder *builder, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_ROPE,
                         .inputs = {x, spk_build_input(builder, SPK_PORT_POSITIONS)},
                         .like = x,
                         .columns = {x->tensor.columns}};
    recipe.inputs[2] = spk_build_weight(builder, builder->network->model->frequencies);
    recipe.parameters.rope.head_width = builder->shape->head_width;
    recipe.parameters.rope.scale = (float)builder->shape->rope.magnitude;
    return spk_build_node(builder, &recipe, NULL);
}

/* This and the next stop before the output projection. */
static spk_operand attention(spk_builder *builder, const spk_attention_weights *weights,
                             spk_operand x) {
    const spk_shape *shape = builder->shape;
    spk_operand query = spk_build_matmul(builder, &weights->query, x);
    spk_operand gate = weights->gate.matrix ? spk_build_matmul(builder, &weights->gate, x) : NULL;
    spk_operand key = spk_build_matmul(builder, &weights->key, x);
    spk_operand value = spk_build_matmul(builder, &weights->value, x);
    if (weights->query_norm) {
        query = spk_build_norm(builder, query, weights->query_norm);
        key = spk_build_norm(builder, key, weights->key_norm);
    }
    query = rotate(builder, query);
    key = rotate(builder, key);
    spk_recipe recipe = {.op = SPK_OP_ATTENTION,
                         .inputs = {query, key, value},
                         .like = query,
                         .columns = {query->tensor.columns}};
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_POSITIONS);
    recipe.inputs[4] = spk_build_input(builder, SPK_PORT_TABLE_ROWS);
    recipe.inputs[5] = spk_build_input(builder, SPK_PORT_PAGE_TABLE);
    recipe.inputs[6] = spk_build_memory(builder, SPK_ROLE_KV_CACHE,
                                        key->tensor.columns / shape->head_width, shape->head_width);
    recipe.parameters.attention.scale = (float)(1 / sqrt(shape->head_width));
    spk_operand mixed = spk_build_node(builder, &recipe, NULL);
    return gate ? spk_build_gate(builder, SPK_ACTIVATION_SIGMOID, gate, mixed) : mixed;
}

static spk_operand delta_rule(spk_builder *builder, const spk_delta_weights *weights,
                              spk_operand x) {
    const spk_shape *shape = builder->shape;
    uint32_t heads = weights->alpha.matrix->rows;
    uint32_t channels = weights->mixed.matrix->rows;
    uint32_t key_heads = (channels - weights->gate.matrix->rows) / (2 * shape->delta.key_width);
    spk_operand spans = spk_build_input(builder, SPK_PORT_SPANS);
    spk_operand targets = spk_build_input(builder, SPK_PORT_TARGETS);
    spk_operand mixed = spk_build_matmul(builder, &weights->mixed, x);
    spk_operand gate = spk_build_matmul(builder, &weights->gate, x);
    spk_operand alpha = spk_build_matmul(builder, &weights->alpha, x);
    spk_operand beta = spk_build_matmul(builder, &weights->beta, x);

    spk_recipe convolution = {
        .op = SPK_OP_CONVOLUTION,
        .inputs = {mixed, spk_build_weight(builder, weights->kernel), spans, targets},
        .like = x,
        .columns = {channels}};
    convolution.inputs[4] =
        spk_build_memory(builder, SPK_ROLE_STATE, shape->delta.kernel - 1, channels);

    spk_recipe rule = {
        .op = SPK_OP_DELTA_RULE,
        .inputs = {spk_build_node(builder, &convolution, NULL), alpha, beta, [5] = spans, targets},
        .like = x,
        .columns = {heads * shape->delta.value_width}};
    rule.inputs[3] = spk_build_weight(builder, weights->decay);
    rule.inputs[4] = spk_build_weight(builder, weights->alpha_bias);
    rule.inputs[7] = spk_build_memory(builder, SPK_ROLE_STATE, heads,
                                      shape->delta.key_width * shape->delta.value_width);
    rule.parameters.delta_rule.key_heads = key_heads;
    rule.parameters.delta_rule.key_width = shape->delta.key_width;
    rule.parameters.delta_rule.value_run = shape->delta.tiled ? 1 : heads / key_heads;
    rule.parameters.delta_rule.epsilon = (float)shape->epsilon;
    spk_operand y = spk_build_norm(builder, spk_build_node(builder, &rule, NULL), weights->norm);
    return spk_build_gate(builder, SPK_ACTIVATION_SILU, gate, y);
}

static spk_operand dense(spk_builder *builder, const spk_feed_forward *weights, spk_operand x) {
    spk_operand gate = spk_build_matmul(builder, &weights->gate, x);
    spk_operand up = spk_build_matmul(builder, &weights->up, x);
    return spk_build_matmul(builder, &weights->down,
                            spk_build_gate(builder, SPK_ACTIVATION_SILU, gate, up));
}

static spk_operand expert_matmul(spk_builder *builder, const spk_projection *projection,
                                 spk_operand x, spk_operand chosen) {
    spk_recipe recipe = {.op = SPK_OP_EXPERT_MATMUL,
                         .label = projection->matrix->name,
                         .inputs = {spk_build_weight(builder, projection->matrix), x, chosen},
                         .like = x,
                         .columns = {builder->shape->experts_used * projection->matrix->rows}};
    recipe.inputs[3] = spk_build_weight(builder, projection->scale);
    return spk_build_node(builder, &recipe, NULL);
}

static spk_operand routed(spk_builder *builder, const spk_layer *layer, spk_operand x) {
    const spk_shape *shape = builder->shape;
    spk_recipe route = {.op = SPK_OP_ROUTE,
                        .inputs = {spk_build_matmul(builder, &layer->router, x)},
                        .like = x,
                        .columns = {shape->experts_used, shape->experts_used},
                        .gives_indices = true};
    route.parameters.route.normalize = shape->normalize_routes;
    spk_operand choice[SPK_MAX_OUTPUTS] = {0};
    spk_operand chosen = spk_build_node(builder, &route, choice);
    spk_operand gate = expert_matmul(builder, &layer->experts.gate, x, chosen);
    spk_operand up = expert_matmul(builder, &layer->experts.up, x, chosen);
    spk_operand inner = spk_build_gate(builder, SPK_ACTIVATION_SILU, gate, up);
    spk_recipe sum = {
        .op = SPK_OP_EXPERT_SUM,
        .inputs = {expert_matmul(builder, &layer->experts.down, inner, chosen), choice[1]},
        .like = x,
        .columns = {shape->width}};
    return spk_build_node(builder, &sum, NULL);
}

static spk_operand feed_forward(spk_builder *builder, const spk_layer *layer, spk_operand x) {
    if (!layer->router.matrix) {
        return dense(builder, &layer->dense, x);
    }
    spk_operand y = routed(builder, layer, x);
    if (!layer->dense_gate.matrix) {
        return y;
    }
    spk_operand shared = dense(builder, &layer->dense, x);
    spk_operand gate = spk_build_matmul(builder, &layer->dense_gate, x);
    return spk_build_add(builder, y, spk_build_gate(builder, SPK_ACTIVATION_SIGMOID, gate, shared));
}

spk_operand spk_build_layer(spk_builder *builder, const spk_layer *layer, spk_operand x,
                            bool narrow) {
    spk_operand normal = spk_build_norm(builder, x, layer->mixer_norm);
    spk_operand mixed = layer->recurrent ? delta_rule(builder, &layer->delta, normal)
                                         : attention(builder, &layer->attention, normal);
    if (narrow) {
        mixed = spk_build_output_rows(builder, mixed);
        x = spk_build_output_rows(builder, x);
    }
    const spk_projection *output =
        layer->recurrent ? &layer->delta.output : &layer->attention.output;
    mixed = spk_build_sum_of_ranks(builder, spk_build_matmul(builder, output, mixed));
    x = spk_build_add(builder, x, mixed);
    normal = spk_build_norm(builder, x, layer->feed_forward_norm);
    return spk_build_add(builder, x,
                         spk_build_sum_of_ranks(builder, feed_forward(builder, layer, normal)));
}
