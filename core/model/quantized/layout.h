/* What each way of storing a quantized matrix supplies, and what they share. */
#ifndef SPK_CORE_QUANTIZED_LAYOUT_H
#define SPK_CORE_QUANTIZED_LAYOUT_H

#include "core/model/quantized/quantized.h"
#include "loader/base/array.h"
#include "support/blocks.h"
#include "support/fail.h"
#include "support/format.h"

/* A window of a plane, and memory that lasts until it has been read. */
typedef struct spk_rows {
    const spk_quantized *matrix;
    uint32_t plane;
    uint32_t first;
    uint32_t count;
    uint32_t first_column; /* these three concern only a layout by columns */
    uint32_t columns;
    size_t pitch;
    struct spk_held *held;
    spk_error *error;
} spk_rows;

typedef struct spk_layout {
    const char *name;
    /* Given SPK_CODES and SPK_SCALES, finds the other tensors, checks all, and sets the type. */
    spk_status (*describe)(spk_quantized *matrix, spk_error *error);
    spk_status (*read)(spk_rows *rows, uint8_t *blocks);
} spk_layout;

extern const spk_layout spk_layout_nvfp4, spk_layout_mxfp4, spk_layout_fp8, spk_layout_integers,
    spk_layout_gptq, spk_layout_awq;

static inline uint32_t spk_parts_of(uint32_t count, uint32_t size) {
    return count / size + (count % size != 0);
}

/* The tensor that the matrix's module calls so, or NULL. */
spk_stored_tensor *spk_companion(const spk_quantized *matrix, const char *name);
spk_status spk_companion_missing(const spk_quantized *matrix, const char *name, spk_error *error);
/* Holds one of its tensors to a type, unless that is NULL, and to so many lines of so many elements
 * in each plane. */
spk_status spk_expect(const spk_quantized *matrix, size_t which, const char *type, uint64_t lines,
                      uint64_t elements, spk_error *error);
spk_status spk_expect_floats(const spk_quantized *matrix, size_t which, spk_error *error);
/* SPK_FACTOR is a float for each plane, or one for all. */
spk_status spk_expect_factor(const spk_quantized *matrix, spk_error *error);
/* Sets the size of the blocks from how many scales there are each way, if the scheme has that
 * size. */
spk_status spk_find_blocks(spk_quantized *matrix, uint64_t down, uint64_t across, spk_error *error);
/* Sets the type, if the rows and their scales' runs are whole blocks of it. */
spk_status spk_choose_type(spk_quantized *matrix, uint32_t type, uint32_t run, spk_error *error);
/* Whether the matrix should take a type in place of one of smaller blocks. A row then still has two
 * blocks, for two devices to share. */
bool spk_suits(const spk_quantized *matrix, uint32_t type);
/* Whether its elements are bytes that may be exponents. */
bool spk_holds_exponents(const spk_stored_tensor *tensor);

/* The memory is not cleared. */
spk_status spk_rows_allocate(spk_rows *rows, size_t bytes, void *pointer);
void spk_rows_free(spk_rows *rows);
/* Reads a tensor that has a line of so many bytes for each `each` rows: those that the rows touch.
 * `pointer` is the address of a pointer. */
spk_status spk_rows_fetch(spk_rows *rows, size_t which, uint32_t each, size_t line_bytes,
                          void *pointer);
/* Reads scales that lie by rows, as floats: a line of them for each block of rows. */
spk_status spk_rows_fetch_scales(spk_rows *rows, float **scales);

/* The line that row `index` of them has in what was fetched. */
static inline size_t spk_line_of(const spk_rows *rows, uint32_t index, uint32_t each) {
    return (rows->first + index) / each - rows->first / each;
}

#endif
