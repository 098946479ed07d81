/* How fast this machine's CPUs read main memory. */
#include "tools/plugin-probe/bandwidth.h"

#include "loader/base/array.h"
#include "loader/base/report.h"
#include "loader/base/threads.h"
#include "support/fail.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PIECE = 1 << 20,
    STREAMS = 4, /* one stream leaves a core's prefetchers short of work */
    LINE = 64,
    SWEEPS = 4, /* in a pass, so that starting the threads counts for little */
    PASSES = 5,
    THREAD_LIMIT = 512,
};

typedef struct reading {
    const uint64_t *words;
    size_t pieces;
    atomic_size_t next; /* pieces are taken one by one, for cores may be unequal */
    atomic_uint_fast64_t sum;
} reading;

/* One word brings its whole line, so the speed does not hang on the width of the vectors. */
static void *read_pieces(void *context) {
    reading *state = context;
    const size_t stream_words = PIECE / STREAMS / sizeof(uint64_t);
    uint64_t sum = 0;
    for (size_t turn; (turn = atomic_fetch_add(&state->next, 1)) < state->pieces * SWEEPS;) {
        const uint64_t *words = state->words + turn % state->pieces * STREAMS * stream_words;
        for (size_t at = 0; at < stream_words; at += LINE / sizeof *words) {
            for (size_t stream = 0; stream < STREAMS; stream++) {
                sum += words[stream * stream_words + at];
            }
        }
    }
    atomic_fetch_add(&state->sum, sum);
    return NULL;
}

static double time_pass(reading *state, unsigned threads) {
    pthread_t helpers[THREAD_LIMIT];
    unsigned started = 0;
    atomic_store(&state->next, 0);
    uint64_t start = spk_clock();
    while (started + 1 < threads && started < THREAD_LIMIT &&
           pthread_create(&helpers[started], NULL, read_pieces, state) == 0) {
        started++;
    }
    read_pieces(state);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
    return spk_seconds_since(start);
}

spk_status spk_host_bandwidth(uint64_t bytes, unsigned threads, double *bytes_per_second,
                              spk_error *error) {
    threads = threads ? threads : spk_usable_cpus();
    size_t length = (bytes + PIECE - 1) / PIECE * PIECE;
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return spk_fail_memory(error, "measuring the bandwidth");
    }
    madvise(memory, length, MADV_HUGEPAGE);
    memset(memory, 1, length);
    reading state = {.words = memory, .pieces = length / PIECE};
    *bytes_per_second = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        double speed = (double)length * SWEEPS / time_pass(&state, threads);
        *bytes_per_second = SPK_MAX(*bytes_per_second, speed);
    }
    munmap(memory, length);
    return SPK_OK;
}
