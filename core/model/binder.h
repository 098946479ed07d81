/* Finds a model's weights among its stored tensors, and holds each to the expected shape.
 * The first failure is kept in `status`; after it every call gives NULL. */
#ifndef SPK_CORE_BINDER_H
#define SPK_CORE_BINDER_H

#include "core/model/model.h"

typedef struct spk_binder {
    spk_model *model;
    bool quantize;
    size_t quantized; /* matrices that `quantize` changed */
    char prefix[64];  /* goes before every name */
    spk_status status;
    spk_error *error;
} spk_binder;

/* What the two kinds of file call one thing. */
typedef struct spk_names {
    const char *gguf;
    const char *checkpoint;
} spk_names;

/* Zeros stand for one plane, stored as it is used. */
typedef struct spk_matrix_shape {
    uint32_t rows;
    uint32_t columns;
    uint32_t planes;
    uint32_t stored_rows;
    spk_row_order order;
    bool exact; /* it is kept in float32, as it decides a choice */
} spk_matrix_shape;

void spk_bind_prefix(spk_binder *binder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void *spk_bind_allocate(spk_binder *binder, size_t count, size_t size);
/* The tensor of this whole name, or NULL. It is not marked as used. */
spk_stored_tensor *spk_bind_find(const spk_binder *binder, spk_names names);

/* By whole name. `change` applies to a checkpoint's alone. */
const spk_weight *spk_bind_constant(spk_binder *binder, spk_names names, uint32_t rows,
                                    uint32_t columns, spk_weight_change change);

/* NAME.weight (or NAME itself), with NAME.bias and NAME.scale where they exist. A "%u" in the name
 * stands for the plane: each is then a tensor of its own. */
spk_projection spk_bind_projection(spk_binder *binder, spk_names names, spk_matrix_shape shape);

/* Fills in every weight of the model. */
void spk_bind_model(spk_binder *binder);

#endif
