/* The few calls of NCCL that a rank needs, declared here so that building needs no NCCL. */
#include "nccl.h"

#include "support/fail.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#define LIBRARY "libnccl.so.2"
#define NAMING_MILLISECONDS 500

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

static struct {
    int (*make_id)(group_id *);
    int (*join)(cuda_communicator **, int, group_id, int, configuration *);
    int (*reduce)(const void *, void *, size_t, int, int, cuda_communicator *, cudaStream_t);
    int (*poll)(cuda_communicator *, int *);
    int (*abort)(cuda_communicator *);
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

static spk_status poll_once(cuda_communicator *communicator, const spk_exchange *exchange,
                            int *state, spk_error *error) {
    SPK_TRY(exchange->check(exchange->context, error));
    SPK_TRY(judge(nccl.poll(communicator, state), exchange, error));
    return judge(*state, exchange, error);
}

spk_status cuda_nccl_check(cuda_communicator *communicator, const spk_exchange *exchange,
                           spk_error *error) {
    int state = NCCL_SUCCESS;
    return poll_once(communicator, exchange, &state, error);
}

static spk_status finish(int result, cuda_communicator *communicator, const spk_exchange *exchange,
                         spk_error *error) {
    SPK_TRY(judge(result, exchange, error));
    do {
        SPK_TRY(poll_once(communicator, exchange, &result, error));
    } while (result == NCCL_IN_PROGRESS);
    return SPK_OK;
}

spk_status cuda_nccl_join(const spk_exchange *exchange, cuda_communicator **communicator,
                          spk_error *error) {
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
        nccl.join(communicator, (int)exchange->rank_count, id, (int)exchange->rank, &unblocked);
    return finish(result, *communicator, exchange, error);
}

spk_status cuda_nccl_reduce(cuda_communicator *communicator, const spk_exchange *exchange,
                            const float *x, float *y, uint64_t count, cudaStream_t stream,
                            spk_error *error) {
    return finish(nccl.reduce(x, y, count, NCCL_FLOAT32, NCCL_SUM, communicator, stream),
                  communicator, exchange, error);
}

void cuda_nccl_abort(cuda_communicator *communicator) {
    if (communicator) {
        nccl.abort(communicator);
    }
}
