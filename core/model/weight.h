/* A weight as the graph wants it: a view of stored tensors, and how its rows are got from them. */
#ifndef SPK_CORE_WEIGHT_H
#define SPK_CORE_WEIGHT_H

#include "core/model/mix.h"
#include "core/model/quantized/quantized.h"

typedef enum spk_weight_change {
    SPK_CHANGE_NONE,
    SPK_CHANGE_ADD_ONE,
    SPK_CHANGE_NEGATIVE_EXP,
    SPK_CHANGE_MULTIPLY, /* by the weight's factor */
    SPK_CHANGE_INDICES,  /* from integers, which must be below the factor */
} spk_weight_change;

/* How a plane lies in the file. */
typedef enum spk_weight_storage {
    SPK_STORED_BY_ROWS,
    SPK_STORED_BY_COLUMNS,
    SPK_STORED_QUANTIZED, /* a part is its codes, as in quantized/quantized.h */
} spk_weight_storage;

/* Stored rows from `first` on. With a `run`, they come in runs that start `stride` apart. */
typedef struct spk_row_span {
    uint32_t first;
    uint32_t run;
    uint32_t stride;
    uint32_t count; /* 0 for all that are still needed */
} spk_row_span;

#define SPK_MAX_ROW_SPANS 3

/* Which stored rows of a plane are the weight's. Zeroed, it takes them as they come. */
typedef struct spk_row_order {
    spk_row_span spans[SPK_MAX_ROW_SPANS]; /* one after another */
    uint32_t paired_head; /* if not 0: in each head of this width, even rows and then odd ones */
    const int32_t *list;  /* if not NULL: row r is stored row list[r] */
} spk_row_order;

typedef struct spk_range {
    uint32_t first;
    uint32_t count;
} spk_range;

/* With a count of 0, everything. */
typedef struct spk_ranges {
    const spk_range *items;
    uint32_t count;
} spk_ranges;

#define SPK_MAX_STACKED 3

typedef struct spk_weight {
    const char *name;
    uint32_t role; /* SPK_ROLE_CONSTANT, or SPK_ROLE_MATRIX */
    uint32_t type; /* once read; where a part's is another, it is converted */
    spk_grade grade;
    uint32_t columns;
    uint32_t rows;
    uint32_t planes;
    uint32_t stored_rows; /* of one plane */
    uint32_t part_count;  /* 1, or one for each plane */
    const spk_stored_tensor *const *parts;
    spk_weight_storage storage;
    const spk_archive *archive; /* these two for SPK_STORED_QUANTIZED */
    const spk_scheme *scheme;
    spk_row_order order;
    bool is_bias; /* each row is a plane, and `order` picks its columns from `stored_rows` */
    spk_weight_change change;
    float factor;
    const float *values; /* instead of parts, for a constant that is computed */
    /* Or it is the factor of each plane of a quantized matrix, perhaps times a constant. */
    const struct spk_weight *factors_of;
    const struct spk_weight *times;
    /* A slice is these rows and columns of another weight, and is read through that. */
    const struct spk_weight *whole;
    spk_ranges row_ranges;
    spk_ranges column_ranges; /* in whole blocks */
    /* A stack has no parts. The rows of these weights, one after another, fill its planes. */
    const struct spk_weight *stacked[SPK_MAX_STACKED];
    uint32_t first_plane; /* so many of those, or of a single part's, are left out */
    bool transposed;      /* a plane has them as its columns; they are F32 */
    bool groups;          /* its planes are the blocks of one matrix, and no experts */
} spk_weight;

/* `whole` and the ranges' items outlive the slice. */
spk_weight spk_weight_slice(const spk_weight *whole, spk_ranges rows, spk_ranges columns);
/* Some planes of a weight that is no slice. */
spk_weight spk_weight_planes(const spk_weight *whole, spk_range planes);
/* The row of the whole that a slice begins with; otherwise 0. */
uint32_t spk_weight_first_row(const spk_weight *weight);

/* Fills `data` with rows first..first+count-1 of a plane, in the plain layout of its type. */
spk_status spk_weight_read(const spk_weight *weight, uint32_t plane, uint32_t first, uint32_t count,
                           void *data, spk_error *error);

/* Whether a few columns of all a plane's rows are read far sooner than all columns of a few. */
bool spk_weight_lies_by_columns(const spk_weight *weight, uint32_t plane);
/* Reads whole blocks of such a plane. */
spk_status spk_weight_read_window(const spk_weight *weight, uint32_t plane, spk_window window,
                                  void *data, spk_error *error);

/* Whether it is quantized as it is read, which takes far longer than reading. */
bool spk_weight_is_encoded(const spk_weight *weight);
/* Whether the file holds it whole, in just the form that it is used in. */
bool spk_weight_is_verbatim(const spk_weight *weight);
/* Tells the kernel that its bytes need not stay in the page cache. It keeps the folios, of up to
 * 2 MiB, that they share with other tensors. */
void spk_weight_drop_pages(const spk_weight *weight);

#endif
