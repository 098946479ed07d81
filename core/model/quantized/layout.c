/* Finds, checks and reads the tensors of a quantized matrix, for any layout. */
#include "core/model/quantized/layout.h"

#include "loader/base/text.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

#define AGAIN "Download or quantize the model again."

static spk_stored_tensor *find_joined(const spk_quantized *matrix, size_t stem, char joint,
                                      const char *name) {
    char full[256];
    snprintf(full, sizeof full, "%.*s%c%s", (int)SPK_MIN(stem, sizeof full),
             matrix->tensors[SPK_CODES]->name, joint, name);
    return spk_archive_find(matrix->archive, full);
}

/* Stacked experts are a parameter and no module, so their companions are joined on with an
 * underscore, with or without the word "weight". */
spk_stored_tensor *spk_companion(const spk_quantized *matrix, const char *name) {
    static const char *const suffixes[] = {SPK_WEIGHT_SUFFIXES};
    const char *codes = matrix->tensors[SPK_CODES]->name;
    for (size_t i = 0; i < SPK_COUNT(suffixes); i++) {
        if (*suffixes[i] && spk_text_ends_with(codes, suffixes[i])) {
            return find_joined(matrix, strlen(codes) - strlen(suffixes[i]), *suffixes[i], name);
        }
    }
    const char word[] = "weight_";
    spk_stored_tensor *found = find_joined(matrix, strlen(codes), '_', name);
    return found || strncmp(name, word, strlen(word)) != 0
               ? found
               : find_joined(matrix, strlen(codes), '_', name + strlen(word));
}

spk_status spk_companion_missing(const spk_quantized *matrix, const char *name, spk_error *error) {
    const spk_stored_tensor *codes = matrix->tensors[SPK_CODES];
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "tensor %.200s has the type %.40s, and lacks its %s. " AGAIN, codes->name,
                    spk_stored_type_name(codes), name);
}

static spk_status misshapen(const spk_quantized *matrix, size_t which, const char *wanted,
                            spk_error *error) {
    const spk_stored_tensor *tensor = matrix->tensors[which];
    char shape[128] = "";
    for (uint32_t i = tensor->rank, at = 0; i-- > 0;) {
        at += (uint32_t)snprintf(shape + at, sizeof shape - at, "%" PRIu64 "%s", tensor->shape[i],
                                 i ? ", " : "");
    }
    return spk_fail(error, SPK_ERROR_FORMAT,
                    "tensor %.200s, in %s, is %.40s [%s], and a matrix of %u x %u in %s needs "
                    "%s. " AGAIN,
                    tensor->name, basename(tensor->file->path), spk_stored_type_name(tensor), shape,
                    matrix->rows, matrix->columns, matrix->layout->name, wanted);
}

/* A line may be divided into further dimensions. */
spk_status spk_expect(const spk_quantized *matrix, size_t which, const char *type, uint64_t lines,
                      uint64_t elements, spk_error *error) {
    const spk_stored_tensor *tensor = matrix->tensors[which];
    uint32_t outer = matrix->tensors[SPK_CODES]->rank > 2 ? 2 : 1;
    uint64_t all = spk_stored_elements(tensor);
    if ((!type || spk_stored_is(tensor, type)) && tensor->rank >= outer &&
        tensor->shape[tensor->rank - outer] == lines && all % (lines * elements) == 0 &&
        all / (lines * elements) == matrix->planes) {
        return SPK_OK;
    }
    char wanted[96];
    snprintf(wanted, sizeof wanted, "%s%s[%" PRIu64 ", %" PRIu64 "]", type ? type : "",
             type ? " " : "", lines, elements);
    return misshapen(matrix, which, wanted, error);
}

spk_status spk_expect_floats(const spk_quantized *matrix, size_t which, spk_error *error) {
    const spk_stored_tensor *tensor = matrix->tensors[which];
    return spk_stored_is_float(tensor) ? SPK_OK : misshapen(matrix, which, "floats", error);
}

spk_status spk_expect_factor(const spk_quantized *matrix, spk_error *error) {
    uint64_t count = spk_stored_elements(matrix->tensors[SPK_FACTOR]);
    SPK_TRY(spk_expect_floats(matrix, SPK_FACTOR, error));
    return count == 1 || count == matrix->planes
               ? SPK_OK
               : misshapen(matrix, SPK_FACTOR, "a single number", error);
}

/* The one of `sizes` that cuts so many elements into so many parts, or 0. */
static uint32_t size_among(uint32_t sizes, uint32_t count, uint64_t parts) {
    for (uint32_t size = 1; size != 0; size <<= 1) {
        if ((sizes & size) && spk_parts_of(count, size) == parts) {
            return size;
        }
    }
    return 0;
}

spk_status spk_find_blocks(spk_quantized *matrix, uint64_t down, uint64_t across,
                           spk_error *error) {
    const spk_scheme *scheme = matrix->scheme;
    if (across == 1 && (down == 1 || down == matrix->rows)) {
        matrix->block_rows = matrix->rows / (uint32_t)down;
        matrix->block_columns = matrix->columns;
        return SPK_OK;
    }
    matrix->block_rows = 1;
    matrix->block_columns =
        down == matrix->rows ? size_among(scheme->group_sizes, matrix->columns, across) : 0;
    if (!matrix->block_columns) {
        matrix->block_rows = size_among(scheme->block_rows, matrix->rows, down);
        matrix->block_columns = size_among(scheme->block_columns, matrix->columns, across);
    }
    return matrix->block_rows && matrix->block_columns
               ? SPK_OK
               : misshapen(
                     matrix, SPK_SCALES,
                     "a scale for each row, or for each group or block that config.json states",
                     error);
}

spk_status spk_choose_type(spk_quantized *matrix, uint32_t type, uint32_t run, spk_error *error) {
    uint32_t block = spk_format_of(type)->block_elements;
    bool whole = matrix->columns % block == 0;
    matrix->type = type;
    return whole && matrix->block_columns % run == 0
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                          "tensor %.200s has %s of %u weights, and in %s only multiples of %u are "
                          "supported. Use a checkpoint of another format, or a GGUF file.",
                          matrix->tensors[SPK_CODES]->name, whole ? "groups" : "rows",
                          whole ? matrix->block_columns : matrix->columns, matrix->layout->name,
                          whole ? run : block);
}

bool spk_suits(const spk_quantized *matrix, uint32_t type) {
    uint32_t block = spk_format_of(type)->block_elements;
    return matrix->columns % block == 0 && matrix->block_columns % block == 0 &&
           matrix->columns > block;
}

bool spk_holds_exponents(const spk_stored_tensor *tensor) {
    return spk_stored_is(tensor, "U8") || spk_stored_is(tensor, "F8_E8M0");
}

typedef struct spk_held {
    struct spk_held *next;
    alignas(max_align_t) uint8_t data[];
} spk_held;

spk_status spk_rows_allocate(spk_rows *rows, size_t bytes, void *pointer) {
    spk_held *held = malloc(sizeof *held + bytes);
    if (!held) {
        return spk_fail_memory(rows->error, "repacking a weight");
    }
    held->next = rows->held;
    rows->held = held;
    void *memory = held->data;
    memcpy(pointer, &memory, sizeof memory);
    return SPK_OK;
}

void spk_rows_free(spk_rows *rows) {
    while (rows->held) {
        spk_held *held = rows->held;
        rows->held = held->next;
        free(held);
    }
}

spk_status spk_rows_fetch(spk_rows *rows, size_t which, uint32_t each, size_t line_bytes,
                          void *pointer) {
    const spk_stored_tensor *tensor = rows->matrix->tensors[which];
    uint64_t first =
        (uint64_t)rows->plane * spk_parts_of(rows->matrix->rows, each) + rows->first / each;
    size_t bytes = (spk_line_of(rows, rows->count - 1, each) + 1) * line_bytes;
    void *data = NULL;
    SPK_TRY(spk_rows_allocate(rows, bytes, &data));
    memcpy(pointer, &data, sizeof data);
    return spk_model_file_read(tensor->file, tensor->offset + first * line_bytes, data, bytes,
                               rows->error);
}

spk_status spk_rows_fetch_scales(spk_rows *rows, float **scales) {
    const spk_quantized *matrix = rows->matrix;
    const spk_format *format = spk_format_of(matrix->tensors[SPK_SCALES]->type);
    size_t across = spk_parts_of(matrix->columns, matrix->block_columns);
    size_t count = (spk_line_of(rows, rows->count - 1, matrix->block_rows) + 1) * across;
    const void *stored = NULL;
    SPK_TRY(spk_rows_fetch(rows, SPK_SCALES, matrix->block_rows, across * format->block_bytes,
                           &stored));
    SPK_TRY(spk_rows_allocate(rows, count * sizeof **scales, scales));
    format->decode(stored, *scales, count);
    return SPK_OK;
}
