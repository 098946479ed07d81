/* The thread calls no driver. So it answers even while the submitting thread is held up inside one,
 * as when a kernel's first launch waits for the GPU to be idle. */
#include "relay.h"

#include "support/clock.h"
#include "support/thread.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Polls before it offers its core to others, which takes some tens of microseconds. */
#define POLLS_A_YIELD 1024U
/* The next token's step comes within this, and would find a thread that had slept slow to wake. */
#define LINGER_NANOSECONDS 2000000U

typedef enum relay_state {
    RESTING,
    SERVING,
    STOPPED,
} relay_state;

struct cuda_relay {
    const spk_exchange *exchange;
    cuda_mailbox *mailbox;
    uint8_t *gpu_state;
    bool has_thread;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic relay_state state;
    spk_error failure; /* the thread's until it has aborted or stopped */
};

static void set_state(cuda_relay *relay, relay_state state) {
    pthread_mutex_lock(&relay->lock);
    relay->state = state;
    pthread_mutex_unlock(&relay->lock);
    if (state != RESTING) {
        pthread_cond_signal(&relay->changed);
    }
}

static void relax(uint32_t polls) {
    if (polls % POLLS_A_YIELD == 0) {
        sched_yield();
    }
    spk_relax();
}

static bool await_step(cuda_relay *relay) {
    uint64_t end = spk_clock() + LINGER_NANOSECONDS;
    for (uint32_t polls = 1; relay->state == RESTING && spk_clock() < end; polls++) {
        relax(polls);
    }
    pthread_mutex_lock(&relay->lock);
    while (relay->state == RESTING) {
        pthread_cond_wait(&relay->changed, &relay->lock);
    }
    pthread_mutex_unlock(&relay->lock);
    return relay->state != STOPPED;
}

/* Whether every block has written its share. */
static bool is_whole(const cuda_mailbox *mailbox, uint64_t request) {
    bool whole = true;
    for (uint32_t block = cuda_exchange_blocks((uint32_t)request); block-- > 1;) {
        whole &= __atomic_load_n(&mailbox->requests[block].value, __ATOMIC_ACQUIRE) == request;
    }
    return whole;
}

static void tell(cuda_mailbox *mailbox, uint32_t blocks, uint64_t answer) {
    for (uint32_t block = 0; block < blocks; block++) {
        __atomic_store_n(&mailbox->answers[block].value, answer, __ATOMIC_RELEASE);
    }
}

static void *serve(void *argument) {
    cuda_relay *relay = argument;
    const spk_exchange *exchange = relay->exchange;
    uint64_t answer = 0;
    for (uint32_t polls = 1; answer != CUDA_EXCHANGE_ABORTED; polls++) {
        if (relay->state != SERVING && !await_step(relay)) {
            break;
        }
        uint64_t request = __atomic_load_n(&relay->mailbox->requests[0].value, __ATOMIC_ACQUIRE);
        if (request >> 32 != answer && is_whole(relay->mailbox, request)) {
            spk_error failure = {0};
            answer = request >> 32;
            if (exchange->reduce(exchange->context, (uint32_t)request, &failure) != SPK_OK) {
                relay->failure = failure;
                answer = CUDA_EXCHANGE_ABORTED;
            }
            tell(relay->mailbox,
                 answer == CUDA_EXCHANGE_ABORTED ? CUDA_EXCHANGE_BLOCKS
                                                 : cuda_exchange_blocks((uint32_t)request),
                 answer);
        } else {
            relax(polls);
        }
    }
    return NULL;
}

static void stop(cuda_relay *relay) {
    if (relay->has_thread) {
        set_state(relay, STOPPED);
        pthread_join(relay->thread, NULL);
        relay->has_thread = false;
    }
}

spk_status cuda_relay_open(spk_device *device, const spk_exchange *exchange, cuda_exchange *own,
                           cuda_relay **relay, spk_error *error) {
    cuda_relay *made = *relay = malloc(sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a rank");
    }
    *made = (cuda_relay){.exchange = exchange,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
    const char *doing = "preparing a rank's reductions";
    void *pinned = NULL;
    SPK_TRY(cuda_check(device, cudaHostAlloc(&pinned, sizeof *made->mailbox, cudaHostAllocMapped),
                       doing, error));
    own->mailbox = made->mailbox = memset(pinned, 0, sizeof *made->mailbox);
    SPK_TRY(cuda_reserve(device, sizeof *own->state, "a rank", &made->gpu_state, error));
    own->state = (cuda_exchange_state *)made->gpu_state;
    SPK_TRY(cuda_check(device,
                       cudaMemsetAsync(own->state, 0, sizeof *own->state, device->queue.stream),
                       doing, error));
    SPK_TRY(spk_start_thread(&made->thread, serve, made, error));
    made->has_thread = true;
    return SPK_OK;
}

void cuda_relay_close(cuda_relay *relay) {
    if (relay) {
        stop(relay);
        cudaFreeHost(relay->mailbox);
        cudaFree(relay->gpu_state);
        free(relay);
    }
}

spk_status cuda_relay_begin(cuda_relay *relay, spk_error *error) {
    if (!relay->has_thread) {
        *error = relay->failure;
        return error->status;
    }
    set_state(relay, SERVING);
    return SPK_OK;
}

static spk_status await_outcome(spk_device *device, const cuda_relay *relay, spk_error *error) {
    SPK_TRY(
        cuda_check(device, cudaStreamSynchronize(device->queue.stream), "running a step", error));
    if (__atomic_load_n(&relay->mailbox->expired.value, __ATOMIC_ACQUIRE)) {
        return spk_fail(error, SPK_ERROR_DEVICE,
                        "%s waited %u s for another rank's part of a sum. Check that the other "
                        "ranks are running; to wait for longer, set this device's graphs = false.",
                        device->properties.name, CUDA_EXCHANGE_SECONDS);
    }
    if (__atomic_load_n(&relay->mailbox->answers[0].value, __ATOMIC_ACQUIRE) ==
        CUDA_EXCHANGE_ABORTED) {
        *error = relay->failure;
        return error->status;
    }
    return SPK_OK;
}

spk_status cuda_relay_end(spk_device *device, cuda_relay *relay, spk_status status,
                          spk_error *error) {
    status = status == SPK_OK ? await_outcome(device, relay, error) : status;
    if (status == SPK_OK) {
        set_state(relay, RESTING);
        return SPK_OK;
    }
    relay->exchange->cancel(relay->exchange->context);
    stop(relay);
    tell(relay->mailbox, CUDA_EXCHANGE_BLOCKS, CUDA_EXCHANGE_ABORTED);
    relay->failure = *error;
    return status;
}
