/* Each way in which a file may hold a plane, read as plain rows. */
#include "core/model/stored_rows.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <stdlib.h>
#include <string.h>

/* Runs of rows shorter than the first are read with what lies between them, up to the second. */
#define SHORT_RUN_BYTES (16U << 10)
#define SPAN_BYTES (256U << 10)
/* Of a quantized plane that lies by columns, so many rows are read together, to be reordered. */
#define TURNED_ROWS 32768U
#define TURNED_BYTES (1U << 20)

/* Some rows of one plane of a weight. */
typedef struct piece {
    const spk_stored_plane *plane;
    uint32_t first;
    uint32_t count;
} piece;

static uint64_t stored_row(const piece *rows, uint32_t index) {
    const spk_row_order *order = &rows->plane->weight->order;
    uint32_t row = rows->first + index;
    if (order->list) {
        return (uint64_t)order->list[row];
    }
    if (order->paired_head) {
        uint32_t half = order->paired_head / 2;
        uint32_t inner = row % order->paired_head;
        row = row - inner + 2 * (inner % half) + inner / half;
    }
    const spk_row_span *span = order->spans;
    for (; span + 1 < order->spans + SPK_MAX_ROW_SPANS && span->count && row >= span->count;
         span++) {
        row -= span->count;
    }
    return (uint64_t)span->first +
           (span->run ? row / span->run * span->stride + row % span->run : row);
}

spk_status spk_stored_plane_find(const spk_weight *weight, uint32_t plane, spk_stored_plane *found,
                                 spk_error *error) {
    const spk_stored_tensor *part = weight->parts[weight->part_count > 1 ? plane : 0];
    *found = (spk_stored_plane){
        weight, part, weight->part_count > 1 ? 0 : weight->first_plane + plane, part->type,
        .quantized = {.archive = weight->archive,
                      .scheme = weight->scheme,
                      .rows = weight->stored_rows,
                      .columns = weight->columns}};
    if (weight->storage == SPK_STORED_QUANTIZED) {
        SPK_TRY(spk_quantized_find(&found->quantized, part->name, error));
        found->type = found->quantized.type;
    }
    return SPK_OK;
}

static uint64_t row_bytes_of(const spk_stored_plane *plane) {
    return spk_row_bytes(plane->type, plane->weight->columns);
}

static uint64_t plane_offset(const spk_stored_plane *plane) {
    return plane->part->offset +
           (uint64_t)plane->index * plane->weight->stored_rows * row_bytes_of(plane);
}

static spk_status read_run(const spk_stored_plane *plane, uint64_t first, uint64_t count,
                           char *data, spk_error *error) {
    if (plane->weight->storage == SPK_STORED_QUANTIZED) {
        spk_window rows = {(uint32_t)SPK_MIN(first, UINT32_MAX), (uint32_t)count, 0,
                           plane->weight->columns, row_bytes_of(plane)};
        return spk_quantized_read(&plane->quantized, plane->index, rows, data, error);
    }
    return spk_model_file_read(plane->part->file, plane_offset(plane) + first * row_bytes_of(plane),
                               data, count * row_bytes_of(plane), error);
}

/* How many rows from `index` on lie within `most` stored rows; the least and greatest of those. */
static uint32_t rows_nearby(const piece *rows, uint32_t index, uint64_t most, uint64_t *least,
                            uint64_t *greatest) {
    *least = *greatest = stored_row(rows, index);
    uint32_t count = 1;
    for (; index + count < rows->count; count++) {
        uint64_t row = stored_row(rows, index + count);
        if (SPK_MAX(*greatest, row) - SPK_MIN(*least, row) >= most) {
            break;
        }
        *least = SPK_MIN(*least, row);
        *greatest = SPK_MAX(*greatest, row);
    }
    return count;
}

static bool is_in_order(const spk_row_order *order) {
    return !order->list && !order->paired_head && !order->spans[0].run && !order->spans[0].count;
}

static uint32_t rows_in_order(const piece *rows, uint32_t index) {
    if (is_in_order(&rows->plane->weight->order)) {
        return rows->count - index;
    }
    uint64_t start = stored_row(rows, index);
    uint32_t count = 1;
    while (index + count < rows->count && stored_row(rows, index + count) == start + count) {
        count++;
    }
    return count;
}

/* `span` has room for SPAN_BYTES. */
static spk_status gather(const piece *rows, char *span, char *data, spk_error *error) {
    uint64_t row_bytes = row_bytes_of(rows->plane);
    for (uint32_t done = 0, run = 0; done < rows->count; done += run) {
        uint64_t start = stored_row(rows, done);
        run = rows_in_order(rows, done);
        if (done + run == rows->count || run * row_bytes >= SHORT_RUN_BYTES) {
            SPK_TRY(read_run(rows->plane, start, run, data + done * row_bytes, error));
            continue;
        }
        uint64_t last = 0;
        run = rows_nearby(rows, done, SPAN_BYTES / row_bytes, &start, &last);
        SPK_TRY(read_run(rows->plane, start, last + 1 - start, span, error));
        for (uint32_t i = done; i < done + run; i++) {
            memcpy(data + i * row_bytes, span + (stored_row(rows, i) - start) * row_bytes,
                   row_bytes);
        }
    }
    return SPK_OK;
}

/* Its elements are floats of two or four bytes. */
static spk_status transpose(const piece *rows, char *span, char *data, spk_error *error) {
    const spk_weight *weight = rows->plane->weight;
    const spk_stored_tensor *part = rows->plane->part;
    uint64_t bytes = spk_row_bytes(part->type, 1);
    uint64_t columns = weight->columns;
    uint64_t offset = plane_offset(rows->plane);
    uint32_t places[256];
    for (uint32_t done = 0, run = 0; done < rows->count; done += run) {
        piece some = {rows->plane, rows->first + done,
                      SPK_MIN(rows->count - done, SPK_COUNT(places))};
        uint64_t start = 0;
        uint64_t last = 0;
        run = rows_nearby(&some, 0, SPAN_BYTES / bytes, &start, &last);
        for (uint32_t i = 0; i < run; i++) {
            places[i] = (uint32_t)(stored_row(&some, i) - start);
        }
        for (uint64_t column = 0; column < columns; column++) {
            SPK_TRY(spk_model_file_read(part->file,
                                        offset + (column * weight->stored_rows + start) * bytes,
                                        span, (last + 1 - start) * bytes, error));
            for (uint32_t i = 0; i < run; i++) {
                char *to = data + ((done + i) * columns + column) * bytes;
                memcpy(to, span + places[i] * bytes, bytes == 2 ? 2 : 4);
            }
        }
    }
    return SPK_OK;
}

/* The rows of the window lie among those of `stored`, which is read in narrow bands. */
static spk_status reorder(const spk_stored_plane *plane, spk_window window, spk_window stored,
                          char *data, spk_error *error) {
    const piece rows = {plane, window.first_row, window.rows};
    uint64_t least_bytes = stored.rows * spk_row_bytes(plane->type, SPK_WIDEST_QUANTIZED_BLOCK);
    uint32_t bands = (uint32_t)SPK_MAX(TURNED_BYTES / least_bytes, 1);
    uint32_t width = bands * SPK_WIDEST_QUANTIZED_BLOCK;
    char *band = malloc(bands * least_bytes);
    spk_status status = band ? SPK_OK : spk_fail_memory(error, "reading a weight");
    for (uint32_t done = 0; done < window.columns && status == SPK_OK; done += width) {
        stored.first_column = window.first_column + done;
        stored.columns = SPK_MIN(width, window.columns - done);
        stored.pitch = spk_row_bytes(plane->type, stored.columns);
        status = spk_quantized_read(&plane->quantized, plane->index, stored, band, error);
        char *to = data + spk_row_bytes(plane->type, done);
        for (uint32_t i = 0; status == SPK_OK && i < window.rows; i++, to += window.pitch) {
            memcpy(to, band + (stored_row(&rows, i) - stored.first_row) * stored.pitch,
                   stored.pitch);
        }
    }
    free(band);
    return status;
}

spk_status spk_stored_window_read(const spk_stored_plane *plane, spk_window window, char *data,
                                  spk_error *error) {
    while (window.rows > 0) {
        const piece rows = {plane, window.first_row, window.rows};
        spk_window some = window;
        uint64_t least = stored_row(&rows, 0);
        uint64_t greatest = least + window.rows - 1;
        bool in_order = rows_in_order(&rows, 0) == window.rows;
        if (!in_order) {
            some.rows = rows_nearby(&rows, 0, TURNED_ROWS, &least, &greatest);
        }
        spk_window stored = window;
        stored.first_row = (uint32_t)SPK_MIN(least, UINT32_MAX);
        stored.rows = (uint32_t)(greatest + 1 - least);
        SPK_TRY(in_order ? spk_quantized_read(&plane->quantized, plane->index, stored, data, error)
                         : reorder(plane, some, stored, data, error));
        window.first_row += some.rows;
        window.rows -= some.rows;
        data += some.rows * window.pitch;
    }
    return SPK_OK;
}

spk_status spk_stored_rows_read(const spk_stored_plane *plane, uint32_t first, uint32_t count,
                                char *data, spk_error *error) {
    if (plane->weight->storage == SPK_STORED_QUANTIZED &&
        spk_quantized_lies_by_columns(plane->part)) {
        spk_window window = {first, count, 0, plane->weight->columns, row_bytes_of(plane)};
        return spk_stored_window_read(plane, window, data, error);
    }
    const piece rows = {plane, first, count};
    char *span = malloc(SPAN_BYTES);
    if (!span) {
        return spk_fail_memory(error, "reading a weight");
    }
    spk_status status = plane->weight->storage == SPK_STORED_BY_COLUMNS
                            ? transpose(&rows, span, data, error)
                            : gather(&rows, span, data, error);
    free(span);
    return status;
}
