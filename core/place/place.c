/* The layer split, and other homes for the ops that a device lacks. */
#include "core/place/place.h"

#include "core/place/budget.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"

#include <math.h>

spk_status spk_place_ask(const spk_open_device *device, const spk_node *node, spk_support *support,
                         spk_error *error) {
    *support = (spk_support){.size = sizeof *support};
    return device->api.supports(device->handle, node, support, error);
}

/* Sets ends[d] past the last layer of device d. Every device gets at least one. */
static spk_status split_layers(const spk_fleet *fleet, uint32_t layers, uint32_t *ends,
                               spk_error *error) {
    uint32_t count = (uint32_t)fleet->configured_count;
    if (count > layers) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the model has %u layers, too few for %u devices. List fewer in "
                        "placement.devices.",
                        layers, count);
    }
    double running[SPK_MAX_DEVICES + 1] = {0};
    for (uint32_t d = 0; d < count; d++) {
        const spk_open_device *device = fleet->devices[d];
        double share = device->share > 0 ? device->share : (double)spk_device_room(device) + 1;
        running[d + 1] = running[d] + share;
    }
    for (uint32_t d = 0; d < count; d++) {
        uint32_t end = (uint32_t)lround(layers * running[d + 1] / running[count]);
        uint32_t least = d == 0 ? 1 : ends[d - 1] + 1;
        ends[d] = SPK_MIN(SPK_MAX(end, least), layers - (count - 1 - d));
    }
    return SPK_OK;
}

static void announce(spk_fleet *fleet, uint32_t home, const spk_operation *operation,
                     const char *reason) {
    uint64_t bit = 1ULL << (operation->node.op % 64);
    if (!(fleet->announced[home] & bit)) {
        fleet->announced[home] |= bit;
        spk_report(fleet->reporter, SPK_LOG_NOTICE, "%s runs on %s, as %s declines it: %s",
                   spk_op_name(operation->node.op), fleet->devices[operation->device]->name,
                   fleet->devices[home]->name, reason);
    }
}

static spk_status place_operation(spk_fleet *fleet, uint32_t home, spk_operation *operation,
                                  spk_error *error) {
    spk_support support;
    operation->device = home;
    spk_status status = spk_place_ask(fleet->devices[home], &operation->node, &support, error);
    for (uint32_t d = 0; status == SPK_ERROR_UNSUPPORTED && d <= fleet->configured_count; d++) {
        spk_error other;
        if (d == fleet->count && spk_fleet_open_stand_in(fleet, &other) != SPK_OK) {
            spk_error_append(error, " No CPU plugin can stand in: %s", other.message);
            break;
        }
        if (d != home &&
            spk_place_ask(fleet->devices[d], &operation->node, &support, &other) == SPK_OK) {
            operation->device = d;
            announce(fleet, home, operation, error->message);
            return SPK_OK;
        }
    }
    if (status != SPK_OK) {
        spk_error_prefix(error, "cannot run %s for %s: ", spk_op_name(operation->node.op),
                         operation->node.outputs[0]->name);
    }
    return spk_device_result(fleet->devices[home], status, error);
}

spk_status spk_place(spk_fleet *fleet, spk_network *network, spk_error *error) {
    uint32_t ends[SPK_MAX_DEVICES] = {0};
    SPK_TRY(split_layers(fleet, network->model->shape.layers, ends, error));
    uint32_t home = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        spk_operation *operation = &network->operations[i];
        while (home + 1 < fleet->configured_count && operation->layer >= ends[home]) {
            home++;
        }
        SPK_TRY(place_operation(fleet, home, operation, error));
    }
    return SPK_OK;
}
