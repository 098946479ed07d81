/* Decides whether an engine takes pictures. A tower that nobody named never keeps a model from
 * running text: it is left out with a warning, and a picture is then refused with the reason. */
#include "core/families/towers/open.h"
#include "core/generate/engine.h"
#include "core/graph/tower_kind.h"
#include "support/fail.h"

static spk_status check_tower(spk_engine *engine, spk_error *error) {
    const char *placeholder = engine->model->tower.kind->placeholder;
    int32_t *id = &engine->vision.placeholder;
    *id = -1;
    SPK_TRY(engine->tokenizer ? spk_tokenizer_find(engine->tokenizer, placeholder, id, error)
                              : SPK_OK);
    if (*id < 0 || (uint32_t)*id >= engine->model->shape.vocabulary) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the model's vocabulary lacks %s, which stands for a picture.",
                        placeholder);
    }
    if (!spk_device_set_has_feature(&engine->devices, SPK_FEATURE_TOWERS)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "a plugin does not know vision towers. Use a newer build of it.");
    }
    return SPK_OK;
}

static void give_up(spk_engine *engine, const spk_error *cause) {
    spk_model_remove_tower(engine->model);
    spk_error_set(&engine->vision.refusal, SPK_ERROR_UNSUPPORTED,
                  "the model's vision tower is not loaded: %s", cause->message);
    spk_report(&engine->reporter, SPK_LOG_WARNING, "Pictures will be refused, as %s",
               engine->vision.refusal.message);
}

spk_status spk_vision_open(spk_engine *engine, const spk_settings *settings, spk_error *error) {
    spk_vision *vision = &engine->vision;
    spk_model *model = engine->model;
    if (!spk_settings_switch(settings, "model.vision") || model->pooling.kind) {
        spk_error_set(&vision->refusal, SPK_ERROR_UNSUPPORTED,
                      "pictures are turned off. Leave it out, or set model.vision = on.");
        return SPK_OK;
    }
    spk_error_set(&vision->refusal, SPK_ERROR_UNSUPPORTED,
                  "the model has no vision tower. Leave the picture out%s.",
                  model->source.checkpoint ? "" : ", or name the model's tower with --mmproj");
    spk_tower_options options = {
        .mmproj = spk_settings_text(settings, "model.mmproj"),
        .offline = spk_settings_switch(settings, "model.offline"),
        .tokens = (uint32_t)spk_settings_integer(settings, "model.image_tokens")};
    vision->is_asked_for = options.mmproj || options.tokens;
    spk_status status = spk_model_add_tower(model, &options, &engine->reporter, error);
    if (status == SPK_OK && model->tower.kind) {
        status = check_tower(engine, error);
    }
    if (status == SPK_OK || vision->is_asked_for || status == SPK_ERROR_CANCELLED ||
        status == SPK_ERROR_MEMORY) {
        return status;
    }
    give_up(engine, error);
    return SPK_OK;
}

bool spk_vision_make_room(spk_engine *engine) {
    if (!engine->model->tower.kind || engine->vision.is_asked_for || engine->headroom.caches >= 1) {
        return false;
    }
    spk_error cause;
    spk_error_set(&cause, SPK_ERROR_MEMORY,
                  "the model does not fit with it. A smaller -c or --image-max-tokens may make "
                  "room.");
    give_up(engine, &cause);
    return true;
}

spk_status spk_vision_load(spk_engine *engine, spk_error *error) {
    spk_vision *vision = &engine->vision;
    const spk_model *model = engine->model;
    if (!model->tower.kind) {
        return SPK_OK;
    }
    vision->encodings.limit = spk_tower_resting_states(model);
    if (!(vision->sound = spk_sound_pictures_create())) {
        return spk_fail_memory(error, "the engine");
    }
    return spk_tower_runner_create(&vision->runner, &engine->networks[SPK_TOWER], &engine->devices,
                                   &engine->weight_store, error);
}

void spk_vision_close(spk_vision *vision) {
    spk_tower_runner_free(&vision->runner);
    spk_encodings_free(&vision->encodings);
    spk_sound_pictures_destroy(vision->sound);
}
