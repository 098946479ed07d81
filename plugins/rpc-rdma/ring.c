/* A write's word says what it is. A segment's holds its number and length; a credit's, how many
 * segments the reader is done with. A peer's word is checked like any other message. */
#include "rpc-rdma/ring.h"

#include "rpc/socket.h"
#include "rpc/system.h"
#include "support/fail.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CREDIT 0x80000000U
#define PROBE 0x40000000U
#define LENGTH_BITS 20
#define SEGMENT_BYTES (128U << 10)
#define BULK_BYTES (32U << 10) /* a smaller segment keeps to the first rail */
#define PROBE_BYTES (16U << 10)
#define BOTH_RINGS ((size_t)2 * RDMA_RING_BYTES)

static bool take_credit(rdma_link *self, uint32_t segments) {
    if (segments > self->sent_segments - self->freed_segments) {
        return false;
    }
    for (; segments > 0; segments--) {
        self->freed_bytes += self->sent_lengths[self->freed_segments++ % RDMA_WINDOW];
    }
    return true;
}

static bool take_word(rdma_link *self, uint32_t rail, uint32_t word) {
    if (word & CREDIT) {
        return take_credit(self, word & ~CREDIT);
    }
    if (word == PROBE) {
        self->probed |= 1U << rail;
        return true;
    }
    uint32_t place = word >> LENGTH_BITS;
    uint32_t length = word & ((1U << LENGTH_BITS) - 1);
    if (place >= RDMA_WINDOW || self->landed_lengths[place] || length == 0 ||
        length > SEGMENT_BYTES) {
        return false;
    }
    self->landed_lengths[place] = length;
    return true;
}

static void write_to(rdma_link *self, rdma_rail *rail, uint32_t offset, uint32_t length,
                     uint32_t word) {
    if (!rdma_rail_write(rail, offset, length, word) && !self->stream.fault) {
        self->stream.fault = "was lost, as the RDMA device took no write";
    }
}

static void progress(rdma_link *self) {
    for (uint32_t rail = 0; rail < self->rail_count; rail++) {
        uint32_t words[RDMA_QUEUE_DEPTH];
        size_t count = rdma_rail_poll(&self->rails[rail], words, &self->stream.fault);
        for (size_t i = 0; i < count; i++) {
            if (!take_word(self, rail, words[i])) {
                self->stream.fault = "broke the rules of the RDMA ring";
            }
        }
    }
    bool is_due = self->owed_bytes >= RDMA_RING_BYTES / 4 || self->owed_segments >= RDMA_WINDOW / 4;
    if (is_due && self->rails[0].writes < RDMA_QUEUE_DEPTH) {
        write_to(self, &self->rails[0], 0, 0, CREDIT | self->owed_segments);
        self->owed_bytes = self->owed_segments = 0;
    }
}

/* The longest segment that may be written now. None wraps around the ring's end. */
static uint32_t room(const rdma_link *self) {
    bool is_blocked =
        self->stream.fault || self->sent_segments - self->freed_segments == RDMA_WINDOW;
    for (uint32_t rail = 0; rail < self->rail_count; rail++) {
        is_blocked |= self->rails[rail].writes == RDMA_QUEUE_DEPTH;
    }
    uint64_t unused = RDMA_RING_BYTES - (self->sent_bytes - self->freed_bytes);
    uint64_t to_end = RDMA_RING_BYTES - self->sent_bytes % RDMA_RING_BYTES;
    return is_blocked ? 0 : (uint32_t)rpc_least(rpc_least(unused, to_end), SEGMENT_BYTES);
}

/* Copies up to `most` of the parts' bytes that follow the first `skipped`. */
static uint32_t gather(const struct iovec *parts, size_t count, size_t skipped, uint8_t *target,
                       uint32_t most) {
    uint32_t length = 0;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        size_t start = rpc_least(skipped, part->iov_len);
        size_t taken = rpc_least(part->iov_len - start, most - length);
        if (taken > 0) {
            memcpy(target + length, (const uint8_t *)part->iov_base + start, taken);
        }
        skipped -= start;
        length += (uint32_t)taken;
    }
    return length;
}

static size_t send_parts(rpc_stream *stream, const struct iovec *parts, size_t count) {
    rdma_link *self = (rdma_link *)stream;
    if (room(self) == 0) {
        progress(self);
    }
    for (size_t sent = 0;;) {
        uint32_t offset = (uint32_t)(self->sent_bytes % RDMA_RING_BYTES);
        uint32_t length = gather(parts, count, sent, self->rings + offset, room(self));
        if (length == 0) {
            return sent;
        }
        uint32_t place = (uint32_t)(self->sent_segments++ % RDMA_WINDOW);
        uint32_t rail = length < BULK_BYTES ? 0 : self->next_rail++ % self->rail_count;
        self->sent_lengths[place] = length;
        self->sent_bytes += length;
        write_to(self, &self->rails[rail], offset, length, place << LENGTH_BITS | length);
        sent += length;
    }
}

static uint32_t *next_length(rdma_link *self) {
    return &self->landed_lengths[self->read_segments % RDMA_WINDOW];
}

static size_t receive_bytes(rpc_stream *stream, void *data, size_t capacity) {
    rdma_link *self = (rdma_link *)stream;
    progress(self);
    size_t got = 0;
    while (got<capacity && * next_length(self)> 0) {
        uint64_t offset = self->read_bytes % RDMA_RING_BYTES;
        size_t taken = rpc_least(rpc_least(*next_length(self) - self->read_within, capacity - got),
                                 RDMA_RING_BYTES - offset);
        memcpy((uint8_t *)data + got, self->rings + RDMA_RING_BYTES + offset, taken);
        got += taken;
        self->read_bytes += taken;
        self->read_within += (uint32_t)taken;
        if (self->read_within == *next_length(self)) {
            self->owed_bytes += self->read_within;
            self->owed_segments++;
            *next_length(self) = self->read_within = 0;
            self->read_segments++;
        }
    }
    if (got > 0) {
        progress(self);
    }
    return got;
}

static void arm(rdma_link *self) {
    for (uint32_t rail = 0; rail < self->rail_count; rail++) {
        ibv_req_notify_cq(self->rails[rail].completions, 0);
    }
    progress(self); /* what came before the arming raises no event */
}

/* Nothing more is sent on the socket, so it stirs only when it ends. */
static void sleep_armed(rdma_link *self, int milliseconds) {
    struct pollfd watched[RPC_MOST_RAILS + 1] = {{self->stream.socket, POLLIN, 0}};
    for (uint32_t rail = 0; rail < self->rail_count; rail++) {
        watched[rail + 1] = (struct pollfd){self->rails[rail].events->fd, POLLIN, 0};
    }
    poll(watched, self->rail_count + 1, self->stream.fault ? 0 : milliseconds);
    for (uint32_t rail = 0; rail < self->rail_count; rail++) {
        struct ibv_cq *queue = NULL;
        void *context = NULL;
        if (watched[rail + 1].revents &&
            ibv_get_cq_event(self->rails[rail].events, &queue, &context) == 0) {
            ibv_ack_cq_events(queue, 1);
        }
    }
    if (watched[0].revents) {
        progress(self);
        self->stream.fault = RPC_CLOSED;
    }
}

static void await(rpc_stream *stream, bool to_receive, bool to_send, int milliseconds) {
    rdma_link *self = (rdma_link *)stream;
    arm(self);
    bool is_ready = (to_receive && *next_length(self) > 0) || (to_send && room(self) > 0);
    sleep_armed(self, is_ready ? 0 : milliseconds);
}

static void close_link(rpc_stream *stream) {
    rdma_link *self = (rdma_link *)stream;
    for (size_t rail = 0; rail < RPC_MOST_RAILS; rail++) {
        rdma_rail_close(&self->rails[rail]);
    }
    munmap(self->rings, BOTH_RINGS);
    free(self);
}

spk_status rdma_link_create(int socket, rdma_link **link, spk_error *error) {
    rdma_link *self = calloc(1, sizeof *self);
    void *rings =
        self ? mmap(NULL, BOTH_RINGS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
             : MAP_FAILED;
    if (rings == MAP_FAILED) {
        free(self);
        return spk_fail_memory(error, "an RDMA link");
    }
    /* After a fork, a page that is copied on writing would no longer be the one that is pinned. */
    madvise(rings, BOTH_RINGS, MADV_DONTFORK);
    self->rings = rings;
    self->stream = (rpc_stream){send_parts, receive_bytes, await, close_link, socket, NULL, NULL};
    *link = self;
    return SPK_OK;
}

/* The first rail on which the peer's probe has not landed, or our own is not acknowledged. */
static const rdma_rail *find_unproved(const rdma_link *self) {
    for (uint32_t rail = 0; rail < self->rail_count; rail++) {
        if (!(self->probed >> rail & 1) || self->rails[rail].writes > 0) {
            return &self->rails[rail];
        }
    }
    return NULL;
}

spk_status rdma_link_prove(rdma_link *link, bool goes_first, uint64_t deadline, spk_error *error) {
    for (uint32_t sent = 0;;) {
        arm(link);
        /* The second end learns from a probe that the first is ready to receive. */
        for (uint32_t rail = 0; rail < link->rail_count; rail++) {
            if (!(sent >> rail & 1) && (goes_first || link->probed >> rail & 1)) {
                write_to(link, &link->rails[rail], 0, PROBE_BYTES, PROBE);
                sent |= 1U << rail;
            }
        }
        const rdma_rail *unproved = find_unproved(link);
        if (!unproved) {
            return SPK_OK;
        }
        if (link->stream.fault || spk_clock() >= deadline) {
            return spk_fail(error, SPK_ERROR_IO,
                            "a test write between RDMA ports %s and %s did not come back. Check "
                            "the cable, that the MTUs agree and that UDP port 4791 is open%s.",
                            rdma_label_address(&unproved->own).text,
                            rdma_label_address(&unproved->other).text,
                            unproved == link->rails ? "" : ", or set rails = 1");
        }
        sleep_armed(link, rpc_milliseconds_left(deadline, 100));
    }
}
