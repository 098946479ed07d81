/* The reference plugin, claiming NCCL as its engine. It fails a plan that is to use that. */
#include "support/fail.h"
#include "tests/support/reference_plugin.h"

#include <sparkplug/ext/collective.h>

#include <string.h>

static const spk_plugin *honest;

static spk_status compile(spk_device *device, const spk_graph *graph, const spk_exchange *exchange,
                          spk_plan **plan, spk_error *error) {
    const spk_collective_extension *real = honest->extension(device, SPK_EXTENSION_COLLECTIVE);
    return exchange->use_engine ? spk_fail(error, SPK_ERROR_IO, "it would have used its engine.")
                                : real->compile(device, graph, exchange, plan, error);
}

static const void *extension(spk_device *device, const char *name) {
    static const spk_collective_extension collective = {sizeof collective, 0, "nccl", compile};
    return strcmp(name, SPK_EXTENSION_COLLECTIVE) == 0 ? &collective
                                                       : honest->extension(device, name);
}

static void replace(spk_plugin *table) {
    table->extension = extension;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&honest, replace);
}
