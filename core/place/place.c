/* From a placement to placed networks. */
#include "core/place/place.h"

#include "core/cache/windows.h"
#include "core/graph/shard.h"
#include "core/graph/tower_kind.h"
#include "core/place/cost.h"
#include "core/place/twins.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"
#include "support/validate.h"

#include <string.h>

#define LEAST_CHUNK (2U * SPK_PAGE_TOKENS)
#define MOST_CHUNK 8192U
#define PIPELINED_CPU_CHUNK 256U /* short enough to keep both stages busy, at little cost */
/* A chunk near a prompt's start takes as long as 20 to 35 decode steps, on CPUs and GPUs alike. */
#define MOST_SLICES 32U

size_t spk_workload_networks(const spk_workload *workload) {
    if (workload->draft_head.count == 0) {
        return 1;
    }
    const spk_model *drafter = workload->draft_model;
    return workload->whole_head_too || (drafter && drafter->draft.target) ? 3 : 2;
}

uint32_t spk_workload_window(const spk_workload *workload) {
    return SPK_MAX(workload->model->traits.window,
                   workload->draft_model ? workload->draft_model->traits.window : 0);
}

bool spk_placement_uses(const spk_placement *placement, size_t device) {
    return placement->layers[device] > 0 || placement->shares[device] > 0;
}

uint32_t spk_placement_chunk(const spk_device_set *devices, const spk_workload *workload,
                             const spk_placement *placement) {
    uint32_t chunk = workload->chunk ? workload->chunk : MOST_CHUNK;
    for (size_t d = 0; !workload->chunk && d < devices->configured_count; d++) {
        const spk_device_info *info = &devices->all[d]->info;
        bool pipelined = placement->split == SPK_SPLIT_LAYER && info->kind == SPK_DEVICE_CPU;
        if (spk_placement_uses(placement, d)) {
            chunk = SPK_MIN(chunk, pipelined ? PIPELINED_CPU_CHUNK : info->prompt_tokens);
        }
    }
    /* Tokens that attend to each other share a chunk. */
    const spk_tower *tower = &workload->model->tower;
    chunk = SPK_MAX(chunk, tower->both_ways ? tower->view_tokens : 0);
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

/* The nodes that must run on one device with an operation: all that use its cache, or it alone. */
typedef struct company {
    spk_operation *first;
    const spk_operation *end;
    const spk_value *cache;
} company;

static company company_of(const spk_network *network, spk_operation *operation) {
    const spk_value *cache = spk_node_cache(&operation->node);
    bool shared = cache && cache->users > 1;
    return shared ? (company){network->operations, network->operations + network->operation_count,
                              cache}
                  : (company){operation, operation + 1, NULL};
}

/* On failure, *declined is the node that the device does not take. */
static spk_status ask_about(const spk_open_device *device, company nodes, const spk_node **declined,
                            spk_error *error) {
    for (const spk_operation *each = nodes.first; each < nodes.end; each++) {
        spk_support support;
        *declined = &each->node;
        if (!nodes.cache || spk_node_cache(&each->node) == nodes.cache) {
            SPK_TRY(spk_device_ask(device, &each->node, &support, error));
        }
    }
    return SPK_OK;
}

static spk_status place_operation(spk_device_set *devices, uint32_t home,
                                  const spk_network *network, spk_operation *operation,
                                  spk_error *error) {
    company nodes = company_of(network, operation);
    const spk_node *declined = NULL;
    operation->device = operation->home = home;
    spk_status status = ask_about(devices->all[home], nodes, &declined, error);
    for (uint32_t d = 0; status == SPK_ERROR_UNSUPPORTED && d <= devices->configured_count; d++) {
        spk_error other;
        const spk_node *also_declined = NULL;
        if (d == devices->count && spk_device_set_open_stand_in(devices, &other) != SPK_OK) {
            spk_error_append(error, " No CPU plugin can stand in: %s", other.message);
            break;
        }
        if (d != home && ask_about(devices->all[d], nodes, &also_declined, &other) == SPK_OK) {
            operation->device = d;
            return SPK_OK;
        }
    }
    return refuse(devices->all[home], declined, status, error);
}

/* What lies past the last layer that `layers` counts stays on that layer's device. */
static spk_status place_layers(spk_device_set *devices, const uint32_t *layers,
                               spk_network *network, spk_error *error) {
    uint32_t home = 0;
    uint32_t next = 0;
    uint32_t end = 0;
    for (size_t i = 0; i < network->operation_count; i++) {
        spk_operation *operation = &network->operations[i];
        for (; next < devices->configured_count && operation->layer >= end; next++) {
            if (layers[next] > 0 && end < SPK_MAX_LAYERS && network->model->traits.joined[end]) {
                return spk_fail(
                    error, SPK_ERROR_UNSUPPORTED,
                    "layer %u reads an earlier layer's KV cache, so it must stay with it", end);
            }
            home = layers[next] > 0 ? next : home;
            end += layers[next];
        }
        SPK_TRY(place_operation(devices, home, network, operation, error));
    }
    return SPK_OK;
}

static spk_status place_ranks(const spk_device_set *devices, spk_network *network,
                              spk_error *error) {
    for (uint32_t r = 0; r < network->rank_count; r++) {
        for (size_t i = 0; i < network->ranks[r].operation_count; i++) {
            spk_operation *operation = &network->ranks[r].operations[i];
            operation->device = operation->home = r;
            spk_support support;
            spk_status status = spk_device_ask(devices->all[r], &operation->node, &support, error);
            SPK_TRY(refuse(devices->all[r], &operation->node, status, error));
        }
    }
    return SPK_OK;
}

static spk_status split_tensors(const spk_device_set *devices, const spk_workload *workload,
                                const spk_placement *placement, spk_network *networks,
                                spk_error *error) {
    if (devices->configured_count > SPK_MAX_RANKS) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED, "it takes at most %u devices", SPK_MAX_RANKS);
    }
    if (workload->capacity.borrow_experts && workload->model->traits.experts) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "it cuts every expert, and --mmap-experts needs them whole");
    }
    for (size_t i = 0; i < (workload->draft_model ? 1 : spk_workload_networks(workload)); i++) {
        SPK_TRY(spk_network_shard(
            &networks[i], placement->shares, (uint32_t)devices->configured_count,
            spk_device_set_has_feature(devices, SPK_FEATURE_EXPERT_RANGES), error));
        SPK_TRY(place_ranks(devices, &networks[i], error));
    }
    return SPK_OK;
}

/* `capacity` is the target's. */
static spk_status build_drafter(const spk_workload *workload, spk_capacity capacity,
                                spk_network *networks, spk_error *error) {
    spk_model *model = workload->draft_model ? workload->draft_model : workload->model;
    spk_status (*network_of)(spk_model *, spk_head_rows, const spk_capacity *, spk_network *,
                             spk_error *) =
        workload->draft_model ? spk_network_of_model : spk_network_of_mtp;
    capacity.outputs = capacity.sequences;
    capacity.bias_entries = 1;
    capacity.slices = 0;
    capacity.borrow_experts &= !workload->draft_model;
    /* A drafter may sit out any number of steps, and its entries wait for it. */
    capacity.entries = capacity.sequences * capacity.replays;
    SPK_TRY(network_of(model, workload->draft_head, &capacity, &networks[SPK_DRAFTER], error));
    spk_network *second = &networks[SPK_SECOND_DRAFTER];
    if (model->draft.target) {
        capacity.tokens = capacity.generation_tokens = capacity.outputs =
            model->draft.block ? capacity.generation_tokens : capacity.sequences;
        return spk_network_of_second(model, workload->draft_head, &capacity, second, error);
    }
    capacity.tokens = capacity.generation_tokens;
    return workload->whole_head_too
               ? network_of(model, (spk_head_rows){0}, &capacity, second, error)
               : SPK_OK;
}

static spk_status build(const spk_workload *workload, spk_split split, uint32_t chunk,
                        spk_network *networks, spk_error *error) {
    spk_capacity capacity = workload->capacity;
    capacity.sequence_pages = spk_pages_for(SPK_MIN(workload->pool, workload->longest));
    /* Each sequence may end in a partial page. */
    capacity.pages = spk_pages_for(workload->pool) + capacity.sequences - 1;
    capacity.tokens =
        SPK_MAX(SPK_MIN(chunk, capacity.sequence_pages * SPK_PAGE_TOKENS), capacity.outputs);
    /* A layer split's chunks stay whole, to form its pipeline. */
    bool sliced = capacity.sequences > 1 && split != SPK_SPLIT_LAYER;
    capacity.slices = sliced ? SPK_MIN(workload->model->shape.layers, MOST_SLICES) : 0;
    uint32_t whole_step = SPK_MAX(capacity.generation_tokens, spk_unsliced_tokens(chunk));
    uint32_t at_once = sliced ? SPK_TRACKS * capacity.tokens + whole_step : capacity.tokens;
    uint32_t window = spk_workload_window(workload);
    uint32_t window_pages =
        spk_windows_needed(window, capacity.sequences, at_once, workload->resting_windows);
    capacity.window_pages = window ? SPK_MIN(window_pages, capacity.pages) : 0;
    for (size_t i = 0; i < SPK_NETWORKS; i++) {
        spk_network_free(&networks[i]);
    }
    SPK_TRY(spk_network_of_model(workload->model, (spk_head_rows){0}, &capacity,
                                 &networks[SPK_TARGET], error));
    SPK_TRY(spk_cost_check(&networks[SPK_TARGET], error));
    return workload->draft_head.count ? build_drafter(workload, capacity, networks, error) : SPK_OK;
}

/* A drafter that reads the target's states runs beside its head, and a draft model on the first
 * device. So does either under a tensor split, where every rank has the states. */
static uint32_t drafter_home(const spk_device_set *devices, const spk_workload *workload,
                             const spk_placement *placement) {
    bool last = workload->draft_model->draft.target && placement->split == SPK_SPLIT_LAYER;
    uint32_t home = last ? (uint32_t)devices->configured_count - 1 : 0;
    while (!spk_placement_uses(placement, home)) {
        home = last ? home - 1 : home + 1;
    }
    return home;
}

static spk_status place_drafter(spk_device_set *devices, const spk_workload *workload,
                                const spk_placement *placement, spk_network *networks,
                                spk_error *error) {
    uint32_t on_one[SPK_MAX_DEVICES] = {0};
    if (workload->draft_model) {
        on_one[drafter_home(devices, workload, placement)] = 1;
    }
    size_t count = spk_workload_networks(workload);
    for (size_t i = SPK_DRAFTER; i < count && !networks[i].ranks; i++) {
        SPK_TRY(place_layers(devices, workload->draft_model ? on_one : placement->layers,
                             &networks[i], error));
    }
    return spk_place_twins(networks, count, error);
}

/* The host keeps them, so they count where a device's memory is the host's. */
static void count_codebooks(const spk_device_set *devices, const spk_workload *workload,
                            const spk_placement *placement, spk_budget *budget) {
    const spk_draft_traits *draft = &workload->draft_model->draft;
    uint32_t home = drafter_home(devices, workload, placement);
    for (size_t i = 0; i < SPK_COUNT(draft->codebooks); i++) {
        const spk_weight *codebook = draft->codebooks[i];
        if (codebook && strcmp(devices->all[home]->info.pool, SPK_HOST_POOL) == 0) {
            budget->devices[home].weights +=
                codebook->rows * spk_row_bytes(codebook->type, codebook->columns);
        }
    }
}

/* The tower runs whole, on the first device that is used. No view is longer than a sequence. */
static spk_status place_tower(spk_device_set *devices, const spk_workload *workload,
                              const spk_placement *placement, spk_network *network,
                              spk_error *error) {
    const spk_tower *tower = &workload->model->tower;
    uint32_t tokens = SPK_MIN(tower->view_tokens, SPK_MIN(workload->pool, workload->longest));
    spk_capacity capacity = {.tokens = tokens * tower->merge * tower->merge,
                             .generation_tokens = 1,
                             .sequences = 1,
                             .outputs = tokens,
                             .slices = SPK_MIN(tower->layers, MOST_SLICES)};
    SPK_TRY(spk_network_of_tower(workload->model, &capacity, network, error));
    uint32_t on_one[SPK_MAX_DEVICES] = {0};
    uint32_t home = 0;
    while (!spk_placement_uses(placement, home)) {
        home++;
    }
    on_one[home] = 1;
    return place_layers(devices, on_one, network, error);
}

/* The host keeps recent pictures' states, so they count where a device's memory is the host's. */
static void count_resting_states(const spk_device_set *devices, const spk_network *tower,
                                 spk_budget *budget) {
    uint32_t home = tower->operations[0].home;
    if (strcmp(devices->all[home]->info.pool, SPK_HOST_POOL) == 0) {
        budget->devices[home].scratch += spk_tower_resting_states(tower->model) * sizeof(float);
    }
}

spk_status spk_place(spk_device_set *devices, const spk_workload *workload,
                     const spk_placement *placement, spk_network networks[SPK_NETWORKS],
                     spk_budget *budget, spk_error *error) {
    SPK_TRY(build(workload, placement->split, spk_placement_chunk(devices, workload, placement),
                  networks, error));
    if (placement->split == SPK_SPLIT_TENSOR) {
        SPK_TRY(split_tensors(devices, workload, placement, networks, error));
    } else {
        SPK_TRY(place_layers(devices, placement->layers, &networks[SPK_TARGET], error));
    }
    if (workload->draft_head.count) {
        SPK_TRY(place_drafter(devices, workload, placement, networks, error));
    }
    if (workload->model->tower.kind) {
        SPK_TRY(place_tower(devices, workload, placement, &networks[SPK_TOWER], error));
    }
    SPK_TRY(spk_budget_measure(devices, networks, spk_workload_networks(workload), budget, error));
    if (workload->model->tower.kind) {
        count_resting_states(devices, &networks[SPK_TOWER], budget);
    }
    if (workload->draft_model) {
        count_codebooks(devices, workload, placement, budget);
    }
    return SPK_OK;
}

void spk_place_announce(const spk_device_set *devices, const spk_network networks[SPK_NETWORKS]) {
    uint64_t told[SPK_MAX_DEVICES] = {0}; /* a bit for each op */
    for (const spk_network *network = networks; network < networks + SPK_NETWORKS; network++) {
        for (size_t i = 0; i < network->operation_count; i++) {
            const spk_operation *operation = &network->operations[i];
            const spk_open_device *home = devices->all[operation->home];
            uint64_t bit = 1ULL << (operation->node.op % 64);
            spk_support support;
            spk_error reason;
            if (operation->device != operation->home && !(told[operation->home] & bit) &&
                spk_device_ask(home, &operation->node, &support, &reason) != SPK_OK) {
                told[operation->home] |= bit;
                spk_report(devices->reporter, SPK_LOG_NOTICE,
                           "%s runs on %s, as %s declines it: %s", spk_op_name(operation->node.op),
                           devices->all[operation->device]->name, home->name, reason.message);
            }
        }
    }
}
