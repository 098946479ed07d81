/* A rank's links: how they are made, watched and ended. reduce.c has what travels on them. */
#include "rpc/mesh.h"

#include "rpc/reduce.h"
#include "rpc/socket.h"
#include "rpc/system.h"
#include "support/fail.h"
#include "support/sized.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define MOST_FLOATS (RPC_FRAME_LIMIT / sizeof(float))
#define LANE_SPIN_MICROSECONDS 2000U /* a token's reductions are closer together than this */

static void cancel(void *context) {
    rpc_mesh *self = context;
    atomic_store(&self->cancelled, true);
    for (uint32_t lane = 0; lane < self->lane_count; lane++) {
        for (uint32_t rank = 0; rank < self->request.rank_count; rank++) {
            rpc_channel *link = atomic_load(&self->links[lane][rank]);
            if (link) {
                rpc_channel_break(link, "was told that the step is cancelled");
            }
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
    for (uint32_t index = 0; index < self->lane_count * self->request.rank_count; index++) {
        uint32_t rank = index / self->lane_count;
        rpc_channel *link = atomic_load(&self->links[index % self->lane_count][rank]);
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

static spk_status reduce_range(void *context, uint64_t first, uint64_t count, uint32_t bf16,
                               spk_error *error) {
    rpc_mesh *self = context;
    SPK_TRY(check(self, error));
    if (count > self->exchange.capacity || first > self->exchange.capacity - count ||
        first % SPK_EXCHANGE_SEGMENT != 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "a reduction exceeds the group's capacity, or starts within a segment.");
    }
    return rpc_reduce(self, first, count, bf16, error) == SPK_OK ? SPK_OK : give_up(self, error);
}

static spk_status reduce(void *context, uint64_t count, spk_error *error) {
    return reduce_range(context, 0, count, false, error);
}

static spk_status reduce_bf16(void *context, uint64_t count, spk_error *error) {
    return reduce_range(context, 0, count, true, error);
}

static spk_status equip(rpc_mesh *self, spk_error *error) {
    float **buffers[] = {&self->exchange.part, &self->exchange.sum};
    for (size_t i = 0; i < RPC_COUNT(buffers); i++) {
        void *pages = mmap(NULL, self->exchange.capacity * sizeof(float), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED) {
            return spk_fail_memory(error, "the ranks' exchange");
        }
        /* A core streams through large pages faster. */
        madvise(pages, self->exchange.capacity * sizeof(float), MADV_HUGEPAGE);
        *buffers[i] = pages;
    }
    uint64_t spin = rpc_least(self->options.spin_microseconds, LANE_SPIN_MICROSECONDS) * 1000;
    return rpc_lanes_open(self->lane_count, spin, &self->lanes, error);
}

spk_status rpc_mesh_create(const spk_group_request *request, uint32_t rank,
                           const rpc_link_options *options, rpc_mesh **mesh, spk_error *error) {
    if (request->rank_count < 2 || request->rank_count > SPK_MAX_RANKS ||
        rank >= request->rank_count || request->capacity < 1024 ||
        request->capacity > MOST_FLOATS || rpc_lanes_of(request) > RPC_MOST_LANES) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "a group has 2 to %d ranks and at most %u lanes, and reduces 1024 to %zu "
                        "floats.",
                        SPK_MAX_RANKS, RPC_MOST_LANES, MOST_FLOATS);
    }
    rpc_mesh *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "the ranks' exchange");
    }
    spk_sized_assign(&self->request, sizeof self->request, request);
    self->lane_count = self->request.lanes ? self->request.lanes : 1;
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
                                    .reduce_bf16 = reduce_bf16,
                                    .reduce_range = self->request.lanes ? reduce_range : NULL};
    if (equip(self, error) != SPK_OK) {
        rpc_mesh_destroy(self);
        return error->status;
    }
    *mesh = self;
    return SPK_OK;
}

void rpc_mesh_destroy(rpc_mesh *mesh) {
    rpc_lanes_close(mesh->lanes);
    for (uint32_t lane = 0; lane < mesh->lane_count; lane++) {
        for (uint32_t rank = 0; rank < SPK_MAX_RANKS; rank++) {
            rpc_channel_close(mesh->links[lane][rank]);
        }
    }
    if (mesh->exchange.part) {
        munmap(mesh->exchange.part, mesh->exchange.capacity * sizeof(float));
    }
    if (mesh->exchange.sum) {
        munmap(mesh->exchange.sum, mesh->exchange.capacity * sizeof(float));
    }
    free(mesh);
}

spk_status rpc_mesh_add_link(rpc_mesh *mesh, uint32_t rank, uint32_t lane, rpc_stream *stream,
                             spk_error *error) {
    bool is_peer = rank < mesh->request.rank_count && rank != mesh->exchange.rank;
    const spk_contact *contact = &mesh->request.contacts[is_peer ? rank : 0];
    char peer[SPK_NAME_CAPACITY + SPK_ADDRESS_CAPACITY + 32];
    snprintf(peer, sizeof peer, "its peer %s%s%s", contact->name, contact->address[0] ? " at " : "",
             contact->address);
    /* A peer is at most one reduction ahead, and the owner reads on as soon as it needs more. */
    rpc_channel_setup setup = {peer, mesh->options, mesh->exchange.capacity * sizeof(float) + 4096,
                               NULL, NULL};
    rpc_channel *link = NULL;
    SPK_TRY(rpc_channel_open(stream, &setup, &link, error));
    rpc_channel_set_eager(link, true); /* it is only ever waited on in mid-step */
    rpc_channel *none = NULL;
    if (!is_peer || lane >= mesh->lane_count ||
        !atomic_compare_exchange_strong(&mesh->links[lane][rank], &none, link)) {
        rpc_channel_close(link);
        return spk_fail(error, SPK_ERROR_ARGUMENT, "rank %u has no free place in the group.", rank);
    }
    return SPK_OK;
}

spk_status rpc_mesh_admit(rpc_mesh *mesh, uint32_t rank, uint32_t lane, rpc_stream *stream,
                          spk_error *error) {
    SPK_TRY(rpc_mesh_add_link(mesh, rank, lane, stream, error));
    return rpc_channel_send(mesh->links[lane][rank], &(rpc_frame){.type = RPC_READY}, error);
}

/* Of two ranks, the one that is harder to reach calls the other. */
static uint32_t remoteness(const rpc_mesh *self, uint32_t rank) {
    const spk_contact *contact = &self->request.contacts[rank];
    return (!contact->address[0] ? 2U : contact->is_loopback != 0) * SPK_MAX_RANKS + rank;
}

static spk_status dial_rank(rpc_mesh *self, uint32_t rank, uint32_t lane,
                            const spk_services *services, spk_error *error) {
    const spk_contact *own = &self->request.contacts[self->exchange.rank];
    const spk_contact *other = &self->request.contacts[rank];
    rpc_request request = {.is_rank = 1,
                           .transport = own->address[0] && own->transport < other->transport
                                            ? own->transport
                                            : other->transport,
                           .options = self->options,
                           .from_rank = (uint16_t)self->exchange.rank,
                           .lane = (uint16_t)lane,
                           .to_rank = rank};
    memcpy(request.group, self->id, sizeof request.group);
    rpc_key secret = {.is_set = true};
    memcpy(secret.bytes, self->request.secret, sizeof secret.bytes);
    rpc_stream *stream = NULL;
    SPK_TRY(rpc_dial(other->address, &secret, &request, services, &stream, error));
    SPK_TRY(rpc_mesh_add_link(self, rank, lane, stream, error));
    rpc_message ready;
    return rpc_channel_receive(self->links[lane][rank], RPC_FOREVER, &ready, error);
}

spk_status rpc_mesh_dial(rpc_mesh *mesh, const spk_services *services, spk_error *error) {
    for (uint32_t index = 0; index < mesh->lane_count * mesh->request.rank_count; index++) {
        uint32_t rank = index / mesh->lane_count;
        if (mesh->request.contacts[rank].address[0] &&
            remoteness(mesh, mesh->exchange.rank) > remoteness(mesh, rank) &&
            dial_rank(mesh, rank, index % mesh->lane_count, services, error) != SPK_OK) {
            spk_error_prefix(error, "for a tensor split, %s must reach %s: ",
                             mesh->request.contacts[mesh->exchange.rank].name,
                             mesh->request.contacts[rank].name);
            return error->status = SPK_ERROR_IO;
        }
    }
    return SPK_OK;
}

static spk_status add_socket(rpc_mesh *self, uint32_t rank, uint32_t lane, int socket,
                             spk_error *error) {
    rpc_stream *stream = NULL;
    if (rpc_socket_stream(socket, &stream, error) != SPK_OK) {
        close(socket);
        return SPK_ERROR_MEMORY;
    }
    return rpc_mesh_add_link(self, rank, lane, stream, error);
}

static spk_status pair_lane(rpc_mesh *one, rpc_mesh *other, uint32_t lane, spk_error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot join two local ranks: %s.", strerror(errno));
    }
    spk_status status = add_socket(one, other->exchange.rank, lane, ends[0], error);
    if (status != SPK_OK) {
        close(ends[1]);
        return status;
    }
    return add_socket(other, one->exchange.rank, lane, ends[1], error);
}

spk_status rpc_mesh_pair(rpc_mesh *one, rpc_mesh *other, spk_error *error) {
    for (uint32_t lane = 0; lane < one->lane_count; lane++) {
        SPK_TRY(pair_lane(one, other, lane, error));
    }
    return SPK_OK;
}
