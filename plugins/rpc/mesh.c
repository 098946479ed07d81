/* All-reduce by direct exchange. A small one sends every rank the whole part, in one hop. A large
 * one among three or more takes two hops and less traffic: each rank adds up one slice, and hands
 * it round. Both add in order of rank, so they give the same bits. */
#include "rpc/mesh.h"

#include "rpc/socket.h"
#include "rpc/system.h"
#include "support/fail.h"
#include "support/half.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define TWO_HOP_FLOATS 32768U
#define MOST_FLOATS (RPC_FRAME_LIMIT / sizeof(float))

typedef struct span {
    size_t first;
    size_t count;
} span;

/* Floats, or BF16 values. */
typedef struct terms {
    const void *data;
    size_t width;
} terms;

static terms skip(terms all, size_t count) {
    return (terms){(const uint8_t *)all.data + count * all.width, all.width};
}

static float term_at(terms all, size_t index) {
    return all.width == sizeof(float) ? ((const float *)all.data)[index]
                                      : spk_bfloat_to_float(((const uint16_t *)all.data)[index]);
}

static void cancel(void *context) {
    rpc_mesh *self = context;
    atomic_store(&self->cancelled, true);
    for (uint32_t rank = 0; rank < self->request.rank_count; rank++) {
        rpc_channel *link = atomic_load(&self->links[rank]);
        if (link) {
            rpc_channel_break(link, "was told that the step is cancelled");
        }
    }
}

static spk_status give_up(rpc_mesh *self, spk_error *error) {
    cancel(self);
    spk_error_append(error, " Check that it runs and can be reached, then load again.");
    return error->status = SPK_ERROR_CANCELLED;
}

static spk_status check(void *context, spk_error *error) {
    rpc_mesh *self = context;
    if (atomic_load(&self->cancelled)) {
        return spk_fail(error, SPK_ERROR_CANCELLED, "another rank has failed.");
    }
    for (uint32_t rank = 0; rank < self->request.rank_count; rank++) {
        rpc_channel *link = atomic_load(&self->links[rank]);
        if (!link && rank != self->exchange.rank) {
            spk_error_set(error, SPK_ERROR_IO, "device %s has not joined the group.",
                          self->request.contacts[rank].name);
            return give_up(self, error);
        }
        if (link && rpc_channel_check(link, error) != SPK_OK) {
            return give_up(self, error);
        }
    }
    return SPK_OK;
}

static span slice_of(const rpc_mesh *self, uint32_t rank, size_t count) {
    size_t first = count * rank / self->request.rank_count;
    return (span){first, count * (rank + 1) / self->request.rank_count - first};
}

/* A frame is whole words, so an odd count of BF16 values takes the next one along. */
static size_t frame_bytes(size_t count, size_t width) {
    return (count * width + 3) / 4 * 4;
}

static spk_status send_terms(rpc_mesh *self, uint32_t rank, terms all, span part,
                             spk_error *error) {
    rpc_frame frame = {all.width == sizeof(float) ? RPC_FLOATS : RPC_BFLOATS,
                       .head = skip(all, part.first).data,
                       .head_length = frame_bytes(part.count, all.width)};
    return rpc_channel_send(self->links[rank], &frame, error);
}

static spk_status receive_terms(rpc_mesh *self, uint32_t rank, size_t count, terms *received,
                                spk_error *error) {
    rpc_message message;
    SPK_TRY(rpc_channel_receive(self->links[rank], RPC_FOREVER, &message, error));
    size_t width = message.type == RPC_BFLOATS ? sizeof(uint16_t) : sizeof(float);
    if ((message.type != RPC_FLOATS && message.type != RPC_BFLOATS) ||
        message.body.left != frame_bytes(count, width)) {
        return spk_fail(error, SPK_ERROR_FORMAT, "device %s disagrees on a reduction's size.",
                        self->request.contacts[rank].name);
    }
    *received = (terms){message.body.next, width};
    return SPK_OK;
}

static spk_status add_up(rpc_mesh *self, terms own, span part, spk_error *error) {
    float *sum = self->exchange.sum + part.first;
    terms so_far = {0};
    for (uint32_t rank = 0; rank < self->request.rank_count; rank++) {
        terms next = skip(own, part.first);
        if (rank != self->exchange.rank) {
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
static uint32_t peer_at(const rpc_mesh *self, uint32_t step) {
    return (self->exchange.rank + step) % self->request.rank_count;
}

static spk_status hand_round(rpc_mesh *self, size_t count, spk_error *error) {
    span own = slice_of(self, self->exchange.rank, count);
    for (uint32_t step = 1; step < self->request.rank_count; step++) {
        SPK_TRY(send_terms(self, peer_at(self, step), (terms){self->exchange.sum, sizeof(float)},
                           own, error));
    }
    for (uint32_t step = self->request.rank_count; --step > 0;) {
        span theirs = slice_of(self, peer_at(self, step), count);
        terms sums;
        SPK_TRY(receive_terms(self, peer_at(self, step), theirs.count, &sums, error));
        for (size_t i = 0; i < theirs.count; i++) {
            self->exchange.sum[theirs.first + i] = term_at(sums, i);
        }
    }
    return SPK_OK;
}

static spk_status trade(rpc_mesh *self, terms own, size_t count, spk_error *error) {
    bool sliced = self->request.rank_count > 2 && count >= TWO_HOP_FLOATS;
    span whole = {0, count};
    for (uint32_t step = 1; step < self->request.rank_count; step++) {
        uint32_t peer = peer_at(self, step);
        SPK_TRY(send_terms(self, peer, own, sliced ? slice_of(self, peer, count) : whole, error));
    }
    SPK_TRY(add_up(self, own, sliced ? slice_of(self, self->exchange.rank, count) : whole, error));
    if (sliced) {
        SPK_TRY(hand_round(self, count, error));
    }
    /* A keeper would have to take a core from the kernels for what is left. */
    for (uint32_t step = 1; step < self->request.rank_count; step++) {
        SPK_TRY(rpc_channel_drain(self->links[peer_at(self, step)], 0, error));
    }
    return SPK_OK;
}

static spk_status reduce_terms(rpc_mesh *self, size_t width, uint64_t count, spk_error *error) {
    SPK_TRY(check(self, error));
    if (count > self->exchange.capacity) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "a reduction exceeds the group's capacity.");
    }
    terms own = {self->exchange.part, width};
    return trade(self, own, count, error) == SPK_OK ? SPK_OK : give_up(self, error);
}

static spk_status reduce(void *context, uint64_t count, spk_error *error) {
    return reduce_terms(context, sizeof(float), count, error);
}

static spk_status reduce_bf16(void *context, uint64_t count, spk_error *error) {
    return reduce_terms(context, sizeof(uint16_t), count, error);
}

spk_status rpc_mesh_create(const spk_group_request *request, uint32_t rank,
                           const rpc_link_options *options, rpc_mesh **mesh, spk_error *error) {
    if (request->rank_count < 2 || request->rank_count > SPK_MAX_RANKS ||
        rank >= request->rank_count || request->capacity < 1024 ||
        request->capacity > MOST_FLOATS) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "a group has 2 to %d ranks, and reduces 1024 to %zu floats.", SPK_MAX_RANKS,
                        MOST_FLOATS);
    }
    rpc_mesh *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the ranks' exchange");
    }
    self->request = *request;
    self->options = *options;
    rpc_group_id(request->secret, self->id);
    self->exchange = (spk_exchange){.size = sizeof self->exchange,
                                    .rank = rank,
                                    .rank_count = request->rank_count,
                                    .use_engine = request->use_engine != 0,
                                    .capacity = request->capacity,
                                    .context = self,
                                    .reduce = reduce,
                                    .check = check,
                                    .cancel = cancel,
                                    .reduce_bf16 = reduce_bf16};
    float **buffers[] = {&self->exchange.part, &self->exchange.sum};
    for (size_t i = 0; i < RPC_COUNT(buffers); i++) {
        void *pages = mmap(NULL, request->capacity * sizeof(float), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED) {
            rpc_mesh_destroy(self);
            return spk_fail_memory(error, "the ranks' exchange");
        }
        *buffers[i] = pages;
    }
    *mesh = self;
    return SPK_OK;
}

void rpc_mesh_destroy(rpc_mesh *mesh) {
    for (uint32_t rank = 0; rank < SPK_MAX_RANKS; rank++) {
        rpc_channel_close(mesh->links[rank]);
    }
    if (mesh->exchange.part) {
        munmap(mesh->exchange.part, mesh->exchange.capacity * sizeof(float));
    }
    if (mesh->exchange.sum) {
        munmap(mesh->exchange.sum, mesh->exchange.capacity * sizeof(float));
    }
    free(mesh);
}

static spk_status add_link(rpc_mesh *self, uint32_t rank, rpc_stream *stream, spk_error *error) {
    bool is_peer = rank < self->request.rank_count && rank != self->exchange.rank;
    const spk_contact *contact = &self->request.contacts[is_peer ? rank : 0];
    char peer[SPK_NAME_CAPACITY + SPK_ADDRESS_CAPACITY + 32];
    snprintf(peer, sizeof peer, "its peer %s%s%s", contact->name, contact->address[0] ? " at " : "",
             contact->address);
    /* A peer is at most one reduction ahead, and the owner reads on as soon as it needs more. */
    rpc_channel_setup setup = {peer, self->options, self->exchange.capacity * sizeof(float) + 4096,
                               NULL, NULL};
    rpc_channel *link = NULL;
    SPK_TRY(rpc_channel_open(stream, &setup, &link, error));
    rpc_channel_set_eager(link, true); /* it is only ever waited on in mid-step */
    rpc_channel *none = NULL;
    if (!is_peer || !atomic_compare_exchange_strong(&self->links[rank], &none, link)) {
        rpc_channel_close(link);
        return spk_fail(error, SPK_ERROR_ARGUMENT, "rank %u has no free place in the group.", rank);
    }
    return SPK_OK;
}

spk_status rpc_mesh_admit(rpc_mesh *mesh, uint32_t rank, rpc_stream *stream, spk_error *error) {
    SPK_TRY(add_link(mesh, rank, stream, error));
    return rpc_channel_send(mesh->links[rank], &(rpc_frame){.type = RPC_READY}, error);
}

/* Of two ranks, the one that is harder to reach calls the other. */
static uint32_t remoteness(const rpc_mesh *self, uint32_t rank) {
    const spk_contact *contact = &self->request.contacts[rank];
    return (!contact->address[0] ? 2U : contact->is_loopback != 0) * SPK_MAX_RANKS + rank;
}

static spk_status dial_rank(rpc_mesh *self, uint32_t rank, const spk_services *services,
                            spk_error *error) {
    const spk_contact *own = &self->request.contacts[self->exchange.rank];
    const spk_contact *other = &self->request.contacts[rank];
    rpc_request request = {.is_rank = 1,
                           .transport = own->address[0] && own->transport < other->transport
                                            ? own->transport
                                            : other->transport,
                           .options = self->options,
                           .from_rank = self->exchange.rank,
                           .to_rank = rank};
    memcpy(request.group, self->id, sizeof request.group);
    rpc_key secret = {.is_set = true};
    memcpy(secret.bytes, self->request.secret, sizeof secret.bytes);
    rpc_stream *stream = NULL;
    SPK_TRY(rpc_dial(other->address, &secret, &request, services, &stream, error));
    SPK_TRY(add_link(self, rank, stream, error));
    rpc_message ready;
    return rpc_channel_receive(self->links[rank], RPC_FOREVER, &ready, error);
}

spk_status rpc_mesh_dial(rpc_mesh *mesh, const spk_services *services, spk_error *error) {
    for (uint32_t rank = 0; rank < mesh->request.rank_count; rank++) {
        if (mesh->request.contacts[rank].address[0] &&
            remoteness(mesh, mesh->exchange.rank) > remoteness(mesh, rank) &&
            dial_rank(mesh, rank, services, error) != SPK_OK) {
            spk_error_prefix(error, "for a tensor split, %s must reach %s: ",
                             mesh->request.contacts[mesh->exchange.rank].name,
                             mesh->request.contacts[rank].name);
            return error->status = SPK_ERROR_IO;
        }
    }
    return SPK_OK;
}

static spk_status add_socket(rpc_mesh *self, uint32_t rank, int socket, spk_error *error) {
    rpc_stream *stream = NULL;
    if (rpc_socket_stream(socket, &stream, error) != SPK_OK) {
        close(socket);
        return SPK_ERROR_MEMORY;
    }
    return add_link(self, rank, stream, error);
}

spk_status rpc_mesh_pair(rpc_mesh *one, rpc_mesh *other, spk_error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot join two local ranks: %s.", strerror(errno));
    }
    spk_status status = add_socket(one, other->exchange.rank, ends[0], error);
    if (status != SPK_OK) {
        close(ends[1]);
        return status;
    }
    return add_socket(other, one->exchange.rank, ends[1], error);
}
