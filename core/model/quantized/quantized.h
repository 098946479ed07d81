/* A matrix as a quantized checkpoint stores it: a tensor of codes, and others beside it that are
 * named after it. Its rows are read as the blocks of a type that holds the same numbers. */
#ifndef SPK_CORE_QUANTIZED_H
#define SPK_CORE_QUANTIZED_H

#include "core/files/archive.h"
#include "core/model/quantized/scheme.h"

/* What may follow a module's name in the name of its weights or codes. */
#define SPK_WEIGHT_SUFFIXES ".weight", "", ".weight_packed", ".qweight", "_blocks"
/* And in the names of the tensors that belong to those. */
#define SPK_COMPANION_SUFFIXES                                                                     \
    ".weight_scale", ".weight_scale_inv", ".weight_scale_2", ".weight_global_scale",               \
        ".weight_zero_point", ".weight_shape", ".weight_g_idx", ".scales", ".qzeros", ".g_idx"

/* Its tensors, of which any but the first may be NULL. */
enum {
    SPK_CODES,
    SPK_SCALES,
    SPK_FACTOR, /* one more scale, for a whole plane */
    SPK_ZEROS,
    SPK_GROUPS, /* each column's group */
    SPK_SHAPE,
    SPK_QUANTIZED_TENSORS
};

/* The widest block of their types. A window of columns begins and ends with whole ones of its own.
 */
#define SPK_WIDEST_QUANTIZED_BLOCK 128U

/* Some columns of consecutive rows. */
typedef struct spk_window {
    uint32_t first_row;
    uint32_t rows;
    uint32_t first_column;
    uint32_t columns;
    size_t pitch; /* bytes from a row to the next, where they are put */
} spk_window;

typedef struct spk_quantized {
    const spk_archive *archive;
    const spk_scheme *scheme;
    uint32_t rows; /* of one plane */
    uint32_t columns;
    /* spk_quantized_find sets the rest. */
    spk_stored_tensor *tensors[SPK_QUANTIZED_TENSORS];
    const struct spk_layout *layout;
    uint32_t type;
    uint64_t planes;
    uint32_t block_rows; /* that share a scale */
    uint32_t block_columns;
    uint32_t bits;
    bool factor_divides;
} spk_quantized;

/* Finds the other tensors, and holds all to the matrix's sizes. Nothing is read. */
spk_status spk_quantized_find(spk_quantized *matrix, const char *codes_name, spk_error *error);
/* Whether the file has such codes column by column, so that a few columns of all rows are read far
 * sooner than all columns of a few. */
bool spk_quantized_lies_by_columns(const spk_stored_tensor *codes);
/* A part of a plane, without its factor. It has whole rows, unless the matrix lies by columns. */
spk_status spk_quantized_read(const spk_quantized *matrix, uint32_t plane, spk_window window,
                              void *data, spk_error *error);
/* What a plane is to be multiplied by, if the matrix has SPK_FACTOR. */
spk_status spk_quantized_read_factor(const spk_quantized *matrix, uint32_t plane, float *factor,
                                     spk_error *error);

#endif
