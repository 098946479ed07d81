/* Reads a weight's rows: converts what is stored where it must, and cuts slices. */
#include "core/model/weight.h"

#include "core/model/stack.h"
#include "core/model/stored_rows.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CONVERSION_ELEMENTS 65536U /* so that a piece stays in the cache between its passes */
#define TRANSPOSED_ROWS 256U       /* which take as many reads as one row does */
#define GATHER_BYTES (2U << 20)

static void apply_change(const spk_weight *weight, float *values, size_t count) {
    for (size_t i = 0; weight->change != SPK_CHANGE_NONE && i < count; i++) {
        values[i] = weight->change == SPK_CHANGE_ADD_ONE    ? values[i] + 1
                    : weight->change == SPK_CHANGE_MULTIPLY ? values[i] * weight->factor
                                                            : -expf(values[i]);
    }
}

static spk_status read_converted(const spk_stored_plane *plane, uint32_t first, uint32_t count,
                                 char *data, spk_error *error) {
    const spk_weight *weight = plane->weight;
    const spk_format *from = spk_format_of(plane->type);
    const spk_format *to = spk_format_of(weight->type);
    uint32_t step = SPK_MAX(CONVERSION_ELEMENTS / weight->columns,
                            weight->storage == SPK_STORED_BY_COLUMNS ? TRANSPOSED_ROWS : 1);
    size_t capacity = (size_t)step * weight->columns;
    /* No stored type is wider than a float, so the second half holds any. */
    float *values = malloc(2 * capacity * sizeof *values);
    if (!values) {
        return spk_fail_memory(error, "converting a weight");
    }
    char *stored = (char *)(values + capacity);
    spk_status status = SPK_OK;
    for (uint32_t done = 0; done < count && status == SPK_OK; done += step) {
        uint32_t rows = SPK_MIN(step, count - done);
        size_t elements = (size_t)rows * weight->columns;
        status = spk_stored_rows_read(plane, first + done, rows, stored, error);
        if (status == SPK_OK) {
            from->decode(stored, values, elements);
            apply_change(weight, values, elements);
            to->encode(values, data + done * spk_row_bytes(to->type, weight->columns), elements);
        }
    }
    free(values);
    return status;
}

static uint32_t total_of(spk_ranges ranges, uint32_t all) {
    uint32_t total = 0;
    for (uint32_t i = 0; i < ranges.count; i++) {
        total += ranges.items[i].count;
    }
    return ranges.count ? total : all;
}

spk_weight spk_weight_slice(const spk_weight *whole, spk_ranges rows, spk_ranges columns) {
    spk_weight slice = *whole;
    slice.whole = whole;
    slice.row_ranges = rows;
    slice.column_ranges = columns;
    slice.rows = total_of(rows, whole->rows);
    slice.columns = total_of(columns, whole->columns);
    return slice;
}

spk_weight spk_weight_planes(const spk_weight *whole, spk_range planes) {
    spk_weight some = *whole;
    some.planes = planes.count;
    if (whole->part_count > 1) {
        some.parts += planes.first;
        some.part_count = planes.count;
    } else {
        some.first_plane += planes.first;
    }
    return some;
}

uint32_t spk_weight_first_row(const spk_weight *weight) {
    return weight->row_ranges.count ? weight->row_ranges.items[0].first : 0;
}

/* Reads the parts of the whole's columns that a window of the slice has. */
static spk_status read_ranges(const spk_weight *slice, uint32_t plane, spk_window window,
                              char *data, spk_error *error) {
    const spk_range all = {0, slice->columns};
    spk_ranges ranges = slice->column_ranges.count ? slice->column_ranges : (spk_ranges){&all, 1};
    for (const spk_range *range = ranges.items; range < ranges.items + ranges.count; range++) {
        uint32_t skipped = SPK_MIN(window.first_column, range->count);
        spk_window part = window;
        part.first_column = range->first + skipped;
        part.columns = SPK_MIN(window.columns, range->count - skipped);
        if (part.columns > 0) {
            SPK_TRY(spk_weight_read_window(slice->whole, plane, part, data, error));
        }
        window.first_column -= skipped;
        window.columns -= part.columns;
        data += spk_row_bytes(slice->type, part.columns);
    }
    return SPK_OK;
}

/* The window has consecutive rows of the whole, and columns of the slice. */
static spk_status read_columns(const spk_weight *slice, uint32_t plane, spk_window window,
                               char *data, spk_error *error) {
    if (spk_weight_lies_by_columns(slice, plane)) {
        return read_ranges(slice, plane, window, data, error);
    }
    const spk_ranges *ranges = &slice->column_ranges;
    uint32_t first = window.first_row;
    uint32_t count = window.rows;
    if (ranges->count == 0) {
        return spk_weight_read(slice->whole, plane, first, count, data, error);
    }
    uint64_t row_bytes = spk_row_bytes(slice->type, slice->whole->columns);
    uint32_t step = SPK_MAX(SPK_MIN((uint32_t)(GATHER_BYTES / row_bytes), count), 1);
    char *rows = malloc(step * row_bytes);
    spk_status status = rows ? SPK_OK : spk_fail_memory(error, "slicing a weight");
    for (uint32_t done = 0; done < count && status == SPK_OK; done += step) {
        uint32_t taken = SPK_MIN(step, count - done);
        status = spk_weight_read(slice->whole, plane, first + done, taken, rows, error);
        for (uint32_t i = 0; status == SPK_OK && i < taken * ranges->count; i++) {
            spk_range range = ranges->items[i % ranges->count];
            uint64_t length = spk_row_bytes(slice->type, range.count);
            memcpy(data,
                   rows + i / ranges->count * row_bytes + spk_row_bytes(slice->type, range.first),
                   length);
            data += length;
        }
    }
    free(rows);
    return status;
}

static spk_status read_slice(const spk_weight *slice, uint32_t plane, spk_window window, char *data,
                             spk_error *error) {
    const spk_range all = {0, slice->rows};
    spk_ranges rows = slice->row_ranges.count ? slice->row_ranges : (spk_ranges){&all, 1};
    for (const spk_range *range = rows.items; range < rows.items + rows.count; range++) {
        uint32_t skipped = SPK_MIN(window.first_row, range->count);
        spk_window part = window;
        part.first_row = range->first + skipped;
        part.rows = SPK_MIN(window.rows, range->count - skipped);
        if (part.rows > 0) {
            SPK_TRY(read_columns(slice, plane, part, data, error));
        }
        window.first_row -= skipped;
        window.rows -= part.rows;
        data += part.rows * window.pitch;
    }
    return SPK_OK;
}

/* A bias follows its matrix's rows, so each of its rows is read as a column, in their order. */
static spk_status read_bias(const spk_weight *bias, uint32_t first, uint32_t count, float *values,
                            spk_error *error) {
    spk_weight column = *bias;
    column.is_bias = false;
    column.columns = 1;
    for (uint32_t row = 0; row < count; row++, values += bias->columns) {
        SPK_TRY(spk_weight_read(&column, first + row, 0, bias->columns, values, error));
    }
    return SPK_OK;
}

static spk_status read_factors(const spk_weight *weight, float *values, spk_error *error) {
    SPK_TRY(weight->times ? spk_weight_read(weight->times, 0, 0, 1, values, error) : SPK_OK);
    for (uint32_t i = 0; i < weight->columns; i++) {
        spk_stored_plane plane;
        float factor = 0;
        SPK_TRY(spk_stored_plane_find(weight->factors_of, i, &plane, error));
        SPK_TRY(spk_quantized_read_factor(&plane.quantized, plane.index, &factor, error));
        values[i] = weight->times ? values[i] * factor : factor;
    }
    return SPK_OK;
}

static spk_status read_indices(const spk_weight *weight, size_t first, size_t count, float *values,
                               spk_error *error) {
    const spk_stored_tensor *part = weight->parts[0];
    size_t size = spk_stored_is(part, "I64") ? sizeof(int64_t) : sizeof(int32_t);
    uint8_t stored[4096 * sizeof(int64_t)];
    for (size_t done = 0, step = 0; done < count; done += step) {
        step = SPK_MIN(sizeof stored / size, count - done);
        SPK_TRY(spk_model_file_read(part->file, part->offset + (first + done) * size, stored,
                                    step * size, error));
        for (size_t i = 0; i < step; i++) {
            uint64_t index = 0;
            memcpy(&index, stored + i * size, size);
            if (index >= (uint64_t)weight->factor) {
                return spk_fail(error, SPK_ERROR_FORMAT,
                                "tensor %s has an entry that is not from 0 to %.0f. Download or "
                                "convert the model again.",
                                part->name, weight->factor - 1.0);
            }
            values[done + i] = (float)index;
        }
    }
    return SPK_OK;
}

spk_status spk_weight_read(const spk_weight *weight, uint32_t plane, uint32_t first, uint32_t count,
                           void *data, spk_error *error) {
    if (weight->whole) {
        spk_window rows = {first, count, 0, weight->columns,
                           spk_row_bytes(weight->type, weight->columns)};
        return read_slice(weight, plane, rows, data, error);
    }
    if (weight->stacked[0]) {
        return spk_stack_read(weight, plane, first, count, data, error);
    }
    if (weight->is_bias) {
        return read_bias(weight, first, count, data, error);
    }
    if (weight->values) {
        memcpy(data, weight->values + (size_t)first * weight->columns,
               (size_t)count * weight->columns * sizeof(float));
        return SPK_OK;
    }
    if (weight->change == SPK_CHANGE_INDICES) {
        return read_indices(weight, (size_t)first * weight->columns,
                            (size_t)count * weight->columns, data, error);
    }
    if (weight->factors_of) {
        return read_factors(weight, data, error);
    }
    spk_stored_plane stored;
    SPK_TRY(spk_stored_plane_find(weight, plane, &stored, error));
    if (stored.type == weight->type && weight->change == SPK_CHANGE_NONE) {
        return spk_stored_rows_read(&stored, first, count, data, error);
    }
    return read_converted(&stored, first, count, data, error);
}

/* One that is converted as it is read, to floats, takes whole rows. */
bool spk_weight_lies_by_columns(const spk_weight *weight, uint32_t plane) {
    return weight->storage == SPK_STORED_QUANTIZED && !spk_type_is_float(weight->type) &&
           spk_quantized_lies_by_columns(weight->parts[weight->part_count > 1 ? plane : 0]);
}

spk_status spk_weight_read_window(const spk_weight *weight, uint32_t plane, spk_window window,
                                  void *data, spk_error *error) {
    if (weight->whole) {
        return read_slice(weight, plane, window, data, error);
    }
    spk_stored_plane stored;
    SPK_TRY(spk_stored_plane_find(weight, plane, &stored, error));
    return spk_stored_window_read(&stored, window, data, error);
}

bool spk_weight_is_encoded(const spk_weight *weight) {
    return weight->grade != SPK_GRADE_KEPT && !spk_type_is_float(weight->type);
}

bool spk_weight_is_verbatim(const spk_weight *weight) {
    return !weight->whole && !weight->first_plane && weight->part_count == 1 &&
           weight->storage == SPK_STORED_BY_ROWS && weight->parts[0]->type == weight->type &&
           !weight->order.spans[0].run && weight->stored_rows == weight->rows &&
           !weight->order.paired_head && !weight->order.list && weight->change == SPK_CHANGE_NONE;
}

static void drop_tensor(const spk_stored_tensor *tensor) {
    if (tensor) {
        posix_fadvise(tensor->file->descriptor, (off_t)tensor->offset,
                      (off_t)spk_stored_bytes(tensor), POSIX_FADV_DONTNEED);
    }
}

void spk_weight_drop_pages(const spk_weight *weight) {
    for (uint32_t i = 0; i < SPK_MAX_STACKED && weight->stacked[i]; i++) {
        spk_weight_drop_pages(weight->stacked[i]);
    }
    for (uint32_t i = 0; i < weight->part_count; i++) {
        spk_stored_plane plane;
        spk_error unused; /* it has been read, and so is found */
        if (spk_stored_plane_find(weight->whole ? weight->whole : weight, i, &plane, &unused) ==
            SPK_OK) {
            drop_tensor(plane.part);
            drop_tensor(plane.quantized.tensors[SPK_SCALES]);
            drop_tensor(plane.quantized.tensors[SPK_ZEROS]);
        }
    }
}
