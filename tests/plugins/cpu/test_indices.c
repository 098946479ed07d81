/* The executor turns an index that is out of range into an error, and stays usable. */
#include "tests/plugins/cpu/rig.h"
#include "tests/support/test.h"

enum {
    WIDTH = 32,
    PLANES = 3
};

static spk_error error;
static rig bench;

static spk_tensor *floats(uint32_t columns) {
    return rig_rows(&bench, SPK_TYPE_F32, 1, columns, NULL);
}

static spk_tensor *integers(uint32_t columns) {
    return rig_rows(&bench, SPK_TYPE_I32, 1, columns, NULL);
}

static spk_tensor *fixed(uint32_t role, uint32_t type, uint32_t rows, uint32_t columns,
                         uint32_t planes) {
    spk_tensor shape = {
        .role = role, .type = type, .rows = rows, .columns = columns, .planes = planes};
    return rig_tensor(&bench, shape, NULL);
}

/* `values` are the whole tensor, and the one `at` that place must lie from `least` to `most`. */
static void check_range(spk_tensor *tensor, int32_t *values, size_t at, int32_t least,
                        int32_t most) {
    const int32_t tried[] = {least - 1, most + 1, INT32_MIN, INT32_MAX, least, most};
    tensor->name = "the culprit";
    for (size_t index = 0; index < sizeof tried / sizeof tried[0]; index++) {
        values[at] = tried[index];
        rig_write(&bench, tensor, values, sizeof *values * tensor->rows * tensor->columns);
        if (index < 4) {
            ASSERT_FAILS(rig_run(&bench, 1, &error), SPK_ERROR_ARGUMENT, "the culprit");
        } else {
            ASSERT_OK(rig_run(&bench, 1, &error));
        }
    }
    tensor->name = "a tensor";
}

START_TEST(ids_are_held_to_the_table) {
    spk_tensor *ids = integers(1);
    rig_node(&bench, (spk_node){.op = SPK_OP_EMBED,
                                .inputs = {fixed(SPK_ROLE_MATRIX, SPK_TYPE_F32, 5, WIDTH, 1), ids},
                                .outputs = {floats(WIDTH)}});
    check_range(ids, (int32_t[1]){0}, 0, 0, 4);
}
END_TEST

START_TEST(selected_rows_are_held_to_the_live_ones) {
    spk_tensor *rows = integers(1);
    rig_node(&bench, (spk_node){.op = SPK_OP_SELECT_ROWS,
                                .inputs = {rig_rows(&bench, SPK_TYPE_F32, 4, WIDTH, NULL), rows},
                                .outputs = {floats(WIDTH)}});
    check_range(rows, (int32_t[1]){0}, 0, 0, 0);
}
END_TEST

START_TEST(experts_are_held_to_the_planes) {
    spk_tensor *experts = integers(2);
    rig_node(&bench, (spk_node){.op = SPK_OP_EXPERT_MATMUL,
                                .inputs = {fixed(SPK_ROLE_MATRIX, SPK_TYPE_F32, 1, WIDTH, PLANES),
                                           floats(WIDTH), experts},
                                .outputs = {floats(2)}});
    check_range(experts, (int32_t[2]){1, 0}, 1, 0, PLANES - 1);
}
END_TEST

START_TEST(positions_and_pages_are_held_to_the_cache) {
    spk_tensor *positions = integers(1);
    spk_tensor *table_rows = integers(1);
    spk_tensor *table = fixed(SPK_ROLE_EXCHANGE, SPK_TYPE_I32, 2, 2, 1);
    rig_node(
        &bench,
        (spk_node){.op = SPK_OP_ATTENTION,
                   .inputs = {floats(WIDTH), floats(WIDTH), floats(WIDTH), positions, table_rows,
                              table, fixed(SPK_ROLE_KV_CACHE, SPK_TYPE_F16, 1, WIDTH, PLANES)},
                   .outputs = {floats(WIDTH)}});
    check_range(positions, (int32_t[1]){0}, 0, 0, 2 * SPK_PAGE_TOKENS - 1);
    check_range(table_rows, (int32_t[1]){0}, 0, 0, 1);
    check_range(table, (int32_t[4]){-1, -1, 0, 1}, 2, 0, PLANES - 1);
    check_range(table, (int32_t[4]){-1, -1, 1, 0}, 3, 0, PLANES - 1);
}
END_TEST

START_TEST(biases_are_held_to_their_list_and_the_vocabulary) {
    spk_tensor *spans = integers(2);
    spk_tensor *ids = fixed(SPK_ROLE_EXCHANGE, SPK_TYPE_I32, 2, 1, 1);
    rig_node(&bench, (spk_node){.op = SPK_OP_TOP_K,
                                .inputs = {floats(WIDTH), spans, ids,
                                           fixed(SPK_ROLE_EXCHANGE, SPK_TYPE_F32, 2, 1, 1)},
                                .outputs = {integers(1), floats(1), floats(1)}});
    int32_t listed[] = {4, 9};
    rig_write(&bench, ids, listed, sizeof listed);
    check_range(spans, (int32_t[2]){0, 1}, 0, 0, 1);
    check_range(spans, (int32_t[2]){0, 0}, 1, 0, 2);
    check_range(ids, listed, 1, 5, WIDTH - 1);
}
END_TEST

START_TEST(spans_and_slots_are_held_to_the_tokens_and_the_state) {
    spk_tensor shape = {.role = SPK_ROLE_EXCHANGE,
                        .type = SPK_TYPE_I32,
                        .extent = SPK_EXTENT_SEQUENCES,
                        .rows = 1,
                        .columns = 3};
    spk_tensor *spans = rig_tensor(&bench, shape, NULL);
    spk_tensor *targets = integers(1);
    rig_node(&bench,
             (spk_node){.op = SPK_OP_CONVOLUTION,
                        .inputs = {floats(WIDTH),
                                   fixed(SPK_ROLE_CONSTANT, SPK_TYPE_F32, WIDTH, 4, 1), spans,
                                   targets, fixed(SPK_ROLE_STATE, SPK_TYPE_F32, 3, WIDTH, PLANES)},
                        .outputs = {floats(WIDTH)}});
    int32_t span[] = {0, 1, 0};
    check_range(spans, span, 0, 0, 0);
    check_range(spans, span, 1, 1, 1);
    check_range(spans, span, 2, -1, PLANES - 1);
    check_range(targets, (int32_t[1]){0}, 0, -1, PLANES - 1);
}
END_TEST

START_TEST(replays_and_entries_are_held_to_the_journal) {
    spk_tensor shape = {.role = SPK_ROLE_EXCHANGE,
                        .type = SPK_TYPE_I32,
                        .extent = SPK_EXTENT_SEQUENCES,
                        .rows = 1,
                        .columns = 3};
    spk_tensor *spans = rig_tensor(&bench, shape, NULL);
    spk_tensor *replays = rig_tensor(&bench, shape, NULL);
    spk_tensor *entries = integers(1);
    rig_node(
        &bench,
        (spk_node){.op = SPK_OP_CONVOLUTION,
                   .inputs = {floats(WIDTH), fixed(SPK_ROLE_CONSTANT, SPK_TYPE_F32, WIDTH, 4, 1),
                              spans, integers(1), fixed(SPK_ROLE_STATE, SPK_TYPE_F32, 3, WIDTH, 1),
                              replays, entries,
                              fixed(SPK_ROLE_STATE, SPK_TYPE_F32, 1, WIDTH, PLANES)},
                   .outputs = {floats(WIDTH)}});
    rig_write(&bench, spans, (int32_t[3]){0, 1, 0}, 3 * sizeof(int32_t));
    check_range(replays, (int32_t[3]){0, 1, -1}, 2, -1, PLANES - 1);
    check_range(entries, (int32_t[1]){0}, 0, -1, PLANES - 1);
}
END_TEST

static void open_bench(void) {
    rig_open(&bench, "cpu-generic");
}

static void close_bench(void) {
    rig_close(&bench);
}

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, open_bench, close_bench);
    tcase_add_test(tests, ids_are_held_to_the_table);
    tcase_add_test(tests, selected_rows_are_held_to_the_live_ones);
    tcase_add_test(tests, experts_are_held_to_the_planes);
    tcase_add_test(tests, positions_and_pages_are_held_to_the_cache);
    tcase_add_test(tests, biases_are_held_to_their_list_and_the_vocabulary);
    tcase_add_test(tests, spans_and_slots_are_held_to_the_tokens_and_the_state);
    tcase_add_test(tests, replays_and_entries_are_held_to_the_journal);
}
