/* Every op of ABI 1.0, as plainly as sparkplug/ops.h states it. Matrices are F32. */
#ifndef FROZEN_KERNELS_H
#define FROZEN_KERNELS_H

#include <sparkplug/ext/collective.h>

#include <stddef.h>

typedef struct operand {
    union {
        float *floats; /* NULL if the operand is absent */
        int32_t *integers;
    };
    size_t columns;
    size_t rows; /* the live ones */
    size_t planes;
} operand;

typedef struct call {
    operand in[SPK_MAX_INPUTS];
    operand out[SPK_MAX_OUTPUTS];
    spk_parameters parameters;
} call;

typedef struct op_row {
    void (*run)(const call *self); /* NULL for the all-reduce, which is the exchange's work */
    uint32_t inputs;
    uint32_t outputs;
    uint32_t parameter_words;
} op_row;

/* NULL for an op that ABI 1.0 lacks. */
const op_row *frozen_op(uint32_t op);

#endif
