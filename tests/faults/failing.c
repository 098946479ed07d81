/* The reference plugin, of whose calls the program may have any one fail. */
#include "support/fail.h"
#include "tests/faults/faults.h"
#include "tests/support/reference_plugin.h"

#pragma weak fault_is_due

static const spk_plugin *honest;

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FAILING(name, parameters, arguments)                                                       \
    static spk_status name parameters {                                                            \
        return fault_is_due(FAULT_PLUGIN_CALL)                                                     \
                   ? spk_fail(error, SPK_ERROR_DEVICE, "a planted fault in " #name ".")            \
                   : honest->name arguments;                                                       \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

FAILING(count_devices, (uint32_t * count, spk_error *error), (count, error))
FAILING(open, (const spk_open_request *request, spk_device **device, spk_error *error),
        (request, device, error))
FAILING(describe, (spk_device * device, spk_device_info *info, spk_error *error),
        (device, info, error))
FAILING(supports, (spk_device * device, const spk_node *node, spk_support *cost, spk_error *error),
        (device, node, cost, error))
FAILING(allocate,
        (spk_device * device, const spk_tensor *tensor, spk_buffer **buffer, spk_error *error),
        (device, tensor, buffer, error))
FAILING(upload,
        (spk_device * device, spk_buffer *buffer, uint64_t offset, const void *data,
         uint64_t length, spk_error *error),
        (device, buffer, offset, data, length, error))
FAILING(download,
        (spk_device * device, spk_buffer *buffer, uint64_t offset, void *data, uint64_t length,
         spk_error *error),
        (device, buffer, offset, data, length, error))
FAILING(compile, (spk_device * device, const spk_graph *graph, spk_plan **plan, spk_error *error),
        (device, graph, plan, error))
FAILING(submit,
        (spk_device * device, spk_plan *plan, const spk_submit *step, uint64_t *ticket,
         spk_error *error),
        (device, plan, step, ticket, error))
FAILING(wait, (spk_device * device, uint64_t ticket, uint64_t timeout, spk_error *error),
        (device, ticket, timeout, error))

static void replace(spk_plugin *table) {
    table->count_devices = count_devices;
    table->open = open;
    table->describe = describe;
    table->supports = supports;
    table->allocate = allocate;
    table->upload = upload;
    table->download = download;
    table->compile = compile;
    table->submit = submit;
    table->wait = wait;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&honest, replace);
}
