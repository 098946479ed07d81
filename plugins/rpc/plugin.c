/* The plugin table of both transports. */
#include "rpc/proxy.h"
#include "rpc/server.h"
#include "support/fail.h"

#include <sodium.h>

#include <string.h>

static spk_status count_devices(uint32_t *count, spk_error *error) {
    if (sodium_init() < 0) {
        return spk_fail(error, SPK_ERROR_REFUSED, "libsodium does not start. Reinstall it.");
    }
    if (rpc_own_transport.check) {
        SPK_TRY(rpc_own_transport.check(error));
    }
    *count = 1; /* whichever its options name */
    return SPK_OK;
}

static spk_status compile(spk_device *device, const spk_graph *graph, spk_plan **plan,
                          spk_error *error) {
    return rpc_compile_rank(device, 0, graph, plan, error);
}

static const void *extension(spk_device *device, const char *name) {
    static const spk_serve_extension serve = {.size = sizeof serve,
                                              .start = rpc_server_start,
                                              .address = rpc_server_address,
                                              .stop = rpc_server_stop};
    if (strcmp(name, SPK_EXTENSION_SERVE) == 0) {
        return &serve;
    }
    return device && strcmp(name, SPK_EXTENSION_REMOTE) == 0 ? &rpc_remote_extension : NULL;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    static const spk_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = SPK_ABI_MAJOR,
        .abi_minor = SPK_ABI_MINOR,
        .options = rpc_options,
        .count_devices = count_devices,
        .open = rpc_open,
        .close = rpc_close,
        .describe = rpc_describe,
        .supports = rpc_supports,
        .allocate = rpc_allocate,
        .release = rpc_release,
        .upload = rpc_upload,
        .download = rpc_download,
        .compile = compile,
        .destroy_plan = rpc_destroy_plan,
        .submit = rpc_submit,
        .wait = rpc_wait,
        .extension = extension,
    };
    (void)abi_minor;
    return abi_major == SPK_ABI_MAJOR ? &plugin : NULL;
}
