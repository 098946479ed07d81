/* The reference plugin, passing for a GPU, so that a group of such ranks has lanes. */
#include "tests/support/reference_plugin.h"

static const spk_plugin *honest;

static void replace(spk_plugin *table) {
    table->describe = describe_as_gpu;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&honest, replace);
}
