/* This machine's RDMA addresses, and which of them pair with a peer's. A GID's index moves after
 * link events, so each link looks its GIDs up afresh, by type and address. */
#ifndef SPK_RDMA_PORTS_H
#define SPK_RDMA_PORTS_H

#include "rpc/transport.h"

#define RDMA_MOST_ADDRESSES 32U

/* A GID of an active port: RoCE v2, or InfiniBand. It travels as it is. */
typedef struct rdma_address {
    uint8_t gid[16];
    char device[64];
    uint32_t port;
    uint32_t gid_index;
    uint32_t prefix_bits; /* of its subnet */
    uint32_t lid;         /* 0 on Ethernet */
    uint32_t mtu;         /* an enum ibv_mtu */
    uint32_t is_dialled;  /* the TCP connection runs over this very address */
} rdma_address;

typedef struct rdma_addresses {
    uint32_t count;
    rdma_address items[RDMA_MOST_ADDRESSES];
} rdma_addresses;

/* Fails if there are none. `dialled` is an IPv6 address, or NULL. */
spk_status rdma_list_addresses(const uint8_t *dialled, rdma_addresses *list, spk_error *error);

/* Places in the two lists. */
typedef struct rdma_pair {
    uint32_t own;
    uint32_t other;
} rdma_pair;

/* Up to `most` pairs, each on ports of its own: first the addresses of the TCP connection, then
 * those that share a subnet. Gives their count. */
uint32_t rdma_pair_addresses(const rdma_addresses *own, const rdma_addresses *other, uint32_t most,
                             rdma_pair *pairs);

typedef struct rdma_label {
    char text[144]; /* "mlx5_0:1 (192.0.2.1)" */
} rdma_label;

rdma_label rdma_label_address(const rdma_address *address);

#endif
