/* A thread for each call, which suits calls of a millisecond or more. */
#include "loader/base/threads.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/thread.h"

#include <sched.h>
#include <stdlib.h>

#define MOST_RANGES 8U
#define OPERATIONS_A_RANGE 500000U /* at least, which take far longer than starting a thread */

typedef struct task {
    spk_task_function *function;
    void *context;
    size_t index;
    pthread_t thread;
    spk_status status;
    spk_error error;
} task;

static void *perform(void *argument) {
    task *own = argument;
    own->status = own->function(own->context, own->index, &own->error);
    return NULL;
}

spk_status spk_run_together(spk_task_function *function, void *context, size_t count,
                            spk_error *error) {
    if (count <= 1) {
        return count ? function(context, 0, error) : SPK_OK;
    }
    task *tasks = calloc(count, sizeof *tasks);
    if (!tasks) {
        return spk_fail_memory(error, "threads");
    }
    spk_status status = SPK_OK;
    size_t started = 1;
    for (; started < count; started++) {
        tasks[started] = (task){.function = function, .context = context, .index = started};
        status = spk_start_thread(&tasks[started].thread, perform, &tasks[started], error);
        if (status != SPK_OK) {
            break;
        }
    }
    status = status == SPK_OK ? function(context, 0, error) : status;
    for (size_t i = 1; i < started; i++) {
        pthread_join(tasks[i].thread, NULL);
        if (status == SPK_OK && tasks[i].status != SPK_OK) {
            status = tasks[i].status;
            *error = tasks[i].error;
        }
    }
    free(tasks);
    return status;
}

typedef struct ranges {
    spk_range_function *function;
    void *context;
    size_t items;
    size_t count;
} ranges;

static spk_status run_range(void *context, size_t index, spk_error *error) {
    const ranges *all = context;
    return all->function(all->context, all->items * index / all->count,
                         all->items * (index + 1) / all->count, error);
}

spk_status spk_run_ranges(spk_range_function *function, void *context, size_t count,
                          size_t operations, spk_error *error) {
    size_t worth = SPK_MIN(count * operations / OPERATIONS_A_RANGE, SPK_MIN(count, MOST_RANGES));
    size_t cpus = worth > 1 ? spk_usable_cpus() : 1;
    ranges all = {function, context, count, SPK_MAX(SPK_MIN(worth, cpus), 1)};
    return spk_run_together(run_range, &all, all.count, error);
}

unsigned spk_usable_cpus(void) {
    cpu_set_t usable;
    return sched_getaffinity(0, sizeof usable, &usable) == 0 ? (unsigned)CPU_COUNT(&usable) : 0;
}
