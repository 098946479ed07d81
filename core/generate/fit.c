/* Has the planner place the model, and sizes the context to the memory that is left. */
#include "core/generate/fit.h"

#include "core/generate/mapped_experts.h"
#include "core/generate/pooled.h"
#include "core/place/cost.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define LEAST_BIAS_ENTRIES 32768U
#define BIAS_ENTRIES_A_STREAM 512U
/* For a context that nobody asked for: a placement is to leave room for the first if any can, and
 * must for the second. Beyond that, the cache takes a share of what is left. */
#define DECENT_CONTEXT 8192U
#define LEAST_CONTEXT 512U
/* An encoder's chunk holds any one text whole. */
#define ENCODER_CHUNK 512U
#define GPU_ENCODER_CHUNK 8192U
/* On a CPU, a slice may cost as much as so many shallow prompt tokens: about four decode steps. */
#define SLICE_TOKENS 64.0
#define BESIDE_EXPERT_CACHE 0.25
/* A hybrid's snapshots. Unasked, there are four each for 32 resting conversations and for the
 * running streams, within a share of the spare memory and so many bytes for each stream. */
#define LEAST_SNAPSHOTS 4U
#define MOST_SNAPSHOTS 4096U
#define RESTING_SNAPSHOTS 128U
#define SNAPSHOTS_A_STREAM 4U
#define SNAPSHOT_SHARE 4U
#define SNAPSHOT_BYTES_A_STREAM (3ULL << 30)

void spk_engine_plan_drafts(spk_engine *engine, const spk_engine_extras *extras, uint32_t most,
                            bool has_network, spk_workload *workload) {
    const spk_draft_head *head = &engine->speculation.head;
    workload->draft_head = has_network ? head->rows : (spk_head_rows){0};
    workload->whole_head_too = has_network && head->saving > 0;
    bool takes_states = spk_engine_drafts_take_states(engine);
    engine->ring = takes_states ? most + 1 : 1;
    uint32_t rows = SPK_MIN(engine->parallel * (most + 1), SPK_MAX_GENERATION_ROWS);
    spk_capacity *capacity = &workload->capacity;
    /* It also bounds a step of short texts. */
    capacity->generation_tokens = engine->model->pooling.kind ? SPK_MAX_GENERATION_ROWS : rows;
    capacity->outputs = SPK_MAX(rows, extras->outputs);
    capacity->slots = engine->parallel * engine->ring + engine->snapshots;
    capacity->replays = takes_states ? 0 : most;
    /* One step's drafts, and those of the step before it. */
    capacity->entries = 2 * SPK_MIN(engine->parallel * capacity->replays, rows);
}

static spk_workload describe_workload(spk_engine *engine, const spk_settings *settings,
                                      const spk_engine_extras *extras) {
    const spk_speculation *speculation = &engine->speculation;
    engine->snapshots =
        spk_engine_is_recurrent(engine) && engine->prefix_cache ? LEAST_SNAPSHOTS : 0;
    engine->scored_rows = SPK_MAX(engine->parallel, extras->outputs);
    bool int8 = strcmp(spk_settings_text(settings, "model.kv"), "int8") == 0;
    spk_workload workload = {
        .model = engine->model,
        .draft_model = speculation->model,
        .resting_windows = engine->prefix_cache ? engine->parallel + 2 : 0,
        .capacity = {.sequences = engine->parallel,
                     .bias_entries =
                         SPK_MAX(LEAST_BIAS_ENTRIES, BIAS_ENTRIES_A_STREAM * engine->parallel),
                     .kv_type = int8 ? SPK_TYPE_I8 : SPK_TYPE_F16,
                     .fp4_inputs =
                         !extras->wide_inputs &&
                         spk_device_set_has_feature(&engine->devices, SPK_FEATURE_FP4_INPUTS)},
        .chunk = (uint32_t)spk_settings_integer(settings, "model.chunk")};
    spk_engine_plan_drafts(engine, extras, speculation->unasked ? 0 : speculation->most,
                           !speculation->unasked, &workload);
    return workload;
}

/* The tokens that so many times the planned cache would hold, in whole pages. */
static uint32_t tokens_that_fit(const spk_engine *engine, double caches) {
    double pages = engine->networks[SPK_TARGET].capacity.pages * caches;
    pages =
        fmin(fmax(pages - (engine->parallel - 1), 0), (double)SPK_MAX_CONTEXT / SPK_PAGE_TOKENS);
    return (uint32_t)pages * SPK_PAGE_TOKENS;
}

/* The ways that split come last. */
static bool is_split_forbidden(const spk_engine *engine) {
    const spk_planning *planning = &engine->planning;
    return engine->devices.configured_count > 1 &&
           planning->options[planning->count - 1].placement.split == SPK_SPLIT_NONE;
}

/* For a model that no context makes room for. */
static void advise_on_weights(const spk_engine *engine, spk_error *error) {
    const spk_headroom *headroom = &engine->headroom;
    uint64_t weights = headroom->usage.weights;
    uint64_t room = weights - SPK_MIN(spk_headroom_shortfall(headroom), weights);
    if (room > 0) {
        spk_error_append(error, "Weights of %s would fit, which is %.0f%% of these. ",
                         spk_label_size(room).text, floor(100.0 * (double)room / (double)weights));
    }
    bool mappable =
        engine->model->traits.experts && !engine->networks[SPK_TARGET].capacity.borrow_experts;
    spk_error_append(error, "Use a smaller quantization%s, or %s",
                     !mappable                          ? ""
                     : engine->model->source.checkpoint ? " or a GGUF file with --mmap-experts"
                                                        : " or --mmap-experts",
                     is_split_forbidden(engine) ? "--split auto" : "add a device");
    uint64_t devices = room > 0 ? (weights + room - 1) / room : UINT64_MAX;
    if (engine->devices.configured_count == 1 && devices <= SPK_MAX_RANKS) {
        spk_error_append(error, ": it takes at least %u like this one", (unsigned)devices);
    }
    spk_error_append(error, ".");
}

spk_status spk_engine_check_fit(const spk_engine *engine, spk_error *error) {
    const spk_headroom *headroom = &engine->headroom;
    const spk_usage *usage = &headroom->usage;
    if (headroom->caches >= 1) {
        return SPK_OK;
    }
    spk_error_set(
        error, SPK_ERROR_MEMORY,
        "the model does not fit %s: it needs %s there (weights %s, KV cache for %u tokens "
        "%s, state and scratch %s), and %s is available. ",
        engine->devices.all[headroom->device]->name, spk_label_size(spk_usage_total(usage)).text,
        spk_label_size(usage->weights).text, engine->pool, spk_label_size(usage->cache).text,
        spk_label_size(usage->state + usage->scratch).text, spk_label_size(headroom->room).text);
    uint32_t fitting = tokens_that_fit(engine, headroom->caches);
    const spk_capacity *capacity = &engine->networks[SPK_TARGET].capacity;
    if (fitting > 0) {
        spk_error_append(error, "Use -c %u or less%s.", fitting,
                         capacity->kv_type == SPK_TYPE_I8 || engine->model->traits.compressed
                             ? ""
                             : ", or --kv int8");
    } else {
        advise_on_weights(engine, error);
    }
    if (engine->snapshots > LEAST_SNAPSHOTS) {
        spk_error_append(error, " A smaller model.snapshot_memory also makes room.");
    }
    return SPK_ERROR_MEMORY;
}

static void report_placement(const spk_engine *engine) {
    const spk_device_set *devices = &engine->devices;
    const spk_placement *placement = &engine->planning.options[engine->planning.chosen].placement;
    char names[SPK_MAX_DEVICES * (SPK_NAME_CAPACITY + 2)] = "";
    for (size_t d = 0; d < devices->configured_count; d++) {
        if (spk_placement_uses(placement, d)) {
            size_t used = strlen(names);
            snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                     devices->all[d]->name);
        }
    }
    if (placement->split != SPK_SPLIT_NONE) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE, "Using a %s split over %s.",
                   spk_split_name(placement->split), names);
    } else if (devices->configured_count > 1) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE, "Using %s alone%s", names,
                   is_split_forbidden(engine)
                       ? "."
                       : ", as no split would be faster. `sparkplug plan` tells why.");
    }
    spk_place_announce(devices, engine->networks);
    if (engine->ring > 1) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE,
                   "Each draft takes a whole recurrent state, as a plugin cannot replay drafts. A "
                   "newer build of it would need less memory.");
    }
}

static void report_memory(const spk_engine *engine, uint32_t wanted) {
    uint32_t trained = engine->model->shape.context;
    if (engine->context < SPK_MIN(wanted, trained)) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE,
                   "The context is fitted to memory: %u of the model's %u tokens.", engine->context,
                   trained);
    } else if (engine->pool / engine->parallel > trained && !engine->model->pooling.is_encoder) {
        spk_report(&engine->reporter, SPK_LOG_WARNING,
                   "The context of %u tokens is past the %u that the model was trained for.",
                   engine->pool, trained);
    }
    for (size_t i = 0; i < engine->devices.count; i++) {
        const spk_usage *usage = &engine->budget.devices[i];
        spk_report(&engine->reporter, SPK_LOG_DEBUG,
                   "%s holds weights %s, KV cache %s, state and sliding windows %s, scratch %s.",
                   engine->devices.all[i]->name, spk_label_size(usage->weights).text,
                   spk_label_size(usage->cache).text, spk_label_size(usage->state).text,
                   spk_label_size(usage->scratch).text);
    }
}

spk_status spk_engine_arrange(spk_engine *engine, const spk_workload *workload, spk_error *error) {
    const spk_placement *placement = &engine->planning.options[engine->planning.chosen].placement;
    SPK_TRY(
        spk_place(&engine->devices, workload, placement, engine->networks, &engine->budget, error));
    engine->network_count = spk_workload_networks(workload);
    engine->headroom = spk_budget_headroom(&engine->devices, &engine->budget);
    engine->chunk = spk_placement_chunk(&engine->devices, workload, placement);
    engine->pool = workload->pool;
    engine->window = spk_workload_window(workload);
    engine->context = SPK_MIN(workload->pool, workload->longest);
    return SPK_OK;
}

/* How much of their usual shares the context and the snapshots take. */
static double unasked_share(const spk_engine *engine) {
    return spk_engine_caches_experts(engine) ? BESIDE_EXPERT_CACHE : 1;
}

static uint64_t snapshot_bytes(const spk_engine *engine) {
    uint64_t bytes = 0;
    for (size_t n = 0; n < engine->network_count; n++) {
        for (size_t i = 0; i < engine->networks[n].value_count; i++) {
            const spk_value *value = engine->networks[n].values[i];
            if (value->group == SPK_CACHE_RECURRENT && !value->twin) {
                bytes += spk_plain_bytes(&value->tensor) / value->tensor.planes;
            }
        }
    }
    return SPK_MAX(bytes, 1);
}

static uint64_t unasked_snapshots(const spk_engine *engine, uint64_t each) {
    const spk_headroom *headroom = &engine->headroom;
    uint64_t spare = headroom->room - SPK_MIN(spk_usage_total(&headroom->usage), headroom->room);
    spare = (uint64_t)((double)spare * unasked_share(engine));
    uint64_t bytes = SPK_MIN(spare / SNAPSHOT_SHARE, engine->parallel * SNAPSHOT_BYTES_A_STREAM);
    uint64_t wanted = RESTING_SNAPSHOTS + SNAPSHOTS_A_STREAM * engine->parallel;
    return SPK_MAX(SPK_MIN(bytes / each, wanted), LEAST_SNAPSHOTS);
}

/* The placement was chosen with the fewest snapshots. This gives the workload its own count. */
static spk_status size_snapshots(spk_engine *engine, const spk_settings *settings,
                                 spk_workload *workload, spk_error *error) {
    SPK_TRY(spk_engine_arrange(engine, workload, error));
    uint64_t each = snapshot_bytes(engine);
    uint64_t asked = (uint64_t)spk_settings_integer(settings, "model.snapshot_memory");
    if (asked > 0 && asked < each) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "model.snapshot_memory is less than one snapshot of this model, which is "
                        "%s. Raise it, or set model.prefix_cache = off.",
                        spk_label_size(each).text);
    }
    uint64_t count = asked ? asked / each : unasked_snapshots(engine, each);
    engine->snapshots = (uint32_t)SPK_MIN(count, MOST_SNAPSHOTS);
    workload->capacity.slots = engine->parallel * engine->ring + engine->snapshots;
    spk_report(&engine->reporter, SPK_LOG_DEBUG, "The prefix cache has %u snapshots of %s.",
               engine->snapshots, spk_label_size(each).text);
    return SPK_OK;
}

static bool uses_only_cpus(const spk_engine *engine) {
    for (size_t i = 0; i < engine->devices.count; i++) {
        if (spk_usage_total(&engine->budget.devices[i]) > 0 &&
            engine->devices.all[i]->info.kind != SPK_DEVICE_CPU) {
            return false;
        }
    }
    return true;
}

/* Deep in a prompt, one layer's attention alone would keep other streams waiting. It is then most
 * of the work, and a CPU does it about as fast in smaller chunks. A GPU needs large ones. */
static void shrink_deep_chunks(spk_engine *engine) {
    const spk_network *network = &engine->networks[SPK_TARGET];
    uint32_t depth = engine->chunk;
    for (uint32_t i = 0; i < SPK_CHUNK_HALVINGS && engine->chunk >> i >= 2 * SPK_PAGE_TOKENS; i++) {
        while (depth < engine->context &&
               (engine->chunk >> i) * spk_cost_slice_share(network, depth) <= SLICE_TOKENS) {
            depth += (depth / engine->chunk / 4 + 1) * engine->chunk;
        }
        engine->halved_from[i] = depth;
    }
}

static spk_status choose_placement(spk_engine *engine, const spk_settings *settings,
                                   const spk_engine_extras *extras, spk_workload *workload,
                                   uint32_t least_pool, spk_error *error) {
    const char *split = spk_settings_text(settings, "placement.split");
    bool tensor = strcmp(split, "tensor") == 0;
    if (tensor && engine->devices.configured_count == 1) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE, "With one device there is nothing to split.");
    }
    /* A trace follows the whole model's nodes, which ranks do not have. */
    spk_split several = tensor && !extras->trace ? SPK_SPLIT_TENSOR : SPK_SPLIT_LAYER;
    spk_plan_request request = {.any_split = strcmp(split, "auto") == 0 && !extras->trace,
                                .split = strcmp(split, "none") == 0 ? SPK_SPLIT_NONE : several,
                                .timed = extras->plan_only && !extras->least,
                                .least_pool = least_pool};
    return spk_plan_experts(engine, settings, &request, workload, error);
}

/* An encoder has no position past its table's. */
static uint32_t find_longest_text(const spk_model *model, uint32_t asked) {
    const spk_pooling *pooling = &model->pooling;
    uint32_t trained = model->shape.context;
    if (asked > 0) {
        return pooling->is_encoder ? SPK_MIN(asked, trained) : asked;
    }
    return pooling->kind && pooling->usual_tokens ? SPK_MIN(pooling->usual_tokens, trained)
                                                  : trained;
}

/* A GPU's prompt waits for the link, and a CPU's does not. */
static spk_status choose_sums(const spk_device_set *devices, const spk_settings *settings,
                              bool *bf16, spk_error *error) {
    const char *sums = spk_settings_text(settings, "placement.sums");
    bool possible = spk_device_set_has_feature(devices, SPK_FEATURE_BF16_SUMS);
    if (strcmp(sums, "bf16") == 0 && !possible) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "placement.sums is bf16, which a device's plugin lacks. Upgrade the "
                        "plugins and workers, or set it to auto.");
    }
    *bf16 = possible && (strcmp(sums, "auto") == 0 ? spk_device_set_is_all_gpus(devices)
                                                   : strcmp(sums, "f32") != 0);
    return SPK_OK;
}

spk_status spk_engine_fit(spk_engine *engine, const spk_settings *settings,
                          const spk_engine_extras *extras, spk_error *error) {
    spk_workload workload = describe_workload(engine, settings, extras);
    SPK_TRY(choose_sums(&engine->devices, settings, &workload.capacity.bf16_sums, error));
    uint32_t asked = (uint32_t)spk_settings_integer(settings, "model.context");
    asked = asked ? asked : extras->context;
    uint32_t longest = find_longest_text(engine->model, asked);
    workload.longest = longest;
    if (engine->model->pooling.is_encoder) {
        bool on_gpus = spk_is_encoder_on_gpus(engine->model);
        uint32_t usual = on_gpus ? GPU_ENCODER_CHUNK : ENCODER_CHUNK;
        workload.chunk = SPK_MAX(workload.chunk ? workload.chunk : usual, longest);
        asked = workload.longest = workload.chunk;
        /* So many tokens of short texts share a step, which nothing interrupts. */
        workload.capacity.generation_tokens =
            SPK_MAX(workload.capacity.generation_tokens, on_gpus ? workload.chunk / 4 : 0);
    }
    uint32_t wanted = asked ? asked : SPK_MIN(workload.longest, SPK_MAX_CONTEXT);
    workload.pool = asked ? asked : SPK_MIN(wanted, DECENT_CONTEXT);
    SPK_TRY(choose_placement(engine, settings, extras, &workload,
                             asked ? asked : SPK_MIN(wanted, LEAST_CONTEXT), error));
    uint32_t least = engine->planning.pool;
    wanted = extras->least ? least : wanted;
    if (engine->snapshots > 0 &&
        (!extras->least || spk_settings_has(settings, "model.snapshot_memory"))) {
        workload.pool = least;
        SPK_TRY(size_snapshots(engine, settings, &workload, error));
    }
    for (workload.pool = extras->former_pool ? extras->former_pool : wanted;;) {
        SPK_TRY(spk_engine_arrange(engine, &workload, error));
        double caches = spk_budget_unasked_caches(&engine->devices, &engine->budget);
        caches *= unasked_share(engine);
        uint32_t fitted = SPK_MAX(tokens_that_fit(engine, caches), least);
        if (fitted >= workload.pool ||
            (workload.pool == extras->former_pool && engine->headroom.caches >= 1)) {
            break;
        }
        workload.pool = fitted;
    }
    engine->context = SPK_MIN(engine->context, longest);
    if (extras->least) {
        return SPK_OK;
    }
    if (engine->speculation.unasked && engine->headroom.caches >= 1) {
        SPK_TRY(spk_engine_add_spare_drafts(engine, extras, &workload, error));
    }
    if (engine->networks[SPK_TARGET].capacity.slices > 1 && workload.chunk == 0 &&
        uses_only_cpus(engine)) {
        shrink_deep_chunks(engine);
    }
    if (engine->headroom.caches >= 1) {
        report_placement(engine);
        SPK_TRY(spk_engine_size_expert_caches(engine, settings, error));
        report_memory(engine, SPK_MIN(wanted, longest));
    }
    return SPK_OK;
}
