/* A rail: one reliable connection between two ports. All that it does is write into the peer's
 * ring, each write with an immediate word that tells the peer of it. */
#ifndef SPK_RDMA_RAIL_H
#define SPK_RDMA_RAIL_H

#include "rpc-rdma/ports.h"

#include <infiniband/verbs.h>

#define RDMA_RING_BYTES (2U << 20)
#define RDMA_QUEUE_DEPTH 256U

/* What the other end must know. It travels as it is. */
typedef struct rdma_rail_card {
    uint64_t ring; /* the peer can write to that ring alone, by this key */
    uint32_t key;
    uint32_t queue;
    uint32_t packet;
    uint32_t reserved;
} rdma_rail_card;

/* A zeroed struct is closed. */
typedef struct rdma_rail {
    rdma_address own;
    rdma_address other;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *events;
    struct ibv_cq *completions;
    struct ibv_qp *queue;
    struct ibv_mr *outgoing;
    struct ibv_mr *incoming;
    rdma_rail_card card;
    rdma_rail_card other_card;
    uint32_t writes; /* that have not completed */
} rdma_rail;

/* Set both addresses first. `rings` is the outgoing ring, then the incoming. Close the rail even if
 * this fails. */
spk_status rdma_rail_open(rdma_rail *rail, uint8_t *rings, spk_error *error);
spk_status rdma_rail_connect(rdma_rail *rail, const rdma_rail_card *other, spk_error *error);
void rdma_rail_close(rdma_rail *rail);

/* Copies a range of the outgoing ring to the same place of the peer's incoming one. The rail has
 * fewer than RDMA_QUEUE_DEPTH writes. False if the device refuses. */
bool rdma_rail_write(rdma_rail *rail, uint32_t offset, uint32_t length, uint32_t word);
/* Gives the count of the peer's writes that have landed, and their words. Sets `fault` to static
 * text if the connection has failed. */
size_t rdma_rail_poll(rdma_rail *rail, uint32_t words[RDMA_QUEUE_DEPTH], const char **fault);

#endif
