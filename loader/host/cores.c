/* The kinds of core among the CPUs that this process may use. */
#include "loader/base/array.h"
#include "loader/host/host.h"
#include "loader/host/sysfs.h"

#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An Arm core has no name of its own, only a part number. */
static const char *arm_core_name(int cpu) {
    static const struct {
        unsigned long part;
        const char *name;
    } parts[] = {
        {0xD0C, "Neoverse-N1"}, {0xD40, "Neoverse-V1"}, {0xD49, "Neoverse-N2"},
        {0xD4F, "Neoverse-V2"}, {0xD85, "Cortex-X925"}, {0xD87, "Cortex-A725"},
    };
    char folder[128];
    char line[32];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/regs/identification", cpu);
    spk_sysfs_line(folder, "midr_el1", line, sizeof line);
    unsigned long midr = strtoul(line, NULL, 16);
    for (size_t index = 0; midr >> 24 == 0x41 && index < SPK_COUNT(parts); index++) {
        if ((midr >> 4 & 0xFFF) == parts[index].part) {
            return parts[index].name;
        }
    }
    return NULL;
}

static void add_kind(spk_host *host, hwloc_topology_t topology, hwloc_const_bitmap_t cpus,
                     const char *type) {
    if (hwloc_bitmap_iszero(cpus) || host->core_kind_count == SPK_HOST_MAX_CORE_KINDS) {
        return;
    }
    spk_core_kind *kind = &host->core_kinds[host->core_kind_count++];
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *name = type ? type : arm_core_name(hwloc_bitmap_first(cpus));
    if (!name && package) {
        name = hwloc_obj_get_info_by_name(package, "CPUModel");
    }
    snprintf(kind->name, sizeof kind->name, "%s", name ? name : "unnamed");
    hwloc_bitmap_list_snprintf(kind->cpus, sizeof kind->cpus, cpus);
    hwloc_obj_t core = NULL;
    while (
        (core = hwloc_get_next_obj_covering_cpuset_by_type(topology, cpus, HWLOC_OBJ_CORE, core))) {
        kind->cores++;
    }
    kind->cores = kind->cores ? kind->cores : (uint64_t)hwloc_bitmap_weight(cpus);
}

static void add_kinds(spk_host *host, hwloc_topology_t topology, hwloc_bitmap_t allowed,
                      hwloc_bitmap_t cpus) {
    if (hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_PROCESS) != 0) {
        hwloc_bitmap_copy(allowed, hwloc_topology_get_topology_cpuset(topology));
    }
    /* hwloc lists the slowest kind first. */
    for (int kind = hwloc_cpukinds_get_nr(topology, 0) - 1; kind >= 0; kind--) {
        unsigned count = 0;
        struct hwloc_info_s *facts = NULL;
        const char *type = NULL;
        hwloc_cpukinds_get_info(topology, (unsigned)kind, cpus, NULL, &count, &facts, 0);
        for (unsigned index = 0; index < count; index++) {
            type = strcmp(facts[index].name, "CoreType") == 0 ? facts[index].value : type;
        }
        hwloc_bitmap_and(cpus, cpus, allowed);
        add_kind(host, topology, cpus, type);
    }
    if (host->core_kind_count == 0) {
        add_kind(host, topology, allowed, NULL);
    }
}

void spk_host_add_cores(spk_host *host) {
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) != 0) {
        return;
    }
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    if (allowed && cpus && hwloc_topology_load(topology) == 0) {
        add_kinds(host, topology, allowed, cpus);
    }
    hwloc_bitmap_free(allowed);
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
}
