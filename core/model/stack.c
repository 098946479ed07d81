/* Makes stacks of weights, and reads them. */
#include "core/model/stack.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>

static spk_weight stack_of(const spk_weight *first) {
    return (spk_weight){.name = first->name,
                        .role = first->role,
                        .type = first->type,
                        .grade = first->grade,
                        .columns = first->columns,
                        .planes = 1,
                        .stacked = {first}};
}

const spk_weight *spk_bind_stack(spk_binder *binder, const spk_weight *const *weights,
                                 uint32_t count) {
    if (binder->status != SPK_OK) {
        return NULL;
    }
    spk_weight stack = stack_of(weights[0]);
    for (uint32_t i = 0; i < count; i++) {
        /* What lies by columns is read quickly only in pieces of its own shape. */
        if (weights[i]->type != stack.type || spk_weight_lies_by_columns(weights[i], 0)) {
            return NULL;
        }
        stack.stacked[i] = weights[i];
        stack.rows += weights[i]->rows;
    }
    return spk_bind_weight(binder, &stack);
}

static bool has_planes(const spk_binder *binder, const spk_matrix *matrix) {
    for (size_t i = 0; i < SPK_MAX_LOCATIONS; i++) {
        const spk_stored_tensor *tensor = spk_bind_find(binder, matrix->at[i].names);
        if (tensor) {
            return tensor->shape[2] > 1;
        }
    }
    return false;
}

/* Quantization blocks do not survive it, so what is not stored as floats becomes F16. */
static void transpose(spk_binder *binder, spk_weight *stack) {
    const spk_stored_tensor *stored = stack->stacked[0]->parts[0];
    uint32_t rows = stack->columns;
    stack->columns = stack->rows;
    stack->rows = rows;
    stack->transposed = true;
    stack->type = SPK_TYPE_F16;
    if (spk_stored_is_float(stored)) {
        stack->grade = SPK_GRADE_SMALL;
        stack->type = spk_mix_type(binder->model->mix, stack->grade, stored->type, stack->columns);
    }
}

spk_projection spk_bind_groups(spk_binder *binder, spk_matrix matrix, bool transposed) {
    uint32_t groups = matrix.planes;
    uint32_t rows = matrix.rows;
    if (!has_planes(binder, &matrix)) {
        matrix.rows *= groups;
        matrix.planes = 0;
    }
    matrix.exact |= transposed;
    spk_projection stored = spk_bind_projection(binder, &matrix);
    if (stored.bias && binder->status == SPK_OK) {
        binder->status = spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                                  "tensor %s is the bias of a grouped matrix, which is not "
                                  "supported. Use another model.",
                                  stored.bias->name);
    }
    if (binder->status != SPK_OK) {
        return (spk_projection){0};
    }
    spk_weight stack = stack_of(stored.matrix);
    stack.rows = rows;
    stack.planes = groups;
    stack.groups = true;
    if (transposed) {
        transpose(binder, &stack);
    }
    spk_projection bound = {.matrix = spk_bind_weight(binder, &stack), .scale = stored.scale};
    if (stored.scale && stored.scale->columns < groups) {
        stack = stack_of(stored.scale);
        stack.rows = 1;
        stack.columns = groups;
        stack.transposed = true;
        bound.scale = spk_bind_weight(binder, &stack);
    }
    return bound;
}

/* Consecutive rows in one plane of a stacked weight. */
typedef struct stretch {
    const spk_weight *weight;
    uint32_t plane;
    uint32_t first;
    uint32_t count;
} stretch;

/* From a row on that is counted through all of them. After the last they begin again, so that one
 * scale serves every group. */
static stretch stretch_at(const spk_weight *stack, uint64_t row) {
    for (size_t i = 0;; i = i + 1 < SPK_MAX_STACKED && stack->stacked[i + 1] ? i + 1 : 0) {
        const spk_weight *weight = stack->stacked[i];
        uint64_t rows = (uint64_t)weight->rows * weight->planes;
        if (row < rows) {
            uint32_t first = (uint32_t)(row % weight->rows);
            return (stretch){weight, (uint32_t)(row / weight->rows), first, weight->rows - first};
        }
        row -= rows;
    }
}

static uint64_t start_of(const spk_weight *stack, uint32_t plane) {
    return ((uint64_t)stack->first_plane + plane) *
           (stack->transposed ? stack->columns : stack->rows);
}

static spk_status read_rows(const spk_weight *stack, uint64_t row, uint32_t count, char *data,
                            spk_error *error) {
    for (uint64_t end = row + count; row < end;) {
        stretch some = stretch_at(stack, row);
        some.count = SPK_MIN(some.count, (uint32_t)(end - row));
        SPK_TRY(spk_weight_read(some.weight, some.plane, some.first, some.count, data, error));
        data += some.count * spk_row_bytes(some.weight->type, some.weight->columns);
        row += some.count;
    }
    return SPK_OK;
}

spk_status spk_stack_read(const spk_weight *stack, uint32_t plane, uint32_t first, uint32_t count,
                          void *data, spk_error *error) {
    if (!stack->transposed) {
        return read_rows(stack, start_of(stack, plane) + first, count, data, error);
    }
    size_t columns = stack->columns;
    float *row = malloc((1 + (size_t)stack->rows) * columns * sizeof *row);
    if (!row) {
        return spk_fail_memory(error, "transposing a weight");
    }
    float *stored = row + columns;
    spk_status status =
        read_rows(stack, start_of(stack, plane), stack->columns, (char *)stored, error);
    for (uint32_t i = 0; status == SPK_OK && i < count; i++) {
        for (size_t column = 0; column < columns; column++) {
            row[column] = stored[column * stack->rows + first + i];
        }
        spk_format_of(stack->type)
            ->encode(row, (char *)data + i * spk_row_bytes(stack->type, columns), columns);
    }
    free(row);
    return status;
}

const spk_weight *spk_stack_find(const spk_weight *weight, uint32_t *plane, uint32_t *first,
                                 uint32_t count) {
    const spk_range all = {0, weight->rows};
    const spk_range *range = weight->row_ranges.count ? weight->row_ranges.items : &all;
    uint32_t row = *first;
    for (uint32_t i = 1; i < weight->row_ranges.count && row >= range->count; i++, range++) {
        row -= range->count;
    }
    if (weight->transposed || weight->column_ranges.count || row + count > range->count) {
        return NULL;
    }
    const spk_weight *stack = weight->whole ? weight->whole : weight;
    stretch found = stretch_at(stack, start_of(stack, *plane) + range->first + row);
    *plane = found.plane;
    *first = found.first;
    return count <= found.count ? found.weight : NULL;
}
