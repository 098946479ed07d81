/* How many threads to run, and on which CPUs: from the user's options, the kinds of core, the
 * process's affinity and its cgroup's quota. */
#ifndef SPK_CPU_CORES_H
#define SPK_CPU_CORES_H

#include <sparkplug/error.h>

#include <hwloc.h>
#include <sched.h>
#include <stdbool.h>

#define SPK_MAX_THREADS 1024

typedef struct spk_cores_request {
    const char *threads; /* the user's text, or NULL */
    const char *cpus;    /* likewise */
    cpu_set_t allowed;
    uint32_t quota; /* in whole CPUs; 0 for none */
} spk_cores_request;

typedef struct spk_cores {
    uint32_t threads;
    bool confined; /* whether `cpus` is less than what is allowed */
    cpu_set_t cpus;
    char model[96];
} spk_cores;

/* For any machine. */
spk_status spk_cores_choose(hwloc_topology_t topology, const spk_cores_request *request,
                            spk_cores *cores, spk_error *error);
/* For this one. */
spk_status spk_cores_find(const char *threads, const char *cpus, spk_cores *cores,
                          spk_error *error);

/* The tightest CPU quota from a process's cgroup upwards, rounded up; 0 if there is none.
 * `membership` is a file like /proc/self/cgroup, and `root` is where cgroups are mounted. */
uint32_t spk_cgroup_quota(const char *membership, const char *root);

#endif
