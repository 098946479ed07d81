/* As in rpc-rdma, bytes are copied into one ring and out of another. A thread plays the adapters,
 * and carries them across. If its copy outlasts the wire's time, the bytes are late. */
#include "wire.h"

#include "rpc/system.h"
#include "support/fail.h"
#include "support/thread.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define RING_BYTES (2U << 20)
#define SEGMENT_BYTES (128U << 10)
#define BULK_BYTES (32U << 10) /* a smaller segment keeps to the first rail */
#define WINDOW 128U
#define POLLS_A_YIELD 512U
#define IDLE_NANOSECONDS 20000000U /* after which the thread naps between polls */
#define NAP_NANOSECONDS 20000

typedef struct segment {
    uint64_t end;
    uint64_t due;
} segment;

/* Bytes and segments count from the start of the stream. Each thread writes its own cache lines. */
typedef struct wire {
    rpc_stream stream; /* first */
    _Atomic uint64_t *busy_until;
    pthread_t thread;
    uint64_t sent_bytes;
    uint64_t read_bytes;
    uint8_t outgoing[RING_BYTES];
    atomic_bool closing;
    _Atomic uint64_t sent_segments;
    segment segments[WINDOW];
    uint8_t incoming[RING_BYTES];
    _Atomic uint64_t landed_bytes;
    _Atomic uint64_t landed_segments;
} wire;

static void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}

static bool await_segment(wire *self, uint64_t number) {
    uint64_t idle = spk_clock() + IDLE_NANOSECONDS;
    for (uint32_t polls = 1; self->sent_segments == number && !self->closing; polls++) {
        if (polls % POLLS_A_YIELD == 0 && spk_clock() > idle) {
            nap();
        } else if (polls % POLLS_A_YIELD == 0) {
            sched_yield();
        }
        spk_relax();
    }
    return !self->closing;
}

static void *carry(void *argument) {
    wire *self = argument;
    for (uint64_t number = 0, landed = 0; await_segment(self, number); number++) {
        segment next = self->segments[number % WINDOW];
        memcpy(self->incoming + landed % RING_BYTES, self->outgoing + landed % RING_BYTES,
               next.end - landed);
        while (spk_clock() < next.due) {
            spk_relax();
        }
        landed = next.end;
        atomic_store_explicit(&self->landed_bytes, landed, memory_order_release);
        atomic_store_explicit(&self->landed_segments, number + 1, memory_order_release);
    }
    return NULL;
}

static uint64_t book_cable(const wire *self, uint64_t bytes) {
    uint64_t takes = bytes / (bytes < BULK_BYTES ? MIRROR_RAIL_BYTES_A_NANOSECOND
                                                 : MIRROR_CABLE_BYTES_A_NANOSECOND);
    uint64_t now = spk_clock();
    uint64_t busy = *self->busy_until;
    uint64_t end = 0;
    do {
        end = (busy > now ? busy : now) + takes;
    } while (!atomic_compare_exchange_weak(self->busy_until, &busy, end));
    return end + MIRROR_LATENCY_NANOSECONDS;
}

/* No segment wraps around the ring's end. */
static size_t send_segment(wire *self, const uint8_t *data, size_t length) {
    uint64_t offset = self->sent_bytes % RING_BYTES;
    length = rpc_least(rpc_least(length, SEGMENT_BYTES), RING_BYTES - offset);
    length = rpc_least(length, RING_BYTES - (self->sent_bytes - self->read_bytes));
    uint64_t number = self->sent_segments;
    if (length == 0 || number - self->landed_segments == WINDOW) {
        return 0;
    }
    memcpy(self->outgoing + offset, data, length);
    self->sent_bytes += length;
    self->segments[number % WINDOW] = (segment){self->sent_bytes, book_cable(self, length)};
    atomic_store_explicit(&self->sent_segments, number + 1, memory_order_release);
    return length;
}

static size_t send_parts(rpc_stream *stream, const struct iovec *parts, size_t count) {
    size_t sent = 0;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t done = 0, more = 0; done < part->iov_len; done += more, sent += more) {
            more = send_segment((wire *)stream, (uint8_t *)part->iov_base + done,
                                part->iov_len - done);
            if (more == 0) {
                return sent;
            }
        }
    }
    return sent;
}

static size_t receive_bytes(rpc_stream *stream, void *data, size_t capacity) {
    wire *self = (wire *)stream;
    uint64_t offset = self->read_bytes % RING_BYTES;
    size_t got =
        rpc_least(rpc_least(self->landed_bytes - self->read_bytes, capacity), RING_BYTES - offset);
    memcpy(data, self->incoming + offset, got);
    self->read_bytes += got;
    return got;
}

static void await(rpc_stream *stream, bool to_receive, bool to_send, int milliseconds) {
    (void)stream, (void)to_receive, (void)to_send;
    if (milliseconds > 0) {
        nap();
    }
}

static void close_wire(rpc_stream *stream) {
    wire *self = (wire *)stream;
    self->closing = true;
    pthread_join(self->thread, NULL);
    free(self);
}

spk_status mirror_wire_open(_Atomic uint64_t *busy_until, rpc_stream **stream, spk_error *error) {
    wire *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "a mirrored link");
    }
    self->stream = (rpc_stream){send_parts, receive_bytes, await, close_wire, -1, NULL, NULL};
    self->busy_until = busy_until;
    if (spk_start_thread(&self->thread, carry, self, error) != SPK_OK) {
        free(self);
        return error->status;
    }
    *stream = &self->stream;
    return SPK_OK;
}
