/* Opening, describing and closing a GPU. */
#include "device.h"

#include "fp4_test.h"
#include "profile.h"
#include "support/sized.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define PROMPT_TOKENS 2048
/* Of a multiprocessor's L1, as far as it has that much: three blocks of attention need it. The
 * driver rounds that up. */
#define WANTED_SHARED_BYTES (114 << 10)
#define GRANTED_SHARED_BYTES (132 << 10)
/* On unified memory, making a context can fail for some seconds while memory is being reclaimed. */
#define CONTEXT_ATTEMPTS 50
#define CONTEXT_PAUSE_NANOSECONDS 250000000

enum {
    GRAPHS,
    OVERLAP,
    PORTABLE,
    FP4,
    INT8,
    PROFILE,
    OPTION_COUNT
};

const spk_option cuda_options[] = {
    [GRAPHS] = {"graphs", "replay generation steps as CUDA graphs (default true)"},
    [OVERLAP] = {"overlap", "let a kernel fetch its weights while others run (default true)"},
    [PORTABLE] = {"portable", "use only the kernels that a GB10 uses (default false)"},
    [FP4] = {"fp4",
             "use FP4 tensor cores for calibrated NVFP4, if they pass their test (default true)"},
    [INT8] = {"int8", "read long prompts in 8 bits: faster, and less exact (default false)"},
    [PROFILE] = {"profile", "log the time that each kernel took, on closing (default false)"},
    [OPTION_COUNT] = {NULL, NULL},
};

static spk_status read_switch(const spk_option_value *option, bool *value, spk_error *error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t index = 0; index < sizeof words / sizeof words[0]; index++) {
        if (strcasecmp(option->value, words[index]) == 0) {
            *value = index % 2;
            return SPK_OK;
        }
    }
    return spk_fail(error, SPK_ERROR_SETTINGS, "%s is \"%s\". Make it true or false.", option->key,
                    option->value);
}

static spk_status read_options(const spk_open_request *request, bool *values, spk_error *error) {
    for (uint32_t given = 0; given < request->option_count; given++) {
        const spk_option_value *option = &request->options[given];
        size_t known = 0;
        while (known < OPTION_COUNT && strcmp(cuda_options[known].key, option->key) != 0) {
            known++;
        }
        if (known == OPTION_COUNT) {
            return spk_fail(error, SPK_ERROR_SETTINGS, "a CUDA device has no option \"%s\".",
                            option->key);
        }
        SPK_TRY(read_switch(option, &values[known], error));
    }
    return SPK_OK;
}

spk_status cuda_count_devices(uint32_t *count, spk_error *error) {
    int found = 0;
    cudaError_t result = cudaGetDeviceCount(&found);
    if (result == cudaErrorInsufficientDriver) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "there is no NVIDIA driver for CUDA %d. Install or update the driver, or "
                        "use a CPU plugin.",
                        CUDART_VERSION / 1000);
    }
    if (result != cudaSuccess) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "CUDA offers no GPU: %s. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
                        "a CPU plugin.",
                        cudaGetErrorString(result));
    }
    *count = (uint32_t)found;
    return SPK_OK;
}

spk_status cuda_check(spk_device *device, cudaError_t result, const char *doing, spk_error *error) {
    if (result == cudaSuccess) {
        return SPK_OK;
    }
    cudaGetLastError();
    if (result == cudaErrorMemoryAllocation) {
        return spk_fail(error, SPK_ERROR_MEMORY,
                        "%s ran out of memory while %s. Free some, or use a smaller context.",
                        device->properties.name, doing);
    }
    spk_error_set(&device->loss, SPK_ERROR_DEVICE,
                  "%s failed while %s: %s. Start the program again; if that recurs, run "
                  "`plugin-probe --check` on the plugin.",
                  device->properties.name, doing, cudaGetErrorString(result));
    *error = device->loss;
    return SPK_ERROR_DEVICE;
}

spk_status cuda_check_queue(spk_device *device, const char *doing, spk_error *error) {
    cudaError_t result = device->queue.status;
    device->queue.status = cudaSuccess;
    return cuda_check(device, result, doing, error);
}

spk_status cuda_enter(spk_device *device, spk_error *error) {
    cudaError_t result = cudaSetDevice(device->ordinal);
    if (device->loss.status != SPK_OK) {
        *error = device->loss;
        return SPK_ERROR_DEVICE;
    }
    return cuda_check(device, result, "being selected", error);
}

spk_status cuda_reserve(spk_device *device, uint64_t bytes, const char *what, uint8_t **memory,
                        spk_error *error) {
    void *reserved = NULL;
    cudaError_t result = cudaMalloc(&reserved, bytes);
    *memory = reserved;
    if (result != cudaErrorMemoryAllocation) {
        return cuda_check(device, result, "allocating", error);
    }
    cudaGetLastError();
    return spk_fail(error, SPK_ERROR_MEMORY,
                    "%s has no room for %s (%.1f MiB). Free some of its memory, or use a smaller "
                    "context or quantization.",
                    device->properties.name, what, (double)bytes / (1 << 20));
}

static spk_status make_context(spk_device *device, spk_error *error) {
    cudaError_t result = cudaSetDevice(device->ordinal);
    for (int attempt = 1; attempt < CONTEXT_ATTEMPTS && device->properties.integrated &&
                          result == cudaErrorMemoryAllocation;
         attempt++) {
        if (attempt == 1) {
            device->services->log(device->services->context, SPK_LOG_WARNING,
                                  "the GPU has no memory for a context yet; trying again");
        }
        cudaGetLastError();
        nanosleep(&(struct timespec){.tv_nsec = CONTEXT_PAUSE_NANOSECONDS}, NULL);
        result = cudaSetDevice(device->ordinal);
    }
    SPK_TRY(cuda_check(device, result, "making a context", error));
    result = cuda_probe_kernels(&device->queue.overlap);
    if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction) {
        cudaGetLastError();
        int major = device->properties.major;
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "this plugin has no code for %s (%d.%d). Rebuild with "
                        "-DSPK_CUDA_TARGETS=%d%d%s.",
                        device->properties.name, major, device->properties.minor, major,
                        device->properties.minor, major >= 9 ? "a" : "");
    }
    return cuda_check(device, result, "loading its kernels", error);
}

static spk_status make_resources(spk_device *device, spk_error *error) {
    cudaError_t result = cudaStreamCreateWithFlags(&device->queue.stream, cudaStreamNonBlocking);
    cuda_queue *queue = &device->queue;
    result =
        result ? result : cudaStreamCreateWithFlags(&queue->side_stream, cudaStreamNonBlocking);
    result = result ? result : cudaEventCreateWithFlags(&queue->joint, cudaEventDisableTiming);
    result = result ? result : cudaEventCreateWithFlags(&queue->fetched, cudaEventDisableTiming);
    for (int index = 0; index < CUDA_SUBMISSIONS && result == cudaSuccess; index++) {
        result = cudaEventCreateWithFlags(&device->submissions[index].done, cudaEventDisableTiming);
    }
    for (int index = 0; index < 2 && result == cudaSuccess; index++) {
        cuda_stage *stage = &device->stages[index];
        SPK_TRY(cuda_reserve(device, CUDA_STAGE_BYTES, "uploads", &stage->twin, error));
        result = cudaHostAlloc((void **)&stage->pinned, CUDA_STAGE_BYTES, cudaHostAllocDefault);
        if (result == cudaSuccess) {
            result = cudaEventCreateWithFlags(&stage->free, cudaEventDisableTiming);
        }
    }
    SPK_TRY(cuda_check(device, result, "being opened", error));
    uint8_t *sums = NULL;
    SPK_TRY(cuda_reserve(device, CUDA_PARTIAL_BYTES, "partial sums", &sums, error));
    device->queue.partials = (float *)sums;
    SPK_TRY(cuda_reserve(device, sizeof(cuda_slice_sums), "partial sums", &sums, error));
    device->queue.slice_sums = (cuda_slice_sums *)sums;
    result = cudaMemsetAsync(sums, 0, offsetof(cuda_slice_sums, sums), device->queue.stream);
    size_t bytes = queue->multiprocessors * sizeof(cuda_handover);
    SPK_TRY(cuda_reserve(device, bytes, "partial sums", &sums, error));
    queue->handovers = (cuda_handover *)sums;
    result = result ? result : cudaMemsetAsync(sums, 0, bytes, queue->stream);
    return cuda_check(device, result, "being opened", error);
}

static spk_status start(spk_device *device, const bool *options, spk_error *error) {
    strcpy(device->properties.name, "the GPU");
    SPK_TRY(cuda_check(device, cudaGetDeviceProperties(&device->properties, device->ordinal),
                       "being described", error));
    SPK_TRY(make_context(device, error));
    device->graphs = options[GRAPHS];
    device->queue.int8 = options[INT8];
    device->queue.multiprocessors = (uint32_t)device->properties.multiProcessorCount;
    device->queue.cache_bytes = (uint32_t)device->properties.l2CacheSize;
    size_t most = device->properties.sharedMemPerMultiprocessor;
    size_t share = 100 * WANTED_SHARED_BYTES / most;
    device->queue.shared_bytes = share < 100 ? GRANTED_SHARED_BYTES : (uint32_t)most;
    device->queue.carveout = share < 100 ? (uint32_t)share : 100;
    device->queue.overlap = device->queue.overlap && options[OVERLAP];
    device->queue.warpgroups =
        cuda_has_warpgroups() && !options[PORTABLE] &&
        device->properties.sharedMemPerBlockOptin > CUDA_PORTABLE_SHARED_BYTES;
    SPK_TRY(make_resources(device, error));
    SPK_TRY(options[FP4] && cuda_has_fp4() ? cuda_test_fp4(device, error) : SPK_OK);
    return options[PROFILE] ? cuda_profile_start(device, error) : SPK_OK;
}

spk_status cuda_open(const spk_open_request *request, spk_device **device, spk_error *error) {
    bool options[OPTION_COUNT] = {[GRAPHS] = true, [OVERLAP] = true, [FP4] = true};
    SPK_TRY(read_options(request, options, error));
    uint32_t count = 0;
    SPK_TRY(cuda_count_devices(&count, error));
    if (request->index >= count) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "there is no GPU %u: CUDA offers %u.",
                        request->index, count);
    }
    spk_device *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "a device");
    }
    opened->ordinal = (int)request->index;
    opened->services = request->services;
    spk_status status = start(opened, options, error);
    if (status != SPK_OK) {
        cuda_close(opened);
        return status;
    }
    *device = opened;
    return SPK_OK;
}

static void destroy_event(cudaEvent_t event) {
    if (event) {
        cudaEventDestroy(event);
    }
}

void cuda_close(spk_device *device) {
    if (device->queue.stream) {
        cudaSetDevice(device->ordinal);
        cudaStreamSynchronize(device->queue.stream);
        cuda_profile_finish(device);
        for (int index = 0; index < CUDA_SUBMISSIONS; index++) {
            destroy_event(device->submissions[index].done);
            cudaFreeHost(device->submissions[index].pinned);
            free(device->submissions[index].reads);
        }
        for (int index = 0; index < 2; index++) {
            destroy_event(device->stages[index].free);
            cudaFreeHost(device->stages[index].pinned);
            cudaFree(device->stages[index].twin);
        }
        cudaFree(device->scratch);
        cudaFree(device->queue.slice_sums);
        cudaFree(device->queue.partials);
        cudaFree(device->queue.handovers);
        destroy_event(device->queue.joint);
        destroy_event(device->queue.fetched);
        if (device->queue.side_stream) {
            cudaStreamDestroy(device->queue.side_stream);
        }
        cudaStreamDestroy(device->queue.stream);
    }
    free(device);
}

spk_status cuda_describe(spk_device *device, spk_device_info *info, spk_error *error) {
    SPK_TRY(cuda_enter(device, error));
    const struct cudaDeviceProp *properties = &device->properties;
    spk_device_info full = {
        .size = sizeof full,
        .kind = SPK_DEVICE_GPU,
        .capabilities = SPK_CAPABILITY_ROW_INVARIANT | SPK_CAPABILITY_ALL_REDUCE |
                        (device->queue.int8 ? SPK_CAPABILITY_NARROW_PROMPTS : 0),
        .prompt_tokens = PROMPT_TOKENS,
        .compute_capability = (uint32_t)(10 * properties->major + properties->minor),
        .pool = SPK_HOST_POOL,
        .features = CUDA_FEATURES,
    };
    snprintf(full.name, sizeof full.name, "%.*s", (int)sizeof full.name - 1, properties->name);
    /* On unified memory CUDA counts the page cache as used, so the host's own figure is better. */
    if (!properties->integrated) {
        size_t available = 0;
        size_t total = 0;
        SPK_TRY(cuda_check(device, cudaMemGetInfo(&available, &total), "being described", error));
        full.memory_total = total;
        full.memory_available = available;
        snprintf(full.pool, sizeof full.pool, "gpu%d", device->ordinal);
    }
    spk_sized_copy(info, &full);
    return SPK_OK;
}
