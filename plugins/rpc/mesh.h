/* One rank's links to all the others of its group, and the exchange over them. */
#ifndef SPK_RPC_MESH_H
#define SPK_RPC_MESH_H

#include "rpc/channel.h"
#include "rpc/handshake.h"
#include "rpc/lanes.h"

#include <stdatomic.h>

typedef struct rpc_mesh {
    spk_exchange exchange; /* first, so that a pointer to it is one to the mesh */
    spk_group_request request;
    rpc_link_options options;
    uint8_t id[RPC_GROUP_ID_BYTES];
    atomic_bool cancelled;
    uint32_t lane_count; /* each has a thread, and a link to every other rank */
    rpc_lanes *lanes;
    _Atomic(rpc_channel *) links[RPC_MOST_LANES][SPK_MAX_RANKS];
    /* A server's own, by which it finds the mesh. */
    struct rpc_mesh *next;
    const void *owner;
    uint64_t handle;
} rpc_mesh;

/* The request may be a peer's, and unchecked. */
spk_status rpc_mesh_create(const spk_group_request *request, uint32_t rank,
                           const rpc_link_options *options, rpc_mesh **mesh, spk_error *error);
void rpc_mesh_destroy(rpc_mesh *mesh);

/* Calls those of its peers that do not call it. */
spk_status rpc_mesh_dial(rpc_mesh *mesh, const spk_services *services, spk_error *error);
/* Takes over a stream to that rank, even if it fails. Any thread. */
spk_status rpc_mesh_add_link(rpc_mesh *mesh, uint32_t rank, uint32_t lane, rpc_stream *stream,
                             spk_error *error);
/* Likewise for one on which that rank has called, and waits for an answer. */
spk_status rpc_mesh_admit(rpc_mesh *mesh, uint32_t rank, uint32_t lane, rpc_stream *stream,
                          spk_error *error);
/* Joins two ranks of this process. */
spk_status rpc_mesh_pair(rpc_mesh *one, rpc_mesh *other, spk_error *error);

#endif
