/* /status: where the model is, and what the server is doing, as JSON. */
#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "tools/sparkplug/serve/page.h"
#include "tools/sparkplug/serve/writing.h"

static json_t *describe_device(const spk_engine *engine, const spk_placement *placement, size_t d) {
    const spk_usage *usage = &engine->budget.devices[d];
    const spk_open_device *device = engine->devices.all[d];
    double shares = 0;
    for (size_t i = 0; i < engine->devices.count; i++) {
        shares += placement->shares[i];
    }
    return json_pack(
        "{s:o, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:i, s:f}", "name", spk_json_text(device->name),
        "description", spk_json_text(device->info.name), "bytes",
        (json_int_t)spk_usage_total(usage), "weight_bytes", (json_int_t)usage->weights, "kv_bytes",
        (json_int_t)usage->cache, "state_bytes", (json_int_t)usage->state, "scratch_bytes",
        (json_int_t)usage->scratch, "available_bytes", (json_int_t)spk_device_room(device),
        "layers", placement->layers[d], "share", shares > 0 ? placement->shares[d] / shares : 0);
}

/* All of this is fixed once the engine has loaded. */
static json_t *with_engine(json_t *status, const spk_engine *engine) {
    const spk_placement *placement = &engine->planning.options[engine->planning.chosen].placement;
    json_t *devices = json_array();
    for (size_t d = 0; d < engine->devices.count; d++) {
        if (spk_usage_total(&engine->budget.devices[d]) > 0) {
            devices = json_with(devices, NULL, describe_device(engine, placement, d));
        }
    }
    spk_engine_info info = {.size = sizeof info};
    spk_engine_describe(engine, &info);
    status = json_with(status, "draft_source", json_pack("s?", info.draft_source));
    status = json_with(status, "takes_pictures", json_boolean(info.takes_pictures));
    status = json_with(status, "split", json_string(spk_split_name(placement->split)));
    return json_with(status, "devices", devices);
}

static json_t *list_chat_models(const roster *all) {
    json_t *names = json_array();
    for (size_t i = 0; all->is_planned && i < all->count; i++) {
        if (all->count == 1 || all->set.members[i].task == SPK_TASK_GENERATE) {
            names = json_with(names, NULL, json_string(all->services[i].name));
        }
    }
    return names;
}

const char *get_status(const inquiry *asked, spk_bytes *out, fault *problem) {
    static const struct {
        const char *name;
        metric which;
    } counts[] = {
        {"slots", METRIC_SLOTS},
        {"context", METRIC_CONTEXT},
        {"streams_running", METRIC_RUNNING},
        {"streams_waiting", METRIC_WAITING},
        {"prompt_tokens", METRIC_PROMPT_TOKENS},
        {"cached_tokens", METRIC_CACHED_TOKENS},
        {"generated_tokens", METRIC_GENERATED_TOKENS},
        {"drafted_tokens", METRIC_DRAFTED_TOKENS},
        {"accepted_tokens", METRIC_ACCEPTED_TOKENS},
    };
    service *shared = roster_find(asked->all, asked->name, SPK_TASK_GENERATE, problem);
    if (!shared) {
        return NULL;
    }
    fault health = {0};
    metrics counted;
    service_health(shared, &health);
    service_read_metrics(shared, &counted);
    json_t *status =
        json_pack("{s:s, s:s, s:o?, s:f}", "model", shared->name, "status", fault_code(&health),
                  "problem", health.kind ? spk_json_text(health.error.message) : NULL,
                  "kv_cache_usage", counted.values[METRIC_CACHE_USE]);
    for (size_t i = 0; i < SPK_COUNT(counts); i++) {
        status = json_with(status, counts[i].name,
                           json_integer((json_int_t)counted.values[counts[i].which]));
    }
    pthread_mutex_lock(&shared->lock);
    status = shared->engine ? with_engine(status, shared->engine) : status;
    pthread_mutex_unlock(&shared->lock);
    append_json(out, json_with(status, "chat_models", list_chat_models(asked->all)));
    return JSON_TYPE;
}
