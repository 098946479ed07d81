/* The single nodes that every part of a model uses. */
#include "core/graph/family.h"
#include "core/model/stack.h"

spk_recipe spk_recipe_of_projection(spk_builder *builder, uint32_t op, spk_projection projection,
                                    spk_sharding sharding, spk_operand x) {
    const spk_weight *matrix = projection.matrix;
    spk_recipe recipe = {.op = op,
                         .label = matrix ? matrix->name : NULL,
                         .inputs = {spk_build_weight(builder, matrix, sharding), x},
                         .like = x,
                         .columns = {matrix ? matrix->rows : 1}};
    recipe.inputs[op == SPK_OP_EXPERT_MATMUL ? 4 : 2] = spk_build_weight(
        builder, projection.bias, sharding.by_columns ? SPK_WHOLE : spk_by_columns(sharding));
    recipe.inputs[3] = spk_build_weight(builder, projection.scale, SPK_WHOLE);
    *(op == SPK_OP_EXPERT_MATMUL ? &recipe.parameters.expert_matmul.fp4_inputs
                                 : &recipe.parameters.matmul.fp4_inputs) =
        projection.fp4_inputs && builder->network->capacity.fp4_inputs;
    return recipe;
}

static spk_operand multiply(spk_builder *builder, spk_projection projection, spk_sharding sharding,
                            spk_operand x) {
    spk_recipe recipe = spk_recipe_of_projection(builder, SPK_OP_MATMUL, projection, sharding, x);
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_matmul(spk_builder *builder, spk_projection projection, spk_operand x) {
    return multiply(builder, projection, SPK_WHOLE, x);
}

spk_operand spk_build_projection(spk_builder *builder, spk_matrix matrix, spk_sharding sharding,
                                 spk_operand x) {
    matrix.columns = x->tensor.columns;
    return multiply(builder, spk_bind_projection(&builder->binder, &matrix), sharding, x);
}

spk_operand spk_build_grouped_projection(spk_builder *builder, spk_matrix matrix, bool transposed,
                                         const spk_partition *partition, spk_operand x) {
    spk_projection bound = spk_bind_groups(&builder->binder, matrix, transposed);
    if (!bound.matrix) {
        return &builder->placeholder;
    }
    spk_sharding by_planes = {.partition = partition, .by_planes = true};
    spk_recipe recipe = spk_recipe_of_projection(
        builder, SPK_OP_EXPERT_MATMUL, (spk_projection){.matrix = bound.matrix}, by_planes, x);
    recipe.inputs[3] =
        spk_build_weight(builder, bound.scale,
                         spk_by_columns(spk_by_rows(partition, matrix.planes / partition->items)));
    recipe.columns[0] *= matrix.planes;
    recipe.parameters.expert_matmul.grouped = 1;
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_projections(spk_builder *builder, const spk_names *names, uint32_t count,
                                  uint32_t rows, spk_sharding each, spk_operand x) {
    spk_projection parts[SPK_MAX_STACKED] = {{0}};
    const spk_weight *matrices[SPK_MAX_STACKED] = {0};
    bool bare = true;
    for (uint32_t i = 0; i < count; i++) {
        spk_matrix matrix = {
            .rows = rows, .columns = x->tensor.columns, .at = {{.names = names[i]}}};
        parts[i] = spk_bind_projection(&builder->binder, &matrix);
        matrices[i] = parts[i].matrix;
        bare = bare && !parts[i].bias && !parts[i].scale;
    }
    const spk_weight *stack = bare ? spk_bind_stack(&builder->binder, matrices, count) : NULL;
    if (stack) {
        each.sections[0].count = count;
        return multiply(builder, (spk_projection){.matrix = stack}, each, x);
    }
    spk_operand all = multiply(builder, parts[0], each, x);
    for (uint32_t i = 1; i < count; i++) {
        all = spk_build_concat(builder, all, multiply(builder, parts[i], each, x));
    }
    return all;
}

spk_operand spk_build_linear(spk_builder *builder, spk_names names, uint32_t rows, spk_operand x) {
    return spk_build_projection(builder, (spk_matrix){.rows = rows, .at = {{.names = names}}},
                                SPK_WHOLE, x);
}

static spk_operand same_shape(spk_builder *builder, spk_recipe *recipe, spk_operand x) {
    recipe->like = x;
    recipe->columns[0] = x->tensor.columns;
    return spk_build_node(builder, recipe, NULL);
}

static spk_operand norm(spk_builder *builder, const spk_weight *weight, uint32_t run,
                        spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_RMS_NORM,
                         .label = weight && weight->parts ? weight->name : NULL,
                         .inputs = {x, spk_build_weight(builder, weight, SPK_WHOLE)}};
    recipe.parameters.rms_norm.epsilon = (float)builder->shape->epsilon;
    recipe.parameters.rms_norm.run = run;
    return same_shape(builder, &recipe, x);
}

spk_operand spk_build_norm_with(spk_builder *builder, const spk_weight *weight, spk_operand x) {
    return norm(builder, weight, 0, x);
}

static const spk_weight *bind_norm(spk_builder *builder, spk_names names, uint32_t width) {
    bool less_one = builder->network->model->family->norms_less_one;
    spk_constant weight = {.names = names,
                           .columns = width,
                           .change = less_one ? SPK_CHANGE_ADD_ONE : SPK_CHANGE_NONE};
    return spk_bind_constant(&builder->binder, &weight);
}

spk_operand spk_build_run_norm(spk_builder *builder, spk_names names, uint32_t width,
                               spk_operand x) {
    return norm(builder, bind_norm(builder, names, width), 0, x);
}

spk_operand spk_build_stream_norm(spk_builder *builder, spk_names names, spk_operand x) {
    uint32_t width = builder->shape->width;
    return norm(builder, bind_norm(builder, names, x->tensor.columns),
                x->tensor.columns > width ? width : 0, x);
}

spk_operand spk_build_norm(spk_builder *builder, spk_names names, spk_operand x) {
    return spk_build_run_norm(builder, names, x->tensor.columns, x);
}

spk_operand spk_build_layer_norm_with(spk_builder *builder, spk_operand weight, spk_operand bias,
                                      double epsilon, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_LAYER_NORM, .inputs = {x, weight, bias}};
    recipe.parameters.layer_norm.epsilon = (float)epsilon;
    return same_shape(builder, &recipe, x);
}

spk_operand spk_build_gelu(spk_builder *builder, bool by_tanh, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_GELU, .inputs = {x}};
    recipe.parameters.gelu.by_tanh = by_tanh;
    return same_shape(builder, &recipe, x);
}

spk_operand spk_build_matched(spk_builder *builder, spk_operand x, spk_operand other) {
    if (x->tensor.extent != SPK_EXTENT_TOKENS || other->tensor.extent != SPK_EXTENT_OUTPUTS) {
        return x;
    }
    return x == builder->residual && builder->narrowed ? builder->narrowed
                                                       : spk_build_output_rows(builder, x);
}

static spk_operand combine(spk_builder *builder, spk_recipe *recipe, spk_operand a, spk_operand b) {
    recipe->inputs[0] = spk_build_matched(builder, a, b);
    recipe->inputs[1] = spk_build_matched(builder, b, a);
    return same_shape(builder, recipe, recipe->inputs[1]);
}

spk_operand spk_build_gate(spk_builder *builder, spk_gating gating, spk_operand gate,
                           spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_GATE};
    recipe.parameters.gate.activation = gating.activation;
    recipe.parameters.gate.limit = gating.limit;
    recipe.parameters.gate.offset = gating.offset;
    return combine(builder, &recipe, gate, x);
}

spk_operand spk_build_add(spk_builder *builder, spk_operand a, spk_operand b) {
    return combine(builder, &(spk_recipe){.op = SPK_OP_ADD}, a, b);
}

spk_operand spk_build_scale(spk_builder *builder, double factor, double cap, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_SCALE, .inputs = {x}};
    recipe.parameters.scale.factor = (float)factor;
    recipe.parameters.scale.cap = (float)cap;
    return factor == 1 && cap == 0 ? x : same_shape(builder, &recipe, x);
}

spk_operand spk_build_concat(spk_builder *builder, spk_operand a, spk_operand b) {
    spk_recipe recipe = {.op = SPK_OP_CONCAT,
                         .inputs = {a, b},
                         .like = a,
                         .columns = {a->tensor.columns + b->tensor.columns}};
    return spk_build_node(builder, &recipe, NULL);
}

spk_operand spk_build_columns(spk_builder *builder, uint32_t first, uint32_t count, spk_operand x) {
    spk_recipe recipe = {.op = SPK_OP_SELECT_COLUMNS, .inputs = {x}, .like = x, .columns = {count}};
    recipe.parameters.select_columns.first = first;
    return spk_build_node(builder, &recipe, NULL);
}

static spk_operand convolve(spk_builder *builder, spk_operand kernel, spk_operand bias,
                            uint32_t gap, bool linear, spk_operand x) {
    if (!kernel) {
        return &builder->placeholder;
    }
    spk_recipe recipe = {.op = SPK_OP_CONVOLUTION, .inputs = {x, kernel, [8] = bias}};
    recipe.inputs[2] = spk_build_input(builder, SPK_PORT_SPANS);
    recipe.inputs[3] = spk_build_input(builder, SPK_PORT_TARGETS);
    recipe.inputs[4] =
        spk_build_cache(builder, SPK_CACHE_RECURRENT, (kernel->tensor.columns - 1) * (gap + 1),
                        x->tensor.columns, spk_by_columns(kernel->sharding));
    spk_build_journal(builder, 1, x->tensor.columns, spk_by_columns(kernel->sharding),
                      recipe.inputs + 5);
    recipe.parameters.convolution.gap = gap;
    recipe.parameters.convolution.linear = linear;
    return same_shape(builder, &recipe, x);
}

spk_operand spk_build_convolution(spk_builder *builder, spk_operand kernel, uint32_t gap,
                                  bool linear, spk_operand x) {
    return convolve(builder, kernel, NULL, gap, linear, x);
}

spk_operand spk_build_biased_convolution(spk_builder *builder, spk_operand kernel, spk_operand bias,
                                         spk_operand x) {
    return convolve(builder, kernel, bias, 0, false, x);
}

spk_operand spk_build_output_rows(spk_builder *builder, spk_operand x) {
    spk_operand rows = spk_build_input(builder, SPK_PORT_OUTPUT_ROWS);
    spk_recipe recipe = {.op = SPK_OP_SELECT_ROWS,
                         .inputs = {x, rows},
                         .like = rows,
                         .columns = {x->tensor.columns}};
    return spk_build_node(builder, &recipe, NULL);
}

/* The residual is narrowed here too, so that nothing comes between a matmul and its sum. */
spk_operand spk_build_narrowing(spk_builder *builder, spk_operand x) {
    if (builder->narrows) {
        x = spk_build_output_rows(builder, x);
        builder->narrowed = spk_build_output_rows(builder, builder->residual);
    }
    return x;
}
