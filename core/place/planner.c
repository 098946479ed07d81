/* Lists the placements worth trying, builds each, and compares them. */
#include "core/place/planner.h"

#include "core/graph/shard.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <string.h>

#define LEAST_GAIN 1.05 /* that a later, more complex option must promise over an earlier one */
#define ALIKE 1.3       /* speeds within this ratio differ by noise, so their shares are equal */

typedef struct planner {
    spk_device_set *devices;
    const spk_workload *workload;
    spk_planning *planning;
    uint32_t count;
    uint32_t layers;
    uint32_t cuts; /* of those layers, how many from the first on may begin a device's part */
    bool has_shares;
    spk_network networks[SPK_NETWORKS];
} planner;

const char *spk_split_name(spk_split split) {
    static const char *const names[] = {"none", "layer", "tensor"};
    return names[split];
}

bool spk_plan_option_fits(const spk_plan_option *option) {
    return option->refusal.status == SPK_OK && option->headroom.caches >= 1;
}

/* A placement that is ruled out is a result. Any other failure is the planner's own. */
static spk_status evaluate(planner *state, spk_plan_option *option, spk_error *error) {
    spk_device_set *devices = state->devices;
    spk_status status = spk_place(devices, state->workload, &option->placement, state->networks,
                                  &option->budget, error);
    uint32_t chunk = spk_placement_chunk(devices, state->workload, &option->placement);
    if (status == SPK_OK && option->placement.split == SPK_SPLIT_TENSOR) {
        const spk_capacity *capacity = &state->networks[SPK_TARGET].capacity;
        uint64_t rows = SPK_MAX(chunk, capacity->tokens);
        status = spk_device_set_join(
            devices, rows * spk_network_widest_sum(&state->networks[SPK_TARGET]), error);
    }
    if (status == SPK_ERROR_UNSUPPORTED) {
        option->refusal = *error;
        option->refusal.status = status;
        return SPK_OK;
    }
    SPK_TRY(status);
    option->headroom = spk_budget_headroom(devices, &option->budget);
    option->cost =
        spk_cost_predict(&state->networks[SPK_TARGET], chunk, devices->rates, &devices->exchange);
    return SPK_OK;
}

static spk_plan_option *add_option(planner *state, spk_split split) {
    spk_plan_option *option = &state->planning->options[state->planning->count++];
    memset(option, 0, sizeof *option);
    option->placement.split = split;
    return option;
}

/* The user's shares, or else the measured speeds. Those are rounded, as their last digits are
 * noise. */
static void choose_shares(const planner *state, bool by_bandwidth, double *shares) {
    double least = INFINITY;
    for (uint32_t d = 0; d < state->count; d++) {
        const spk_rates *rates = &state->devices->rates[d].together;
        shares[d] = by_bandwidth ? rates->bandwidth : rates->arithmetic;
        least = fmin(least, shares[d]);
    }
    for (uint32_t d = 0; d < state->count; d++) {
        double ratio = least > 0 ? shares[d] / least : 1;
        shares[d] = state->has_shares ? state->devices->all[d]->share
                    : ratio < ALIKE   ? 1
                                      : round(2 * ratio) / 2;
    }
}

/* Every device gets at least one layer. */
static void divide_layers(const planner *state, const double *shares, uint32_t *layers) {
    double total = 0;
    for (uint32_t d = 0; d < state->count; d++) {
        total += shares[d];
    }
    double running = 0;
    for (uint32_t d = 0, start = 0; d < state->count; start += layers[d++]) {
        running += shares[d];
        uint32_t end = SPK_MAX((uint32_t)lround(state->layers * running / total), start + 1);
        uint32_t later = state->count - 1 - d;
        layers[d] = (later ? SPK_MIN(end, state->cuts - later) : state->layers) - start;
    }
}

static double spare_bytes(const planner *state, const spk_plan_option *option, uint32_t device) {
    return (double)spk_device_room(state->devices->all[device]) -
           (double)spk_usage_total(&option->budget.devices[device]);
}

/* Moves layers off the device that is over its limit, for as long as that helps. */
static spk_status relieve(planner *state, spk_plan_option *option, spk_error *error) {
    while (option->refusal.status == SPK_OK && !spk_plan_option_fits(option)) {
        size_t from = option->headroom.device;
        uint32_t to = from == 0;
        for (uint32_t d = 0; d < state->count; d++) {
            to = d != from && spare_bytes(state, option, d) > spare_bytes(state, option, to) ? d
                                                                                             : to;
        }
        spk_plan_option moved = *option;
        if (moved.placement.layers[from] <= 1) {
            break;
        }
        moved.placement.layers[from]--;
        moved.placement.layers[to]++;
        SPK_TRY(evaluate(state, &moved, error));
        if (moved.refusal.status != SPK_OK ||
            (!spk_plan_option_fits(&moved) && spk_headroom_shortfall(&moved.headroom) >=
                                                  spk_headroom_shortfall(&option->headroom))) {
            break;
        }
        *option = moved;
    }
    return SPK_OK;
}

static spk_status add_layer_split(planner *state, const double *shares, spk_error *error) {
    spk_plan_option *option = add_option(state, SPK_SPLIT_LAYER);
    if (state->count > state->cuts) {
        spk_error_set(&option->refusal, SPK_ERROR_UNSUPPORTED,
                      "the model has %u layers%s, too few for %u devices", state->cuts,
                      state->cuts < state->layers ? " that can be parted" : "", state->count);
        return SPK_OK;
    }
    divide_layers(state, shares, option->placement.layers);
    SPK_TRY(evaluate(state, option, error));
    return state->has_shares ? SPK_OK : relieve(state, option, error);
}

/* Stages of equal time suit a pipelined prompt. A reply passes through them one after another, so
 * where one device is much the fastest, it is also tried with all that it can hold. */
static spk_status add_layer_splits(planner *state, spk_error *error) {
    double shares[SPK_MAX_DEVICES] = {0};
    choose_shares(state, false, shares);
    SPK_TRY(add_layer_split(state, shares, error));
    choose_shares(state, true, shares);
    uint32_t fastest = 0;
    for (uint32_t d = 1; d < state->count; d++) {
        fastest = shares[d] > shares[fastest] ? d : fastest;
    }
    if (state->has_shares || shares[fastest] == 1) {
        return SPK_OK;
    }
    memset(shares, 0, sizeof shares);
    shares[fastest] = 1;
    return add_layer_split(state, shares, error);
}

/* By speed; if that does not fit, by memory. */
static spk_status add_tensor_split(planner *state, spk_error *error) {
    spk_plan_option *option = add_option(state, SPK_SPLIT_TENSOR);
    choose_shares(state, true, option->placement.shares);
    SPK_TRY(evaluate(state, option, error));
    if (state->has_shares || option->refusal.status != SPK_OK || spk_plan_option_fits(option)) {
        return SPK_OK;
    }
    spk_plan_option other = *option;
    for (uint32_t d = 0; d < state->count; d++) {
        other.placement.shares[d] = (double)((spk_device_room(state->devices->all[d]) >> 20) + 1);
    }
    SPK_TRY(evaluate(state, &other, error));
    *option = spk_plan_option_fits(&other) ? other : *option;
    return SPK_OK;
}

static spk_status add_options(planner *state, const spk_plan_request *request, spk_error *error) {
    bool alone = state->count == 1 || (!request->any_split && request->split == SPK_SPLIT_NONE);
    for (uint32_t d = 0; d < state->count && (alone || (request->any_split && !state->has_shares));
         d++) {
        spk_plan_option *option = add_option(state, SPK_SPLIT_NONE);
        option->placement.layers[d] = state->layers;
        SPK_TRY(evaluate(state, option, error));
    }
    if (!alone && (request->any_split || request->split == SPK_SPLIT_LAYER)) {
        SPK_TRY(add_layer_splits(state, error));
    }
    if (!alone && (request->any_split || request->split == SPK_SPLIT_TENSOR)) {
        SPK_TRY(add_tensor_split(state, error));
    }
    return SPK_OK;
}

static bool is_better(const spk_plan_option *option, const spk_plan_option *best) {
    if (option->refusal.status != SPK_OK || best->refusal.status != SPK_OK) {
        return option->refusal.status == SPK_OK;
    }
    if (!spk_plan_option_fits(option) || !spk_plan_option_fits(best)) {
        return spk_headroom_shortfall(&option->headroom) < spk_headroom_shortfall(&best->headroom);
    }
    return LEAST_GAIN * spk_cost_total(&option->cost) < spk_cost_total(&best->cost);
}

static spk_status plan_pool(spk_device_set *devices, const spk_workload *workload,
                            const spk_plan_request *request, spk_planning *planning,
                            spk_error *error) {
    planner state = {.devices = devices,
                     .workload = workload,
                     .planning = planning,
                     .count = (uint32_t)devices->configured_count,
                     .layers = workload->model->shape.layers,
                     .has_shares = devices->all[0]->share > 0};
    while (state.cuts < state.layers && !workload->model->traits.joined[state.cuts]) {
        state.cuts++;
    }
    planning->pool = workload->pool;
    planning->count = planning->chosen = 0;
    spk_status status = add_options(&state, request, error);
    for (size_t i = 0; i < SPK_NETWORKS; i++) {
        spk_network_free(&state.networks[i]);
    }
    SPK_TRY(status);
    for (size_t i = 1; i < planning->count; i++) {
        if (is_better(&planning->options[i], &planning->options[planning->chosen])) {
            planning->chosen = i;
        }
    }
    const spk_plan_option *chosen = &planning->options[planning->chosen];
    if (chosen->refusal.status != SPK_OK) {
        *error = chosen->refusal;
        if (chosen->placement.split != SPK_SPLIT_NONE) {
            spk_error_prefix(
                error, "a %s split is not possible: ", spk_split_name(chosen->placement.split));
            spk_error_append(error, "%s Use fewer devices, or --split auto.",
                             error->message[strlen(error->message) - 1] == '.' ? "" : ".");
        }
    }
    return chosen->refusal.status;
}

spk_status spk_plan_placement(spk_device_set *devices, const spk_workload *workload,
                              const spk_plan_request *request, spk_planning *planning,
                              spk_error *error) {
    SPK_TRY(plan_pool(devices, workload, request, planning, error));
    if (spk_plan_option_fits(&planning->options[planning->chosen]) ||
        request->least_pool >= workload->pool) {
        return SPK_OK;
    }
    spk_workload smaller = *workload;
    smaller.pool = request->least_pool;
    return plan_pool(devices, &smaller, request, planning, error);
}
