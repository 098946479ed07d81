/* Sets speculation up: which drafter, how many drafts, and over which vocabulary. */
#include "core/generate/engine.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

static bool is(const char *text, const char *word) {
    return text && strcmp(text, word) == 0;
}

static spk_status choose_source(spk_engine *engine, const spk_settings *settings, bool is_mtp,
                                spk_error *error) {
    const char *named = spk_settings_text(settings, "speculation.source");
    bool has_model = spk_settings_text(settings, "speculation.model") != NULL;
    bool automatic = is(named, "auto");
    spk_draft_source *source = &engine->speculation.source;
    if (is_mtp) {
        *source = SPK_DRAFT_MTP;
        return SPK_OK;
    }
    if (is(named, "model") || (automatic && has_model)) {
        *source = SPK_DRAFT_MODEL;
        return has_model ? SPK_OK
                         : spk_fail(error, SPK_ERROR_SETTINGS,
                                    "speculation.source is model, and no draft model is named. "
                                    "Give --draft-model FILE.");
    }
    if (has_model) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "speculation.source is %s, so the draft model would go unused. Leave out "
                        "--draft-source or --draft-model.",
                        named);
    }
    if (is(named, "mtp") || (automatic && engine->model->has_mtp)) {
        *source = SPK_DRAFT_MTP;
        return engine->model->has_mtp
                   ? SPK_OK
                   : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                              "%s has no MTP block. Use a file that keeps it, or draft from "
                              "ngram or a model.",
                              engine->model->source.path.data);
    }
    *source = SPK_DRAFT_NGRAM;
    return SPK_OK;
}

/* The first token, other than a control token, that the two spell differently; or -1. */
static int32_t first_difference(const spk_tokenizer *target, const spk_tokenizer *draft) {
    uint32_t common = SPK_MIN(spk_tokenizer_facts(target).size, spk_tokenizer_facts(draft).size);
    uint32_t differences = 0;
    int32_t first = -1;
    for (int32_t id = 0; id < (int32_t)common; id++) {
        spk_string a = spk_tokenizer_piece(target, id);
        spk_string b = spk_tokenizer_piece(draft, id);
        if (a.length != b.length || (a.length > 0 && memcmp(a.data, b.data, a.length) != 0)) {
            first = differences++ ? first : id;
        }
    }
    /* Models of one family differ in a few added and padding tokens, which does no harm. */
    return differences > common / 100 ? first : -1;
}

static spk_status open_draft_model(spk_engine *engine, const spk_settings *settings,
                                   spk_error *error) {
    spk_speculation *speculation = &engine->speculation;
    const char *name = spk_settings_text(settings, "speculation.model");
    spk_model_options options = {.offline = spk_settings_switch(settings, "model.offline"),
                                 .headers_only = engine->model->headers_only,
                                 .mix = spk_mix_named(spk_settings_text(settings, "model.quant"))};
    SPK_TRY(spk_model_open(name, &options, &engine->reporter, &speculation->model, error));
    speculation->head.count = speculation->model->shape.vocabulary;
    if (!engine->tokenizer || !spk_source_has_tokenizer(&speculation->model->source)) {
        return SPK_OK;
    }
    spk_tokenizer *tokenizer = NULL;
    SPK_TRY(
        spk_source_tokenizer(&speculation->model->source, &engine->reporter, &tokenizer, error));
    int32_t different = first_difference(engine->tokenizer, tokenizer);
    spk_tokenizer_destroy(tokenizer);
    if (different >= 0) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the draft model %s has another vocabulary, from token %d on. Use one of "
                        "the same family as the model.",
                        name, different);
    }
    return SPK_OK;
}

/* BPE and SentencePiece number their tokens from the most frequent down, so the lowest ids are the
 * commonest. Control tokens come last, and are kept because every reply ends in one. */
static spk_status trim_head(spk_engine *engine, uint32_t kept, spk_error *error) {
    spk_speculation *speculation = &engine->speculation;
    uint32_t rows = SPK_MIN(speculation->head.count, engine->model->shape.vocabulary);
    if (kept == 0 || kept >= rows) {
        return SPK_OK;
    }
    speculation->ids = malloc(rows * sizeof *speculation->ids);
    if (!speculation->ids) {
        return spk_fail_memory(error, "the draft vocabulary");
    }
    uint32_t count = 0;
    for (int32_t id = 0; id < (int32_t)rows; id++) {
        if ((uint32_t)id < kept ||
            (engine->tokenizer && spk_tokenizer_is_control(engine->tokenizer, id))) {
            speculation->ids[count++] = id;
        }
    }
    speculation->head = (spk_head_rows){speculation->ids, count};
    return SPK_OK;
}

/* The block joins the model even if nothing is drafted, so that the model's graph is the same. But
 * then nothing is downloaded for it, and it may be absent. */
static spk_status add_mtp_file(spk_engine *engine, const spk_settings *settings, bool *added,
                               spk_error *error) {
    const char *name = spk_settings_text(settings, "speculation.model");
    if (!name || is(spk_settings_text(settings, "speculation.source"), "ngram")) {
        return SPK_OK;
    }
    bool drafts = engine->speculation.most > 0;
    bool offline = !drafts || spk_settings_switch(settings, "model.offline");
    spk_status status =
        spk_model_add_mtp(engine->model, name, offline, &engine->reporter, added, error);
    return drafts || *added || status == SPK_ERROR_MEMORY ? status : SPK_OK;
}

/* Only the tuner can tell when a lookup does better than a network. Lookups may be long where a
 * draft takes no recurrent state. */
static void allow_lookups(spk_engine *engine, const spk_settings *settings) {
    spk_speculation *speculation = &engine->speculation;
    bool named = !is(spk_settings_text(settings, "speculation.source"), "auto");
    speculation->looks_up =
        speculation->source == SPK_DRAFT_NGRAM || (speculation->adaptive && !named);
    if (speculation->looks_up && speculation->adaptive && !spk_engine_drafts_take_states(engine)) {
        speculation->most = SPK_MAX_LOOKUP;
    }
}

bool spk_engine_is_recurrent(const spk_engine *engine) {
    const spk_model *drafter = engine->speculation.model;
    return engine->model->traits.recurrent || (drafter && drafter->traits.recurrent);
}

bool spk_engine_drafts_take_states(const spk_engine *engine) {
    return spk_engine_is_recurrent(engine) &&
           !spk_device_set_has_feature(&engine->devices, SPK_FEATURE_REPLAY);
}

spk_status spk_speculation_open(spk_engine *engine, const spk_settings *settings,
                                const spk_engine_extras *extras, spk_error *error) {
    spk_speculation *speculation = &engine->speculation;
    const char *draft = spk_settings_text(settings, "speculation.draft");
    bool implied = !spk_settings_has(settings, "speculation.draft") &&
                   (spk_settings_has(settings, "speculation.model") ||
                    spk_settings_has(settings, "speculation.source"));
    speculation->adaptive = !extras->drafts && (implied || is(draft, "auto"));
    speculation->most = speculation->adaptive || extras->drafts
                            ? SPK_MAX_DRAFT
                            : SPK_MIN((uint32_t)strtoul(draft, NULL, 10), SPK_MAX_DRAFT);
    bool is_mtp = false;
    SPK_TRY(add_mtp_file(engine, settings, &is_mtp, error));
    if (speculation->most == 0) {
        return SPK_OK;
    }
    SPK_TRY(choose_source(engine, settings, is_mtp, error));
    if (speculation->source == SPK_DRAFT_MODEL) {
        SPK_TRY(open_draft_model(engine, settings, error));
    } else if (speculation->source == SPK_DRAFT_MTP) {
        speculation->head = (spk_head_rows){.count = engine->model->shape.vocabulary};
    }
    allow_lookups(engine, settings);
    return trim_head(engine, (uint32_t)spk_settings_integer(settings, "speculation.vocabulary"),
                     error);
}
