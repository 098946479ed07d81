/* Reads a window of tensors that lie by columns. It takes a band of columns at a time, whose lines
 * stay in the cache while they are turned into rows. */
#include "core/model/quantized/transposed.h"

#define SHORT_GAP 4096U /* bytes that are copied sooner than another read is made */
#define BAND SPK_WIDEST_QUANTIZED_BLOCK
#define OVERRUN (SPK_TURNED_ROWS * sizeof(uint32_t)) /* past a line, that a turn may read */

/* The same part of several lines. */
typedef struct strip {
    const spk_stored_tensor *tensor;
    uint64_t start; /* in each line, in bytes */
    size_t bytes;
    size_t pitch;   /* from one line's part to the next, in `data` */
    uint32_t skips; /* rows that come before the window's, as they share a word with its first */
    uint8_t *data;
} strip;

static uint64_t line_bytes_of(const spk_stored_tensor *tensor) {
    return spk_stored_bytes(tensor) / tensor->shape[1];
}

/* Makes room for so many lines' parts that hold the rows, which have so many bits each. */
static spk_status open_strip(spk_rows *rows, size_t which, uint32_t bits, uint32_t lines,
                             strip *opened) {
    const spk_stored_tensor *tensor = rows->matrix->tensors[which];
    uint32_t each = bits < 16 ? 32 / bits : 1;
    size_t unit = each * bits / 8;
    *opened = (strip){.tensor = tensor,
                      .start = rows->first / each * unit,
                      .bytes = (spk_line_of(rows, rows->count - 1, each) + 1) * unit,
                      .skips = rows->first % each};
    uint64_t whole = line_bytes_of(tensor);
    opened->pitch = whole - opened->bytes <= SHORT_GAP ? whole : opened->bytes;
    return spk_rows_allocate(rows, lines * opened->pitch + OVERRUN, &opened->data);
}

static spk_status read_strip(const strip *part, uint32_t first_line, uint32_t lines,
                             spk_error *error) {
    const spk_stored_tensor *tensor = part->tensor;
    uint64_t whole = line_bytes_of(tensor);
    uint64_t offset = tensor->offset + first_line * whole + part->start;
    if (part->pitch == whole) {
        return spk_model_file_read(tensor->file, offset, part->data,
                                   (lines - 1) * whole + part->bytes, error);
    }
    for (uint32_t line = 0; line < lines; line++) {
        SPK_TRY(spk_model_file_read(tensor->file, offset + line * whole,
                                    part->data + line * part->pitch, part->bytes, error));
    }
    return SPK_OK;
}

spk_status spk_transposed_describe(spk_quantized *matrix, spk_error *error) {
    spk_stored_tensor **tensors = matrix->tensors;
    if (!(matrix->scheme->zeros & (SPK_ZEROS_AS_STORED | SPK_ZEROS_LESS_ONE))) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "tensor %.200s is in %s, and config.json has no quantization_config that "
                        "says how its zero points are stored. Copy that in from the model's "
                        "quantize_config.json.",
                        tensors[SPK_CODES]->name, matrix->layout->name);
    }
    tensors[SPK_ZEROS] = spk_companion(matrix, "qzeros");
    tensors[SPK_GROUPS] = spk_companion(matrix, "g_idx");
    if (!tensors[SPK_ZEROS]) {
        return spk_companion_missing(matrix, "qzeros", error);
    }
    for (size_t i = 0; i < SPK_GROUPS; i++) {
        if (tensors[i] && tensors[i]->rank != 2) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s is no matrix, as it must be in %s. Use a checkpoint "
                            "that has tensors for each expert.",
                            tensors[i]->name, matrix->layout->name);
        }
    }
    uint64_t groups = tensors[SPK_SCALES]->shape[1];
    SPK_TRY(spk_integers_describe(matrix, groups, error));
    SPK_TRY(spk_expect(matrix, SPK_SCALES, NULL, groups, matrix->rows, error));
    return spk_expect(matrix, SPK_ZEROS, "I32", groups,
                      spk_parts_of(matrix->rows, 32 / matrix->bits), error);
}

/* The scales and zero points of the groups that a window touches: a line of its rows for each. */
typedef struct groups {
    uint32_t first;
    uint32_t count;
    float *scales;
    uint8_t *zeros;
} groups;

static spk_status read_scales(spk_rows *rows, groups *own) {
    const spk_format *format = spk_format_of(rows->matrix->tensors[SPK_SCALES]->type);
    strip part;
    SPK_TRY(open_strip(rows, SPK_SCALES, 8 * format->block_bytes, own->count, &part));
    SPK_TRY(read_strip(&part, own->first, own->count, rows->error));
    SPK_TRY(
        spk_rows_allocate(rows, (size_t)own->count * rows->count * sizeof(float), &own->scales));
    for (size_t group = 0; group < own->count; group++) {
        format->decode(part.data + group * part.pitch, own->scales + group * rows->count,
                       rows->count);
    }
    return SPK_OK;
}

static spk_status read_zeros(spk_rows *rows, const spk_turning *turning, groups *own) {
    uint32_t bits = rows->matrix->bits;
    uint32_t shift = bits == 4 ? 3 : 2; /* from a row to its word */
    uint32_t last = (1U << shift) - 1;
    strip part;
    SPK_TRY(open_strip(rows, SPK_ZEROS, bits, own->count, &part));
    SPK_TRY(read_strip(&part, own->first, own->count, rows->error));
    SPK_TRY(spk_rows_allocate(rows, (size_t)own->count * rows->count, &own->zeros));
    const spk_turning way = *turning;
    uint8_t *restrict zeros = own->zeros;
    for (size_t group = 0; group < own->count; group++) {
        const uint32_t *words = (const void *)(part.data + group * part.pitch);
        for (size_t at = part.skips, end = at + rows->count; at < end; at++) {
            uint32_t zero = words[at >> shift] >> way.places[at & last] * bits & ((1U << bits) - 1);
            *zeros++ = (uint8_t)(zero + way.less_one);
        }
    }
    return spk_integers_check(rows, own->zeros, (size_t)own->count * rows->count);
}

/* The places that a turn's rows go to are far apart, and no prefetcher would guess them. */
static void fetch_targets(const uint8_t *blocks, size_t pitch, size_t count, size_t bytes) {
    for (size_t row = 0; row < count; row++, blocks += pitch) {
        __builtin_prefetch(blocks, 1);
        __builtin_prefetch(blocks + bytes - 1, 1);
    }
}

static void turn_band(const spk_rows *rows, const spk_turning *turning, const strip *codes,
                      const groups *own, uint32_t first, uint32_t columns, uint8_t *blocks) {
    const spk_quantized *matrix = rows->matrix;
    const spk_format *format = spk_format_of(matrix->type);
    uint32_t width = format->block_elements;
    size_t bytes = width * matrix->bits / 8;
    size_t end = codes->skips + rows->count;
    uint8_t turned[SPK_TURNED_ROWS * BAND];
    for (size_t top = 0; top < end; top += SPK_TURNED_ROWS) {
        size_t skipped = top ? 0 : codes->skips;
        size_t row = top + skipped - codes->skips;
        uint32_t count = (uint32_t)(SPK_MIN(SPK_TURNED_ROWS, end - top) - skipped);
        uint8_t *target = blocks + row * rows->pitch;
        fetch_targets(target, rows->pitch, count, columns / width * format->block_bytes);
        for (uint32_t column = 0; column < columns; column += width) {
            turning->turn(codes->data + column / turning->line_columns * codes->pitch +
                              top * turning->row_bits / 8,
                          codes->pitch, turned, bytes);
            size_t group = (first + column) / matrix->block_columns - own->first;
            size_t at = group * rows->count + row;
            spk_integers integers = {turned + skipped * bytes, own->scales + at, own->zeros + at,
                                     count, 1};
            spk_integers_pack(matrix->type, integers, target, rows->pitch);
            target += format->block_bytes;
        }
    }
}

spk_status spk_transposed_read(spk_rows *rows, const spk_turning *turning, uint8_t *blocks) {
    const spk_quantized *matrix = rows->matrix;
    groups own = {.first = rows->first_column / matrix->block_columns};
    own.count = spk_parts_of(rows->first_column + rows->columns, matrix->block_columns) - own.first;
    uint32_t each = turning->line_columns;
    strip codes;
    SPK_TRY(read_scales(rows, &own));
    SPK_TRY(read_zeros(rows, turning, &own));
    SPK_TRY(open_strip(rows, SPK_CODES, turning->row_bits, BAND / each, &codes));
    for (uint32_t done = 0; done < rows->columns; done += BAND) {
        uint32_t first = rows->first_column + done;
        uint32_t columns = SPK_MIN(BAND, rows->columns - done);
        SPK_TRY(read_strip(&codes, first / each, columns / each, rows->error));
        turn_band(rows, turning, &codes, &own, first, columns,
                  blocks + spk_row_bytes(matrix->type, done));
    }
    return SPK_OK;
}
