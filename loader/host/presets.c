/* Machines that can be asked about by name. The DGX Spark is written from published readings. */
#include "loader/host/presets.h"

#include <stddef.h>
#include <strings.h>

/* clang-format off */
#define JSON(...) #__VA_ARGS__

/* 121 GiB, of which 115 are taken to be available beside the system. */
static const char gb10[] = JSON({
    "name": "gb10",
    "machine": "aarch64",
    "features": ["asimd", "crc32", "atomics", "fphp", "asimdhp", "asimdrdm", "jscvt", "fcma",
                 "sha3", "asimddp", "sve", "asimdfhm", "sve2", "frint", "svei8mm", "svebf16",
                 "i8mm", "bf16"],
    "memory_total": 129922760704,
    "memory_available": 123480309760,
    "core_kinds": [{"name": "Cortex-X925", "cpus": "5-9,15-19", "cores": 10},
                   {"name": "Cortex-A725", "cpus": "0-4,10-14", "cores": 10}],
    "cuda_driver": "13.0",
    "gpus": [{"name": "NVIDIA GB10", "capability": "12.1", "memory": 0}],
    "nodes": ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"],
    "rdma_ports": [{"device": "ConnectX-7 rail 1", "port": 1, "link": "Ethernet"},
                   {"device": "ConnectX-7 rail 2", "port": 1, "link": "Ethernet"}]
});
/* clang-format on */

const char *spk_host_preset(const char *name) {
    return strcasecmp(name, "gb10") == 0 ? gb10 : NULL;
}
