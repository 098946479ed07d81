/* All-reduce among threads: each rank adds up one slice of all the parts, for everyone. */
#include "core/devices/group_local.h"

#include "loader/base/array.h"
#include "loader/base/report.h"
#include "support/fail.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SPIN_NANOSECONDS 2000000U /* ranks reach a reduction within about this of each other */
#define BLOCK_FLOATS 2048U        /* added up within the first-level cache */

typedef struct local_rank {
    spk_exchange exchange;
    spk_local_ranks *all;
    uint64_t count; /* of the reduction that it is in */
} local_rank;

struct spk_local_ranks {
    uint32_t count;
    atomic_uint arrived;
    atomic_bool cancelled;
    spk_signal passed;
    local_rank ranks[SPK_MAX_RANKS];
};

void spk_signal_raise(spk_signal *signal) {
    atomic_fetch_add(&signal->value, 1);
    if (atomic_load(&signal->sleepers)) {
        syscall(SYS_futex, &signal->value, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
    }
}

void spk_signal_await(spk_signal *signal, uint32_t seen) {
    uint64_t spin_end = spk_clock() + SPIN_NANOSECONDS;
    while (atomic_load(&signal->value) == seen) {
        if (spk_clock() < spin_end) {
            sched_yield(); /* the thread that we wait for may need this very core */
            continue;
        }
        atomic_fetch_add(&signal->sleepers, 1);
        syscall(SYS_futex, &signal->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        atomic_fetch_sub(&signal->sleepers, 1);
    }
}

static spk_status check(void *context, spk_error *error) {
    const local_rank *self = context;
    return atomic_load(&self->all->cancelled)
               ? spk_fail(error, SPK_ERROR_CANCELLED, "another rank has failed.")
               : SPK_OK;
}

static void cancel(void *context) {
    const local_rank *self = context;
    atomic_store(&self->all->cancelled, true);
    spk_signal_raise(&self->all->passed);
}

static spk_status meet(local_rank *self, spk_error *error) {
    spk_local_ranks *all = self->all;
    uint32_t seen = atomic_load(&all->passed.value);
    SPK_TRY(check(self, error));
    if (atomic_fetch_add(&all->arrived, 1) + 1 == all->count) {
        atomic_store(&all->arrived, 0);
        spk_signal_raise(&all->passed);
    } else {
        spk_signal_await(&all->passed, seen);
    }
    return check(self, error);
}

static void add_block(const spk_local_ranks *all, uint64_t first, size_t count) {
    float sum[BLOCK_FLOATS];
    memcpy(sum, all->ranks[0].exchange.part + first, count * sizeof *sum);
    for (uint32_t rank = 1; rank < all->count; rank++) {
        const float *part = all->ranks[rank].exchange.part + first;
        for (size_t i = 0; i < count; i++) {
            sum[i] += part[i];
        }
    }
    for (uint32_t rank = 0; rank < all->count; rank++) {
        memcpy(all->ranks[rank].exchange.sum + first, sum, count * sizeof *sum);
    }
}

static spk_status reduce(void *context, uint64_t count, spk_error *error) {
    local_rank *self = context;
    const spk_local_ranks *all = self->all;
    self->count = count;
    SPK_TRY(meet(self, error));
    if (count > self->exchange.capacity || count != all->ranks[0].count) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "the ranks disagree on a reduction's size.");
    }
    uint64_t end = count * (self->exchange.rank + 1) / all->count;
    for (uint64_t at = count * self->exchange.rank / all->count; at < end; at += BLOCK_FLOATS) {
        add_block(all, at, SPK_MIN(BLOCK_FLOATS, end - at));
    }
    return meet(self, error);
}

static float *map_floats(uint64_t count) {
    void *data = mmap(NULL, count * sizeof(float), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return data == MAP_FAILED ? NULL : data;
}

spk_status spk_local_ranks_create(uint32_t count, uint64_t capacity, uint32_t use_engine,
                                  spk_exchange **exchanges, spk_local_ranks **ranks,
                                  spk_error *error) {
    spk_local_ranks *all = calloc(1, sizeof *all);
    bool whole = all != NULL;
    for (uint32_t rank = 0; whole && rank < count; rank++) {
        local_rank *self = &all->ranks[all->count++];
        self->all = all;
        self->exchange = (spk_exchange){.size = sizeof self->exchange,
                                        .rank = rank,
                                        .rank_count = count,
                                        .use_engine = use_engine,
                                        .capacity = capacity,
                                        .part = map_floats(capacity),
                                        .sum = map_floats(capacity),
                                        .context = self,
                                        .reduce = reduce,
                                        .check = check,
                                        .cancel = cancel};
        whole = self->exchange.part && self->exchange.sum;
    }
    if (!whole) {
        spk_local_ranks_destroy(all);
        return spk_fail_memory(error, "the ranks' exchange");
    }
    for (uint32_t rank = 0; rank < count; rank++) {
        exchanges[rank] = &all->ranks[rank].exchange;
    }
    *ranks = all;
    return SPK_OK;
}

void spk_local_ranks_destroy(spk_local_ranks *ranks) {
    for (uint32_t rank = 0; ranks && rank < ranks->count; rank++) {
        const spk_exchange *exchange = &ranks->ranks[rank].exchange;
        float *buffers[] = {exchange->part, exchange->sum};
        for (size_t i = 0; i < SPK_COUNT(buffers); i++) {
            if (buffers[i]) {
                munmap(buffers[i], exchange->capacity * sizeof(float));
            }
        }
    }
    free(ranks);
}
