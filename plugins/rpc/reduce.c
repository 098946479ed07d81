/* All-reduce by direct exchange. A reduction is cut into segments, which the lanes take in turn.
 * A small segment goes to every rank whole, in one hop. A large one among three or more takes two
 * hops and less traffic: each rank adds up one slice, and hands it round. Both add in order of
 * rank, so they give the same bits. */
#include "rpc/reduce.h"

#include "rpc/system.h"
#include "support/fail.h"
#include "support/half.h"

#define TWO_HOP_FLOATS 32768U
#define LEAST_SEGMENT 512U
#define LINE_FLOATS 32U /* no two lanes write one cache line */

typedef struct span {
    size_t first;
    size_t count;
} span;

/* Floats, or BF16 values. */
typedef struct terms {
    const void *data;
    size_t width;
} terms;

typedef struct reduction {
    rpc_mesh *mesh;
    terms own;
    span range;
    size_t segment;
    atomic_bool has_failed;
    spk_error *error; /* of the first lane that fails; the others only witness that */
} reduction;

/* One lane's view of it. */
typedef struct trader {
    const rpc_mesh *mesh;
    const _Atomic(rpc_channel *) *links;
    terms own;
} trader;

static terms skip(terms all, size_t count) {
    return (terms){(const uint8_t *)all.data + count * all.width, all.width};
}

static float term_at(terms all, size_t index) {
    return all.width == sizeof(float) ? ((const float *)all.data)[index]
                                      : spk_bfloat_to_float(((const uint16_t *)all.data)[index]);
}

static bool is_sliced(const trader *self, span segment) {
    return self->mesh->request.rank_count > 2 && segment.count >= TWO_HOP_FLOATS;
}

/* What that rank adds up. */
static span share_of(const trader *self, uint32_t rank, span segment) {
    if (!is_sliced(self, segment)) {
        return segment;
    }
    size_t first = segment.count * rank / self->mesh->request.rank_count;
    size_t end = segment.count * (rank + 1) / self->mesh->request.rank_count;
    return (span){segment.first + first, end - first};
}

/* A frame is whole words, so an odd count of BF16 values takes the next one along. */
static size_t frame_bytes(size_t count, size_t width) {
    return (count * width + 3) / 4 * 4;
}

static spk_status send_terms(const trader *self, uint32_t rank, terms all, span part,
                             spk_error *error) {
    rpc_frame frame = {all.width == sizeof(float) ? RPC_FLOATS : RPC_BFLOATS,
                       .head = skip(all, part.first).data,
                       .head_length = frame_bytes(part.count, all.width)};
    return rpc_channel_send(self->links[rank], &frame, error);
}

static spk_status receive_terms(const trader *self, uint32_t rank, size_t count, terms *received,
                                spk_error *error) {
    rpc_message message;
    SPK_TRY(rpc_channel_receive(self->links[rank], RPC_FOREVER, &message, error));
    size_t width = message.type == RPC_BFLOATS ? sizeof(uint16_t) : sizeof(float);
    if ((message.type != RPC_FLOATS && message.type != RPC_BFLOATS) ||
        message.body.left != frame_bytes(count, width)) {
        return spk_fail(error, SPK_ERROR_FORMAT, "device %s disagrees on a reduction's size.",
                        self->mesh->request.contacts[rank].name);
    }
    *received = (terms){message.body.next, width};
    return SPK_OK;
}

static spk_status add_up(const trader *self, span part, spk_error *error) {
    const spk_exchange *exchange = &self->mesh->exchange;
    float *sum = exchange->sum + part.first;
    terms so_far = {0};
    for (uint32_t rank = 0; rank < exchange->rank_count; rank++) {
        terms next = skip(self->own, part.first);
        if (rank != exchange->rank) {
            SPK_TRY(receive_terms(self, rank, part.count, &next, error));
        }
        for (size_t i = 0; rank > 0 && i < part.count; i++) {
            sum[i] = term_at(so_far, i) + term_at(next, i);
        }
        so_far = rank > 0 ? (terms){sum, sizeof *sum} : next;
    }
    return SPK_OK;
}

/* Each rank begins with another, so that they do not all write to the same one at once. */
static uint32_t peer_at(const trader *self, uint32_t step) {
    return (self->mesh->exchange.rank + step) % self->mesh->request.rank_count;
}

static spk_status hand_round(const trader *self, span segment, spk_error *error) {
    const spk_exchange *exchange = &self->mesh->exchange;
    span own = share_of(self, exchange->rank, segment);
    for (uint32_t step = 1; step < exchange->rank_count; step++) {
        SPK_TRY(send_terms(self, peer_at(self, step), (terms){exchange->sum, sizeof(float)}, own,
                           error));
    }
    for (uint32_t step = exchange->rank_count; --step > 0;) {
        span theirs = share_of(self, peer_at(self, step), segment);
        terms sums;
        SPK_TRY(receive_terms(self, peer_at(self, step), theirs.count, &sums, error));
        for (size_t i = 0; i < theirs.count; i++) {
            exchange->sum[theirs.first + i] = term_at(sums, i);
        }
    }
    return SPK_OK;
}

static spk_status send_segment(const trader *self, span segment, spk_error *error) {
    for (uint32_t step = 1; step < self->mesh->request.rank_count; step++) {
        uint32_t peer = peer_at(self, step);
        SPK_TRY(send_terms(self, peer, self->own, share_of(self, peer, segment), error));
    }
    return SPK_OK;
}

static spk_status sum_segment(const trader *self, span segment, spk_error *error) {
    SPK_TRY(add_up(self, share_of(self, self->mesh->exchange.rank, segment), error));
    return is_sliced(self, segment) ? hand_round(self, segment, error) : SPK_OK;
}

/* A segment travels while the next is encrypted. Not so with two hops, whose frames would then be
 * in an order that depends on how each rank divides the reduction into ranges. */
static spk_status trade(const reduction *whole, uint32_t lane, spk_error *error) {
    const rpc_mesh *mesh = whole->mesh;
    trader self = {mesh, mesh->links[lane], whole->own};
    size_t end = whole->range.first + whole->range.count;
    size_t stride = mesh->lane_count * whole->segment;
    size_t first = whole->range.first / stride * stride + lane * whole->segment;
    span sent = {0};
    for (first += first < whole->range.first ? stride : 0; first < end; first += stride) {
        if (is_sliced(&self, sent)) {
            SPK_TRY(sum_segment(&self, sent, error));
            sent.count = 0;
        }
        span next = {first, rpc_least(whole->segment, end - first)};
        SPK_TRY(send_segment(&self, next, error));
        SPK_TRY(sent.count > 0 ? sum_segment(&self, sent, error) : SPK_OK);
        sent = next;
    }
    SPK_TRY(sent.count > 0 ? sum_segment(&self, sent, error) : SPK_OK);
    /* A keeper would have to take a core from the kernels for what is left. */
    for (uint32_t step = 1; step < mesh->request.rank_count; step++) {
        SPK_TRY(rpc_channel_drain(self.links[peer_at(&self, step)], 0, error));
    }
    return SPK_OK;
}

static void run_lane(void *context, uint32_t lane) {
    reduction *whole = context;
    spk_error failure;
    if (trade(whole, lane, &failure) != SPK_OK && !atomic_exchange(&whole->has_failed, true)) {
        *whole->error = failure;
        whole->mesh->exchange.cancel(whole->mesh);
    }
}

/* It is the same for every rank, whatever their ranges. A token's sum is spread over the lanes too,
 * as its encryption is much of its latency. */
static size_t choose_segment(const rpc_mesh *mesh, span range) {
    if (mesh->request.lanes == 0) {
        return range.count;
    }
    if (range.first > 0 || range.count >= SPK_EXCHANGE_SEGMENT) {
        return SPK_EXCHANGE_SEGMENT;
    }
    size_t lines = (range.count - 1) / LINE_FLOATS / mesh->lane_count + 1;
    return lines * LINE_FLOATS < LEAST_SEGMENT ? LEAST_SEGMENT : lines * LINE_FLOATS;
}

spk_status rpc_reduce(rpc_mesh *mesh, size_t first, size_t count, bool bf16, spk_error *error) {
    if (count == 0) {
        return SPK_OK;
    }
    span range = {first, count};
    reduction whole = {.mesh = mesh,
                       .own = {mesh->exchange.part, bf16 ? sizeof(uint16_t) : sizeof(float)},
                       .range = range,
                       .segment = choose_segment(mesh, range),
                       .error = error};
    size_t segments = (first + count - 1) / whole.segment + 1;
    rpc_lanes_run(mesh->lanes, (uint32_t)rpc_least(segments, mesh->lane_count), run_lane, &whole);
    return whole.has_failed ? error->status : SPK_OK;
}
