/* Groups of ranks: sums in rank order, and failures that name their device. */
#include "core/devices/group.h"
#include "core/sparkplug.h"
#include "loader/base/array.h"
#include "loader/key.h"
#include "tests/support/test.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum {
    COLUMNS = 1031,
    ROWS = 300,
    FLOATS = COLUMNS * ROWS,
};

/* A letter for each rank: l is local, and w is at a worker that this process embeds. A capital
 * passes for a GPU, so that the group has lanes. */
static const char *const layouts[] = {"ll",   "lll",      "llllllll", "lw", "ww",
                                      "wlwl", "wwwwwwww", "LW",       "WLW"};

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
static char key_file[32]; /* so every link is encrypted */
static spk_worker *worker;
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

static void start_worker(void) {
    spk_settings *settings = NULL;
    ASSERT_OK(spk_settings_create(&settings, &error));
    ASSERT_OK(spk_settings_set(settings, "worker.listen", "127.0.0.1:0", &error));
    ASSERT_OK(spk_settings_set(settings, "worker.key_file", key_file, &error));
    ASSERT_OK(spk_settings_set(settings, "plugins.use", "cpu-generic", &error));
    ASSERT_OK(spk_settings_set(settings, "plugins.threads", "1", &error));
    ASSERT_OK(spk_worker_start(settings, NULL, &worker, &error));
    spk_settings_destroy(settings);
}

static void open_devices(const char *layout) {
    start_worker();
    spk_settings *settings = NULL;
    ASSERT_OK(spk_settings_create(&settings, &error));
    for (size_t rank = 0; layout[rank]; rank++) {
        bool is_local = tolower(layout[rank]) == 'l';
        set_key(settings, rank, "plugin", is_local ? "cpu-generic" : "rpc-tcp");
        set_key(settings, rank, is_local ? "threads" : "address",
                is_local ? "1" : spk_worker_address(worker));
        if (!is_local) {
            set_key(settings, rank, "key_file", key_file);
        }
    }
    ASSERT_OK(spk_devices_open(settings, NULL, &devices, &count, &error));
    spk_settings_destroy(settings);
    for (size_t rank = 0; rank < count; rank++) {
        members[rank] = &devices[rank];
        devices[rank].info.kind = isupper(layout[rank]) ? SPK_DEVICE_GPU : SPK_DEVICE_CPU;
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
    spk_worker_stop(worker);
    group = NULL;
    worker = NULL;
    devices = NULL;
    count = 0;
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

static size_t count_entries(const char *folder) {
    size_t entries = 0;
    DIR *list = opendir(folder);
    ck_assert_ptr_nonnull(list);
    while (readdir(list)) {
        entries++;
    }
    closedir(list);
    return entries;
}

START_TEST(an_embedded_worker_stops_under_its_clients_and_leaves_nothing) {
    form("lw"); /* a plugin stays loaded, with its file */
    close_all();
    size_t files = count_entries("/proc/self/fd");
    form("lww");
    ASSERT_OK(run(1));
    char address[SPK_ADDRESS_CAPACITY];
    snprintf(address, sizeof address, "%s", spk_worker_address(worker));
    spk_worker_stop(worker);
    worker = NULL;
    ASSERT_FAILS(run(1), SPK_ERROR_DEVICE, address);
    spk_device_info info = {.size = sizeof info};
    ASSERT_FAILS(devices[2].api.describe(devices[2].handle, &info, &error), SPK_ERROR_DEVICE,
                 "closed the connection");
    close_all();
    ck_assert_uint_eq(count_entries("/proc/self/fd"), files);
}
END_TEST

/* The rank waits in its reduction for a peer that has had no submit, so its step cannot end. */
START_TEST(a_remote_submit_returns_before_its_step_ends) {
    form("ww");
    spk_submit submit = {sizeof submit, SPK_PHASE_PROMPT, 1, 1, 0, 1, 0, 0, NULL, NULL};
    uint64_t tickets[2][3];
    for (size_t rank = 0; rank < 2; rank++) {
        const spk_open_device *device = &devices[rank];
        for (size_t i = 0; i < 3; i++) {
            ASSERT_OK(device->api.submit(device->handle, plans[rank], &submit, &tickets[rank][i],
                                         &error));
        }
        if (rank == 0) {
            ck_assert_int_eq(device->api.wait(device->handle, tickets[0][0], 20000000, &error),
                             SPK_ERROR_TIMEOUT);
        }
    }
    for (size_t rank = 0; rank < 2; rank++) {
        const spk_open_device *device = &devices[rank];
        ASSERT_OK(device->api.wait(device->handle, tickets[rank][2], SPK_WAIT_FOREVER, &error));
    }
}
END_TEST

static void make_key(void) {
    int key = memfd_create("key", 0);
    ck_assert_int_eq(fchmod(key, S_IRUSR), 0);
    ASSERT_OK(spk_key_write(key, &error));
    snprintf(key_file, sizeof key_file, "/proc/self/fd/%d", key);
}

void spk_add_tests(TCase *tests) {
    int layout_count = (int)SPK_COUNT(layouts);
    tcase_add_checked_fixture(tests, make_key, close_all);
    tcase_add_loop_test(tests, every_rank_gets_the_sum_in_rank_order, 0, layout_count);
    tcase_add_loop_test(tests, the_first_failure_is_reported_and_frees_the_others, 0,
                        2 * layout_count);
    tcase_add_loop_test(tests, a_group_can_be_timed_between_steps, 0, layout_count);
    tcase_add_test(tests, an_embedded_worker_stops_under_its_clients_and_leaves_nothing);
    tcase_add_test(tests, a_remote_submit_returns_before_its_step_ends);
    tcase_add_test(tests, a_reduction_needs_a_group);
}
