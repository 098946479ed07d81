/* Reads a weight's rows: gathers them from the files, and converts them where it must. */
#include "core/model/weight.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CONVERSION_ELEMENTS 65536U /* so that a piece stays in the cache between its passes */

static uint64_t stored_row(const spk_row_order *order, uint32_t row) {
    if (order->list) {
        return (uint64_t)order->list[row];
    }
    if (order->paired_head) {
        uint32_t half = order->paired_head / 2;
        uint32_t inner = row % order->paired_head;
        row = row - inner + 2 * (inner % half) + inner / half;
    }
    if (order->run) {
        row = row / order->run * order->stride + row % order->run;
    }
    return (uint64_t)order->first + row;
}

static const spk_stored_tensor *part_of(const spk_weight *weight, uint32_t plane) {
    return weight->parts[weight->part_count > 1 ? plane : 0];
}

static spk_status read_stored(const spk_weight *weight, uint32_t plane, uint32_t first,
                              uint32_t count, char *data, spk_error *error) {
    const spk_stored_tensor *part = part_of(weight, plane);
    uint64_t row_bytes = spk_row_bytes(part->type, weight->columns);
    uint64_t plane_row = weight->part_count > 1 ? 0 : (uint64_t)plane * weight->stored_rows;
    for (uint32_t done = 0, run = 0; done < count; done += run) {
        uint64_t start = stored_row(&weight->order, first + done);
        run = 1;
        while (done + run < count &&
               stored_row(&weight->order, first + done + run) == start + run) {
            run++;
        }
        SPK_TRY(spk_model_file_read(part->file, part->offset + (plane_row + start) * row_bytes,
                                    data + done * row_bytes, run * row_bytes, error));
    }
    return SPK_OK;
}

static void apply_change(spk_weight_change change, float *values, size_t count) {
    for (size_t i = 0; change != SPK_CHANGE_NONE && i < count; i++) {
        values[i] = change == SPK_CHANGE_ADD_ONE ? values[i] + 1 : -expf(values[i]);
    }
}

static spk_status read_converted(const spk_weight *weight, uint32_t plane, uint32_t first,
                                 uint32_t count, char *data, spk_error *error) {
    const spk_format *from = spk_format_of(part_of(weight, plane)->type);
    const spk_format *to = spk_format_of(weight->type);
    uint32_t step = SPK_MAX(CONVERSION_ELEMENTS / weight->columns, 1);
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
        status = read_stored(weight, plane, first + done, rows, stored, error);
        if (status == SPK_OK) {
            from->decode(stored, values, elements);
            apply_change(weight->change, values, elements);
            to->encode(values, data + done * spk_row_bytes(to->type, weight->columns), elements);
        }
    }
    free(values);
    return status;
}

spk_status spk_weight_read(const spk_weight *weight, uint32_t plane, uint32_t first, uint32_t count,
                           void *data, spk_error *error) {
    if (weight->values) {
        memcpy(data, weight->values + (size_t)first * weight->columns,
               (size_t)count * weight->columns * sizeof(float));
        return SPK_OK;
    }
    if (part_of(weight, plane)->type == weight->type && weight->change == SPK_CHANGE_NONE) {
        return read_stored(weight, plane, first, count, data, error);
    }
    return read_converted(weight, plane, first, count, data, error);
}

bool spk_weight_is_verbatim(const spk_weight *weight) {
    return weight->part_count == 1 && weight->parts[0]->type == weight->type &&
           weight->stored_rows == weight->rows && !weight->order.paired_head &&
           !weight->order.list && weight->change == SPK_CHANGE_NONE;
}

void spk_weight_drop_pages(const spk_weight *weight) {
    for (uint32_t i = 0; i < weight->part_count; i++) {
        const spk_stored_tensor *part = weight->parts[i];
        posix_fadvise(part->file->descriptor, (off_t)part->offset, (off_t)spk_stored_bytes(part),
                      POSIX_FADV_DONTNEED);
    }
}
