/* RDMA ports and their GIDs, from sysfs, so that no verbs library is needed. */
#include "loader/host/host.h"
#include "loader/host/sysfs.h"

#include <arpa/inet.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define GID_TABLE_LIMIT 256

/* An unused entry is zeros, or on InfiniBand the subnet's prefix and then zeros. */
static bool read_address(const char *text, spk_rdma_gid *gid) {
    static const uint8_t unused[8] = {0};
    struct in6_addr address;
    if (inet_pton(AF_INET6, text, &address) != 1 || memcmp(address.s6_addr + 8, unused, 8) == 0) {
        return false;
    }
    if (IN6_IS_ADDR_V4MAPPED(&address)) {
        return inet_ntop(AF_INET, address.s6_addr + 12, gid->address, sizeof gid->address);
    }
    return inet_ntop(AF_INET6, &address, gid->address, sizeof gid->address);
}

static void add_gids(spk_rdma_port *port, const char *folder) {
    for (unsigned index = 0; index < GID_TABLE_LIMIT && port->gid_count < SPK_HOST_MAX_GIDS;
         index++) {
        spk_rdma_gid *gid = &port->gids[port->gid_count];
        char name[64];
        char text[64];
        snprintf(name, sizeof name, "gids/%u", index);
        if (!spk_sysfs_line(folder, name, text, sizeof text) || !read_address(text, gid)) {
            continue;
        }
        gid->index = index;
        snprintf(name, sizeof name, "gid_attrs/types/%u", index);
        spk_sysfs_line(folder, name, gid->type, sizeof gid->type);
        snprintf(name, sizeof name, "gid_attrs/ndevs/%u", index);
        spk_sysfs_line(folder, name, gid->interface, sizeof gid->interface);
        port->gid_count++;
    }
}

static uint64_t read_number(const char *folder, const char *name) {
    char text[64];
    spk_sysfs_line(folder, name, text, sizeof text);
    return strtoull(text, NULL, 10);
}

static uint64_t read_mtu(const spk_rdma_port *port, const char *root) {
    char name[64];
    snprintf(name, sizeof name, "sys/class/net/%s/mtu", port->gids[0].interface);
    return port->gid_count > 0 ? read_number(root, name) : 0;
}

static uint64_t bytes_after(const char *meminfo, const char *label) {
    const char *at = strstr(meminfo, label);
    return at ? strtoull(at + strlen(label), NULL, 10) * 1024 : 0;
}

static void add_limits(spk_host *host, const char *root) {
    char meminfo[8192];
    spk_sysfs_text(root, "proc/meminfo", meminfo, sizeof meminfo);
    host->cma_total = bytes_after(meminfo, "CmaTotal:");
    host->cma_free = bytes_after(meminfo, "CmaFree:");
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < INT64_MAX) {
        host->locked_limit = limit.rlim_cur ? limit.rlim_cur : 1;
    }
}

void spk_host_add_rdma(spk_host *host, const char *root) {
    add_limits(host, root);
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/sys/class/infiniband/*/ports/*", root);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t index = 0; index < found.gl_pathc && index < SPK_HOST_MAX_PORTS; index++) {
        char *folder = found.gl_pathv[index];
        spk_rdma_port *port = &host->ports[host->port_count++];
        char state[sizeof port->state];
        spk_sysfs_line(folder, "state", state, sizeof state); /* "4: ACTIVE" */
        snprintf(port->state, sizeof port->state, "%s", state + strspn(state, "0123456789: "));
        spk_sysfs_line(folder, "link_layer", port->link, sizeof port->link);
        spk_sysfs_line(folder, "rate", port->rate, sizeof port->rate);
        add_gids(port, folder);
        port->mtu = read_mtu(port, root);
        port->pcie_lanes = read_number(folder, "../../device/current_link_width");
        port->pcie_gigatransfers = read_number(folder, "../../device/current_link_speed");
        port->port = strtoull(basename(folder), NULL, 10);
        snprintf(port->device, sizeof port->device, "%s", basename(dirname(dirname(folder))));
    }
    globfree(&found);
}
