/* Each cause is one that owners of Sparks have reported; docs/remote.md has the sources. */
#include "tools/plugin-probe/advice.h"

#include "loader/base/report.h"

#include <stdio.h>
#include <string.h>

#define LOCKED_BYTES (64U << 20) /* 5 MiB for each rail of a device's link and a rank's four */
#define JUMBO_MTU 4200U          /* RoCE's largest packet, with its headers */
#define SPARK_LANES 4U
#define SPARK_GIGATRANSFERS 32U
/* Bits a second over one rail. An adapter that has started badly gives about 13e9. */
#define DEGRADED_FROM 8e9
#define DEGRADED_TO 25e9
#define HEALTHY 50e9
#define SLOW_ROUND_TRIP 50e-6

#define ADVISE(cause, ...) json_object_set_new(advice, (cause), json_sprintf(__VA_ARGS__))

bool spk_host_is_spark(const spk_host *host) {
    return host->gpu_count > 0 && strstr(host->gpus[0].name, "GB10");
}

/* Every Ethernet port has a link-local one. */
static bool has_address(const spk_rdma_port *port) {
    for (uint64_t i = 0; i < port->gid_count; i++) {
        if (strncmp(port->gids[i].address, "fe80:", strlen("fe80:")) != 0) {
            return true;
        }
    }
    return strcmp(port->link, "Ethernet") != 0;
}

static void advise_on_port(const spk_host *host, const spk_rdma_port *port, json_t *advice) {
    if (!has_address(port)) {
        ADVISE("no_address", "An active RDMA port has no IP address, so it carries nothing. Give "
                             "each port's interface an address in a subnet of its own.");
    } else if (port->mtu > 0 && port->mtu < JUMBO_MTU) {
        ADVISE("mtu", "An RDMA port's interface has an MTU of %u. Set 9000 at both ends.",
               (unsigned)port->mtu);
    }
    if (spk_host_is_spark(host) && port->pcie_lanes > 0 && port->pcie_gigatransfers > 0 &&
        (port->pcie_lanes < SPARK_LANES || port->pcie_gigatransfers < SPARK_GIGATRANSFERS)) {
        ADVISE("pcie",
               "An RDMA port's PCIe link is x%u at %u GT/s, where a Spark's is x4 at 32. That "
               "limits its rail. If a restart does not mend it, ask the machine's maker.",
               (unsigned)port->pcie_lanes, (unsigned)port->pcie_gigatransfers);
    }
}

static void advise_on_host(const spk_host *host, json_t *advice) {
    uint64_t active = 0;
    uint64_t down = 0;
    for (const spk_rdma_port *port = host->ports; port < host->ports + host->port_count; port++) {
        down += strcmp(port->state, "DOWN") == 0;
        if (strcmp(port->state, "ACTIVE") == 0) {
            active++;
            advise_on_port(host, port, advice);
        }
    }
    if (host->port_count == 0 && spk_host_is_spark(host)) {
        ADVISE(
            "no_adapter",
            "There is no RDMA device. DGX OS takes the ConnectX-7 off the PCI bus while no cable "
            "is plugged in, so no driver need be missing. To join two Sparks, plug the cable "
            "into both.");
    } else if (down > 0 && active == 0) {
        ADVISE("ports_down", "Every RDMA port is down. Check the cable and the other machine, and "
                             "bring the ports' interfaces up.");
    }
    if (host->port_count > 0 && host->locked_limit > 0 && host->locked_limit < LOCKED_BYTES) {
        ADVISE("locked_memory",
               "A process may lock only %s, and each rail of each link locks 5 MiB. Raise "
               "`ulimit -l`, or a service's LimitMEMLOCK.",
               spk_label_size(host->locked_limit).text);
    }
    if (host->port_count > 0 && host->cma_free > host->cma_total) {
        ADVISE(
            "kexec_handover",
            "CmaFree exceeds CmaTotal in the kernel's meminfo. With such kernels RDMA fails with "
            "\"Cannot allocate memory\" whatever `ulimit -l` is. Boot with kho=off.");
    }
}

static void advise_on_rails(const spk_link_reading *link, json_t *advice) {
    double gigabits = link->bits_over_rail * 1e-9;
    if (link->bits_over_rail >= DEGRADED_FROM && link->bits_over_rail <= DEGRADED_TO) {
        ADVISE(
            "degraded",
            "A rail carries %.0f Gb/s. A ConnectX-7 that has started badly gives about 13, while "
            "it shows its full rate and no errors.%s Restart both machines with the cable in "
            "place; if it stays so, cut their power for a minute.",
            gigabits, link->is_encrypted ? " To rule out the cipher, try encrypt = false." : "");
    } else if (link->bits_over_rail < HEALTHY &&
               (!link->is_encrypted || link->bits_over_rail < DEGRADED_FROM)) {
        ADVISE("slow",
               "A rail carries only %.1f Gb/s. Stop other work on both machines, and run "
               "plugin-probe on the other one too. ib_write_bw times the wire alone.",
               gigabits);
    }
    if (link->rails == 1) {
        ADVISE("one_rail",
               "The link has one rail. One cable shows as two interfaces, each with "
               "half of its bandwidth: give both an address at both ends, in two subnets.");
    }
    if (link->round_trip > SLOW_ROUND_TRIP) {
        ADVISE("latency",
               "A round trip takes %.0f us, and a tensor split waits for the link twice in every "
               "layer. Stop other work on both machines, and leave `spin` at its default.",
               link->round_trip * 1e6);
    }
}

json_t *spk_advise(const spk_host *host, const spk_link_reading *link) {
    json_t *advice = json_object();
    advise_on_host(host, advice);
    if (!link || link->failure.status != SPK_OK || !spk_host_is_spark(host)) {
        return advice;
    }
    if (link->rails > 0) {
        advise_on_rails(link, advice);
    } else {
        ADVISE("tcp", "The link uses TCP, perhaps over the ordinary network port. Name the worker "
                      "by its RDMA port's address, with rpc-rdma.");
    }
    return advice;
}

void spk_print_advice(json_t *advice) {
    const char *cause = NULL;
    json_t *text = NULL;
    json_object_foreach(advice, cause, text) {
        printf("  %-13s %s\n", "advice", json_string_value(text));
    }
}
