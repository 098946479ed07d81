/* The thread pool: every task runs once, a slow thread holds little back, and idle is idle. */
#include "cpu/pool.h"
#include "tests/support/test.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

enum {
    THREADS = 4,
    TASKS = 1000
};

typedef struct tally {
    atomic_uint runs[TASKS];
    atomic_uint by_thread[THREADS];
    atomic_uint taken;
    atomic_bool strayed;
    cpu_set_t cpus;
} tally;

static tally seen;
static spk_error error;

static void count_tasks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)job;
    for (uint32_t task = first; task < end; task++) {
        seen.runs[task]++;
    }
    seen.by_thread[thread] += end - first;
    seen.taken += end - first;
}

START_TEST(every_task_of_every_job_runs_once) {
    spk_pool *pool = NULL;
    ASSERT_OK(spk_pool_create((uint32_t)_i, NULL, &pool, &error));
    uint32_t wrong = 0;
    for (uint32_t job = 0; job < 1500; job++) {
        uint32_t count = job % 7 ? job % 5 : job % TASKS;
        spk_pool_run(pool, count, count_tasks, NULL);
        for (uint32_t task = 0; task <= count; task++) {
            wrong += atomic_exchange(&seen.runs[task], 0) != (task < count);
        }
        if (job % 500 == 0) {
            usleep(2000); /* so that some jobs find the workers asleep */
        }
    }
    ck_assert_uint_eq(wrong, 0);
    spk_pool_destroy(pool);
}
END_TEST

/* The slow thread does not finish its first claim until the others have done all the rest. They
 * wait for it to make that claim. */
static void with_one_slow(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    uint32_t slow = *(const uint32_t *)job;
    count_tasks(NULL, first, end, thread);
    while (thread == slow ? seen.taken < TASKS : seen.by_thread[slow] == 0) {
        usleep(100);
    }
}

START_TEST(a_slow_thread_keeps_only_a_small_share) {
    uint32_t slow = (uint32_t)_i;
    spk_pool *pool = NULL;
    ASSERT_OK(spk_pool_create(THREADS, NULL, &pool, &error));
    spk_pool_run(pool, TASKS, with_one_slow, &slow);
    ck_assert_uint_eq(seen.taken, TASKS);
    ck_assert_uint_gt(seen.by_thread[slow], 0);
    ck_assert_uint_le(seen.by_thread[slow], TASKS / THREADS / 4);
    spk_pool_destroy(pool);
}
END_TEST

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

START_TEST(idle_threads_sleep_and_wake_again) {
    spk_pool *pool = NULL;
    ASSERT_OK(spk_pool_create(THREADS, NULL, &pool, &error));
    spk_pool_run(pool, TASKS, count_tasks, NULL);
    usleep(100000);
    double before = cpu_seconds();
    usleep(300000);
    ck_assert_double_lt(cpu_seconds() - before, 0.02);
    seen = (tally){0};
    const uint32_t awaited = THREADS - 1;
    spk_pool_run(pool, TASKS, with_one_slow, &awaited);
    ck_assert_uint_gt(seen.by_thread[awaited], 0);
    spk_pool_destroy(pool);
}
END_TEST

static void check_cpus(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0 || !CPU_EQUAL(&own, &seen.cpus)) {
        seen.strayed = true;
    }
    with_one_slow(job, first, end, thread);
}

START_TEST(work_keeps_to_its_cpus_and_the_caller_gets_its_own_back) {
    cpu_set_t before;
    ck_assert_int_eq(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&seen.cpus);
    CPU_SET((size_t)sched_getcpu(), &seen.cpus);
    spk_pool *pool = NULL;
    ASSERT_OK(spk_pool_create(THREADS, &seen.cpus, &pool, &error));
    const uint32_t awaited = 1;
    spk_pool_enter(pool);
    spk_pool_run(pool, TASKS, check_cpus, &awaited);
    spk_pool_leave(pool);
    ck_assert(!seen.strayed);
    cpu_set_t after;
    ck_assert_int_eq(sched_getaffinity(0, sizeof after, &after), 0);
    ck_assert(CPU_EQUAL(&before, &after));
    spk_pool_destroy(pool);
}
END_TEST

/* A lost call to stop would hang here, until the suite's time limit. */
START_TEST(a_pool_stops_in_any_state) {
    for (uint32_t round = 0; round < 60; round++) {
        spk_pool *pool = NULL;
        ASSERT_OK(spk_pool_create(THREADS, NULL, &pool, &error));
        spk_pool_run(pool, round % 3 * 8, count_tasks, NULL);
        usleep(round % 4 * 150);
        spk_pool_destroy(pool);
    }
    ck_assert_uint_eq(seen.taken, 20 * 8 + 20 * 16);
}
END_TEST

static void forget(void) {
    seen = (tally){0};
}

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, forget, NULL);
    tcase_add_loop_test(tests, every_task_of_every_job_runs_once, 1, THREADS + 1);
    tcase_add_loop_test(tests, a_slow_thread_keeps_only_a_small_share, 0, 2);
    tcase_add_test(tests, idle_threads_sleep_and_wake_again);
    tcase_add_test(tests, work_keeps_to_its_cpus_and_the_caller_gets_its_own_back);
    tcase_add_test(tests, a_pool_stops_in_any_state);
}
