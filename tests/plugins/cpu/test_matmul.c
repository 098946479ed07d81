/* Matmuls on inputs and shapes that random ones never resemble, against sums of the decoded
 * weights. */
#include "support/format.h"
#include "tests/plugins/cpu/rig.h"
#include "tests/support/test.h"

#include <math.h>

enum {
    ROWS = 37,
    COLUMNS = 512,
    TOKENS = 23,
    RANDOM = -1
};

static const char *const plugins[] = {
#if defined(__x86_64__)
    "cpu-avx2",
    "cpu-avx512",
#elif defined(__aarch64__)
    "cpu-armv8",
    "cpu-armv9",
#else
    "cpu-generic",
#endif
};

static spk_error error;
static rig bench;
static uint8_t blocks[ROWS * COLUMNS * 4];
static float weights[ROWS][COLUMNS];
static float x[TOKENS][COLUMNS];
static float y[TOKENS][ROWS];

static uint32_t draw(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33);
}

static float draw_unit(void) {
    return (float)(draw() % 2001) / 1000 - 1;
}

/* Gives the block's float scales a modest exponent. */
static void tame(const spk_format *format, uint8_t *block) {
    size_t end = format->block_bytes;
    switch (format->type) {
    case SPK_TYPE_MXFP4:
    case SPK_TYPE_MXFP8:
        block[0] = 125;
        break;
    case SPK_TYPE_F8_BLOCK:
    case SPK_TYPE_F8_G128:
        block[3] = 0x3C;
        break;
    case SPK_TYPE_INT4_G128:
    case SPK_TYPE_INT4_G64:
    case SPK_TYPE_INT4_G32:
        block[1] = 0x3C;
        break;
    case SPK_TYPE_F8_E4M3:
        break;
    case SPK_TYPE_Q2_K:
        block[end - 3] = block[end - 1] = 0x2C;
        break;
    case SPK_TYPE_Q3_K:
    case SPK_TYPE_Q6_K:
    case SPK_TYPE_IQ1_M:
        block[end - 1] = 0x2C;
        break;
    default:
        block[1] = block[3] = 0x2C;
    }
}

/* Every byte of the codes is `fill`, or RANDOM. Gives the matrix. */
static const spk_tensor *make_weights(const spk_format *format, int fill) {
    for (size_t at = 0; at < sizeof blocks; at++) {
        blocks[at] = (uint8_t)(fill == RANDOM ? draw() : (uint32_t)fill);
        bool is_nan = spk_type_feature(format->type) == SPK_FEATURE_FP8 && blocks[at] % 128 == 127;
        blocks[at] &= is_nan ? 0xFE : 0xFF;
    }
    for (size_t block = 0; block < ROWS * COLUMNS / format->block_elements; block++) {
        tame(format, blocks + block * format->block_bytes);
    }
    format->decode(blocks, (float *)weights, (size_t)ROWS * COLUMNS);
    rig_clear(&bench);
    spk_tensor shape = {
        .role = SPK_ROLE_MATRIX, .type = format->type, .rows = ROWS, .columns = COLUMNS};
    return rig_tensor(&bench, shape, blocks);
}

static spk_node *multiply(const spk_tensor *matrix) {
    rig_node(&bench,
             (spk_node){.op = SPK_OP_MATMUL,
                        .inputs = {matrix, rig_rows(&bench, SPK_TYPE_F32, TOKENS, COLUMNS, x)},
                        .outputs = {rig_rows(&bench, SPK_TYPE_F32, TOKENS, ROWS, NULL)}});
    ASSERT_OK(rig_run(&bench, TOKENS, &error));
    rig_read(&bench, bench.nodes[0].outputs[0], y);
    return &bench.nodes[0];
}

/* Each input may be off by `slack`, as if at random, and the sum by float rounding. */
static void check_matmuls(const spk_format *format, size_t token, double slack) {
    for (size_t row = 0; row < ROWS; row++) {
        double sum = 0;
        double size = 0;
        double squares = 0;
        for (size_t column = 0; column < COLUMNS; column++) {
            double weight = weights[row][column];
            sum += weight * x[token][column];
            size += fabs(weight * x[token][column]);
            squares += weight * weight;
        }
        if (!(fabs(y[token][row] - sum) <= 4 * slack * sqrt(squares) + 1e-5 * size + 1e-6)) {
            ck_abort_msg("%s, token %zu, row %zu: %g, not %g", format->name, token, row,
                         (double)y[token][row], sum);
        }
    }
}

static void check_same_bits_in_smaller_batches(const spk_format *format, const spk_node *node) {
    for (uint32_t count = 1, first = 0; count <= 6; first += count++) {
        float part[TOKENS][ROWS];
        rig_write(&bench, node->inputs[1], x[first], count * sizeof x[0]);
        ASSERT_OK(rig_run(&bench, count, &error));
        rig_read(&bench, node->outputs[0], part);
        ck_assert_msg(memcmp((const char *)part, (const char *)y[first], count * sizeof y[0]) == 0,
                      "%s: %u tokens give other bits", format->name, count);
    }
}

static const spk_format *next_quantized(size_t *index) {
    const spk_format *format = NULL;
    while ((format = spk_format_at((*index)++)) &&
           (!format->decode || spk_type_is_float(format->type))) {
    }
    return format;
}

START_TEST(outliers_leave_the_other_values_their_precision) {
    rig_open(&bench, plugins[_i]);
    size_t index = 0;
    for (const spk_format *format; (format = next_quantized(&index));) {
        for (size_t token = 0; token < TOKENS; token++) {
            for (size_t column = 0; column < COLUMNS; column++) {
                x[token][column] = draw_unit();
            }
            x[token][77] = token % 3 ? -300.0F : 0.5F;
            for (size_t more = 0; more < token % 4; more++) {
                x[token][draw() % COLUMNS] = 300;
            }
            /* Neither may one that dwarfs them hide these, nor may a dozen in one span. */
            x[token][400] = token % 2 ? 30000.0F : 0.5F;
            for (size_t more = 0; token % 5 == 0 && more < 12; more++) {
                x[token][256 + 11 * more] = 40;
            }
        }
        const spk_node *node = multiply(make_weights(format, RANDOM));
        for (size_t token = 0; token < TOKENS; token++) {
            check_matmuls(format, token, 1.0 / 254);
        }
        check_same_bits_in_smaller_batches(format, node);
    }
    rig_close(&bench);
}
END_TEST

START_TEST(of_too_many_outliers_the_least_are_rounded_with_the_rest) {
    rig_open(&bench, plugins[_i]);
    for (size_t at = 0; at < (size_t)TOKENS * COLUMNS; at++) {
        x[at / COLUMNS][at % COLUMNS] = at % 12 ? draw_unit() : 90 + 10 * draw_unit();
    }
    for (size_t token = 0; token < TOKENS; token++) {
        x[token][token % 2 ? 0 : COLUMNS - 1] = 30000;
    }
    const spk_format *format = spk_format_of(SPK_TYPE_Q4_K);
    const spk_node *node = multiply(make_weights(format, RANDOM));
    for (size_t token = 0; token < TOKENS; token++) {
        check_matmuls(format, token, 100.0 / 254);
    }
    check_same_bits_in_smaller_batches(format, node);
    rig_close(&bench);
}
END_TEST

/* Inputs of one size round exactly, to the greatest byte. */
START_TEST(the_greatest_codes_and_inputs_overflow_nothing) {
    static const int fills[] = {0x00, 0x7F, 0x80, 0xFF};
    rig_open(&bench, plugins[_i]);
    for (size_t at = 0; at < (size_t)TOKENS * COLUMNS; at++) {
        x[at / COLUMNS][at % COLUMNS] = at / COLUMNS % 2 ? -1.0F : 1.0F;
    }
    size_t index = 0;
    for (const spk_format *format; (format = next_quantized(&index));) {
        for (size_t fill = 0; fill < sizeof fills / sizeof fills[0]; fill++) {
            multiply(make_weights(format, fills[fill]));
            check_matmuls(format, 0, 0);
            check_matmuls(format, 1, 0);
            check_matmuls(format, TOKENS - 1, 0);
        }
    }
    rig_close(&bench);
}
END_TEST

START_TEST(an_input_that_is_not_finite_spoils_its_own_row_alone) {
    rig_open(&bench, plugins[_i]);
    memset(x, 0, sizeof x);
    x[2][300] = NAN;
    x[5][0] = INFINITY;
    for (int long_spans = 0; long_spans < 2; long_spans++) {
        multiply(make_weights(spk_format_of(long_spans ? SPK_TYPE_Q6_K : SPK_TYPE_Q8_0), RANDOM));
        for (size_t token = 0; token < TOKENS; token++) {
            ck_assert(token == 2 || token == 5 ? !isfinite(y[token][3]) : y[token][3] == 0);
        }
    }
    rig_close(&bench);
}
END_TEST

/* Small whole numbers, which every float type holds and sums exactly. */
static const spk_tensor *make_whole_weights(uint32_t type, uint32_t rows, uint32_t columns) {
    static float values[ROWS * COLUMNS];
    for (size_t at = 0; at < (size_t)rows * columns; at++) {
        values[at] = weights[at / columns][at % columns] = (float)(draw() % 31) - 15;
    }
    spk_format_of(type)->encode(values, blocks, (size_t)rows * columns);
    rig_clear(&bench);
    spk_tensor shape = {.role = SPK_ROLE_MATRIX, .type = type, .rows = rows, .columns = columns};
    return rig_tensor(&bench, shape, blocks);
}

/* The inputs are rows of the matrix itself, which an EMBED reads back. */
static void check_whole_matmul(uint32_t type, uint32_t rows, uint32_t columns, uint32_t tokens) {
    int32_t ids[TOKENS];
    for (uint32_t token = 0; token < tokens; token++) {
        ids[token] = (int32_t)(rows - 1 - token * 5 % rows);
    }
    const spk_tensor *matrix = make_whole_weights(type, rows, columns);
    spk_tensor *inputs = rig_rows(&bench, SPK_TYPE_F32, tokens, columns, NULL);
    spk_tensor *outputs = rig_rows(&bench, SPK_TYPE_F32, tokens, rows, NULL);
    rig_node(&bench, (spk_node){.op = SPK_OP_EMBED,
                                .inputs = {matrix, rig_rows(&bench, SPK_TYPE_I32, tokens, 1, ids)},
                                .outputs = {inputs}});
    rig_node(&bench,
             (spk_node){.op = SPK_OP_MATMUL, .inputs = {matrix, inputs}, .outputs = {outputs}});
    ASSERT_OK(rig_run(&bench, tokens, &error));
    float results[TOKENS * ROWS];
    rig_read(&bench, outputs, results);
    for (uint32_t at = 0; at < tokens * rows; at++) {
        float sum = 0;
        for (size_t column = 0; column < columns; column++) {
            sum += weights[at % rows][column] * weights[ids[at / rows]][column];
        }
        if (results[at] != sum) {
            ck_abort_msg("type %u, %u x %u, result %u: %g, not %g", type, rows, columns, at,
                         (double)results[at], (double)sum);
        }
    }
}

START_TEST(float_matrices_may_end_anywhere_in_a_tile_and_a_panel) {
    static const uint32_t types[] = {SPK_TYPE_F32, SPK_TYPE_F16, SPK_TYPE_BF16};
    static const uint32_t shapes[][3] = {{1, 9, 2},    {31, 257, 7}, {32, 1, 1},   {33, 7, 3},
                                         {32, 256, 4}, {37, 257, 5}, {37, 511, 23}};
    rig_open(&bench, plugins[_i]);
    for (size_t type = 0; type < sizeof types / sizeof types[0]; type++) {
        for (size_t shape = 0; shape < sizeof shapes / sizeof shapes[0]; shape++) {
            check_whole_matmul(types[type], shapes[shape][0], shapes[shape][1], shapes[shape][2]);
        }
        for (size_t at = 0; at < (size_t)TOKENS * COLUMNS; at++) {
            x[at / COLUMNS][at % COLUMNS] = draw_unit();
        }
        const spk_node *node = multiply(make_whole_weights(types[type], ROWS, COLUMNS));
        check_same_bits_in_smaller_batches(spk_format_of(types[type]), node);
    }
    rig_close(&bench);
}
END_TEST

/* Fused, the sum would overwrite the input while later rows of the weight still need it. */
START_TEST(a_sum_may_replace_the_input_of_its_matmul) {
    enum {
        WIDTH = 96
    };
    static float reversal[WIDTH][WIDTH];
    float input[WIDTH];
    for (size_t at = 0; at < WIDTH; at++) {
        reversal[at][WIDTH - 1 - at] = 1;
        input[at] = (float)at;
    }
    rig_open(&bench, plugins[_i]);
    spk_tensor *rows = rig_rows(&bench, SPK_TYPE_F32, 1, WIDTH, input);
    spk_tensor shape = {.role = SPK_ROLE_MATRIX, .rows = WIDTH, .columns = WIDTH};
    spk_tensor *matmul = rig_tensor(
        &bench, (spk_tensor){.extent = SPK_EXTENT_TOKENS, .rows = 1, .columns = WIDTH}, NULL);
    rig_node(&bench, (spk_node){.op = SPK_OP_MATMUL,
                                .inputs = {rig_tensor(&bench, shape, reversal), rows},
                                .outputs = {matmul}});
    rig_node(&bench, (spk_node){.op = SPK_OP_ADD,
                                .inputs = {matmul, rig_rows(&bench, SPK_TYPE_F32, 1, WIDTH, input)},
                                .outputs = {rig_tensor(&bench, *rows, NULL)}});
    ASSERT_OK(rig_run(&bench, 1, &error));
    rig_read(&bench, rows, input);
    for (size_t at = 0; at < WIDTH; at++) {
        ck_assert_float_eq(input[at], WIDTH - 1);
    }
    rig_close(&bench);
}
END_TEST

void spk_add_tests(TCase *tests) {
    bool any = false;
    for (int index = 0; index < (int)(sizeof plugins / sizeof plugins[0]); index++) {
        if (!rig_can_open(plugins[index])) {
            continue;
        }
        any = true;
        tcase_add_loop_test(tests, outliers_leave_the_other_values_their_precision, index,
                            index + 1);
        tcase_add_loop_test(tests, of_too_many_outliers_the_least_are_rounded_with_the_rest, index,
                            index + 1);
        tcase_add_loop_test(tests, the_greatest_codes_and_inputs_overflow_nothing, index,
                            index + 1);
        tcase_add_loop_test(tests, an_input_that_is_not_finite_spoils_its_own_row_alone, index,
                            index + 1);
        tcase_add_loop_test(tests, float_matrices_may_end_anywhere_in_a_tile_and_a_panel, index,
                            index + 1);
        tcase_add_loop_test(tests, a_sum_may_replace_the_input_of_its_matmul, index, index + 1);
    }
    if (!any) {
        spk_skip_suite("no tuned plugin runs on this machine");
    }
}
