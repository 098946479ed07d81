/* The plugin's table. */
#include "borrow.h"
#include "nccl.h"
#include "plan.h"
#include "sampling.h"
#include "submit.h"
#include "support.h"

#include <sparkplug/ext/planes.h>
#include <sparkplug/ext/staging.h>

#include <string.h>

static const void *find_extension(spk_device *device, const char *name) {
    static const spk_borrow_extension borrow = {.size = sizeof borrow, .borrow = cuda_borrow};
    static const spk_borrow_cache_extension cache = {.size = sizeof cache,
                                                     .borrow = cuda_borrow_cached};
    static const spk_collective_extension collectives[] = {
        {.size = sizeof collectives[0], .compile = cuda_compile_rank},
        {.size = sizeof collectives[0], .compile = cuda_compile_rank, .engine = "nccl"},
    };
    static const spk_planes_extension planes = {.size = sizeof planes,
                                                .plane_bytes = cuda_cache_plane_bytes,
                                                .read = cuda_read_plane,
                                                .write = cuda_write_plane};
    static const spk_staging_extension staging = {.size = sizeof staging,
                                                  .lend = cuda_lend_staging,
                                                  .settle = cuda_settle_staging,
                                                  .reclaim = cuda_reclaim_staging};
    static const spk_sampling_extension sampling = {.size = sizeof sampling,
                                                    .draw = cuda_submit_draw,
                                                    .masked_top_k = cuda_submit_masked_top_k};
    (void)device;
    if (strcmp(name, SPK_EXTENSION_SAMPLING) == 0) {
        return &sampling;
    }
    if (strcmp(name, SPK_EXTENSION_STAGING) == 0) {
        return &staging;
    }
    if (strcmp(name, SPK_EXTENSION_PLANES) == 0) {
        return &planes;
    }
    if (strcmp(name, SPK_EXTENSION_COLLECTIVE) == 0) {
        return &collectives[cuda_nccl_present()];
    }
    if (strcmp(name, SPK_EXTENSION_BORROW_CACHE) == 0) {
        return &cache;
    }
    return strcmp(name, SPK_EXTENSION_BORROW) == 0 ? &borrow : NULL;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static const spk_plugin table = {
        .size = sizeof table,
        .abi_major = SPK_ABI_MAJOR,
        .abi_minor = SPK_ABI_MINOR,
        .options = cuda_options,
        .count_devices = cuda_count_devices,
        .open = cuda_open,
        .close = cuda_close,
        .describe = cuda_describe,
        .supports = cuda_supports,
        .allocate = cuda_allocate,
        .release = cuda_release,
        .upload = cuda_upload,
        .download = cuda_download,
        .compile = cuda_compile,
        .destroy_plan = cuda_destroy_plan,
        .submit = cuda_submit,
        .wait = cuda_wait,
        .extension = find_extension,
    };
    (void)abi_minor;
    return abi_major == SPK_ABI_MAJOR ? &table : NULL;
}
