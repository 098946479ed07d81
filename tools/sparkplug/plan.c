/* sparkplug plan: the placement, its memory and its predicted speed, with the arithmetic. */
#include "core/generate/engine.h"
#include "core/generate/prompt_scores.h"
#include "loader/base/json_write.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/models.h"

#include <math.h>

static void describe_placement(const spk_device_set *devices, const spk_placement *placement,
                               spk_bytes *text) {
    bool alone = placement->split == SPK_SPLIT_NONE;
    spk_bytes_format(text, "%s%s", alone ? "" : spk_split_name(placement->split), alone ? "" : " ");
    for (size_t d = 0; d < devices->configured_count; d++) {
        if (alone && spk_placement_uses(placement, d)) {
            spk_bytes_format(text, "%s alone", devices->all[d]->name);
        } else if (!alone) {
            spk_bytes_format(text, "%s%g", d ? ":" : "",
                             placement->layers[d] + placement->shares[d]);
        }
    }
}

static void print_memory(const spk_engine *engine) {
    printf("%-14s %11s %11s %11s %11s %11s %11s\n", "device", "weights", "KV cache", "state",
           "scratch", "total", "available");
    for (size_t d = 0; d < engine->devices.count; d++) {
        const spk_usage *usage = &engine->budget.devices[d];
        const spk_open_device *device = engine->devices.all[d];
        printf("%-14s %11s %11s %11s %11s %11s %11s in %s\n", device->name,
               spk_label_size(usage->weights).text, spk_label_size(usage->cache).text,
               spk_label_size(usage->state).text, spk_label_size(usage->scratch).text,
               spk_label_size(spk_usage_total(usage)).text,
               spk_label_size(spk_device_room(device)).text, device->info.pool);
    }
}

static void print_drafts(const spk_engine *engine) {
    const spk_speculation *speculation = &engine->speculation;
    /* Drafts that nobody asked for are planned only for a model that fits. */
    if (speculation->most > 0 && (!speculation->unasked || engine->headroom.caches >= 1)) {
        printf(
            "That includes up to %u drafts a step from %s%s. The speeds below are without them.\n",
            speculation->most, spk_draft_source_name(speculation->source),
            speculation->looks_up && speculation->source != SPK_DRAFT_NGRAM ? " and ngram" : "");
    }
}

static void print_rates(const spk_device_set *devices) {
    printf("\n%s\n", devices->simulated ? "Speeds, from others' published readings:"
                                        : "Speeds, as measured:");
    for (size_t d = 0; d < devices->configured_count; d++) {
        const spk_device_rates *measured = &devices->rates[d];
        if (measured->alone.bandwidth == 0) {
            printf("%-14s not known\n", devices->all[d]->name);
            continue;
        }
        printf("%-14s %.1f GB/s and %.0f G multiply-adds/s", devices->all[d]->name,
               measured->alone.bandwidth * 1e-9, measured->alone.arithmetic * 1e-9);
        if (devices->configured_count > 1) {
            printf(" (%.1f and %.0f while all work)", measured->together.bandwidth * 1e-9,
                   measured->together.arithmetic * 1e-9);
        }
        if (measured->wait > 0) {
            printf(", %.1f us between kernels", measured->wait * 1e6);
        }
        printf(", round trip %.0f us\n", measured->round_trip * 1e6);
    }
    if (devices->configured_count > 1 && devices->exchange.bandwidth > 0) {
        printf("%-14s %.0f us, and %.2f GB/s\n", "all-reduce", devices->exchange.latency * 1e6,
               devices->exchange.bandwidth * 1e-9);
    }
}

static void print_options(const spk_engine *engine) {
    printf("\nPredicted for %u prompt tokens and %u new ones:\n", SPK_PLANNED_PROMPT,
           SPK_PLANNED_REPLY);
    for (size_t i = 0; i < engine->planning.count; i++) {
        const spk_plan_option *way = &engine->planning.options[i];
        const spk_cost *cost = &way->cost;
        spk_bytes name = {0};
        describe_placement(&engine->devices, &way->placement, &name);
        bool fits = spk_plan_option_fits(way);
        printf("%c %-20s ", fits && i == engine->planning.chosen ? '*' : ' ',
               spk_bytes_text(&name));
        spk_bytes_free(&name);
        if (way->refusal.status != SPK_OK) {
            printf("not possible: %s\n", way->refusal.message);
        } else if (!fits) {
            printf("%s too large for %s\n",
                   spk_label_size(spk_headroom_shortfall(&way->headroom)).text,
                   engine->devices.all[way->headroom.device]->name);
        } else if (!isfinite(spk_cost_total(cost))) {
            puts("fits");
        } else {
            printf("%.3f s + %u x (%.2f ms + %.2f ms on links) = %.2f s; %.0f and %.1f tokens/s\n",
                   cost->prefill, SPK_PLANNED_REPLY, (cost->decode - cost->links) * 1e3,
                   cost->links * 1e3, spk_cost_total(cost), SPK_PLANNED_PROMPT / cost->prefill,
                   1 / cost->decode);
        }
    }
}

/* What --quant would make of the chosen placement. */
typedef struct gain {
    uint64_t saved_bytes;
    double decode_tps;
} gain;

static gain gain_of(const spk_engine *engine, spk_mix mix) {
    const spk_network *network = &engine->networks[SPK_TARGET];
    spk_cost cost = spk_cost_predict_in_mix(network, engine->chunk, engine->devices.rates,
                                            &engine->devices.exchange, mix);
    gain found = {.decode_tps = 1 / cost.decode};
    for (size_t i = 0; engine->model->mix == SPK_MIX_NONE && i < network->value_count; i++) {
        found.saved_bytes += spk_bytes_in_mix(network->values[i], SPK_MIX_NONE) -
                             spk_bytes_in_mix(network->values[i], mix);
    }
    return found;
}

static void print_gains(const spk_engine *engine) {
    for (spk_mix mix = SPK_MIX_NONE + 1; mix < SPK_MIXES; mix++) {
        gain found = gain_of(engine, mix);
        if (found.saved_bytes > 0) {
            printf("%s--quant %s would save %s of weights", mix == SPK_MIX_NONE + 1 ? "\n" : "",
                   spk_mix_name(mix), spk_label_size(found.saved_bytes).text);
            if (isfinite(found.decode_tps)) {
                printf(", and decode %.1f tokens/s", found.decode_tps);
            }
            puts(".");
        }
    }
}

static json_t *json_of_gains(const spk_engine *engine) {
    json_t *gains = json_array();
    for (spk_mix mix = SPK_MIX_NONE + 1; mix < SPK_MIXES; mix++) {
        gain found = gain_of(engine, mix);
        if (found.saved_bytes > 0) {
            json_array_append_new(gains,
                                  json_pack("{s:s, s:I, s:o}", "quant", spk_mix_name(mix),
                                            "saved_bytes", (json_int_t)found.saved_bytes,
                                            "decode_tps", console_json_number(found.decode_tps)));
        }
    }
    return gains;
}

static json_t *json_of_device(const spk_engine *engine, const spk_placement *placement, size_t d) {
    const spk_usage *usage = &engine->budget.devices[d];
    const spk_open_device *device = engine->devices.all[d];
    const spk_device_rates *measured = &engine->devices.rates[d];
    return json_pack("{s:o, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:i, s:f, s:f, s:f}", "name",
                     spk_json_text(device->name), "pool", spk_json_text(device->info.pool), "bytes",
                     (json_int_t)spk_usage_total(usage), "weight_bytes", (json_int_t)usage->weights,
                     "kv_bytes", (json_int_t)usage->cache, "state_bytes", (json_int_t)usage->state,
                     "scratch_bytes", (json_int_t)usage->scratch, "available_bytes",
                     (json_int_t)spk_device_room(device), "layers", placement->layers[d], "share",
                     placement->shares[d], "bandwidth", measured->alone.bandwidth, "round_trip",
                     measured->round_trip);
}

static json_t *json_of_option(const spk_plan_option *way) {
    bool possible = way->refusal.status == SPK_OK;
    return json_pack("{s:s, s:b, s:o?, s:o, s:o}", "split", spk_split_name(way->placement.split),
                     "fits", spk_plan_option_fits(way), "reason",
                     possible ? NULL : spk_json_text(way->refusal.message), "prefill_tps",
                     console_json_number(possible ? SPK_PLANNED_PROMPT / way->cost.prefill : NAN),
                     "decode_tps", console_json_number(possible ? 1 / way->cost.decode : NAN));
}

static json_t *json_of_plan(const spk_engine *engine) {
    const spk_plan_option *chosen = &engine->planning.options[engine->planning.chosen];
    json_t *devices = json_array();
    json_t *considered = json_array();
    for (size_t d = 0; d < engine->devices.count; d++) {
        if (spk_usage_total(&engine->budget.devices[d]) > 0) {
            json_array_append_new(devices, json_of_device(engine, &chosen->placement, d));
        }
    }
    for (size_t i = 0; i < engine->planning.count; i++) {
        json_array_append_new(considered, json_of_option(&engine->planning.options[i]));
    }
    json_t *plan = json_of_option(chosen);
    json_object_del(plan, "reason");
    json_object_update_new(plan, json_pack("{s:i, s:i, s:i, s:o, s:o}", "context", engine->pool,
                                           "parallel", engine->parallel, "chunk", engine->chunk,
                                           "devices", devices, "options", considered));
    json_object_set_new(plan, "draft_source",
                        json_pack("s?", spk_draft_source_name(engine->speculation.source)));
    json_object_set_new(plan, "quants", json_of_gains(engine));
    return plan;
}

static void print_plan(const spk_engine *engine, const spk_settings *settings) {
    const spk_source *source = &engine->model->source;
    printf("%s: %s, %u layers, with a context of %u tokens for %u stream%s\n\n",
           source->outline.length ? spk_settings_text(settings, "model.path") : source->path.data,
           engine->model->architecture, engine->model->shape.layers, engine->pool, engine->parallel,
           engine->parallel == 1 ? " (`serve` has --parallel 4)" : "s");
    print_memory(engine);
    print_drafts(engine);
    print_rates(&engine->devices);
    print_options(engine);
    print_gains(engine);
}

static spk_status plan_one(const options *parsed, spk_engine_extras extras, spk_error *error) {
    bool is_for_server = spk_settings_has(parsed->settings, "model.parallel");
    extras.outputs = is_for_server ? SPK_SCORED_ROWS : 0;
    spk_engine *engine = NULL;
    SPK_TRY(spk_engine_open_with(parsed->settings, console_reporter(), &extras, &engine, error));
    spk_status status = SPK_OK;
    if (parsed->values[OPTION_JSON]) {
        status = console_print_json(json_of_plan(engine), error);
    } else {
        print_plan(engine, parsed->settings);
    }
    status = status == SPK_OK ? spk_engine_check_fit(engine, error) : status;
    spk_engine_close(engine);
    return status;
}

/* In the order in which `serve` loads them. Without `plans` it prints them. */
static spk_status plan_set(model_set *set, const spk_engine_extras *extras, json_t *plans,
                           spk_error *error) {
    SPK_TRY(models_plan(set, extras, error));
    for (size_t i = 0; i < set->count; i++) {
        const set_member *member = &set->members[set->order[i]];
        spk_engine *engine = NULL;
        SPK_TRY(model_set_open(set, set->order[i], console_reporter(), extras, &engine, error));
        if (plans) {
            json_object_set_new(plans, member->name, json_of_plan(engine));
        } else {
            printf("%s[%s] ", i ? "\n" : "", member->name);
            print_plan(engine, member->settings);
        }
        spk_status status = spk_engine_check_fit(engine, error);
        spk_engine_close(engine);
        SPK_TRY(status);
    }
    return SPK_OK;
}

static spk_status plan_several(const options *parsed, const spk_model_list *list,
                               spk_engine_extras extras, spk_error *error) {
    extras.outputs = SPK_SCORED_ROWS;
    spk_arena names = {0};
    model_set set = {0};
    json_t *plans = parsed->values[OPTION_JSON] ? json_object() : NULL;
    spk_status status = models_gather(list, &names, &set, error);
    status = status == SPK_OK ? plan_set(&set, &extras, plans, error) : status;
    if (parsed->values[OPTION_JSON] && (status == SPK_OK || status == SPK_ERROR_MEMORY)) {
        spk_status printed = console_print_json(
            json_pack("{s:b, s:O}", "fits", status == SPK_OK, "models", plans), error);
        status = printed == SPK_OK ? status : printed;
    }
    json_decref(plans);
    model_set_free(&set);
    spk_arena_free(&names);
    return status;
}

spk_status command_plan(const options *parsed, spk_error *error) {
    spk_engine_extras extras = {
        .plan_only = true, .hosts = parsed->hosts, .host_count = parsed->host_count};
    spk_model_list list = {0};
    spk_status status = spk_model_list_read(parsed->settings, &list, error);
    if (status == SPK_OK) {
        status = list.count > 1 ? plan_several(parsed, &list, extras, error)
                                : plan_one(parsed, extras, error);
    }
    spk_model_list_free(&list);
    return status;
}
