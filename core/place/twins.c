/* Pairs values of the drafter's networks with those whose buffers they can take, rank by rank. */
#include "core/place/twins.h"

#include "loader/base/array.h"
#include "support/fail.h"

#define NOWHERE UINT32_MAX

static spk_network *part_of(spk_network *network, uint32_t rank) {
    return network->ranks ? &network->ranks[rank] : network;
}

/* The one device whose nodes name a value; otherwise NOWHERE. */
static uint32_t device_of(const spk_network *network, const spk_value *value) {
    uint32_t devices = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        const spk_operation *operation = &network->operations[i];
        bool names = operation->node.outputs[0] == &value->tensor;
        for (size_t j = 0; j < SPK_MAX_INPUTS; j++) {
            names |= operation->node.inputs[j] == &value->tensor;
        }
        devices |= (uint32_t)names << operation->device;
    }
    return __builtin_popcount(devices) == 1 ? (uint32_t)__builtin_ctz(devices) : NOWHERE;
}

static size_t next_cache(const spk_network *network, size_t index) {
    while (index < network->value_count && network->values[index]->group == SPK_CACHE_NONE) {
        index++;
    }
    return index;
}

/* Both networks make their caches in one order. */
static spk_status pair_caches(const spk_network *first, spk_network *second, spk_error *error) {
    for (size_t i = next_cache(first, 0), j = next_cache(second, 0); j < second->value_count;
         i = next_cache(first, i + 1), j = next_cache(second, j + 1)) {
        if (device_of(first, first->values[i]) != device_of(second, second->values[j])) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "no one device runs all that uses the drafter's %s. Use another plugin "
                            "or another drafter.",
                            second->values[j]->tensor.name);
        }
        second->values[j]->twin = first->values[i];
    }
    return SPK_OK;
}

typedef struct port {
    spk_network *network;
    spk_port port;
} port;

static const spk_value *value_of(port at) {
    return at.network->ports[at.port];
}

/* Gives whether it can. */
static bool pair_ports(port owner, port taker, bool pairs) {
    const spk_value *value = value_of(taker);
    if (!value) {
        return true;
    }
    if (pairs) {
        taker.network->values[value->tensor.index]->twin = value_of(owner);
    }
    uint32_t device = device_of(taker.network, value);
    return device != NOWHERE && device == device_of(owner.network, value_of(owner));
}

/* An MTP block gives states like those that it takes, so one buffer serves all. */
static bool pair_states(spk_network *networks, uint32_t rank, bool pairs) {
    spk_network *first = part_of(&networks[SPK_DRAFTER], rank);
    spk_network *second = part_of(&networks[SPK_SECOND_DRAFTER], rank);
    port given = {part_of(&networks[SPK_TARGET], rank), SPK_PORT_HIDDEN_OUT};
    port own = {first, SPK_PORT_HIDDEN_OUT};
    bool can = pair_ports(given, (port){first, SPK_PORT_HIDDEN_IN}, pairs);
    if (!first->model->draft.target) {
        can &= pair_ports(given, own, pairs);
        own = given;
    }
    if (second->ports[SPK_PORT_HIDDEN_IN]) {
        can &= pair_ports(own, (port){second, SPK_PORT_HIDDEN_IN}, pairs);
        can &= pair_ports(own, (port){second, SPK_PORT_HIDDEN_OUT}, pairs);
    }
    return can;
}

spk_status spk_place_twins(spk_network networks[SPK_NETWORKS], size_t count, spk_error *error) {
    spk_network *drafter = &networks[SPK_DRAFTER];
    uint32_t ranks = SPK_MAX(drafter->rank_count, 1);
    bool shares = drafter->ports[SPK_PORT_HIDDEN_IN] != NULL;
    for (uint32_t r = 0; r < ranks; r++) {
        if (count > SPK_SECOND_DRAFTER) {
            SPK_TRY(
                pair_caches(part_of(drafter, r), part_of(&networks[SPK_SECOND_DRAFTER], r), error));
        }
        shares = shares && pair_states(networks, r, false);
    }
    for (uint32_t r = 0; shares && r < ranks; r++) {
        pair_states(networks, r, true);
    }
    return SPK_OK;
}

bool spk_shares_hidden_states(const spk_network *drafter) {
    const spk_value *given = (drafter->ranks ? drafter->ranks : drafter)->ports[SPK_PORT_HIDDEN_IN];
    return given && given->twin;
}
