/* The nodes that --bench times. */
#include "tools/plugin-probe/bench_kernels.h"

#include "loader/base/array.h"
#include "support/format.h"
#include "support/validate.h"

#include <stdio.h>

enum {
    WIDTH = 4096,
    HEAD = 128,
    KV_HEADS = 8,
    EXPERTS = 8, /* those that a token uses, so that it reads every plane */
    VOCABULARY = 32768,
    CHANNELS = 8192,
};

/* clang-format off */
#define EXCHANGE(type, columns, rows, content, bound) \
    {SPK_ROLE_EXCHANGE, SPK_TYPE_##type, (columns), (rows), 1, SPK_BENCH_##content, (bound)}
#define INPUT(columns) EXCHANGE(F32, columns, 0, VALUES, 0)
#define INDICES(columns, bound) EXCHANGE(I32, columns, 0, VALUES, bound)
#define OUTPUT(type, columns) EXCHANGE(type, columns, 0, RESULT, 0)
#define POSITIONS EXCHANGE(I32, 1, 0, POSITIONS, 0)
#define SPANS_ALONE EXCHANGE(I32, 3, 1, SPANS, 0)
#define SPANS_AND_TARGETS SPANS_ALONE, EXCHANGE(I32, 1, 0, TARGETS, 0)
#define KEPT(role, type, columns, rows, planes, content) \
    {SPK_ROLE_##role, SPK_TYPE_##type, (columns), (rows), (planes), SPK_BENCH_##content, 0}
#define CONSTANT(columns, rows) KEPT(CONSTANT, F32, columns, rows, 1, VALUES)
#define ATTENTION(type) \
    {.op = SPK_OP_ATTENTION, .parameters.attention.scale = 0.088F, \
     .operands = {INPUT(WIDTH), INPUT(KV_HEADS * HEAD), INPUT(KV_HEADS * HEAD), POSITIONS, \
                  INDICES(1, 1), EXCHANGE(I32, SPK_BENCH_PAGES, 1, PAGE_TABLE, 0), \
                  KEPT(KV_CACHE, type, HEAD, KV_HEADS, SPK_BENCH_PAGES, VALUES), OUTPUT(F32, WIDTH)}}

/* Each of these is timed in every format. */
static const spk_bench_kernel matmuls[] = {
    {.op = SPK_OP_MATMUL,
     .operands = {KEPT(MATRIX, F32, WIDTH, 2048, 1, VALUES), INPUT(WIDTH), OUTPUT(F32, 2048)}},
    {.op = SPK_OP_EXPERT_MATMUL,
     .operands = {KEPT(MATRIX, F32, 2048, 512, EXPERTS, VALUES), INPUT(2048),
                  INDICES(EXPERTS, EXPERTS), OUTPUT(F32, EXPERTS * 512)}},
};

static const spk_bench_kernel others[] = {
    ATTENTION(F16),
    ATTENTION(I8),
    {.op = SPK_OP_EMBED,
     .operands = {KEPT(MATRIX, Q8_0, WIDTH, 1024, 1, SPARSE), INDICES(1, 1024), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_RMS_NORM, .parameters.rms_norm.epsilon = 1e-6F,
     .operands = {INPUT(WIDTH), CONSTANT(WIDTH, 1), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_ROPE, .parameters.rope = {HEAD, 1, {0}},
     .operands = {INPUT(WIDTH), POSITIONS, CONSTANT(HEAD / 2, 1), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_GATE, .operands = {INPUT(3 * WIDTH), INPUT(3 * WIDTH), OUTPUT(F32, 3 * WIDTH)}},
    {.op = SPK_OP_ADD, .operands = {INPUT(WIDTH), INPUT(WIDTH), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_SELECT_ROWS, .operands = {INPUT(WIDTH), INDICES(1, 1), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_SELECT_COLUMNS, .parameters.select_columns = {WIDTH},
     .operands = {INPUT(2 * WIDTH), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_SCALE, .parameters.scale = {1, 30},
     .operands = {INPUT(VOCABULARY), OUTPUT(F32, VOCABULARY)}},
    {.op = SPK_OP_LAYER_NORM, .parameters.layer_norm.epsilon = 1e-6F,
     .operands = {INPUT(WIDTH), CONSTANT(WIDTH, 1), CONSTANT(WIDTH, 1), OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_GELU, .operands = {INPUT(4 * WIDTH), OUTPUT(F32, 4 * WIDTH)}},
    {.op = SPK_OP_FULL_ATTENTION, .parameters.full_attention = {72, 0.118F, 0},
     .operands = {INPUT(1152), INPUT(1152), INPUT(1152), SPANS_ALONE, OUTPUT(F32, 1152)}},
    {.op = SPK_OP_TOP_K,
     .operands = {INPUT(VOCABULARY), OUTPUT(I32, 64), OUTPUT(F32, 64), OUTPUT(F32, 1)}},
    {.op = SPK_OP_CONCAT, .operands = {INPUT(WIDTH), INPUT(WIDTH), OUTPUT(F32, 2 * WIDTH)}},
    {.op = SPK_OP_ROUTE, .operands = {INPUT(128), OUTPUT(I32, EXPERTS), OUTPUT(F32, EXPERTS)}},
    {.op = SPK_OP_EXPERT_SUM,
     .operands = {INPUT(EXPERTS * 2048), INPUT(EXPERTS), OUTPUT(F32, 2048)}},
    {.op = SPK_OP_CONVOLUTION,
     .operands = {INPUT(CHANNELS), CONSTANT(4, CHANNELS), SPANS_AND_TARGETS,
                  KEPT(STATE, F32, CHANNELS, 3, 1, VALUES), OUTPUT(F32, CHANNELS)}},
    {.op = SPK_OP_DELTA_RULE, .parameters.delta_rule = {.key_heads = 16, .key_width = HEAD, .value_run = 1, .epsilon = 1e-6F},
     .operands = {INPUT(CHANNELS), INPUT(32), INPUT(32), CONSTANT(32, 1), CONSTANT(32, 1),
                  SPANS_AND_TARGETS, KEPT(STATE, F32, HEAD * HEAD, 32, 1, VALUES),
                  OUTPUT(F32, WIDTH)}},
    {.op = SPK_OP_MEAN_SQUARES, .parameters.mean_squares = {{1, 1}},
     .operands = {INPUT(WIDTH), INPUT(KV_HEADS * HEAD), OUTPUT(F32, 2)}},
    {.op = SPK_OP_NORM_BY, .parameters.norm_by.epsilon = 100,
     .operands = {INPUT(WIDTH), INPUT(KV_HEADS * HEAD), INPUT(2), CONSTANT(WIDTH, 1),
                  CONSTANT(KV_HEADS * HEAD, 1), OUTPUT(F32, WIDTH), OUTPUT(F32, KV_HEADS * HEAD)}},
    {.op = SPK_OP_SCAN,
     .operands = {INPUT(WIDTH + 2 * 8 * HEAD), INPUT(64), CONSTANT(64, 1), CONSTANT(64, 1),
                  CONSTANT(64, 1), SPANS_AND_TARGETS, KEPT(STATE, F32, 64 * HEAD, 64, 1, VALUES),
                  OUTPUT(F32, WIDTH)}},
};
/* clang-format on */

static void give_name(spk_bench_kernel *kernel) {
    const char *format = "";
    for (size_t index = 0; index < SPK_BENCH_OPERANDS; index++) {
        const spk_bench_operand *operand = &kernel->operands[index];
        if (operand->role == SPK_ROLE_MATRIX || operand->role == SPK_ROLE_KV_CACHE) {
            format = spk_format_of(operand->type)->name;
        }
    }
    snprintf(kernel->name, sizeof kernel->name, "%s%s%s", spk_op_name(kernel->op),
             *format ? "/" : "", format);
}

bool spk_bench_kernel_at(size_t index, spk_bench_kernel *kernel) {
    for (size_t matmul = 0; matmul < SPK_COUNT(matmuls); matmul++) {
        for (size_t format = 0; spk_format_at(format); format++) {
            if (spk_format_at(format)->decode && index-- == 0) {
                *kernel = matmuls[matmul];
                kernel->operands[0].type = spk_format_at(format)->type;
                give_name(kernel);
                return true;
            }
        }
    }
    if (index >= SPK_COUNT(others)) {
        return false;
    }
    *kernel = others[index];
    give_name(kernel);
    return true;
}

spk_bench_kernel spk_bench_stream(uint64_t bytes) {
    uint32_t rows = (uint32_t)SPK_MIN(bytes / (3 * sizeof(float) * WIDTH), 1U << 20);
    return (spk_bench_kernel){.name = "add",
                              .op = SPK_OP_ADD,
                              .operands = {EXCHANGE(F32, WIDTH, rows, VALUES, 0),
                                           EXCHANGE(F32, WIDTH, rows, VALUES, 0),
                                           EXCHANGE(F32, WIDTH, rows, RESULT, 0)}};
}
