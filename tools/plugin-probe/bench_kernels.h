/* The nodes that --bench times: every op, at the sizes of a model of some billions of weights. */
#ifndef SPK_PROBE_BENCH_KERNELS_H
#define SPK_PROBE_BENCH_KERNELS_H

#include <sparkplug/graph.h>

#include <stdbool.h>
#include <stddef.h>

#define SPK_BENCH_OPERANDS 9
#define SPK_BENCH_PAGES 64 /* the context that attention reads */

typedef enum spk_bench_content {
    SPK_BENCH_VALUES, /* small numbers of any type; for I32, ascending below `bound` */
    SPK_BENCH_RESULT, /* an output; they come last */
    SPK_BENCH_SPARSE, /* a table of which a step reads next to nothing */
    SPK_BENCH_POSITIONS,
    SPK_BENCH_PAGE_TABLE,
    SPK_BENCH_SPANS,
    SPK_BENCH_TARGETS,
} spk_bench_content;

typedef struct spk_bench_operand {
    uint32_t role;
    uint32_t type;
    uint32_t columns; /* 0 ends the list */
    uint32_t rows;    /* 0 for one a token */
    uint32_t planes;
    spk_bench_content content;
    uint32_t bound;
} spk_bench_operand;

typedef struct spk_bench_kernel {
    char name[48];
    uint32_t op;
    spk_parameters parameters;
    spk_bench_operand operands[SPK_BENCH_OPERANDS];
} spk_bench_kernel;

/* False past the last. */
bool spk_bench_kernel_at(size_t index, spk_bench_kernel *kernel);

/* An add whose three operands come to about so many bytes for one token. */
spk_bench_kernel spk_bench_stream(uint64_t bytes);

#endif
