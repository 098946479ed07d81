/* The thread pool. A job ends when its tasks are done, not when every thread has shown up, so a
 * thread that is asleep or has lost its core holds nobody back. */
#include "cpu/pool.h"

#include "support/clock.h"
#include "support/fail.h"
#include "support/thread.h"

#include <linux/futex.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    CACHE_LINE = 64,
    /* Longer than the host takes between two tokens, and too short to show as load. */
    SPIN_NANOSECONDS = 300000,
    SPINS_PER_YIELD = 128,
    /* A claim is this fraction of a thread's even share of what is left. Early claims are long
     * runs of memory, late ones are single tasks, and a core this much slower still ends in time.
     */
    CLAIMS_PER_SHARE = 4,
};

/* A count that threads wait on. */
typedef struct counter {
    alignas(CACHE_LINE) atomic_uint value;
    atomic_uint sleepers;
} counter;

typedef struct worker {
    spk_pool *pool;
    pthread_t handle;
    uint32_t number;
} worker;

struct spk_pool {
    counter unclaimed;
    counter finished; /* 1 once the job's last task is done */
    alignas(CACHE_LINE) atomic_uint unfinished;
    /* The job. It cannot change while a thread holds one of its tasks. */
    alignas(CACHE_LINE) spk_task_function *function;
    const void *job;
    uint32_t count;
    uint32_t threads;
    uint32_t started;
    atomic_bool stopping;
    bool confined;
    bool caller_moved;
    cpu_set_t cpus;
    cpu_set_t caller_cpus;
    worker *workers;
};

static bool spin_until_set(counter *awaited) {
    uint64_t deadline = 0;
    for (;;) {
        for (uint32_t spin = 0; spin < SPINS_PER_YIELD; spin++) {
            if (atomic_load_explicit(&awaited->value, memory_order_acquire)) {
                return true;
            }
            spk_relax();
        }
        uint64_t now = spk_clock();
        if (!deadline) {
            deadline = now + SPIN_NANOSECONDS;
        } else if (now > deadline) {
            return false;
        }
        sched_yield(); /* the thread that we wait for may need this very core */
    }
}

static void wait_until_set(counter *awaited) {
    while (!spin_until_set(awaited)) {
        atomic_fetch_add(&awaited->sleepers, 1);
        syscall(SYS_futex, &awaited->value, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
        atomic_fetch_sub(&awaited->sleepers, 1);
    }
}

static void set_and_wake(counter *awaited, uint32_t value) {
    atomic_store(&awaited->value, value);
    if (atomic_load(&awaited->sleepers)) {
        syscall(SYS_futex, &awaited->value, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
    }
}

/* A claim depends on nothing but the number of tasks left, so it is good for whichever job is
 * current when it succeeds; the job is read only then. */
static void take_tasks(spk_pool *pool, uint32_t thread) {
    uint32_t done = 0;
    uint32_t left = atomic_load(&pool->unclaimed.value);
    while (left && !atomic_load(&pool->stopping)) {
        uint32_t claim = left / (pool->threads * CLAIMS_PER_SHARE);
        claim = claim ? claim : 1;
        if (atomic_compare_exchange_weak(&pool->unclaimed.value, &left, left - claim)) {
            if (atomic_load(&pool->stopping)) {
                set_and_wake(&pool->unclaimed, 1); /* that was the call to stop: pass it on */
                return;
            }
            uint32_t first = pool->count - left;
            pool->function(pool->job, first, first + claim, thread);
            done += claim;
            left = atomic_load(&pool->unclaimed.value);
        }
    }
    if (done && atomic_fetch_sub(&pool->unfinished, done) == done) {
        set_and_wake(&pool->finished, 1);
    }
}

static void *work(void *argument) {
    const worker *self = argument;
    spk_pool *pool = self->pool;
    while (!atomic_load(&pool->stopping)) {
        wait_until_set(&pool->unclaimed);
        take_tasks(pool, self->number);
    }
    return NULL;
}

void spk_pool_run(spk_pool *pool, uint32_t count, spk_task_function *function, const void *job) {
    if (count == 0) {
        return;
    }
    if (count == 1 || pool->threads == 1) {
        function(job, 0, count, 0);
        return;
    }
    pool->function = function;
    pool->job = job;
    pool->count = count;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    atomic_store_explicit(&pool->finished.value, 0, memory_order_relaxed);
    set_and_wake(&pool->unclaimed, count);
    take_tasks(pool, 0);
    wait_until_set(&pool->finished);
}

void spk_pool_enter(spk_pool *pool) {
    pool->caller_moved = pool->confined &&
                         sched_getaffinity(0, sizeof(cpu_set_t), &pool->caller_cpus) == 0 &&
                         sched_setaffinity(0, sizeof(cpu_set_t), &pool->cpus) == 0;
}

void spk_pool_leave(spk_pool *pool) {
    if (pool->caller_moved) {
        sched_setaffinity(0, sizeof(cpu_set_t), &pool->caller_cpus);
    }
}

/* Workers inherit the caller's CPUs. */
static spk_status start_workers(spk_pool *pool, spk_error *error) {
    spk_pool_enter(pool);
    spk_status status = SPK_OK;
    while (status == SPK_OK && pool->started + 1 < pool->threads) {
        worker *next = &pool->workers[pool->started];
        *next = (worker){.pool = pool, .number = pool->started + 1};
        status = spk_start_thread(&next->handle, work, next, error);
        pool->started += status == SPK_OK;
    }
    spk_pool_leave(pool);
    return status;
}

spk_status spk_pool_create(uint32_t threads, const cpu_set_t *cpus, spk_pool **pool,
                           spk_error *error) {
    spk_pool *made = aligned_alloc(CACHE_LINE, sizeof *made);
    worker *workers = calloc(threads, sizeof *workers);
    if (!made || !workers) {
        free(made);
        free(workers);
        return spk_fail_memory(error, "the thread pool");
    }
    *made = (spk_pool){.threads = threads, .workers = workers, .confined = cpus != NULL};
    if (cpus) {
        made->cpus = *cpus;
    }
    spk_status status = start_workers(made, error);
    if (status != SPK_OK) {
        spk_pool_destroy(made);
        spk_error_append(error, " Or ask for fewer threads than %u.", threads);
        return status;
    }
    *pool = made;
    return SPK_OK;
}

void spk_pool_destroy(spk_pool *pool) {
    if (!pool) {
        return;
    }
    atomic_store(&pool->stopping, true);
    set_and_wake(&pool->unclaimed, 1);
    for (uint32_t index = 0; index < pool->started; index++) {
        pthread_join(pool->workers[index].handle, NULL);
    }
    free(pool->workers);
    free(pool);
}
