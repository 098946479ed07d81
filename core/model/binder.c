/* Turns stored tensors into weights, checking their types and shapes. */
#include "core/model/binder.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct full_name {
    char text[192];
} full_name;

void spk_bind_prefix(spk_binder *binder, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(binder->prefix, sizeof binder->prefix, format, arguments);
    va_end(arguments);
}

void *spk_bind_allocate(spk_binder *binder, size_t count, size_t size) {
    if (binder->status != SPK_OK) {
        return NULL;
    }
    void *memory = spk_arena_allocate(&binder->model->arena, count, size);
    if (!memory) {
        binder->status = spk_fail_memory(binder->error, "the model's description");
    }
    return memory;
}

static const char *own_name(const spk_binder *binder, spk_names names) {
    return binder->model->source.checkpoint ? names.checkpoint : names.gguf;
}

static full_name name_of(const spk_binder *binder, spk_names names, uint32_t plane,
                         const char *suffix) {
    const char *name = own_name(binder, names);
    const char *mark = strstr(name, "%u");
    full_name full;
    if (mark) {
        snprintf(full.text, sizeof full.text, "%s%.*s%u%s%s", binder->prefix, (int)(mark - name),
                 name, plane, mark + 2, suffix);
    } else {
        snprintf(full.text, sizeof full.text, "%s%s%s", binder->prefix, name, suffix);
    }
    return full;
}

static spk_stored_tensor *find(const spk_binder *binder, spk_names names, uint32_t plane,
                               const char *suffix) {
    if (!own_name(binder, names)) {
        return NULL;
    }
    full_name name = name_of(binder, names, plane, suffix);
    return spk_archive_find(&binder->model->source.archive, name.text);
}

spk_stored_tensor *spk_bind_find(const spk_binder *binder, spk_names names) {
    return find(binder, names, 0, "");
}

static void refuse_type(spk_binder *binder, const spk_stored_tensor *tensor) {
    binder->status = spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                              "tensor %s has the type %.40s, which is not supported. Use a file "
                              "whose types are among:",
                              tensor->name, tensor->foreign_type);
    const spk_format *format = NULL;
    for (size_t i = 0; (format = spk_format_at(i)); i++) {
        if (format->decode) {
            spk_error_append(binder->error, " %s", format->name);
        }
    }
    spk_error_append(binder->error, ".");
}

/* Shapes are fastest first. A constant's may differ in its dimensions of one. */
static const spk_stored_tensor *claim(spk_binder *binder, spk_stored_tensor *tensor,
                                      const char *name, const uint64_t shape[3], bool constant) {
    if (binder->status != SPK_OK) {
        return NULL;
    }
    if (!tensor) {
        binder->status =
            spk_fail(binder->error, SPK_ERROR_FORMAT,
                     "tensor %s is missing. Download or convert the model again.", name);
    } else if (tensor->foreign_type) {
        refuse_type(binder, tensor);
    } else if (spk_stored_elements(tensor) != shape[0] * shape[1] * shape[2] ||
               tensor->shape[0] != shape[0] ||
               (!constant && (tensor->shape[1] != shape[1] || tensor->shape[2] != shape[2]))) {
        binder->status = spk_fail(binder->error, SPK_ERROR_FORMAT,
                                  "tensor %s, in %s, is %" PRIu64 " x %" PRIu64 " x %" PRIu64
                                  ", and the model's sizes make it "
                                  "%" PRIu64 " x %" PRIu64 " x %" PRIu64
                                  ". Download or convert the model again.",
                                  tensor->name, basename(tensor->file->path), tensor->shape[2],
                                  tensor->shape[1], tensor->shape[0], shape[2], shape[1], shape[0]);
    } else {
        tensor->used = true;
        return tensor;
    }
    return NULL;
}

static spk_weight *new_weight(spk_binder *binder, spk_weight weight,
                              const spk_stored_tensor ***parts) {
    spk_weight *made = spk_bind_allocate(binder, 1, sizeof *made);
    *parts = spk_bind_allocate(binder, weight.part_count, sizeof(spk_stored_tensor *));
    if (!made || !*parts) {
        return NULL;
    }
    *made = weight;
    made->parts = *parts;
    return made;
}

static spk_weight *constant_of(spk_binder *binder, const spk_stored_tensor *tensor, uint32_t rows,
                               uint32_t columns) {
    const spk_stored_tensor **parts = NULL;
    spk_weight form = {.role = SPK_ROLE_CONSTANT,
                       .type = SPK_TYPE_F32,
                       .columns = columns,
                       .rows = rows,
                       .planes = 1,
                       .stored_rows = rows,
                       .part_count = 1};
    spk_weight *weight = tensor ? new_weight(binder, form, &parts) : NULL;
    if (weight) {
        weight->name = tensor->name;
        parts[0] = tensor;
    }
    return weight;
}

const spk_weight *spk_bind_constant(spk_binder *binder, spk_names names, uint32_t rows,
                                    uint32_t columns, spk_weight_change change) {
    full_name name = name_of(binder, names, 0, "");
    const spk_stored_tensor *tensor =
        claim(binder, find(binder, names, 0, ""), name.text, (uint64_t[]){columns, rows, 1}, true);
    spk_weight *weight = constant_of(binder, tensor, rows, columns);
    if (weight && binder->model->source.checkpoint) {
        weight->change = change;
    }
    return weight;
}

static uint32_t matrix_type(spk_binder *binder, const spk_weight *matrix, bool exact) {
    const spk_format *stored = spk_format_of(matrix->parts[0]->type);
    if (exact) {
        return SPK_TYPE_F32;
    }
    if (binder->quantize && stored->block_elements == 1 &&
        matrix->columns % spk_format_of(SPK_TYPE_Q8_0)->block_elements == 0) {
        binder->quantized++;
        return SPK_TYPE_Q8_0;
    }
    return stored->type;
}

static const spk_weight *bind_matrix(spk_binder *binder, spk_names names, spk_matrix_shape shape) {
    bool separate = strstr(own_name(binder, names), "%u") != NULL;
    const spk_stored_tensor **parts = NULL;
    spk_weight form = {.role = SPK_ROLE_MATRIX,
                       .columns = shape.columns,
                       .rows = shape.rows,
                       .planes = shape.planes,
                       .stored_rows = shape.stored_rows,
                       .part_count = separate ? shape.planes : 1,
                       .order = shape.order};
    spk_weight *matrix = new_weight(binder, form, &parts);
    uint64_t stored[3] = {shape.columns, shape.stored_rows, separate ? 1 : shape.planes};
    for (uint32_t i = 0; matrix && i < form.part_count; i++) {
        spk_stored_tensor *tensor = find(binder, names, i, ".weight");
        full_name name = name_of(binder, names, i, ".weight");
        parts[i] =
            claim(binder, tensor ? tensor : find(binder, names, i, ""), name.text, stored, false);
        if (!parts[i]) {
            return NULL;
        }
    }
    if (matrix) {
        matrix->name = parts[0]->name;
        matrix->type = matrix_type(binder, matrix, shape.exact);
    }
    return matrix;
}

/* A bias follows its matrix's rows, so it is read as a column, in their order. */
static const spk_weight *bind_bias(spk_binder *binder, spk_stored_tensor *tensor,
                                   spk_matrix_shape shape) {
    spk_weight *column =
        constant_of(binder, claim(binder, tensor, "", (uint64_t[]){shape.stored_rows, 1, 1}, true),
                    shape.rows, 1);
    float *values = spk_bind_allocate(binder, shape.rows, sizeof *values);
    if (!column || !values) {
        return NULL;
    }
    if (spk_format_of(tensor->type)->block_elements != 1) {
        binder->status =
            spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                     "the bias %s is quantized. Use a file whose biases are floats.", tensor->name);
        return NULL;
    }
    column->order = shape.order;
    binder->status = spk_weight_read(column, 0, 0, shape.rows, values, binder->error);
    column->values = values;
    column->columns = shape.rows;
    column->rows = 1;
    return column;
}

spk_projection spk_bind_projection(spk_binder *binder, spk_names names, spk_matrix_shape shape) {
    shape.planes = SPK_MAX(shape.planes, 1);
    shape.stored_rows = SPK_MAX(shape.stored_rows, shape.rows);
    spk_projection projection = {.matrix = bind_matrix(binder, names, shape)};
    spk_stored_tensor *bias = find(binder, names, 0, ".bias");
    if (bias && shape.planes == 1) {
        projection.bias = bind_bias(binder, bias, shape);
    }
    spk_stored_tensor *scale = find(binder, names, 0, ".scale");
    if (scale) {
        projection.scale =
            constant_of(binder, claim(binder, scale, "", (uint64_t[]){shape.planes, 1, 1}, true), 1,
                        shape.planes);
    }
    return projection;
}
