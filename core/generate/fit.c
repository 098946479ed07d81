/* Sizes an engine's networks to its settings and to the memory that there is. */
#include "core/generate/engine.h"

#include "core/place/place.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <string.h>

#define LEAST_CHUNK (2U * SPK_PAGE_TOKENS)
#define MOST_CHUNK 8192U
#define BIAS_ENTRIES 32768U
#define LEAST_FITTED_CONTEXT 512U
#define FITTED_SHARE 0.85 /* of the memory that is left, for a context that nobody asked for */

static uint32_t pages_for(uint32_t tokens) {
    return (tokens + SPK_PAGE_TOKENS - 1) / SPK_PAGE_TOKENS;
}

static spk_status check_borrowable(const spk_model *model, spk_error *error) {
    const spk_feed_forward *experts = &model->layers[0].experts;
    const spk_weight *matrix = experts->up.matrix;
    if (matrix && (!spk_weight_is_verbatim(matrix) || matrix->parts[0]->offset % 8 != 0)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "--mmap-experts uses experts just as they are stored, and %s would have "
                        "to be rearranged or converted. Use a GGUF file with separate gate and up "
                        "experts, and no --quant.",
                        matrix->name);
    }
    return SPK_OK;
}

static void choose_sizes(spk_engine *engine, const spk_settings *settings,
                         const spk_engine_extras *extras, spk_capacity *capacity) {
    const spk_speculation *speculation = &engine->speculation;
    engine->chunk = MOST_CHUNK;
    for (size_t i = 0; i < engine->fleet.count; i++) {
        uint32_t suits = engine->fleet.devices[i]->info.prompt_tokens;
        engine->chunk =
            SPK_MIN(engine->chunk, SPK_MAX(pages_for(suits) * SPK_PAGE_TOKENS, LEAST_CHUNK));
    }
    bool recurrent = spk_model_is_recurrent(engine->model) ||
                     (speculation->model && spk_model_is_recurrent(speculation->model));
    engine->ring = speculation->most + 1;
    engine->snapshots = recurrent && engine->prefix_cache ? 2 * engine->parallel : 0;
    uint32_t rows = SPK_MIN(engine->parallel * engine->ring, SPK_MAX_GENERATION_ROWS);
    bool int8 = strcmp(spk_settings_text(settings, "model.kv"), "int8") == 0;
    *capacity =
        (spk_capacity){.generation_tokens = rows,
                       .sequences = engine->parallel,
                       .outputs = SPK_MAX(rows, extras->outputs),
                       .slots = engine->parallel * engine->ring + engine->snapshots,
                       .bias_entries = BIAS_ENTRIES,
                       .kv_type = int8 ? SPK_TYPE_I8 : SPK_TYPE_F16,
                       .borrow_experts = spk_settings_switch(settings, "model.mmap_experts")};
}

/* `pool` is in tokens, of which one stream may take `longest`. */
static spk_status build(spk_engine *engine, spk_capacity capacity, uint32_t pool, uint32_t longest,
                        spk_error *error) {
    const spk_speculation *speculation = &engine->speculation;
    engine->context = SPK_MIN(pool, longest);
    capacity.sequence_pages = pages_for(engine->context);
    capacity.pages = pages_for(pool) + engine->parallel - 1; /* each may end in a partial page */
    capacity.tokens = SPK_MAX(SPK_MIN(engine->chunk, capacity.sequence_pages * SPK_PAGE_TOKENS),
                              capacity.outputs);
    spk_network *networks = engine->networks;
    spk_network_free(&networks[SPK_TARGET]);
    spk_network_free(&networks[SPK_DRAFTER]);
    SPK_TRY(spk_network_of_model(engine->model, &engine->model->head, &capacity,
                                 &networks[SPK_TARGET], error));
    capacity.outputs = engine->parallel;
    capacity.bias_entries = 1;
    if (speculation->source == SPK_DRAFT_MTP) {
        SPK_TRY(spk_network_of_mtp(engine->model, &speculation->head, &capacity,
                                   &networks[SPK_DRAFTER], error));
    } else if (speculation->source == SPK_DRAFT_MODEL) {
        capacity.borrow_experts = false;
        SPK_TRY(spk_network_of_model(speculation->model, &speculation->head, &capacity,
                                     &networks[SPK_DRAFTER], error));
    }
    engine->network_count = networks[SPK_DRAFTER].model ? 2 : 1;
    for (size_t i = 0; i < engine->network_count; i++) {
        SPK_TRY(spk_place(&engine->fleet, &networks[i], error));
    }
    return spk_budget_measure(&engine->fleet, networks, engine->network_count, &engine->budget,
                              error);
}

/* The tokens that take `share` of the memory that is left for the cache, in whole pages. */
static uint32_t tokens_that_fit(const spk_engine *engine, const spk_headroom *headroom,
                                double share) {
    double pages = engine->networks[SPK_TARGET].capacity.pages * headroom->caches * share;
    pages =
        fmin(fmax(pages - (engine->parallel - 1), 0), (double)SPK_MAX_CONTEXT / SPK_PAGE_TOKENS);
    return (uint32_t)pages * SPK_PAGE_TOKENS;
}

static spk_status refuse(const spk_engine *engine, const spk_headroom *headroom, uint32_t pool,
                         spk_error *error) {
    const spk_usage *usage = &headroom->usage;
    spk_error_set(
        error, SPK_ERROR_MEMORY,
        "the model does not fit %s: it needs %s (weights %s, KV cache for %u tokens %s, "
        "state and scratch %s), and %s is available. ",
        engine->fleet.devices[headroom->device]->name, spk_label_size(spk_usage_total(usage)).text,
        spk_label_size(usage->weights).text, pool, spk_label_size(usage->cache).text,
        spk_label_size(usage->state + usage->scratch).text, spk_label_size(headroom->room).text);
    uint32_t fitting = tokens_that_fit(engine, headroom, 1);
    if (fitting > 0) {
        spk_error_append(error, "Use -c %u or less, or --kv int8.", fitting);
    } else {
        spk_error_append(error, "Use a smaller quantization%s, or add a device.",
                         engine->model->shape.experts ? " or --mmap-experts" : "");
    }
    return SPK_ERROR_MEMORY;
}

static void report_plan(const spk_engine *engine, uint32_t pool, uint32_t wanted) {
    uint32_t trained = engine->model->shape.context;
    if (engine->context < SPK_MIN(wanted, trained)) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE,
                   "The context is fitted to memory: %u of the model's %u tokens.", engine->context,
                   trained);
    } else if (pool / engine->parallel > trained) {
        spk_report(&engine->reporter, SPK_LOG_WARNING,
                   "The context of %u tokens is past the %u that the model was trained for.", pool,
                   trained);
    }
    for (size_t i = 0; i < engine->fleet.count; i++) {
        const spk_usage *usage = &engine->budget.devices[i];
        spk_report(&engine->reporter, SPK_LOG_DEBUG,
                   "%s holds weights %s, KV cache %s, recurrent state %s, scratch %s.",
                   engine->fleet.devices[i]->name, spk_label_size(usage->weights).text,
                   spk_label_size(usage->cache).text, spk_label_size(usage->state).text,
                   spk_label_size(usage->scratch).text);
    }
}

spk_status spk_engine_fit(spk_engine *engine, const spk_settings *settings,
                          const spk_engine_extras *extras, spk_error *error) {
    spk_capacity capacity;
    choose_sizes(engine, settings, extras, &capacity);
    if (capacity.borrow_experts) {
        SPK_TRY(check_borrowable(engine->model, error));
    }
    uint32_t asked = (uint32_t)spk_settings_integer(settings, "model.context");
    asked = asked ? asked : extras->context;
    uint32_t longest = asked ? asked : engine->model->shape.context;
    uint32_t wanted = asked ? asked : SPK_MIN(longest * engine->parallel, SPK_MAX_CONTEXT);
    for (uint32_t pool = wanted;;) {
        SPK_TRY(build(engine, capacity, pool, longest, error));
        spk_headroom headroom = spk_budget_headroom(&engine->fleet, &engine->budget);
        uint32_t fitted =
            SPK_MAX(tokens_that_fit(engine, &headroom, FITTED_SHARE), LEAST_FITTED_CONTEXT);
        if (!asked && fitted < pool) {
            pool = fitted;
        } else if (headroom.caches < 1) {
            return refuse(engine, &headroom, pool, error);
        } else {
            report_plan(engine, pool, wanted);
            return SPK_OK;
        }
    }
}
