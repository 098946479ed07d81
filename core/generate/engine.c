/* Opening and closing an engine. */
#include "core/generate/engine.h"

#include "core/callbacks.h"
#include "core/generate/draft_chain.h"
#include "core/generate/hidden.h"
#include "core/generate/pooled.h"
#include "core/place/twins.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/sized.h"

#include <stdlib.h>

const char *spk_version(void) {
    return SPK_VERSION;
}

static spk_rope_override rope_override_of(const spk_settings *settings) {
    const char *scaling = spk_settings_text(settings, "model.rope_scaling");
    return (spk_rope_override){.sets_scaling = scaling != NULL,
                               .scaling = !scaling || strcmp(scaling, "none") == 0 ? SPK_ROPE_PLAIN
                                          : strcmp(scaling, "yarn") == 0           ? SPK_ROPE_YARN
                                                                         : SPK_ROPE_LINEAR,
                               .factor = spk_settings_number(settings, "model.rope_scale"),
                               .base = spk_settings_number(settings, "model.rope_base"),
                               .original_context =
                                   (uint32_t)spk_settings_integer(settings, "model.yarn_context")};
}

static spk_status open_model(spk_engine *engine, const spk_settings *settings, bool plan_only,
                             spk_error *error) {
    spk_model_options options = {.offline = spk_settings_switch(settings, "model.offline"),
                                 .headers_only = plan_only,
                                 .for_gpus = spk_device_set_is_all_gpus(&engine->devices),
                                 .mix = spk_mix_named(spk_settings_text(settings, "model.quant")),
                                 .rope = rope_override_of(settings),
                                 .pooling = spk_settings_text(settings, "model.pooling")};
    SPK_TRY(spk_model_open(spk_settings_text(settings, "model.path"), &options, &engine->reporter,
                           &engine->model, error));
    const spk_source *source = &engine->model->source;
    if (!spk_source_has_tokenizer(source)) {
        return SPK_OK;
    }
    SPK_TRY(spk_source_tokenizer(source, &engine->reporter, &engine->tokenizer, error));
    spk_chat_source templates = {.file = spk_settings_text(settings, "model.chat_template_file"),
                                 .text = spk_settings_text(settings, "model.chat_template"),
                                 .metadata = source->checkpoint ? NULL : &source->metadata,
                                 .folder = source->checkpoint ? source->path.data : NULL};
    return spk_chat_format_open(&templates, engine->tokenizer, &engine->chat, error);
}

static spk_status make_runners(spk_engine *engine, bool trace, spk_error *error) {
    spk_load *load = &engine->weight_store.load;
    *load =
        (spk_load){.reporter = &engine->reporter, .expected_bytes = engine->budget.upload_bytes};
    for (size_t i = 0; i < engine->devices.count; i++) {
        load->drops_pages |= spk_device_is_unified(engine->devices.all[i]);
    }
    for (size_t i = 0; i < engine->network_count; i++) {
        SPK_TRY(spk_runner_create(&engine->runners[i], &engine->networks[i], &engine->devices,
                                  &engine->weight_store, trace, error));
        engine->runners[i].reads_hidden = spk_engine_passes_hidden(engine) &&
                                          !spk_shares_hidden_states(&engine->networks[SPK_DRAFTER]);
    }
    engine->runners[SPK_TARGET].reads_hidden |= engine->model->pooling.kind != SPK_POOLING_NONE;
    SPK_TRY(spk_vision_load(engine, error));
    SPK_TRY(spk_draft_chain_prepare(engine, error));
    spk_speculation *speculation = &engine->speculation;
    if (speculation->source == SPK_DRAFT_DFLASH2) {
        engine->runners[SPK_SECOND_DRAFTER].reads_hidden = true; /* which are its gates */
        SPK_TRY(spk_selector_load(&speculation->selector, &speculation->model->draft, error));
    }
    const spk_model *models[] = {engine->model, engine->speculation.model};
    for (size_t i = 0; load->drops_pages && i < SPK_COUNT(models) && models[i]; i++) {
        spk_archive_drop_pages(&models[i]->source.archive);
        spk_archive_drop_pages(&models[i]->mtp.archive);
        spk_archive_drop_pages(&models[i]->projector.archive);
    }
    return SPK_OK;
}

/* A result is made anew each time, so that it depends on its text alone. */
static spk_status prepare_pooling(spk_engine *engine, spk_error *error) {
    engine->prefix_cache = false;
    uint32_t least = spk_is_encoder_on_gpus(engine->model) ? SPK_MOST_PIECES : SPK_POOLING_SLOTS;
    engine->parallel = SPK_MAX(engine->parallel, least);
    return spk_engine_find_answers(engine, error);
}

static spk_status load(spk_engine *engine, const spk_settings *settings,
                       const spk_engine_extras *extras, spk_error *error) {
    if (!spk_settings_text(settings, "model.path")) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "no model is named. Give -m MODEL, or set path under [model].");
    }
    engine->parallel = (uint32_t)spk_settings_integer(settings, "model.parallel");
    engine->prefix_cache = spk_settings_switch(settings, "model.prefix_cache");
    /* Devices come first, so that a wrong plugin is refused before a long download. */
    SPK_TRY(extras->host_count > 0
                ? spk_device_set_simulate(&engine->devices, extras->hosts, extras->host_count,
                                          &engine->reporter, error)
                : spk_device_set_open(&engine->devices, settings, &engine->reporter, error));
    if (extras->devices_opened) {
        *extras->devices_opened = true;
    }
    if (extras->limit_devices) {
        SPK_TRY(extras->limit_devices(extras->context_of_limit, &engine->devices, error));
    }
    SPK_TRY(open_model(engine, settings, extras->plan_only, error));
    SPK_TRY(spk_defaults_read(settings, &engine->model->source, &engine->reporter,
                              &engine->defaults, &engine->unasked, &engine->suppressed, error));
    SPK_TRY(engine->model->pooling.kind ? prepare_pooling(engine, error)
                                        : spk_speculation_open(engine, settings, extras, error));
    SPK_TRY(spk_vision_open(engine, settings, error));
    SPK_TRY(spk_engine_fit(engine, settings, extras, error));
    SPK_TRY(spk_vision_make_room(engine) ? spk_engine_fit(engine, settings, extras, error)
                                         : SPK_OK);
    engine->devices.settings = NULL;
    SPK_TRY(spk_disk_tier_prepare(engine, settings, extras->plan_only, error));
    if (extras->plan_only) {
        return SPK_OK;
    }
    SPK_TRY(spk_engine_check_fit(engine, error));
    const spk_open_device *inexact = spk_device_set_find_inexact(&engine->devices);
    if (inexact && (engine->parallel > 1 || engine->speculation.most > 0)) {
        spk_report(&engine->reporter, SPK_LOG_NOTICE,
                   "%s is not row-invariant, so drafts and other streams may change a reply.",
                   inexact->name);
    }
    for (size_t i = 0; i < engine->devices.count; i++) {
        if (spk_usage_total(&engine->budget.devices[i]) > 0) {
            engine->device_names[engine->device_count++] = engine->devices.all[i]->name;
        }
    }
    SPK_TRY(make_runners(engine, extras->trace, error));
    SPK_TRY(spk_disk_tier_start(engine, settings, error));
    const spk_capacity *capacity = &engine->networks[SPK_TARGET].capacity;
    SPK_TRY(spk_pages_create(&engine->pages, capacity->pages, engine->snapshots, error));
    return engine->window ? spk_windows_create(&engine->pages.windows, engine->window,
                                               capacity->window_pages, capacity->pages, error)
                          : SPK_OK;
}

spk_status spk_engine_open_with(const spk_settings *settings, const spk_reporter *reporter,
                                const spk_engine_extras *extras, spk_engine **engine,
                                spk_error *error) {
    spk_engine *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return spk_fail_memory(error, "the engine");
    }
    opened->reporter = *reporter;
    spk_status status = load(opened, settings, extras, error);
    if (status != SPK_OK) {
        spk_engine_close(opened);
        return status;
    }
    *engine = opened;
    return SPK_OK;
}

spk_status spk_engine_open(const spk_settings *settings, const spk_callbacks *callbacks,
                           spk_engine **engine, spk_error *error) {
    spk_reporter reporter = spk_callbacks_reporter(callbacks);
    return spk_engine_open_with(settings, &reporter, &(spk_engine_extras){0}, engine, error);
}

void spk_engine_close(spk_engine *engine) {
    if (!engine) {
        return;
    }
    while (engine->streams) {
        spk_stream_close(engine->streams);
    }
    spk_disk_tier_close(&engine->tier);
    spk_whole_row_free(&engine->row);
    spk_pages_free(&engine->pages);
    spk_vision_close(&engine->vision);
    /* A network may name the buffers of those before it. */
    for (size_t i = SPK_NETWORKS; i-- > 0;) {
        spk_runner_free(&engine->runners[i]);
        spk_network_free(&engine->networks[i]);
    }
    spk_weight_store_free(&engine->weight_store);
    spk_device_set_close(&engine->devices);
    free(engine->suppressed.ids);
    spk_speculation_free(&engine->speculation);
    spk_token_trie_destroy(engine->token_trie);
    spk_chat_format_close(engine->chat);
    spk_tokenizer_destroy(engine->tokenizer);
    spk_model_close(engine->model);
    free(engine);
}

void spk_engine_describe(const spk_engine *engine, spk_engine_info *info) {
    spk_engine_info known = {.size = sizeof known,
                             .context = engine->context,
                             .vocabulary = engine->model->shape.vocabulary,
                             .parallel = engine->parallel,
                             .has_chat_format =
                                 engine->chat && spk_chat_format_has_template(engine->chat),
                             .device_count = (uint32_t)engine->device_count,
                             .devices = engine->device_names,
                             .architecture = engine->model->architecture,
                             .draft_source = spk_draft_source_name(engine->speculation.source),
                             .task = spk_engine_task(engine),
                             .dimensions = engine->model->shape.width,
                             .takes_pictures = engine->model->tower.kind != NULL};
    spk_sized_copy(info, &known);
}

void spk_request_defaults(const spk_engine *engine, spk_request *request) {
    spk_sized_copy(request, &engine->defaults);
}
