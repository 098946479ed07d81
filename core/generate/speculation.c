/* Sets speculation up: which drafter, how many drafts, and over which vocabulary. */
#include "core/generate/draft_head.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

static bool is(const char *text, const char *word) {
    return text && strcmp(text, word) == 0;
}

const char *spk_draft_source_name(spk_draft_source source) {
    static const char *const names[] = {
        [SPK_DRAFT_NGRAM] = "ngram",   [SPK_DRAFT_MTP] = "mtp",
        [SPK_DRAFT_MODEL] = "model",   [SPK_DRAFT_EAGLE3] = "eagle3",
        [SPK_DRAFT_DFLASH] = "dflash", [SPK_DRAFT_DFLASH2] = "dflash2"};
    return names[source];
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
                                 .mix = spk_mix_named(spk_settings_text(settings, "model.quant")),
                                 .target = engine->model};
    SPK_TRY(spk_model_open(name, &options, &engine->reporter, &speculation->model, error));
    if (speculation->model->pooling.kind) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the draft model %s does not generate. Use one that does.", name);
    }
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

static spk_draft_source source_of(const spk_model *model) {
    const spk_draft_traits *draft = &model->draft;
    return !draft->target         ? SPK_DRAFT_MODEL
           : draft->selector_rank ? SPK_DRAFT_DFLASH2
           : draft->block         ? SPK_DRAFT_DFLASH
                                  : SPK_DRAFT_EAGLE3;
}

/* A file tells its own kind. As in llama.cpp, `dflash` stands for DFlash2 too. */
static spk_status take_named_file(spk_engine *engine, const spk_settings *settings,
                                  const char *named, spk_error *error) {
    spk_speculation *speculation = &engine->speculation;
    if (is(named, "ngram")) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "speculation.source is ngram, so the draft model would go unused. Leave "
                        "out --draft-source or --draft-model.");
    }
    SPK_TRY(open_draft_model(engine, settings, error));
    speculation->source = source_of(speculation->model);
    speculation->tuner.drafts_blocks = speculation->model->draft.block > 0;
    const char *kind = spk_draft_source_name(speculation->source);
    return is(named, "auto") || strncmp(kind, named, strlen(named)) == 0
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_SETTINGS,
                          "speculation.source is %s, and the draft model is of the kind %s. Leave "
                          "out --draft-source or --draft-model.",
                          named, kind);
}

static spk_status choose_source(spk_engine *engine, const spk_settings *settings, bool is_mtp,
                                spk_error *error) {
    const char *named = spk_settings_text(settings, "speculation.source");
    if (!is_mtp && spk_settings_text(settings, "speculation.model")) {
        return take_named_file(engine, settings, named, error);
    }
    bool wants_mtp = is_mtp || is(named, "mtp") || (is(named, "auto") && engine->model->has_mtp);
    engine->speculation.source = wants_mtp ? SPK_DRAFT_MTP : SPK_DRAFT_NGRAM;
    if (wants_mtp && !engine->model->has_mtp) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s has no MTP block. Use a file that keeps it, or draft from ngram or a "
                        "model.",
                        engine->model->source.path.data);
    }
    return wants_mtp || is(named, "auto") || is(named, "ngram")
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_SETTINGS,
                          "speculation.source is %s, and no draft model is named. Give "
                          "--draft-model FILE.",
                          named);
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

/* Only the tuner can tell when a lookup does better than a network. Lookups and blocks may be
 * long where a draft takes no recurrent state. */
static void allow_lookups(spk_engine *engine, const spk_settings *settings) {
    spk_speculation *speculation = &engine->speculation;
    bool named = !is(spk_settings_text(settings, "speculation.source"), "auto");
    speculation->looks_up =
        speculation->source == SPK_DRAFT_NGRAM || (speculation->adaptive && !named);
    bool may_be_long = speculation->looks_up || speculation->tuner.drafts_blocks;
    if (may_be_long && speculation->adaptive && !spk_engine_drafts_take_states(engine)) {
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

/* Unasked, nothing is drafted where that could change a reply. */
static void choose_count(spk_engine *engine, const spk_settings *settings,
                         const spk_engine_extras *extras) {
    spk_speculation *speculation = &engine->speculation;
    const char *draft = spk_settings_text(settings, "speculation.draft");
    bool is_set = spk_settings_has(settings, "speculation.draft");
    bool asked = is_set || extras->drafts || spk_settings_has(settings, "speculation.model") ||
                 spk_settings_has(settings, "speculation.source");
    if (!asked && (extras->plain || spk_device_set_find_inexact(&engine->devices))) {
        return;
    }
    speculation->unasked = !asked;
    speculation->adaptive = !extras->drafts && (!is_set || is(draft, "auto"));
    speculation->most = speculation->adaptive || extras->drafts
                            ? SPK_MAX_DRAFT
                            : SPK_MIN((uint32_t)strtoul(draft, NULL, 10), SPK_MAX_LOOKUP);
}

spk_status spk_speculation_open(spk_engine *engine, const spk_settings *settings,
                                const spk_engine_extras *extras, spk_error *error) {
    choose_count(engine, settings, extras);
    bool is_mtp = false;
    SPK_TRY(add_mtp_file(engine, settings, &is_mtp, error));
    if (engine->speculation.most == 0) {
        return SPK_OK;
    }
    SPK_TRY(choose_source(engine, settings, is_mtp, error));
    allow_lookups(engine, settings);
    int64_t lowest = spk_settings_has(settings, "speculation.vocabulary")
                         ? spk_settings_integer(settings, "speculation.vocabulary")
                         : -1;
    return engine->speculation.source == SPK_DRAFT_NGRAM
               ? SPK_OK
               : spk_draft_head_choose(engine, lowest, error);
}

void spk_speculation_free(spk_speculation *speculation) {
    free(speculation->head.ids);
    spk_selector_free(&speculation->selector);
    spk_history_free(&speculation->history);
    spk_model_close(speculation->model);
}
