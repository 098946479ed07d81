/* A machine as admission and planning see it: this one, or one that a file describes. It holds no
 * pointer, so that a child process can fill one in. Lists are words with spaces between. */
#ifndef SPK_LOADER_HOST_H
#define SPK_LOADER_HOST_H

#include <sparkplug/plugin.h>

#include <jansson.h>
#include <stdbool.h>

#define SPK_HOST_MAX_CORE_KINDS 8
#define SPK_HOST_MAX_GPUS 16
#define SPK_HOST_MAX_PORTS 32
#define SPK_HOST_MAX_GIDS 16

typedef struct spk_core_kind {
    char name[SPK_NAME_CAPACITY];
    char cpus[256]; /* "5-9,15-19" */
    uint64_t cores;
} spk_core_kind;

typedef struct spk_host_gpu {
    char name[SPK_NAME_CAPACITY];
    uint64_t capability; /* 10 * major + minor */
    uint64_t memory;     /* bytes of its own; 0 where it draws on the host's pool */
} spk_host_gpu;

typedef struct spk_rdma_gid {
    uint64_t index;
    char type[32];
    char address[48];
    char interface[32];
} spk_rdma_gid;

typedef struct spk_rdma_port {
    char device[64];
    uint64_t port;
    char state[32];
    char link[32];
    char rate[48];
    uint64_t mtu; /* of its interface; these three are 0 if they are not known */
    uint64_t pcie_lanes;
    uint64_t pcie_gigatransfers;
    uint64_t gid_count;
    spk_rdma_gid gids[SPK_HOST_MAX_GIDS];
} spk_rdma_port;

typedef struct spk_host {
    char name[SPK_NAME_CAPACITY];
    char machine[32]; /* "x86_64", "aarch64" */
    char features[1024];
    uint64_t memory_total; /* of the host's pool, within the cgroup's limit */
    uint64_t memory_available;
    uint64_t core_kind_count;
    spk_core_kind core_kinds[SPK_HOST_MAX_CORE_KINDS];
    uint64_t driver;  /* the CUDA version that it offers, 1000 * major + 10 * minor; 0 if none */
    char no_gpu[256]; /* without GPUs, the reason */
    uint64_t gpu_count;
    spk_host_gpu gpus[SPK_HOST_MAX_GPUS];
    char pci[4096]; /* vendor:device */
    char nodes[16384];
    uint64_t port_count;
    spk_rdma_port ports[SPK_HOST_MAX_PORTS];
    uint64_t locked_limit; /* RLIMIT_MEMLOCK; 0 without one */
    uint64_t cma_total;    /* of the kernel's contiguous memory */
    uint64_t cma_free;
} spk_host;

/* Starts a description of this machine with its name, CPU features and memory. The other parts
 * cost more, so each is added by the one who needs it. */
void spk_host_describe(spk_host *host);
/* Starts the CUDA driver, after which no forked child can use a GPU. */
void spk_host_add_gpus(spk_host *host);
/* PCI ids and device nodes. */
void spk_host_add_devices(spk_host *host);
/* Ports, and what limits the memory that they may pin. `root` stands before /sys and /proc: ""
 * outside tests. */
void spk_host_add_rdma(spk_host *host, const char *root);
/* In the library spk_host_cores. */
void spk_host_add_cores(spk_host *host);

/* MemTotal and MemAvailable, which counts page cache as free, within every enclosing cgroup. */
void spk_host_memory(const char *root, uint64_t *total, uint64_t *available);

/* `name` is a built-in host, such as "gb10", or a file that holds what spk_host_to_json gave. */
spk_status spk_host_read(const char *name, spk_host *host, spk_error *error);
/* NULL when memory runs out. */
json_t *spk_host_to_json(const spk_host *host);

#endif
