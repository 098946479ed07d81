/* Groups of ranks: sums in rank order, and failures that name their device. */
#include "core/schedule/group.h"
#include "loader/base/array.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    COLUMNS = 1031,
    ROWS = 300,
    FLOATS = COLUMNS * ROWS,
};

/* A letter for each rank: l is local. */
static const char *const layouts[] = {"ll", "lll", "llllllll"};

/* y = all_reduce(select_rows(x, rows)): a wrong row makes one rank fail before it reduces. */
typedef struct rank_state {
    spk_buffer *buffers[3];
    spk_transfer writes[2];
    spk_transfer read;
    float x[FLOATS];
    int32_t rows[ROWS];
    float y[FLOATS];
} rank_state;

static spk_error error;
static spk_open_device *devices;
static size_t count;
static spk_open_device *members[SPK_MAX_RANKS];
static spk_group *group;
static spk_plan *plans[SPK_MAX_RANKS];
static rank_state ranks[SPK_MAX_RANKS];

static void set_key(spk_settings *settings, size_t rank, const char *key, const char *value) {
    char name[64];
    snprintf(name, sizeof name, "device.rank%zu.%s", rank, key);
    ASSERT_OK(spk_settings_set(settings, name, value, &error));
}

static void open_devices(const char *layout) {
    spk_settings *settings = NULL;
    ASSERT_OK(spk_settings_create(&settings, &error));
    for (size_t rank = 0; layout[rank]; rank++) {
        set_key(settings, rank, "plugin", "cpu-generic");
        set_key(settings, rank, "threads", "1");
    }
    ASSERT_OK(spk_devices_open(settings, NULL, &devices, &count, &error));
    spk_settings_destroy(settings);
    for (size_t rank = 0; rank < count; rank++) {
        members[rank] = &devices[rank];
    }
}

static spk_status compile(uint32_t rank, bool in_group) {
    spk_open_device *device = members[rank];
    spk_tensor x = {
        sizeof x, 0,  SPK_ROLE_EXCHANGE, SPK_TYPE_F32, SPK_EXTENT_TOKENS, COLUMNS, ROWS, 1,
        NULL,     "x"};
    spk_tensor tensors[4] = {x, x, x, x};
    tensors[1].type = SPK_TYPE_I32;
    tensors[1].columns = 1;
    tensors[1].name = "rows";
    tensors[3].role = SPK_ROLE_TEMPORARY;
    const spk_tensor *list[4];
    for (uint32_t i = 0; i < 4; i++) {
        tensors[i].index = i;
        list[i] = &tensors[i];
    }
    for (size_t i = 0; i < 3; i++) {
        ASSERT_OK(device->api.allocate(device->handle, list[i], &tensors[i].buffer, &error));
        ranks[rank].buffers[i] = tensors[i].buffer;
    }
    spk_node select = {sizeof select, SPK_OP_SELECT_ROWS, {list[0], list[1]}, {list[3]}, {{0}}};
    spk_node reduce = {sizeof reduce, SPK_OP_ALL_REDUCE, {list[3]}, {list[2]}, {{0}}};
    const spk_node *nodes[] = {&select, &reduce};
    spk_graph graph = {sizeof graph, 4, 2, ROWS, list, nodes};
    return in_group ? spk_group_compile(group, rank, &graph, &plans[rank], &error)
                    : device->api.compile(device->handle, &graph, &plans[rank], &error);
}

static void form(const char *layout) {
    open_devices(layout);
    ASSERT_OK(spk_group_open(members, (uint32_t)count, FLOATS, NULL, &group, &error));
    for (uint32_t rank = 0; rank < count; rank++) {
        ASSERT_OK(compile(rank, true));
        for (uint32_t i = 0; i < FLOATS; i++) { /* magnitudes far apart, so that order shows */
            uint32_t bits = (i + 1) * 2654435761U * (2 * rank + 1);
            ranks[rank].x[i] = (float)(int32_t)bits / (float)(1U << (bits >> 9) % 24);
            ranks[rank].rows[i / COLUMNS] = (int32_t)(i / COLUMNS);
        }
    }
}

static spk_status run(uint32_t rows) {
    spk_submit submits[SPK_MAX_RANKS];
    for (size_t rank = 0; rank < count; rank++) {
        rank_state *own = &ranks[rank];
        uint64_t bytes = (uint64_t)rows * COLUMNS * sizeof(float);
        own->writes[0] = (spk_transfer){own->buffers[0], 0, bytes, own->x};
        own->writes[1] = (spk_transfer){own->buffers[1], 0, rows * sizeof(int32_t), own->rows};
        own->read = (spk_transfer){own->buffers[2], 0, bytes, own->y};
        submits[rank] = (spk_submit){sizeof(spk_submit), SPK_PHASE_PROMPT, rows, 1, 0, rows, 2, 1,
                                     own->writes,        &own->read};
    }
    return spk_group_run(group, plans, submits, &error);
}

static void close_all(void) {
    for (size_t rank = 0; rank < count; rank++) {
        if (plans[rank]) {
            devices[rank].api.destroy_plan(devices[rank].handle, plans[rank]);
        }
        for (size_t i = 0; i < 3 && ranks[rank].buffers[i]; i++) {
            devices[rank].api.release(devices[rank].handle, ranks[rank].buffers[i]);
        }
    }
    spk_group_close(group);
    spk_devices_close(devices, count);
    memset(plans, 0, sizeof plans);
    memset(ranks, 0, sizeof ranks);
    group = NULL;
}

START_TEST(every_rank_gets_the_sum_in_rank_order) {
    form(layouts[_i]);
    static const uint32_t sizes[] = {1, ROWS, 2, 77, 1};
    for (size_t step = 0; step < SPK_COUNT(sizes); step++) {
        ranks[step % count].x[0] += 4096;
        ASSERT_OK(run(sizes[step]));
        size_t wrong = 0;
        for (size_t i = 0; i < (size_t)sizes[step] * COLUMNS; i++) {
            float sum = ranks[0].x[i];
            for (size_t rank = 1; rank < count; rank++) {
                sum += ranks[rank].x[i];
            }
            for (size_t rank = 0; rank < count; rank++) {
                wrong += ranks[rank].y[i] != sum;
            }
        }
        ck_assert_uint_eq(wrong, 0);
    }
}
END_TEST

START_TEST(the_first_failure_is_reported_and_frees_the_others) {
    form(layouts[_i / 2]);
    ASSERT_OK(run(1));
    size_t culprit = _i % 2 ? count - 1 : 0;
    char words[64];
    snprintf(words, sizeof words, "device rank%zu: ", culprit);
    ranks[culprit].rows[0] = ROWS;
    ASSERT_FAILS(run(1), SPK_ERROR_ARGUMENT, words);
    ranks[culprit].rows[0] = 0;
    ASSERT_FAILS(run(1), SPK_ERROR_ARGUMENT, "rows holds 300");
}
END_TEST

START_TEST(a_group_can_be_timed_between_steps) {
    form(layouts[_i]);
    spk_group_speed speed = {0};
    ASSERT_OK(spk_group_measure(group, &speed, &error));
    ck_assert(speed.latency_seconds > 0 && speed.bytes_per_second > 0);
    ASSERT_OK(run(3));
}
END_TEST

START_TEST(a_reduction_needs_a_group) {
    open_devices("ll");
    ASSERT_FAILS(compile(0, false), SPK_ERROR_ARGUMENT, "only a group's rank");
    ASSERT_FAILS(spk_group_open(members, 1, 1, NULL, &group, &error), SPK_ERROR_SETTINGS, "2 to 8");
    ASSERT_FAILS(spk_group_open(members, 2, 1, "nccl", &group, &error), SPK_ERROR_SETTINGS,
                 "rank0 cannot reduce through nccl");
    ASSERT_OK(spk_group_open(members, 2, FLOATS - 1, NULL, &group, &error));
    ASSERT_FAILS(compile(1, true), SPK_ERROR_ARGUMENT, "at most");
}
END_TEST

void spk_add_tests(TCase *tests) {
    int layout_count = (int)SPK_COUNT(layouts);
    tcase_add_checked_fixture(tests, NULL, close_all);
    tcase_add_loop_test(tests, every_rank_gets_the_sum_in_rank_order, 0, layout_count);
    tcase_add_loop_test(tests, the_first_failure_is_reported_and_frees_the_others, 0,
                        2 * layout_count);
    tcase_add_loop_test(tests, a_group_can_be_timed_between_steps, 0, layout_count);
    tcase_add_test(tests, a_reduction_needs_a_group);
}
