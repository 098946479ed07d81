/* Lists GIDs through libibverbs, and pairs them. */
#include "rpc-rdma/ports.h"

#include "support/fail.h"

#include <infiniband/verbs.h>

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#define GID_TABLE_LIMIT 256

static const uint8_t mapped_prefix[12] = {[10] = 0xFF, [11] = 0xFF};

static bool is_four(const uint8_t *gid) {
    return memcmp(gid, mapped_prefix, sizeof mapped_prefix) == 0;
}

static uint32_t count_bits(const void *mask, size_t length) {
    uint32_t bits = 0;
    for (size_t i = 0; i < length; i++) {
        bits += (uint32_t)__builtin_popcount(((const uint8_t *)mask)[i]);
    }
    return bits;
}

static uint32_t find_prefix(const struct ifaddrs *interfaces, const uint8_t *gid) {
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        int family = each->ifa_addr && each->ifa_netmask ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET && is_four(gid) &&
            memcmp(&((struct sockaddr_in *)each->ifa_addr)->sin_addr, gid + 12, 4) == 0) {
            return 96 + count_bits(&((struct sockaddr_in *)each->ifa_netmask)->sin_addr, 4);
        }
        if (family == AF_INET6 &&
            memcmp(&((struct sockaddr_in6 *)each->ifa_addr)->sin6_addr, gid, 16) == 0) {
            return count_bits(&((struct sockaddr_in6 *)each->ifa_netmask)->sin6_addr, 16);
        }
    }
    return 128;
}

/* Every Ethernet port has a link-local GID, which says nothing of what it is cabled to. */
static bool is_usable(const struct ibv_gid_entry *entry, const struct ibv_port_attr *port) {
    const uint8_t *gid = entry->gid.raw;
    bool is_link_local = gid[0] == 0xFE && (gid[1] & 0xC0) == 0x80;
    return port->state == IBV_PORT_ACTIVE &&
           (port->link_layer == IBV_LINK_LAYER_ETHERNET
                ? entry->gid_type == IBV_GID_TYPE_ROCE_V2 && !is_link_local
                : entry->gid_index == 0 && port->lid != 0);
}

static void add_device(struct ibv_device *device, const struct ifaddrs *interfaces,
                       const uint8_t *dialled, rdma_addresses *list, int *failure) {
    struct ibv_context *context = ibv_open_device(device);
    if (!context) {
        *failure = errno;
        return;
    }
    struct ibv_gid_entry entries[GID_TABLE_LIMIT];
    ssize_t count = ibv_query_gid_table(context, entries, GID_TABLE_LIMIT, 0);
    for (ssize_t i = 0; i < count && list->count < RDMA_MOST_ADDRESSES; i++) {
        const struct ibv_gid_entry *entry = &entries[i];
        struct ibv_port_attr port = {0};
        if (ibv_query_port(context, (uint8_t)entry->port_num, &port) != 0 ||
            !is_usable(entry, &port)) {
            continue;
        }
        bool is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        rdma_address *added = &list->items[list->count++];
        *added = (rdma_address){
            .port = entry->port_num,
            .gid_index = entry->gid_index,
            .prefix_bits = is_ethernet ? find_prefix(interfaces, entry->gid.raw) : 64,
            .lid = is_ethernet ? 0 : port.lid,
            .mtu = port.active_mtu,
            .is_dialled = dialled && memcmp(dialled, entry->gid.raw, sizeof added->gid) == 0};
        memcpy(added->gid, entry->gid.raw, sizeof added->gid);
        snprintf(added->device, sizeof added->device, "%s", ibv_get_device_name(device));
    }
    ibv_close_device(context);
}

spk_status rdma_list_addresses(const uint8_t *dialled, rdma_addresses *list, spk_error *error) {
    *list = (rdma_addresses){0};
    int count = 0;
    int failure = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    struct ifaddrs *interfaces = NULL;
    if (devices && getifaddrs(&interfaces) == 0) {
        for (int i = 0; i < count; i++) {
            add_device(devices[i], interfaces, dialled, list, &failure);
        }
        freeifaddrs(interfaces);
    }
    if (devices) {
        ibv_free_device_list(devices);
    }
    if (list->count > 0) {
        return SPK_OK;
    }
    if (failure) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "an RDMA device cannot be opened: %s. Check the access to /dev/infiniband.",
                        strerror(failure));
    }
    return spk_fail(error, SPK_ERROR_REFUSED, "%s, or use rpc-tcp, or set fallback = rpc-tcp.",
                    count > 0 ? "no RDMA port is active and has an address. Check the cable, and "
                                "give the port's interface an IP address"
                              : "this machine has no RDMA device. A DGX Spark shows none until its "
                                "cable is plugged in; elsewhere, install the adapter's driver and "
                                "ibverbs-providers");
}

static bool share_subnet(const rdma_address *one, const rdma_address *other) {
    uint32_t bits = one->prefix_bits;
    if (bits > 128 || !one->lid != !other->lid || memcmp(one->gid, other->gid, bits / 8) != 0) {
        return false;
    }
    return bits % 8 == 0 || (one->gid[bits / 8] ^ other->gid[bits / 8]) >> (8 - bits % 8) == 0;
}

static bool share_port(const rdma_address *one, const rdma_address *other) {
    return one->port == other->port && strcmp(one->device, other->device) == 0;
}

uint32_t rdma_pair_addresses(const rdma_addresses *own, const rdma_addresses *other, uint32_t most,
                             rdma_pair *pairs) {
    uint32_t count = 0;
    for (int round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < own->count * other->count && count < most; i++) {
            rdma_pair pair = {i / other->count, i % other->count};
            const rdma_address *here = &own->items[pair.own];
            const rdma_address *there = &other->items[pair.other];
            bool fits =
                round == 0 ? here->is_dialled && there->is_dialled : share_subnet(here, there);
            for (uint32_t taken = 0; taken < count; taken++) {
                fits &= !share_port(here, &own->items[pairs[taken].own]) &&
                        !share_port(there, &other->items[pairs[taken].other]);
            }
            if (fits) {
                pairs[count++] = pair;
            }
        }
    }
    return count;
}

rdma_label rdma_label_address(const rdma_address *address) {
    char number[INET6_ADDRSTRLEN] = "";
    bool is_short = is_four(address->gid);
    inet_ntop(is_short ? AF_INET : AF_INET6, address->gid + (is_short ? 12 : 0), number,
              sizeof number);
    rdma_label label;
    snprintf(label.text, sizeof label.text, "%.63s:%u (%s)", address->device, address->port,
             number);
    return label;
}
