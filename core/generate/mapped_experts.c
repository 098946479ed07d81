/* Resident experts are the quickest, so `auto` maps them only when nothing else fits. So does `on`
 * for a GPU, where a cache that holds them all would be a slower way to the same thing. */
#include "core/generate/mapped_experts.h"

#include "core/place/expert_cache.h"
#include "core/place/repeatable.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

static bool is_mode(const spk_settings *settings, const char *mode) {
    return strcmp(spk_settings_text(settings, "model.mmap_experts"), mode) == 0;
}

static spk_plan_option *chosen(spk_planning *planning) {
    return &planning->options[planning->chosen];
}

static bool all_cache_experts(const spk_device_set *devices) {
    bool all = true;
    for (size_t d = 0; d < devices->configured_count; d++) {
        all = all && spk_device_caches_experts(devices->all[d]);
    }
    return all;
}

static spk_status check_borrowable(const spk_network *network, spk_error *error) {
    for (size_t i = 0; i < network->value_count; i++) {
        const spk_weight *weight = network->values[i]->weight;
        if (network->values[i]->tensor.role == SPK_ROLE_BORROWED &&
            (!spk_weight_is_verbatim(weight) || weight->parts[0]->offset % 8 != 0)) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "--mmap-experts uses experts just as they are stored, and %s would "
                            "have to be rearranged or converted. Use a GGUF file with separate "
                            "gate and up experts, and no --quant.",
                            weight->name);
        }
    }
    return SPK_OK;
}

spk_status spk_engine_check_borrowable(const spk_engine *engine, spk_error *error) {
    for (size_t i = 0; i < SPK_NETWORKS; i++) {
        SPK_TRY(check_borrowable(&engine->networks[i], error));
    }
    return SPK_OK;
}

static spk_status plan_mapped(spk_engine *engine, const spk_plan_request *request,
                              spk_workload workload, spk_planning *planning, spk_error *error) {
    workload.capacity.borrow_experts = true;
    SPK_TRY(spk_plan_repeatably(&engine->devices, &workload, request, planning, error));
    workload.pool = planning->pool;
    SPK_TRY(spk_place(&engine->devices, &workload, &chosen(planning)->placement, engine->networks,
                      &engine->budget, error));
    return spk_engine_check_borrowable(engine, error);
}

/* The resident plan stays if a mapped one is ruled out. */
static spk_status try_mapping(spk_engine *engine, const spk_plan_request *request,
                              spk_workload *workload, spk_error *error) {
    spk_planning *planning = malloc(sizeof *planning);
    if (!planning) {
        return spk_fail_memory(error, "the plan");
    }
    spk_status status = plan_mapped(engine, request, *workload, planning, error);
    if (status == SPK_OK) {
        engine->planning = *planning;
        workload->capacity.borrow_experts = true;
    }
    free(planning);
    return status == SPK_ERROR_UNSUPPORTED ? SPK_OK : status;
}

spk_status spk_plan_experts(spk_engine *engine, const spk_settings *settings,
                            const spk_plan_request *request, spk_workload *workload,
                            spk_error *error) {
    spk_planning *planning = &engine->planning;
    bool on = engine->model->traits.experts && is_mode(settings, "on");
    bool automatic = engine->model->traits.experts && is_mode(settings, "auto");
    if (!on || all_cache_experts(&engine->devices)) {
        SPK_TRY(spk_plan_repeatably(&engine->devices, workload, request, planning, error));
        bool fits = spk_plan_option_fits(chosen(planning));
        if (!on) {
            return automatic && !fits ? try_mapping(engine, request, workload, error) : SPK_OK;
        }
        if (fits && planning->pool == workload->pool) {
            spk_report(&engine->reporter, SPK_LOG_NOTICE,
                       "All the experts fit, so they are loaded and not mapped.");
            return SPK_OK;
        }
    }
    workload->capacity.borrow_experts = true;
    return plan_mapped(engine, request, *workload, planning, error);
}

bool spk_engine_caches_experts(const spk_engine *engine) {
    const spk_placement *placement = &engine->planning.options[engine->planning.chosen].placement;
    bool any = false;
    for (size_t d = 0; d < engine->devices.configured_count; d++) {
        any = any || (spk_placement_uses(placement, d) &&
                      spk_device_caches_experts(engine->devices.all[d]));
    }
    return any && engine->networks[SPK_TARGET].capacity.borrow_experts;
}

spk_status spk_engine_size_expert_caches(spk_engine *engine, const spk_settings *settings,
                                         spk_error *error) {
    if (!engine->networks[SPK_TARGET].capacity.borrow_experts) {
        return SPK_OK;
    }
    if (is_mode(settings, "auto")) {
        spk_report(
            &engine->reporter, SPK_LOG_NOTICE,
            "The model does not fit with its experts, so they stay in the file and are read "
            "as tokens choose them, which is slower. model.mmap_experts = off forbids that.");
    }
    spk_expert_cache caches[SPK_MAX_DEVICES];
    SPK_TRY(spk_expert_caches_size(&engine->devices, engine->networks, engine->network_count,
                                   &engine->budget, caches, error));
    spk_expert_caches_cost(&engine->devices, caches, engine->chunk,
                           &chosen(&engine->planning)->cost);
    for (size_t d = 0; d < engine->devices.count; d++) {
        const spk_expert_cache *cache = &caches[d];
        const spk_open_device *device = engine->devices.all[d];
        engine->weight_store.loans[d] = (spk_loan){device, cache->share, cache->may_lock};
        if (cache->mapped > 0) {
            spk_report(
                &engine->reporter, SPK_LOG_NOTICE,
                "%s keeps %.0f%% of its %s of experts in a cache, and reads the rest from %s.",
                device->name, 100 * cache->share, spk_label_size(cache->mapped).text,
                cache->may_lock ? "the host's memory" : "the file");
        }
    }
    return SPK_OK;
}
