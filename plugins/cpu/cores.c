/* Chooses the CPUs that the pool runs on. */
#include "cpu/cores.h"

#include "support/fail.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads digits, with blanks around them, and moves past. Anything too long comes out as huge. */
static bool read_number(const char **text, unsigned long *number) {
    const char *start = *text + strspn(*text, " \t");
    if (!isdigit((unsigned char)*start)) {
        return false;
    }
    char *end = NULL;
    *number = strtoul(start, &end, 10);
    *text = end + strspn(end, " \t");
    return true;
}

static spk_status parse_threads(const char *text, uint32_t *threads, spk_error *error) {
    const char *rest = text;
    unsigned long number = 0;
    if (!read_number(&rest, &number) || *rest || number < 1 || number > SPK_MAX_THREADS) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "threads is \"%s\". Give a whole number from 1 to %d.", text,
                        SPK_MAX_THREADS);
    }
    *threads = (uint32_t)number;
    return SPK_OK;
}

static bool read_range(const char **text, unsigned long *first, unsigned long *last) {
    if (!read_number(text, first)) {
        return false;
    }
    *last = *first;
    if (**text != '-') {
        return true;
    }
    ++*text;
    return read_number(text, last) && *last >= *first;
}

static spk_status parse_cpus(const char *text, const cpu_set_t *allowed, cpu_set_t *cpus,
                             spk_error *error) {
    CPU_ZERO(cpus);
    for (const char *rest = text;; rest++) {
        unsigned long first = 0;
        unsigned long last = 0;
        if (!read_range(&rest, &first, &last) || (*rest && *rest != ',')) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "cpus is \"%s\". Give numbers and ranges, as in 5-9,15-19.", text);
        }
        for (unsigned long cpu = first; cpu <= last; cpu++) {
            if (cpu >= CPU_SETSIZE || !CPU_ISSET(cpu, allowed)) {
                return spk_fail(error, SPK_ERROR_SETTINGS,
                                "cpus names CPU %lu, on which this process may not run. Choose "
                                "among those that `taskset -cp $$` lists.",
                                cpu);
            }
            CPU_SET(cpu, cpus);
        }
        if (!*rest) {
            return SPK_OK;
        }
    }
}

/* Counts the cores that have a usable CPU, within `kind` if there is one, and adds those CPUs. */
static uint32_t add_cores(hwloc_topology_t topology, hwloc_const_bitmap_t kind,
                          const cpu_set_t *usable, cpu_set_t *added) {
    uint32_t count = 0;
    hwloc_obj_t counted = NULL;
    hwloc_obj_t unit = NULL;
    while ((unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit))) {
        unsigned cpu = unit->os_index;
        if (cpu >= CPU_SETSIZE || !CPU_ISSET(cpu, usable) ||
            (kind && !hwloc_bitmap_isset(kind, cpu))) {
            continue;
        }
        CPU_SET(cpu, added);
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit);
        count += !core || core != counted;
        counted = core;
    }
    return count;
}

/* Fewer threads than cores belong on the fastest kinds. Within those the system places them. */
static void keep_fastest_kinds(hwloc_topology_t topology, spk_cores *cores) {
    hwloc_bitmap_t kind = hwloc_bitmap_alloc();
    cpu_set_t fastest;
    CPU_ZERO(&fastest);
    uint32_t count = 0;
    int index = kind ? hwloc_cpukinds_get_nr(topology, 0) : 0;
    while (index-- > 0 && count < cores->threads) {
        int rank = -1;
        if (hwloc_cpukinds_get_info(topology, (unsigned)index, kind, &rank, NULL, NULL, 0) != 0 ||
            rank < 0) {
            break;
        }
        count += add_cores(topology, kind, &cores->cpus, &fastest);
    }
    if (count >= cores->threads) {
        cores->cpus = fastest;
    }
    hwloc_bitmap_free(kind);
}

spk_status spk_cores_choose(hwloc_topology_t topology, const spk_cores_request *request,
                            spk_cores *cores, spk_error *error) {
    *cores = (spk_cores){.cpus = request->allowed};
    if (request->cpus) {
        SPK_TRY(parse_cpus(request->cpus, &request->allowed, &cores->cpus, error));
    }
    if (request->threads) {
        SPK_TRY(parse_threads(request->threads, &cores->threads, error));
    } else {
        cpu_set_t seen;
        CPU_ZERO(&seen);
        uint32_t count = add_cores(topology, NULL, &cores->cpus, &seen);
        count = count ? count : (uint32_t)CPU_COUNT(&cores->cpus);
        cores->threads = request->quota && request->quota < count ? request->quota : count;
    }
    keep_fastest_kinds(topology, cores);
    cores->confined = !CPU_EQUAL(&cores->cpus, &request->allowed);

    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    snprintf(cores->model, sizeof cores->model, "%s", model ? model : "CPU");
    for (size_t end = strlen(cores->model); end && cores->model[end - 1] == ' '; end--) {
        cores->model[end - 1] = '\0';
    }
    return SPK_OK;
}

spk_status spk_cores_find(const char *threads, const char *cpus, spk_cores *cores,
                          spk_error *error) {
    spk_cores_request request = {.threads = threads, .cpus = cpus};
    if (sched_getaffinity(0, sizeof request.allowed, &request.allowed) != 0) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "cannot list this process's CPUs: %s. At most %d are supported.",
                        strerror(errno), CPU_SETSIZE);
    }
    request.quota = spk_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology) != 0) {
        return spk_fail_memory(error, "the CPU topology");
    }
    spk_status status =
        hwloc_topology_load(topology) == 0
            ? spk_cores_choose(topology, &request, cores, error)
            : spk_fail(error, SPK_ERROR_IO,
                       "hwloc cannot read the CPU topology: %s. Is /sys mounted?", strerror(errno));
    hwloc_topology_destroy(topology);
    return status;
}
