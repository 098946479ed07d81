/* Reads some rows' part of tensors that lie by columns. */
#include "core/model/quantized/transposed.h"

#define SHORT_GAP 4096U /* bytes that are copied sooner than another read is made */
#define LINES 16U

static uint64_t line_bytes_of(const spk_stored_tensor *tensor) {
    return spk_stored_bytes(tensor) / tensor->shape[1];
}

spk_status spk_strip_open(spk_rows *rows, size_t which, uint32_t bits, uint32_t lines,
                          spk_strip *strip) {
    const spk_stored_tensor *tensor = rows->matrix->tensors[which];
    uint32_t each = bits < 16 ? 32 / bits : 1;
    size_t unit = each * bits / 8;
    *strip = (spk_strip){.tensor = tensor,
                         .start = rows->first / each * unit,
                         .bytes = (spk_line_of(rows, rows->count - 1, each) + 1) * unit};
    uint64_t whole = line_bytes_of(tensor);
    strip->pitch = whole - strip->bytes <= SHORT_GAP ? whole : strip->bytes;
    return spk_rows_allocate(rows, lines * strip->pitch, &strip->data);
}

spk_status spk_strip_read(const spk_strip *strip, uint32_t first_line, uint32_t lines,
                          spk_error *error) {
    const spk_stored_tensor *tensor = strip->tensor;
    uint64_t whole = line_bytes_of(tensor);
    uint64_t offset = tensor->offset + first_line * whole + strip->start;
    if (strip->pitch == whole) {
        return spk_model_file_read(tensor->file, offset, strip->data,
                                   (lines - 1) * whole + strip->bytes, error);
    }
    for (uint32_t line = 0; line < lines; line++) {
        SPK_TRY(spk_model_file_read(tensor->file, offset + line * whole,
                                    strip->data + line * strip->pitch, strip->bytes, error));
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

static spk_status read_scales(spk_rows *rows, float *scales) {
    const spk_format *format = spk_format_of(rows->matrix->tensors[SPK_SCALES]->type);
    uint32_t groups = spk_group_count(rows->matrix);
    spk_strip strip;
    float *line = NULL;
    SPK_TRY(spk_strip_open(rows, SPK_SCALES, 8 * format->block_bytes, LINES, &strip));
    SPK_TRY(spk_rows_allocate(rows, rows->count * sizeof *line, &line));
    for (uint32_t group = 0; group < groups; group++) {
        if (group % LINES == 0) {
            SPK_TRY(spk_strip_read(&strip, group, SPK_MIN(LINES, groups - group), rows->error));
        }
        format->decode(strip.data + group % LINES * strip.pitch, line, rows->count);
        for (size_t row = 0; row < rows->count; row++) {
            scales[row * groups + group] = line[row];
        }
    }
    return SPK_OK;
}

static spk_status read_zeros(spk_rows *rows, const uint8_t places[8], bool less_one,
                             uint8_t *zeros) {
    uint32_t bits = rows->matrix->bits;
    uint32_t shift = bits == 4 ? 3 : 2; /* from a row to its word */
    uint32_t last = (1U << shift) - 1;
    uint32_t groups = spk_group_count(rows->matrix);
    spk_strip strip;
    SPK_TRY(spk_strip_open(rows, SPK_ZEROS, bits, LINES, &strip));
    for (uint32_t group = 0; group < groups; group++) {
        if (group % LINES == 0) {
            SPK_TRY(spk_strip_read(&strip, group, SPK_MIN(LINES, groups - group), rows->error));
        }
        const uint32_t *words = (const void *)(strip.data + group % LINES * strip.pitch);
        for (size_t row = 0, at = rows->first & last; row < rows->count; row++, at++) {
            uint32_t zero = words[at >> shift] >> places[at & last] * bits & ((1U << bits) - 1);
            zeros[row * groups + group] = (uint8_t)(zero + less_one);
        }
    }
    return SPK_OK;
}

spk_status spk_transposed_begin(spk_rows *rows, const uint8_t places[8], bool less_one,
                                spk_integers *integers) {
    const spk_quantized *matrix = rows->matrix;
    size_t count = (size_t)rows->count * spk_group_count(matrix);
    SPK_TRY(spk_rows_allocate(rows, (size_t)rows->count * matrix->columns * matrix->bits / 8,
                              &integers->codes));
    SPK_TRY(spk_rows_allocate(rows, count * sizeof(float), &integers->scales));
    SPK_TRY(spk_rows_allocate(rows, count, &integers->zeros));
    SPK_TRY(read_scales(rows, integers->scales));
    return read_zeros(rows, places, less_one, integers->zeros);
}
