/* The stream over RDMA: each end writes segments straight into the other's ring. Large ones take
 * the rails in turn, and the reader puts them in order by their numbers. A writer uses no more of
 * the ring than the reader has given back, so a slow reader is never overrun. */
#ifndef SPK_RDMA_RING_H
#define SPK_RDMA_RING_H

#include "rpc-rdma/rail.h"

#define RDMA_WINDOW 128U /* segments under way */

typedef struct rdma_link {
    rpc_stream stream; /* first */
    uint8_t *rings;
    uint32_t rail_count;
    uint32_t next_rail;
    rdma_rail rails[RPC_MOST_RAILS];
    uint32_t probed; /* a bit for each rail on which the peer's probe has landed */

    /* Bytes and segments count from the start of the stream. */
    uint64_t sent_bytes;
    uint64_t sent_segments;
    uint64_t freed_bytes; /* that the peer has given back */
    uint64_t freed_segments;
    uint32_t sent_lengths[RDMA_WINDOW];

    uint64_t read_bytes;
    uint64_t read_segments;
    uint32_t read_within;                 /* of the next segment */
    uint32_t landed_lengths[RDMA_WINDOW]; /* 0 for one that has not landed */
    uint32_t owed_bytes;                  /* read, and not yet given back */
    uint32_t owed_segments;
} rdma_link;

/* Without rails yet. Its stream's `close` frees it. */
spk_status rdma_link_create(int socket, rdma_link **link, spk_error *error);
/* Sends full-sized packets each way on every rail. */
spk_status rdma_link_prove(rdma_link *link, bool goes_first, uint64_t deadline, spk_error *error);

#endif
