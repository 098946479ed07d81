/* The few calls of NCCL that a rank needs, declared here so that building needs no NCCL. Its
 * kernels wait without a limit, so a thread watches the exchange for them. */
#include "nccl.h"

#include "support/fail.h"
#include "support/thread.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LIBRARY "libnccl.so.2"
#define NAMING_MILLISECONDS 500
#define WATCH_NANOSECONDS 20000000

enum {
    NCCL_SUCCESS = 0,
    NCCL_IN_PROGRESS = 7,
    NCCL_FLOAT32 = 7,
    NCCL_SUM = 0,
};

typedef struct group_id {
    uint8_t bytes[128];
} group_id;

/* ncclConfig_t as of 2.14, which later versions still take. */
typedef struct configuration {
    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
} configuration;

typedef struct nccl_handle nccl_handle;

struct cuda_communicator {
    const spk_exchange *exchange;
    bool has_watcher;
    pthread_t watcher;
    pthread_mutex_t
        lock; /* for these two; nobody but the watcher uses the handle after a failure */
    nccl_handle *handle;
    spk_error failure;
};

static struct {
    int (*make_id)(group_id *);
    int (*join)(nccl_handle **, int, group_id, int, configuration *);
    int (*reduce)(const void *, void *, size_t, int, int, nccl_handle *, cudaStream_t);
    int (*poll)(nccl_handle *, int *);
    int (*abort)(nccl_handle *);
    const char *(*describe)(int);
    bool present;
} nccl;

static bool find(void *library, const char *name, void *function) {
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

static void load(void) {
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    nccl.present = library && find(library, "ncclGetUniqueId", &nccl.make_id) &&
                   find(library, "ncclCommInitRankConfig", &nccl.join) &&
                   find(library, "ncclAllReduce", &nccl.reduce) &&
                   find(library, "ncclCommGetAsyncError", &nccl.poll) &&
                   find(library, "ncclCommAbort", &nccl.abort) &&
                   find(library, "ncclGetErrorString", &nccl.describe);
}

bool cuda_nccl_present(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return nccl.present;
}

/* NCCL can notice a lost peer a moment before the exchange does, which alone can name it. */
static spk_status judge(int result, const spk_exchange *exchange, spk_error *error) {
    if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS) {
        return SPK_OK;
    }
    for (int waited = 0; waited < NAMING_MILLISECONDS; waited++) {
        SPK_TRY(exchange->check(exchange->context, error));
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return spk_fail(error, SPK_ERROR_IO,
                    "NCCL failed: %s. NCCL_DEBUG=WARN tells more; placement.collective = transport "
                    "does without it.",
                    nccl.describe(result));
}

static spk_status poll_once(const cuda_communicator *self, int *state, spk_error *error) {
    SPK_TRY(self->exchange->check(self->exchange->context, error));
    SPK_TRY(judge(nccl.poll(self->handle, state), self->exchange, error));
    return judge(*state, self->exchange, error);
}

static spk_status finish(const cuda_communicator *self, int result, spk_error *error) {
    SPK_TRY(judge(result, self->exchange, error));
    do {
        SPK_TRY(poll_once(self, &result, error));
    } while (result == NCCL_IN_PROGRESS);
    return SPK_OK;
}

/* Ends a call that took the lock, with the first failure that there has been. */
static spk_status unlock(cuda_communicator *self, spk_error *error) {
    spk_status status = self->failure.status;
    if (status != SPK_OK) {
        *error = self->failure;
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

spk_status cuda_nccl_check(cuda_communicator *communicator, spk_error *error) {
    pthread_mutex_lock(&communicator->lock);
    if (communicator->failure.status == SPK_OK) {
        poll_once(communicator, &(int){NCCL_SUCCESS}, &communicator->failure);
    }
    return unlock(communicator, error);
}

/* Aborting ends the kernels at once, but returns only when no graph holds any of them. */
static void *watch(void *argument) {
    cuda_communicator *self = argument;
    for (spk_error failure; cuda_nccl_check(self, &failure) == SPK_OK;) {
        nanosleep(&(struct timespec){.tv_nsec = WATCH_NANOSECONDS}, NULL);
    }
    nccl.abort(self->handle);
    return NULL;
}

static spk_status connect_ranks(cuda_communicator *self, spk_error *error) {
    const spk_exchange *exchange = self->exchange;
    if (!cuda_nccl_present()) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        LIBRARY " cannot be loaded. Install NCCL 2.14 or later, or set "
                                "placement.collective = transport.");
    }
    /* The first rank's id reaches the others as a sum to which they add zeros. */
    group_id id = {{0}};
    SPK_TRY(judge(exchange->rank == 0 ? nccl.make_id(&id) : NCCL_SUCCESS, exchange, error));
    for (size_t index = 0; index < sizeof id; index++) {
        exchange->part[index] = id.bytes[index];
    }
    SPK_TRY(exchange->reduce(exchange->context, sizeof id, error));
    for (size_t index = 0; index < sizeof id; index++) {
        id.bytes[index] = (uint8_t)exchange->sum[index];
    }
    configuration unblocked = {sizeof unblocked, 0xCAFEBEEF, 21400, 0};
    int result =
        nccl.join(&self->handle, (int)exchange->rank_count, id, (int)exchange->rank, &unblocked);
    SPK_TRY(finish(self, result, error));
    return spk_start_thread(&self->watcher, watch, self, error);
}

spk_status cuda_nccl_join(const spk_exchange *exchange, cuda_communicator **communicator,
                          spk_error *error) {
    cuda_communicator *self = *communicator = malloc(sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "a rank");
    }
    *self = (cuda_communicator){.exchange = exchange, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&self->lock);
    self->has_watcher = connect_ranks(self, &self->failure) == SPK_OK;
    return unlock(self, error);
}

spk_status cuda_nccl_reduce(cuda_communicator *communicator, const float *x, float *y,
                            uint64_t count, cudaStream_t stream, spk_error *error) {
    pthread_mutex_lock(&communicator->lock);
    if (communicator->failure.status == SPK_OK) {
        finish(communicator,
               nccl.reduce(x, y, count, NCCL_FLOAT32, NCCL_SUM, communicator->handle, stream),
               &communicator->failure);
    }
    return unlock(communicator, error);
}

void cuda_nccl_close(cuda_communicator *communicator) {
    if (!communicator) {
        return;
    }
    if (communicator->has_watcher) {
        pthread_mutex_lock(&communicator->lock);
        communicator->failure.status = SPK_ERROR_CANCELLED;
        pthread_mutex_unlock(&communicator->lock);
        pthread_join(communicator->watcher, NULL);
    } else if (communicator->handle) {
        nccl.abort(communicator->handle);
    }
    free(communicator);
}
