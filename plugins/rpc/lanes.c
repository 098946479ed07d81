/* Work is handed over by semaphores, which make no system call while the other side spins. */
#include "rpc/lanes.h"

#include "support/clock.h"
#include "support/fail.h"
#include "support/thread.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>

#define POLLS_A_YIELD 512U

typedef struct helper {
    rpc_lanes *all;
    pthread_t thread;
    sem_t started;
    sem_t finished;
    char padding[128]; /* no two helpers poll one cache line */
} helper;

struct rpc_lanes {
    uint32_t count; /* that run, with the caller's */
    uint64_t spin_nanoseconds;
    rpc_lane_work *work; /* NULL is the call to stop */
    void *context;
    helper helpers[RPC_MOST_LANES]; /* by lane, so the first is idle */
};

static void take(const rpc_lanes *self, sem_t *semaphore) {
    uint64_t spin_end = spk_clock() + self->spin_nanoseconds;
    do {
        for (uint32_t poll = 0; poll < POLLS_A_YIELD; poll++) {
            if (sem_trywait(semaphore) == 0) {
                return;
            }
            spk_relax();
        }
        sched_yield();
    } while (spk_clock() < spin_end);
    while (sem_wait(semaphore) != 0 && errno == EINTR) {
    }
}

static void *serve(void *argument) {
    helper *own = argument;
    const rpc_lanes *all = own->all;
    for (take(all, &own->started); all->work; take(all, &own->started)) {
        all->work(all->context, (uint32_t)(own - all->helpers));
        sem_post(&own->finished);
    }
    return NULL;
}

spk_status rpc_lanes_open(uint32_t count, uint64_t spin_nanoseconds, rpc_lanes **lanes,
                          spk_error *error) {
    rpc_lanes *self = *lanes = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the ranks' exchange");
    }
    self->spin_nanoseconds = spin_nanoseconds;
    for (self->count = 1; self->count < count; self->count++) {
        helper *own = &self->helpers[self->count];
        own->all = self;
        sem_init(&own->started, 0, 0);
        sem_init(&own->finished, 0, 0);
        SPK_TRY(spk_start_thread(&own->thread, serve, own, error));
    }
    return SPK_OK;
}

void rpc_lanes_close(rpc_lanes *lanes) {
    if (!lanes) {
        return;
    }
    lanes->work = NULL;
    for (helper *own = lanes->helpers + 1; own < lanes->helpers + lanes->count; own++) {
        sem_post(&own->started);
        pthread_join(own->thread, NULL);
        sem_destroy(&own->started);
        sem_destroy(&own->finished);
    }
    free(lanes);
}

void rpc_lanes_run(rpc_lanes *lanes, uint32_t count, rpc_lane_work *work, void *context) {
    lanes->work = work;
    lanes->context = context;
    for (uint32_t lane = 1; lane < count; lane++) {
        sem_post(&lanes->helpers[lane].started);
    }
    work(context, 0);
    for (uint32_t lane = 1; lane < count; lane++) {
        take(lanes, &lanes->helpers[lane].finished);
    }
}
