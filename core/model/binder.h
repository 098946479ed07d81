/* Finds a model's weights among its stored tensors, and holds each to the expected shape.
 * The first failure is kept in `status`; after it every call gives NULL. */
#ifndef SPK_CORE_BINDER_H
#define SPK_CORE_BINDER_H

#include "core/model/config.h"
#include "core/model/model.h"

typedef struct spk_binder {
    spk_model *model;
    char prefix[64];  /* goes before every name */
    bool keeps_types; /* the model's mix does not apply */
    bool in_mtp_file; /* for a tensor of the MTP block whose name does not show it */
    spk_status status;
    spk_error *error;
} spk_binder;

/* One place where files keep a matrix: NAME.weight or NAME itself, with its bias and its scale
 * beside it. A "%u" in the name stands for the plane, each of which is then a tensor of its own. */
typedef struct spk_location {
    spk_names names;
    uint32_t stored_rows; /* 0 if it holds only this matrix */
    spk_row_order order;
    bool by_columns; /* if it is floats, it is stored transposed */
} spk_location;

#define SPK_MAX_LOCATIONS 8

typedef struct spk_matrix {
    uint32_t rows;
    uint32_t columns;
    uint32_t planes;                    /* 0 for one */
    bool exact;                         /* it is kept in float32, as it decides a choice */
    spk_location at[SPK_MAX_LOCATIONS]; /* the first that the files have is taken */
} spk_matrix;

/* What the files do not have is NULL. */
typedef struct spk_projection {
    const spk_weight *matrix;
    const spk_weight *bias;  /* a row for each plane */
    const spk_weight *scale; /* a column for each plane */
    bool fp4_inputs;         /* it is NVFP4, and was calibrated for inputs of that type */
} spk_projection;

typedef struct spk_constant {
    spk_names names; /* whole */
    uint32_t rows;   /* 0 for one */
    uint32_t columns;
    spk_weight_change change; /* a checkpoint's; the converter has made it in GGUF */
    float factor;             /* if not 0, it multiplies either's */
    bool any_shape;           /* only the number of its elements is held to */
} spk_constant;

#define SPK_ENCODER_EMBEDDING SPK_NAMES("token_embd", "embeddings.word_embeddings")

/* What the names of the text model's tensors begin with. */
const char *spk_text_model_prefix(const spk_model *model);

void spk_bind_prefix(spk_binder *binder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* NAME.weight, NAME itself or its quantized codes; or NULL. It is not marked as used. */
spk_stored_tensor *spk_bind_find(const spk_binder *binder, spk_names names);
/* These names; or with another in a checkpoint that has a tensor of that one. */
spk_names spk_bind_either(const spk_binder *binder, spk_names names, const char *other);
/* Of the table of tokens. */
spk_names spk_bind_embedding(const spk_binder *binder);
/* Gives a tensor a place, if the files have it, though nothing reads it. */
void spk_bind_unread(spk_binder *binder, spk_names names);

/* Holds a matrix to a shape and a known type, and gives it a place without making a weight of it.
 */
bool spk_bind_stored(spk_binder *binder, spk_stored_tensor *tensor, uint64_t columns,
                     uint64_t rows);

/* The model's own copy of a weight that the caller has described. */
const spk_weight *spk_bind_weight(spk_binder *binder, const spk_weight *weight);
const spk_weight *spk_bind_constant(spk_binder *binder, const spk_constant *constant);
/* A constant that is stored as integers, each of which must be below `limit`. */
const spk_weight *spk_bind_indices(spk_binder *binder, const spk_constant *constant,
                                   uint32_t limit);
/* Some rows of a weight. */
const spk_weight *spk_bind_part(spk_binder *binder, const spk_weight *whole, spk_range rows);
/* Some columns of one. */
const spk_weight *spk_bind_columns(spk_binder *binder, const spk_weight *whole, spk_ranges columns);
/* Reads a constant of one element, if the files have it. */
float spk_bind_number(spk_binder *binder, spk_names names, float absent);
/* One row that is not in the files. The values are copied, and the name is not. */
const spk_weight *spk_bind_values(spk_binder *binder, const char *name, const float *values,
                                  uint32_t count);
/* The same, of several rows. */
const spk_weight *spk_bind_rows(spk_binder *binder, const char *name, const float *values,
                                uint32_t rows, uint32_t columns);
/* The weight of a norm that has none. */
const spk_weight *spk_bind_ones(spk_binder *binder, uint32_t count);
spk_projection spk_bind_projection(spk_binder *binder, const spk_matrix *matrix);
/* A checkpoint's scale of a projection, which may be NULL, times a constant of its size. */
const spk_weight *spk_bind_product(spk_binder *binder, const spk_weight *scale,
                                   const spk_weight *constant);

#endif
