/* Whoever holds a channel's lock pumps it: the owner while it sends or waits, else the keeper. */
#include "rpc/channel.h"

#include "rpc/socket.h"
#include "rpc/system.h"
#include "support/fail.h"
#include "support/thread.h"

#include <sched.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    INTAKE_BYTES = 32 << 10, /* so that one read takes a decode step's frame whole */
    SPARE_LIMIT = 32 << 20,
    TICK_MILLISECONDS = 50,
    BRIEF_NANOSECONDS = 2000000,
    TIGHT_NANOSECONDS = 20000, /* an equal rank answers within this, and a yield would be late */
    CROWDED_NANOSECONDS = 500000,
    PULSES_PER_TIMEOUT = 5,
    KEEPER_PATIENCE = 5, /* milliseconds without progress, after which it goes back to its ticks */
};

static const char silent[] = "has been silent";

typedef struct parcel {
    struct parcel *next;
    rpc_header header; /* of one that comes in */
    size_t capacity;
    size_t length;
    size_t done;
    alignas(16) uint8_t bytes[];
} parcel;

typedef struct parcel_queue {
    parcel *first;
    parcel *last;
    size_t bytes;
} parcel_queue;

struct rpc_channel {
    rpc_stream *stream;
    rpc_channel_setup setup;
    char peer[SPK_NAME_CAPACITY + SPK_ADDRESS_CAPACITY + 32];
    _Atomic(const char *) broken;
    atomic_bool wanted; /* the owner waits for the lock */
    atomic_bool closing;
    sem_t nudge;
    bool has_keeper;
    bool is_eager;
    pthread_t keeper;

    pthread_mutex_t lock; /* for the stream, and for all below */
    bool has_interrupted;
    uint64_t last_heard;
    uint64_t last_sent;
    uint64_t last_pumped;
    uint64_t crowded_until;
    parcel_queue outgoing;
    parcel_queue arrived;
    parcel *arriving;
    parcel *lent; /* to the owner */
    parcel *spare;
    size_t intake_start;
    size_t intake_end;
    uint8_t intake[INTAKE_BYTES];
};

static void enqueue(parcel_queue *queue, parcel *item) {
    item->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = item;
    queue->last = item;
    queue->bytes += sizeof *item + item->length;
}

static parcel *dequeue(parcel_queue *queue) {
    parcel *item = queue->first;
    if (item) {
        queue->first = item->next;
        queue->bytes -= sizeof *item + item->length;
    }
    return item;
}

/* A large block would be mapped and faulted in afresh for every frame, so one is kept. */
static parcel *make_parcel(rpc_channel *self, size_t length) {
    parcel *item = self->spare;
    if (item && item->capacity >= length && item->capacity / 4 <= length) {
        self->spare = NULL;
    } else if ((item = malloc(sizeof *item + length))) {
        item->capacity = length;
    } else {
        rpc_channel_break(self, "was dropped, as a message did not fit in memory");
        return NULL;
    }
    item->length = length;
    item->done = 0;
    return item;
}

static void retire(rpc_channel *self, parcel *item) {
    if (item && item->capacity <= SPARE_LIMIT && item->capacity > INTAKE_BYTES) {
        free(self->spare);
        self->spare = item;
    } else {
        free(item);
    }
}

void rpc_channel_break(rpc_channel *channel, const char *reason) {
    const char *whole = NULL;
    if (atomic_compare_exchange_strong(&channel->broken, &whole, reason)) {
        shutdown(channel->stream->socket, SHUT_RDWR); /* wakes the waiters at both ends */
    }
}

spk_status rpc_channel_check(rpc_channel *channel, spk_error *error) {
    const char *reason = atomic_load(&channel->broken);
    if (reason == silent) {
        return spk_fail(error, SPK_ERROR_DEVICE, "%s %s for %g s.", channel->peer, reason,
                        channel->setup.options.timeout_milliseconds / 1000.0);
    }
    return reason ? spk_fail(error, SPK_ERROR_DEVICE, "%s %s.", channel->peer, reason) : SPK_OK;
}

static bool push(rpc_channel *self) {
    bool moved = false;
    for (parcel *item = NULL; (item = self->outgoing.first);) {
        struct iovec rest = {item->bytes + item->done, item->length - item->done};
        size_t sent = self->stream->send(self->stream, &rest, 1);
        moved |= sent > 0;
        item->done += sent;
        if (item->done < item->length) {
            break;
        }
        retire(self, dequeue(&self->outgoing));
    }
    return moved;
}

static void post(rpc_channel *self, const rpc_frame *frame) {
    size_t length = frame->head_length + frame->tail_length;
    rpc_header header = {frame->type, frame->is_call, (uint32_t)length};
    struct iovec parts[] = {{&header, sizeof header},
                            {(void *)frame->head, frame->head_length},
                            {(void *)frame->tail, frame->tail_length}};
    push(self);
    size_t sent =
        self->outgoing.first ? 0 : self->stream->send(self->stream, parts, RPC_COUNT(parts));
    self->last_sent = spk_clock();
    parcel *rest =
        sent < sizeof header + length ? make_parcel(self, sizeof header + length - sent) : NULL;
    if (!rest) {
        return;
    }
    uint8_t *next = rest->bytes;
    for (size_t i = 0; i < RPC_COUNT(parts); i++) {
        size_t skipped = rpc_least(sent, parts[i].iov_len);
        sent -= skipped;
        if (skipped < parts[i].iov_len) {
            next =
                mempcpy(next, (uint8_t *)parts[i].iov_base + skipped, parts[i].iov_len - skipped);
        }
    }
    enqueue(&self->outgoing, rest);
}

static void deliver(rpc_channel *self) {
    parcel *item = self->arriving;
    self->arriving = NULL;
    uint64_t group = 0;
    if (item->header.type == RPC_CANCEL && item->length == sizeof group && self->setup.interrupt) {
        memcpy(&group, item->bytes, sizeof group);
        self->setup.interrupt(self->setup.context, group);
    } else if (item->header.type != RPC_PULSE) {
        enqueue(&self->arrived, item);
        return;
    }
    free(item);
}

/* Moves what the intake holds into frames, as far as it goes. */
static void unpack(rpc_channel *self) {
    for (;;) {
        rpc_header header;
        if (!self->arriving) {
            if (self->intake_end - self->intake_start < sizeof header) {
                return;
            }
            memcpy(&header, self->intake + self->intake_start, sizeof header);
            if (header.length > RPC_FRAME_LIMIT) {
                rpc_channel_break(self, "sent a message of more than 1 GiB");
                return;
            }
            if (!(self->arriving = make_parcel(self, header.length))) {
                return;
            }
            self->arriving->header = header;
            self->intake_start += sizeof header;
        }
        parcel *item = self->arriving;
        size_t taken = rpc_least(item->length - item->done, self->intake_end - self->intake_start);
        memcpy(item->bytes + item->done, self->intake + self->intake_start, taken);
        item->done += taken;
        self->intake_start += taken;
        if (item->done < item->length) {
            return;
        }
        deliver(self);
    }
}

static bool pull(rpc_channel *self) {
    parcel *item = self->arriving;
    size_t got = 0;
    if (item && item->length - item->done >= INTAKE_BYTES) {
        got = self->stream->receive(self->stream, item->bytes + item->done,
                                    item->length - item->done);
        item->done += got;
    } else {
        self->intake_end -= self->intake_start;
        memmove(self->intake, self->intake + self->intake_start, self->intake_end);
        self->intake_start = 0;
        got = self->stream->receive(self->stream, self->intake + self->intake_end,
                                    INTAKE_BYTES - self->intake_end);
        self->intake_end += got;
    }
    unpack(self);
    return got > 0;
}

static bool has_room(const rpc_channel *self) {
    return self->arrived.bytes < self->setup.read_ahead;
}

/* Moves what it can without waiting, and says whether there was anything. */
static bool pump(rpc_channel *self) {
    bool moved = false;
    if (!atomic_load(&self->broken)) {
        uint64_t timeout = self->setup.options.timeout_milliseconds * RPC_MILLISECOND;
        uint64_t now = spk_clock();
        bool listens = has_room(self);
        bool heard = listens && pull(self);
        moved = push(self) || heard;
        /* A long gap means that this process was stopped, which is not the peer's fault. */
        if (heard || !listens || now - self->last_pumped > timeout / 2) {
            self->last_heard = now;
        }
        self->last_pumped = now;
        if (!self->outgoing.first && now > self->last_sent + timeout / PULSES_PER_TIMEOUT) {
            post(self, &(rpc_frame){.type = RPC_PULSE});
        }
        if (self->stream->fault && !heard) {
            rpc_channel_break(self, self->stream->fault);
        } else if (now - self->last_heard > timeout) {
            rpc_channel_break(self, silent);
        }
    }
    if (atomic_load(&self->broken) && self->setup.interrupt && !self->has_interrupted) {
        self->has_interrupted = true;
        self->setup.interrupt(self->setup.context, 0);
    }
    return moved;
}

static int tick(const rpc_channel *self) {
    return (int)rpc_least(TICK_MILLISECONDS, self->setup.options.timeout_milliseconds / 10);
}

static void sleep_on_stream(rpc_channel *self, int milliseconds) {
    self->stream->wait(self->stream, has_room(self), self->outgoing.first != NULL, milliseconds);
}

/* Gives whether a frame is still under way. */
static bool tend(rpc_channel *self) {
    sleep_on_stream(self, 0);
    for (int idle = 0; idle < KEEPER_PATIENCE && !atomic_load(&self->wanted);) {
        if (pump(self)) {
            idle = 0;
        } else if (atomic_load(&self->broken) || (!self->outgoing.first && !self->arriving)) {
            return false;
        } else {
            sleep_on_stream(self, 1);
            idle++;
        }
    }
    return self->outgoing.first != NULL;
}

static void *keep(void *argument) {
    rpc_channel *self = argument;
    bool is_busy = false;
    while (!atomic_load(&self->closing)) {
        uint64_t due = spk_clock() + (uint64_t)(is_busy ? 1 : tick(self)) * RPC_MILLISECOND;
        struct timespec until = {(time_t)(due / 1000000000), (long)(due % 1000000000)};
        sem_clockwait(&self->nudge, CLOCK_MONOTONIC, &until);
        is_busy = false;
        if (pthread_mutex_trylock(&self->lock) == 0) {
            is_busy = tend(self);
            pthread_mutex_unlock(&self->lock);
        }
    }
    return NULL;
}

static void acquire(rpc_channel *self) {
    atomic_store(&self->wanted, true);
    pthread_mutex_lock(&self->lock);
    atomic_store(&self->wanted, false);
}

static void release(rpc_channel *self) {
    bool has_more = self->outgoing.first != NULL;
    pthread_mutex_unlock(&self->lock);
    if (has_more) {
        sem_post(&self->nudge);
    }
}

/* The peer may need this very core. But where others want it too, a spinner waits out their whole
 * turns, while a sleeper is woken at once: so after a slow yield, it sleeps for a while. */
static void give_way(rpc_channel *self, uint64_t now) {
    sched_yield();
    uint64_t away = spk_clock() - now;
    if (away > CROWDED_NANOSECONDS) {
        self->crowded_until = now + rpc_least(50 * away, 500 * RPC_MILLISECOND);
    }
}

/* Pumps until a frame has come, or with `backlog` given, until no more than that is queued. */
static bool pump_until(rpc_channel *self, const size_t *backlog, uint64_t deadline) {
    uint64_t spin = self->setup.options.spin_microseconds * UINT64_C(1000);
    spin = self->is_eager ? spin : rpc_least(spin, BRIEF_NANOSECONDS);
    uint64_t spin_end = 0;
    for (bool is_last = false;;) {
        if (backlog ? self->outgoing.bytes <= *backlog : self->arrived.first != NULL) {
            return true;
        }
        if (is_last) {
            return false;
        }
        bool moved = pump(self);
        uint64_t now = spk_clock();
        spin_end = spin_end ? spin_end : now + spin;
        is_last = atomic_load(&self->broken) || (!moved && now >= deadline);
        if (moved || is_last) {
            continue;
        }
        if (now < spin_end && now + spin < spin_end + TIGHT_NANOSECONDS && self->is_eager) {
            spk_relax();
        } else if (now < spin_end && now >= self->crowded_until) {
            give_way(self, now);
        } else {
            sleep_on_stream(self, rpc_milliseconds_left(deadline, tick(self)));
        }
    }
}

void rpc_channel_set_eager(rpc_channel *channel, bool is_eager) {
    channel->is_eager = is_eager;
}

spk_status rpc_channel_send(rpc_channel *channel, const rpc_frame *frame, spk_error *error) {
    if (frame->head_length + frame->tail_length > RPC_FRAME_LIMIT) {
        return rpc_writer_check(&(rpc_writer){.failed = true}, error);
    }
    SPK_TRY(rpc_channel_check(channel, error));
    acquire(channel);
    post(channel, frame);
    release(channel);
    return rpc_channel_check(channel, error);
}

spk_status rpc_channel_drain(rpc_channel *channel, size_t backlog, spk_error *error) {
    acquire(channel);
    pump_until(channel, &backlog, RPC_FOREVER);
    release(channel);
    return rpc_channel_check(channel, error);
}

spk_status rpc_channel_receive(rpc_channel *channel, uint64_t deadline, rpc_message *message,
                               spk_error *error) {
    acquire(channel);
    retire(channel, channel->lent);
    pump_until(channel, NULL, deadline);
    parcel *item = channel->lent = dequeue(&channel->arrived);
    release(channel);
    if (!item) {
        SPK_TRY(rpc_channel_check(channel, error));
        return spk_fail(error, SPK_ERROR_TIMEOUT, "%s has not answered yet.", channel->peer);
    }
    *message = (rpc_message){item->header.type, item->header.is_call != 0,
                             (rpc_reader){item->bytes, item->length, false}};
    return SPK_OK;
}

static void close_stream(rpc_stream *stream) {
    int descriptor = stream->socket;
    shutdown(descriptor, SHUT_RDWR);
    stream->close(stream);
    close(descriptor);
}

spk_status rpc_channel_open(rpc_stream *stream, const rpc_channel_setup *setup,
                            rpc_channel **channel, spk_error *error) {
    rpc_channel *self = calloc(1, sizeof *self);
    if (!self) {
        close_stream(stream);
        return spk_fail_memory(error, "a connection");
    }
    self->stream = stream;
    self->setup = *setup;
    snprintf(self->peer, sizeof self->peer, "%s", setup->peer);
    self->last_heard = self->last_sent = self->last_pumped = spk_clock();
    pthread_mutex_init(&self->lock, NULL);
    sem_init(&self->nudge, 0, 0);
    if (spk_start_thread(&self->keeper, keep, self, error) != SPK_OK) {
        rpc_channel_close(self);
        return SPK_ERROR_LIMIT;
    }
    self->has_keeper = true;
    *channel = self;
    return SPK_OK;
}

void rpc_channel_close(rpc_channel *channel) {
    if (!channel) {
        return;
    }
    if (channel->has_keeper) {
        atomic_store(&channel->closing, true);
        atomic_store(&channel->wanted, true);
        sem_post(&channel->nudge);
        pthread_join(channel->keeper, NULL);
    }
    close_stream(channel->stream);
    while (channel->outgoing.first) {
        free(dequeue(&channel->outgoing));
    }
    while (channel->arrived.first) {
        free(dequeue(&channel->arrived));
    }
    free(channel->arriving);
    free(channel->lent);
    free(channel->spare);
    sem_destroy(&channel->nudge);
    pthread_mutex_destroy(&channel->lock);
    free(channel);
}
