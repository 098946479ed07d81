/* This machine's NVIDIA GPUs, asked of the driver's own library, which need not be there. The
 * calls are declared here so that no toolkit is needed; they make no context on any GPU. */
#include "loader/base/array.h"
#include "loader/host/host.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum {
    ATTRIBUTE_INTEGRATED = 18,
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76,
};

typedef struct driver_calls {
    int (*version)(int *version);
    int (*start)(unsigned flags);
    int (*explain)(int result, const char **text);
    int (*count)(int *count);
    int (*device)(int *device, int ordinal);
    int (*name)(char *name, int capacity, int device);
    int (*attribute)(int *value, int attribute, int device);
    int (*memory)(size_t *bytes, int device);
} driver_calls;

static bool find(void *library, const char *name, void *call) {
    void *address = dlsym(library, name);
    memcpy(call, &address, sizeof address);
    return address != NULL;
}

/* The library is never closed: once started, it has threads of its own. */
static bool load_driver(driver_calls *calls) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    return library && find(library, "cuDriverGetVersion", &calls->version) &&
           find(library, "cuInit", &calls->start) &&
           find(library, "cuGetErrorString", &calls->explain) &&
           find(library, "cuDeviceGetCount", &calls->count) &&
           find(library, "cuDeviceGet", &calls->device) &&
           find(library, "cuDeviceGetName", &calls->name) &&
           find(library, "cuDeviceGetAttribute", &calls->attribute) &&
           find(library, "cuDeviceTotalMem_v2", &calls->memory);
}

static void describe_gpu(const driver_calls *calls, int ordinal, spk_host_gpu *gpu) {
    int device = 0;
    int major = 0;
    int minor = 0;
    int integrated = 0;
    size_t memory = 0;
    calls->device(&device, ordinal);
    calls->name(gpu->name, sizeof gpu->name - 1, device);
    calls->attribute(&major, ATTRIBUTE_MAJOR, device);
    calls->attribute(&minor, ATTRIBUTE_MINOR, device);
    calls->attribute(&integrated, ATTRIBUTE_INTEGRATED, device);
    calls->memory(&memory, device);
    gpu->capability = 10 * (uint64_t)major + (uint64_t)minor;
    gpu->memory = integrated ? 0 : memory;
}

void spk_host_add_gpus(spk_host *host) {
    driver_calls calls;
    if (!load_driver(&calls)) {
        snprintf(host->no_gpu, sizeof host->no_gpu,
                 "the NVIDIA driver's libcuda.so.1 cannot be loaded");
        return;
    }
    int version = 0;
    calls.version(&version);
    host->driver = (uint64_t)version;
    int count = 0;
    int result = calls.start(0);
    if (result == 0) {
        result = calls.count(&count);
    }
    if (result != 0 || count <= 0) {
        const char *text = NULL;
        if (result != 0) {
            calls.explain(result, &text);
        }
        snprintf(host->no_gpu, sizeof host->no_gpu, "the NVIDIA driver offers none (%s, code %d)",
                 text ? text : "no reason given", result);
        return;
    }
    host->gpu_count = (uint64_t)SPK_MIN(count, SPK_HOST_MAX_GPUS);
    for (uint64_t index = 0; index < host->gpu_count; index++) {
        describe_gpu(&calls, (int)index, &host->gpus[index]);
    }
}
