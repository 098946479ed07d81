/* A placement decides how sums are rounded, and the planner decides it from speeds and free memory.
 * Both vary from moment to moment, and rounding them would only move the edge at which noise tips a
 * choice. So a setup's first figures are kept, and later runs plan from those. */
#include "core/place/repeatable.h"

#include "core/place/measurements.h"
#include "loader/base/file.h"
#include "support/fail.h"

#include <math.h>
#include <string.h>

#define MUCH_MORE_MEMORY 1.125 /* than was kept, which is worth another placement */

typedef struct occasion {
    spk_device_set *devices;
    const spk_workload *workload;
    const spk_plan_request *request;
    spk_planning *planning;
    spk_bytes path;
    spk_measurements kept;
    uint64_t memory_now[SPK_MAX_DEVICES];
} occasion;

static const spk_plan_option *chosen(const occasion *state) {
    return &state->planning->options[state->planning->chosen];
}

static bool is_chosen(const occasion *state, const spk_placement *placement) {
    const spk_placement *own = &chosen(state)->placement;
    bool same = own->split == placement->split;
    for (size_t d = 0; d < state->devices->configured_count; d++) {
        same &= own->layers[d] == placement->layers[d] && own->shares[d] == placement->shares[d];
    }
    return same;
}

static spk_status plan(const occasion *state, spk_error *error) {
    return spk_plan_placement(state->devices, state->workload, state->request, state->planning,
                              error);
}

static void assume_memory(const spk_device_set *devices, const uint64_t *available) {
    for (size_t d = 0; d < devices->configured_count; d++) {
        devices->all[d]->info.memory_available = available[d];
    }
}

/* A processor's name has its model, and a CPU's also its count of threads. */
static bool are_alike(const spk_open_device *a, const spk_open_device *b) {
    spk_remote_info far_a = spk_device_remote_info(a);
    spk_remote_info far_b = spk_device_remote_info(b);
    return strcmp(a->info.name, b->info.name) == 0 &&
           strcmp(far_a.plugin[0] ? far_a.plugin : a->plugin,
                  far_b.plugin[0] ? far_b.plugin : b->plugin) == 0;
}

static void keep_greater(spk_rates *rates, const spk_rates *other) {
    rates->bandwidth = fmax(rates->bandwidth, other->bandwidth);
    rates->arithmetic = fmax(rates->arithmetic, other->arithmetic);
}

/* Like devices all get the best of their readings, as other work can only have slowed one. */
static spk_status measure(const occasion *state, spk_error *error) {
    spk_device_set *devices = state->devices;
    SPK_TRY(spk_device_set_measure(devices, state->workload->model, error));
    for (size_t d = 0; d < devices->configured_count; d++) {
        for (size_t other = 0; other < devices->configured_count; other++) {
            if (are_alike(devices->all[d], devices->all[other])) {
                keep_greater(&devices->rates[d].alone, &devices->rates[other].alone);
                keep_greater(&devices->rates[d].together, &devices->rates[other].together);
            }
        }
    }
    return SPK_OK;
}

/* Turns a failure to keep the figures into a notice. */
static spk_status excuse(const occasion *state, spk_status status, const spk_error *error) {
    if (status == SPK_OK || status == SPK_ERROR_MEMORY) {
        return status;
    }
    spk_report(state->devices->reporter, SPK_LOG_NOTICE,
               "The devices' speeds are not kept, so the next run may divide the model otherwise "
               "and give another reply. Give --split and --shares, or set XDG_STATE_HOME: %s",
               error->message);
    return SPK_OK;
}

static spk_status save(occasion *state, bool replace, spk_error *error) {
    const spk_device_set *devices = state->devices;
    memcpy(state->kept.rates, devices->rates, sizeof devices->rates);
    state->kept.exchange = devices->exchange;
    spk_status status = spk_measurements_write(state->path.data, devices->configured_count + 1,
                                               &state->kept, replace, error);
    return excuse(state, status, error);
}

static spk_status load(occasion *state, spk_error *error) {
    return spk_measurements_read(state->path.data, state->devices->configured_count + 1,
                                 &state->kept, error);
}

static bool has_much_more_memory(const occasion *state) {
    bool more = false;
    for (size_t d = 0; d < state->devices->configured_count; d++) {
        more |= (double)state->memory_now[d] >
                MUCH_MORE_MEMORY * (double)state->kept.memory_available[d];
    }
    return more;
}

/* Leaves the options' headroom as it is now. */
static spk_status plan_in_kept_memory(const occasion *state, bool *fitted, spk_error *error) {
    assume_memory(state->devices, state->kept.memory_available);
    spk_status status = plan(state, error);
    assume_memory(state->devices, state->memory_now);
    SPK_TRY(status);
    *fitted = spk_plan_option_fits(chosen(state));
    for (size_t i = 0; i < state->planning->count; i++) {
        spk_plan_option *option = &state->planning->options[i];
        option->headroom = spk_budget_headroom(state->devices, &option->budget);
    }
    return SPK_OK;
}

/* The placement stays until it no longer fits, or much more memory allows another. */
static spk_status plan_as_before(occasion *state, spk_error *error) {
    spk_device_set *devices = state->devices;
    /* The all-reduce and the stand-in are timed by the first run that needs them. */
    size_t stand_in = devices->configured_count;
    bool knows_stand_in = state->kept.rates[stand_in].link > 0;
    bool knows_exchange = state->kept.exchange.bandwidth > 0;
    memcpy(devices->rates, state->kept.rates, (stand_in + knows_stand_in) * sizeof *devices->rates);
    devices->exchange = knows_exchange ? state->kept.exchange : devices->exchange;
    devices->measured_for = state->workload->model;
    bool fitted = false;
    SPK_TRY(plan_in_kept_memory(state, &fitted, error));
    bool moved = false;
    if (!fitted || !spk_plan_option_fits(chosen(state)) || has_much_more_memory(state)) {
        spk_placement before = chosen(state)->placement;
        SPK_TRY(plan(state, error));
        moved = spk_plan_option_fits(chosen(state)) && (!fitted || !is_chosen(state, &before));
    }
    if (moved) {
        memcpy(state->kept.memory_available, state->memory_now, sizeof state->memory_now);
        spk_report(devices->reporter, SPK_LOG_NOTICE,
                   "Free memory has changed, so the model is divided anew. Replies may differ from "
                   "earlier ones by rounding.");
    }
    bool learned = (!knows_exchange && devices->exchange.bandwidth > 0) ||
                   (!knows_stand_in && devices->rates[stand_in].link > 0);
    return moved || learned ? save(state, true, error) : SPK_OK;
}

/* Of two first runs at once, both follow the one that saved first. */
static spk_status plan_afresh(occasion *state, bool replace, spk_error *error) {
    SPK_TRY(measure(state, error));
    SPK_TRY(plan(state, error));
    if (!state->path.data || !spk_plan_option_fits(chosen(state))) {
        return SPK_OK;
    }
    memcpy(state->kept.memory_available, state->memory_now, sizeof state->memory_now);
    SPK_TRY(save(state, replace, error));
    spk_status status = load(state, error);
    if (status == SPK_OK && state->kept.rates[0].link != state->devices->rates[0].link) {
        return plan_as_before(state, error);
    }
    return status == SPK_ERROR_MEMORY ? status : SPK_OK;
}

/* The kept speeds may be those of a busy hour, or of an older link. */
static spk_status compare_with_present(occasion *state, spk_error *error) {
    SPK_TRY(measure(state, error));
    SPK_TRY(plan(state, error));
    spk_placement present = chosen(state)->placement;
    SPK_TRY(plan_as_before(state, error));
    spk_report(state->devices->reporter, SPK_LOG_NOTICE,
               "The speeds are those of an earlier run.%s To measure them anew, delete %s",
               is_chosen(state, &present) ? "" : " Those of now would give another placement.",
               state->path.data);
    return SPK_OK;
}

static spk_status plan_with_file(occasion *state, spk_error *error) {
    spk_status status =
        spk_measurements_locate(state->devices, state->workload->model, &state->path, error);
    if (status != SPK_OK) {
        spk_bytes_free(&state->path);
        SPK_TRY(excuse(state, status, error));
    }
    if (!state->path.data || !spk_file_exists(state->path.data)) {
        return plan_afresh(state, false, error);
    }
    status = load(state, error);
    if (status == SPK_OK) {
        return state->request->timed ? compare_with_present(state, error)
                                     : plan_as_before(state, error);
    }
    if (status == SPK_ERROR_MEMORY) {
        return status;
    }
    spk_report(state->devices->reporter, SPK_LOG_NOTICE, "The devices are measured anew: %s",
               error->message);
    return plan_afresh(state, true, error);
}

spk_status spk_plan_repeatably(spk_device_set *devices, const spk_workload *workload,
                               const spk_plan_request *request, spk_planning *planning,
                               spk_error *error) {
    occasion state = {
        .devices = devices, .workload = workload, .request = request, .planning = planning};
    bool dictated =
        devices->all[0]->share > 0 && !request->any_split && request->split != SPK_SPLIT_NONE;
    if (devices->simulated || devices->configured_count == 1 || dictated) {
        SPK_TRY(request->timed && !devices->simulated ? measure(&state, error) : SPK_OK);
        return plan(&state, error);
    }
    for (size_t d = 0; d < devices->configured_count; d++) {
        state.memory_now[d] = devices->all[d]->info.memory_available;
    }
    spk_status status = plan_with_file(&state, error);
    spk_bytes_free(&state.path);
    return status;
}
