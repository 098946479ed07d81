/* The reference plugin, passing for a GPU, so that a group of such ranks has lanes. */
#include "tests/support/reference_plugin.h"

static const spk_plugin *honest;

static spk_status describe(spk_device *device, spk_device_info *info, spk_error *error) {
    spk_status status = honest->describe(device, info, error);
    info->kind = SPK_DEVICE_GPU;
    return status;
}

static void replace(spk_plugin *table) {
    table->describe = describe;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&honest, replace);
}
