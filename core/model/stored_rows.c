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

#define MXFP4_ELEMENTS 32U
#define MXFP4_CODE_BYTES 16U

/* Some rows of one plane of a weight. */
typedef struct piece {
    const spk_weight *weight;
    uint32_t plane;
    uint32_t first;
    uint32_t count;
} piece;

static uint64_t stored_row(const piece *rows, uint32_t index) {
    const spk_row_order *order = &rows->weight->order;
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

static const spk_stored_tensor *part_of(const spk_weight *weight, uint32_t plane) {
    return weight->parts[weight->part_count > 1 ? plane : 0];
}

uint32_t spk_stored_type(const spk_weight *weight, uint32_t plane) {
    return weight->storage == SPK_STORED_MXFP4_APART ? SPK_TYPE_MXFP4
                                                     : part_of(weight, plane)->type;
}

/* The offset of the plane's first row, if each takes so many bytes. */
static uint64_t plane_offset(const piece *rows, const spk_stored_tensor *part, uint64_t row_bytes) {
    uint64_t before = rows->weight->part_count > 1 ? 0 : rows->plane;
    return part->offset + before * rows->weight->stored_rows * row_bytes;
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

/* `span` has room for SPAN_BYTES. */
static spk_status gather(const piece *rows, const spk_stored_tensor *part, uint64_t row_bytes,
                         char *span, char *data, spk_error *error) {
    uint64_t offset = plane_offset(rows, part, row_bytes);
    for (uint32_t done = 0, run = 0; done < rows->count; done += run) {
        uint64_t start = stored_row(rows, done);
        run = 1;
        while (done + run < rows->count && stored_row(rows, done + run) == start + run) {
            run++;
        }
        if (done + run == rows->count || run * row_bytes >= SHORT_RUN_BYTES) {
            SPK_TRY(spk_model_file_read(part->file, offset + start * row_bytes,
                                        data + done * row_bytes, run * row_bytes, error));
            continue;
        }
        uint64_t last = 0;
        run = rows_nearby(rows, done, SPAN_BYTES / row_bytes, &start, &last);
        SPK_TRY(spk_model_file_read(part->file, offset + start * row_bytes, span,
                                    (last + 1 - start) * row_bytes, error));
        for (uint32_t i = done; i < done + run; i++) {
            memcpy(data + i * row_bytes, span + (stored_row(rows, i) - start) * row_bytes,
                   row_bytes);
        }
    }
    return SPK_OK;
}

/* Its elements are floats of two or four bytes. */
static spk_status transpose(const piece *rows, const spk_stored_tensor *part, char *span,
                            char *data, spk_error *error) {
    uint64_t bytes = spk_row_bytes(part->type, 1);
    uint64_t columns = rows->weight->columns;
    uint64_t offset = plane_offset(rows, part, columns * bytes);
    uint32_t places[256];
    for (uint32_t done = 0, run = 0; done < rows->count; done += run) {
        piece some = {rows->weight, rows->plane, rows->first + done,
                      SPK_MIN(rows->count - done, SPK_COUNT(places))};
        uint64_t start = 0;
        uint64_t last = 0;
        run = rows_nearby(&some, 0, SPAN_BYTES / bytes, &start, &last);
        for (uint32_t i = 0; i < run; i++) {
            places[i] = (uint32_t)(stored_row(&some, i) - start);
        }
        for (uint64_t column = 0; column < columns; column++) {
            SPK_TRY(spk_model_file_read(
                part->file, offset + (column * rows->weight->stored_rows + start) * bytes, span,
                (last + 1 - start) * bytes, error));
            for (uint32_t i = 0; i < run; i++) {
                char *to = data + ((done + i) * columns + column) * bytes;
                memcpy(to, span + places[i] * bytes, bytes == 2 ? 2 : 4);
            }
        }
    }
    return SPK_OK;
}

/* A block has its exponent, then element j in the low half of byte j and j + 16 in the high. */
static void pack_mxfp4(uint8_t exponent, const uint8_t *codes, uint8_t *block) {
    const size_t half = MXFP4_CODE_BYTES / 2;
    block[0] = exponent;
    for (size_t j = 0; j < half; j++) {
        block[1 + 2 * j] = (uint8_t)((codes[j] & 0x0F) | codes[half + j] << 4);
        block[2 + 2 * j] = (uint8_t)(codes[j] >> 4 | (codes[half + j] & 0xF0));
    }
}

static spk_status join_mxfp4(const piece *rows, char *span, char *data, spk_error *error) {
    const spk_weight *weight = rows->weight;
    uint64_t row_blocks = weight->columns / MXFP4_ELEMENTS;
    uint64_t blocks = rows->count * row_blocks;
    char *codes = malloc(blocks * (MXFP4_CODE_BYTES + 1));
    if (!codes) {
        return spk_fail_memory(error, "repacking a weight");
    }
    char *exponents = codes + blocks * MXFP4_CODE_BYTES;
    spk_status status =
        gather(rows, weight->parts[0], row_blocks * MXFP4_CODE_BYTES, span, codes, error);
    if (status == SPK_OK) {
        status = gather(rows, weight->scales, row_blocks, span, exponents, error);
    }
    for (uint64_t i = 0; status == SPK_OK && i < blocks; i++) {
        pack_mxfp4((uint8_t)exponents[i], (uint8_t *)codes + i * MXFP4_CODE_BYTES,
                   (uint8_t *)data + i * (MXFP4_CODE_BYTES + 1));
    }
    free(codes);
    return status;
}

spk_status spk_stored_rows_read(const spk_weight *weight, uint32_t plane, uint32_t first,
                                uint32_t count, char *data, spk_error *error) {
    const piece rows = {weight, plane, first, count};
    const spk_stored_tensor *part = part_of(weight, plane);
    char *span = malloc(SPAN_BYTES);
    if (!span) {
        return spk_fail_memory(error, "reading a weight");
    }
    spk_status status = SPK_OK;
    switch (weight->storage) {
    case SPK_STORED_BY_ROWS:
        status = gather(&rows, part, spk_row_bytes(part->type, weight->columns), span, data, error);
        break;
    case SPK_STORED_BY_COLUMNS:
        status = transpose(&rows, part, span, data, error);
        break;
    case SPK_STORED_MXFP4_APART:
        status = join_mxfp4(&rows, span, data, error);
        break;
    }
    free(span);
    return status;
}
