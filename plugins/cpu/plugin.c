/* The plugin table of every CPU plugin, and the life of its one device. */
#include "cpu/device.h"
#include "support/fail.h"
#include "support/sized.h"

#include <sparkplug/ext/borrow.h>
#include <sparkplug/ext/planes.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const spk_option options[] = {
    {"threads", "threads to compute on; by default one a core, within the cgroup's quota"},
    {"cpus", "CPUs to run on, as in 5-9,15-19; by default all, the fastest kind first"},
    {NULL, NULL},
};

static spk_status count_devices(uint32_t *count, spk_error *error) {
    (void)error;
    *count = 1;
    return SPK_OK;
}

static spk_status choose_cores(const spk_open_request *request, spk_cores *cores,
                               spk_error *error) {
    const char *threads = NULL;
    const char *cpus = NULL;
    for (uint32_t index = 0; index < request->option_count; index++) {
        const spk_option_value *option = &request->options[index];
        if (strcmp(option->key, "threads") == 0) {
            threads = option->value;
        } else if (strcmp(option->key, "cpus") == 0) {
            cpus = option->value;
        } else {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "a CPU has no option \"%s\". It takes threads and cpus.", option->key);
        }
    }
    return spk_cores_find(threads, cpus, cores, error);
}

static spk_status open_device(const spk_open_request *request, spk_device **device,
                              spk_error *error) {
    if (request->index != 0) {
        return spk_fail(error, SPK_ERROR_ARGUMENT,
                        "there is no CPU device %u. Use index 0, and choose cores with `cpus`.",
                        request->index);
    }
    spk_cores cores;
    SPK_TRY(choose_cores(request, &cores, error));
    spk_device *made = calloc(1, sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a CPU device");
    }
    made->cores = cores;
    spk_choose_kernels(&made->kernels);
    spk_status status =
        spk_pool_create(cores.threads, cores.confined ? &cores.cpus : NULL, &made->pool, error);
    if (status != SPK_OK) {
        free(made);
        return status;
    }
    *device = made;
    return SPK_OK;
}

static void close_device(spk_device *device) {
    spk_pool_destroy(device->pool);
    spk_pages_unmap(&device->scratch);
    spk_pages_unmap(&device->spare);
    free(device);
}

static spk_status describe(spk_device *device, spk_device_info *info, spk_error *error) {
    (void)error;
    spk_device_info whole = {
        .size = sizeof whole,
        .kind = SPK_DEVICE_CPU,
        .capabilities = SPK_CAPABILITY_ROW_INVARIANT | SPK_CAPABILITY_ALL_REDUCE,
        .prompt_tokens = device->kernels.prompt_tokens,
        .pool = SPK_HOST_POOL,
        .features = device->kernels.features,
    };
    snprintf(whole.name, sizeof whole.name, "%s, %u thread%s", device->cores.model,
             device->cores.threads, device->cores.threads == 1 ? "" : "s");
    spk_sized_copy(info, &whole);
    return SPK_OK;
}

/* A submit has run to its end by the time that it has a ticket. */
static spk_status wait_for(spk_device *device, uint64_t ticket, uint64_t timeout,
                           spk_error *error) {
    (void)timeout;
    if (ticket > device->last_ticket) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "no submit has the ticket %llu.",
                        (unsigned long long)ticket);
    }
    return SPK_OK;
}

static const void *extension(spk_device *device, const char *name) {
    static const spk_borrow_extension borrow = {.size = sizeof borrow, .borrow = spk_cpu_borrow};
    static const spk_collective_extension collective = {.size = sizeof collective,
                                                        .compile = spk_cpu_compile_rank};
    static const spk_planes_extension planes = {.size = sizeof planes,
                                                .plane_bytes = spk_cpu_plane_bytes,
                                                .read = spk_cpu_read_plane,
                                                .write = spk_cpu_write_plane};
    (void)device;
    if (strcmp(name, SPK_EXTENSION_PLANES) == 0) {
        return &planes;
    }
    if (strcmp(name, SPK_EXTENSION_COLLECTIVE) == 0) {
        return &collective;
    }
    return strcmp(name, SPK_EXTENSION_BORROW) == 0 ? &borrow : NULL;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static const spk_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = SPK_ABI_MAJOR,
        .abi_minor = SPK_ABI_MINOR,
        .options = options,
        .count_devices = count_devices,
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .supports = spk_cpu_supports,
        .allocate = spk_cpu_allocate,
        .release = spk_cpu_release,
        .upload = spk_cpu_upload,
        .download = spk_cpu_download,
        .compile = spk_cpu_compile,
        .destroy_plan = spk_cpu_destroy_plan,
        .submit = spk_cpu_submit,
        .wait = wait_for,
        .extension = extension,
    };
    (void)abi_minor;
    return abi_major == SPK_ABI_MAJOR ? &plugin : NULL;
}
