/* From a placement to placed networks. */
#include "core/place/place.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/validate.h"

#define LEAST_CHUNK (2U * SPK_PAGE_TOKENS) /* a state is saved at a page's end inside a chunk */
#define MOST_CHUNK 8192U
#define PIPELINED_CPU_CHUNK 256U /* short enough to keep both stages busy, at little cost */

spk_status spk_place_ask(const spk_open_device *device, const spk_node *node, spk_support *support,
                         spk_error *error) {
    *support = (spk_support){.size = sizeof *support};
    SPK_TRY(spk_validate_features(node, device->info.features, error));
    return device->api.supports(device->handle, node, support, error);
}

bool spk_placement_uses(const spk_placement *placement, size_t device) {
    return placement->layers[device] > 0 || placement->shares[device] > 0;
}

uint32_t spk_placement_chunk(const spk_fleet *fleet, const spk_workload *workload,
                             const spk_placement *placement) {
    uint32_t chunk = workload->chunk ? workload->chunk : MOST_CHUNK;
    for (size_t d = 0; !workload->chunk && d < fleet->configured_count; d++) {
        const spk_device_info *info = &fleet->devices[d]->info;
        bool pipelined = placement->split == SPK_SPLIT_LAYER && info->kind == SPK_DEVICE_CPU;
        if (spk_placement_uses(placement, d)) {
            chunk = SPK_MIN(chunk, pipelined ? PIPELINED_CPU_CHUNK : info->prompt_tokens);
        }
    }
    return SPK_MAX(spk_pages_for(SPK_MIN(chunk, MOST_CHUNK)) * SPK_PAGE_TOKENS, LEAST_CHUNK);
}

static spk_status refuse(const spk_open_device *device, const spk_node *node, spk_status status,
                         spk_error *error) {
    if (status != SPK_OK) {
        spk_error_prefix(error, "cannot run %s for %s: ", spk_op_name(node->op),
                         node->outputs[0]->name);
    }
    return spk_device_result(device, status, error);
}

static spk_status place_operation(spk_fleet *fleet, uint32_t home, spk_operation *operation,
                                  spk_error *error) {
    spk_support support;
    operation->device = operation->home = home;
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
            return SPK_OK;
        }
    }
    return refuse(fleet->devices[home], &operation->node, status, error);
}

/* What lies past the last layer that `layers` counts stays on that layer's device. */
static spk_status place_layers(spk_fleet *fleet, const uint32_t *layers, spk_network *network,
                               spk_error *error) {
    uint32_t home = 0;
    uint32_t next = 0;
    uint32_t end = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        spk_operation *operation = &network->operations[i];
        for (; next < fleet->configured_count && operation->layer >= end; next++) {
            home = layers[next] > 0 ? next : home;
            end += layers[next];
        }
        SPK_TRY(place_operation(fleet, home, operation, error));
    }
    return SPK_OK;
}

static spk_status place_ranks(const spk_fleet *fleet, spk_network *network, spk_error *error) {
    for (uint32_t r = 0; r < network->rank_count; r++) {
        for (size_t i = 0; i < network->ranks[r].operation_count; i++) {
            spk_operation *operation = &network->ranks[r].operations[i];
            operation->device = operation->home = r;
            spk_support support;
            spk_status status = spk_place_ask(fleet->devices[r], &operation->node, &support, error);
            SPK_TRY(refuse(fleet->devices[r], &operation->node, status, error));
        }
    }
    return SPK_OK;
}

static spk_status split_tensors(const spk_fleet *fleet, const spk_workload *workload,
                                const spk_placement *placement, spk_network *networks,
                                spk_error *error) {
    if (fleet->configured_count > SPK_MAX_RANKS) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it takes at most %u devices", SPK_MAX_RANKS);
    }
    if (workload->capacity.borrow_experts && workload->model->shape.experts) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "it cuts every expert, and --mmap-experts needs them whole");
    }
    spk_network *mtp =
        workload->draft_head && !workload->draft_model ? &networks[SPK_DRAFTER] : NULL;
    SPK_TRY(spk_network_split(&networks[SPK_TARGET], mtp, workload->draft_head, placement->shares,
                              (uint32_t)fleet->configured_count, error));
    SPK_TRY(place_ranks(fleet, &networks[SPK_TARGET], error));
    return mtp ? place_ranks(fleet, mtp, error) : SPK_OK;
}

static spk_status build(const spk_workload *workload, uint32_t chunk, spk_network *networks,
                        spk_error *error) {
    spk_capacity capacity = workload->capacity;
    capacity.sequence_pages = spk_pages_for(SPK_MIN(workload->pool, workload->longest));
    /* Each sequence may end in a partial page. */
    capacity.pages = spk_pages_for(workload->pool) + capacity.sequences - 1;
    capacity.tokens =
        SPK_MAX(SPK_MIN(chunk, capacity.sequence_pages * SPK_PAGE_TOKENS), capacity.outputs);
    spk_network_free(&networks[SPK_DRAFTER]);
    spk_network_free(&networks[SPK_TARGET]);
    SPK_TRY(spk_network_of_model(workload->model, &workload->model->head, &capacity,
                                 &networks[SPK_TARGET], error));
    capacity.outputs = capacity.sequences;
    capacity.bias_entries = 1;
    if (workload->draft_model) {
        capacity.borrow_experts = false;
        return spk_network_of_model(workload->draft_model, workload->draft_head, &capacity,
                                    &networks[SPK_DRAFTER], error);
    }
    return workload->draft_head ? spk_network_of_mtp(workload->model, workload->draft_head,
                                                     &capacity, &networks[SPK_DRAFTER], error)
                                : SPK_OK;
}

spk_status spk_place(spk_fleet *fleet, const spk_workload *workload, const spk_placement *placement,
                     spk_network networks[SPK_NETWORKS], spk_budget *budget, spk_error *error) {
    SPK_TRY(build(workload, spk_placement_chunk(fleet, workload, placement), networks, error));
    if (placement->split == SPK_SPLIT_TENSOR) {
        SPK_TRY(split_tensors(fleet, workload, placement, networks, error));
    } else {
        SPK_TRY(place_layers(fleet, placement->layers, &networks[SPK_TARGET], error));
    }
    if (workload->draft_head && !networks[SPK_DRAFTER].ranks) {
        uint32_t on_first[SPK_MAX_DEVICES] = {0};
        size_t first = 0;
        while (!spk_placement_uses(placement, first)) {
            first++;
        }
        on_first[first] = 1;
        SPK_TRY(place_layers(fleet, workload->draft_model ? on_first : placement->layers,
                             &networks[SPK_DRAFTER], error));
    }
    return spk_budget_measure(fleet, networks, workload->draft_head ? 2 : 1, budget, error);
}

void spk_place_announce(const spk_fleet *fleet, const spk_network networks[SPK_NETWORKS]) {
    uint64_t told[SPK_MAX_DEVICES] = {0}; /* a bit for each op */
    for (const spk_network *network = networks; network < networks + SPK_NETWORKS; network++) {
        for (size_t i = 0; i < network->operation_count; i++) {
            const spk_operation *operation = &network->operations[i];
            const spk_open_device *home = fleet->devices[operation->home];
            uint64_t bit = 1ULL << (operation->node.op % 64);
            spk_support support;
            spk_error reason;
            if (operation->device != operation->home && !(told[operation->home] & bit) &&
                spk_place_ask(home, &operation->node, &support, &reason) != SPK_OK) {
                told[operation->home] |= bit;
                spk_report(fleet->reporter, SPK_LOG_NOTICE, "%s runs on %s, as %s declines it: %s",
                           spk_op_name(operation->node.op), fleet->devices[operation->device]->name,
                           home->name, reason.message);
            }
        }
    }
}
