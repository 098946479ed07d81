/* Devices of machines that are not here, for `plan --as-host`. They take every node, keep weights
 * at their stored size, and can do nothing else. */
#include "core/devices/device_set.h"

#include "loader/host/host.h"
#include "support/fail.h"
#include "support/format.h"

#include <sparkplug/ext/borrow.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GPU_PROMPT_TOKENS 2048
#define CPU_PROMPT_TOKENS 512

/* Others' readings of a DGX Spark: its memory's measured bandwidth, llama.cpp's prefill of an 8B
 * model, and a 200 Gb/s link. The wait between kernels is an H100's, and the encrypted
 * all-reduce an H200's, from tools/benchmarks/rank_speed.py. */
static const spk_device_rates gb10_rates = {{235e9, 28e12}, {235e9, 28e12}, 19e-6, 25e9, 2.5e-6};
static const spk_exchange_rates gb10_exchange = {11.9e-6, 4.3e9};

static spk_status supports(spk_device *device, const spk_node *node, spk_support *support,
                           spk_error *error) {
    (void)device;
    (void)error;
    for (size_t i = 0; i < SPK_MAX_INPUTS; i++) {
        const spk_tensor *input = node->inputs[i];
        uint64_t bytes = input ? spk_plain_bytes(input) : 0;
        if (input && input->type == SPK_TYPE_I8) {
            bytes += bytes / 8; /* a scale for each 32 */
        }
        support->input_bytes[i] = bytes;
    }
    return SPK_OK;
}

static const void *find_gpu_extension(spk_device *device, const char *name) {
    static const spk_borrow_cache_extension cache = {.size = sizeof cache};
    (void)device;
    return strcmp(name, SPK_EXTENSION_BORROW_CACHE) == 0 ? &cache : NULL;
}

/* A machine's first GPU, or else its CPU. */
static void simulate(const spk_host *host, size_t number, spk_open_device *device) {
    const spk_host_gpu *gpu = host->gpu_count > 0 ? &host->gpus[0] : NULL;
    spk_device_info *info = &device->info;
    *info = (spk_device_info){.size = sizeof *info,
                              .features = UINT64_MAX,
                              .kind = gpu ? SPK_DEVICE_GPU : SPK_DEVICE_CPU,
                              .capabilities = SPK_CAPABILITY_ROW_INVARIANT,
                              .prompt_tokens = gpu ? GPU_PROMPT_TOKENS : CPU_PROMPT_TOKENS,
                              .memory_total = gpu && gpu->memory ? gpu->memory : host->memory_total,
                              .memory_available =
                                  gpu && gpu->memory ? gpu->memory : host->memory_available};
    snprintf(device->name, sizeof device->name, "%.100s-%zu", host->name, number);
    snprintf(info->name, sizeof info->name, "%s", gpu ? gpu->name : host->machine);
    snprintf(info->pool, sizeof info->pool, "%s%.110s", gpu && gpu->memory ? "" : SPK_HOST_POOL "@",
             device->name);
    device->api.supports = supports;
    device->api.extension = gpu ? find_gpu_extension : NULL;
}

spk_status spk_device_set_simulate(spk_device_set *devices, const char *const *hosts, size_t count,
                                   const spk_reporter *reporter, spk_error *error) {
    if (count >= SPK_MAX_DEVICES) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "a plan has at most %d hosts. Name fewer.",
                        SPK_MAX_DEVICES - 1);
    }
    spk_host *host = malloc(sizeof *host);
    devices->simulated = calloc(count, sizeof *devices->simulated);
    spk_status status = host && devices->simulated ? SPK_OK : spk_fail_memory(error, "the hosts");
    for (size_t i = 0; i < count && status == SPK_OK; i++) {
        status = spk_host_read(hosts[i], host, error);
        if (status == SPK_OK) {
            spk_open_device *device = devices->all[devices->count++] = &devices->simulated[i];
            simulate(host, i + 1, device);
            devices->rates[i] =
                strstr(device->info.name, "GB10") ? gb10_rates : (spk_device_rates){0};
        }
    }
    free(host);
    devices->reporter = reporter;
    devices->configured_count = devices->count;
    devices->exchange = gb10_exchange;
    return status;
}
