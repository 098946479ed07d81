/* Trims the drafter's head to the commonest tokens, and picks drafts from its candidates. */
#include "core/generate/draft_head.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <math.h>
#include <stdlib.h>

/* Unasked, a head keeps so many ids at most, and at most such a part of them. */
#define MOST_KEPT 65536U
#define KEPT_PART 3U
#define LEAST_SAVING 0.01 /* that is worth a copy's memory */
#define RECENT_TOKENS 128U

/* BPE and SentencePiece number their tokens from the most frequent down, so the lowest ids are the
 * commonest. Control tokens come last, and are kept because every reply ends in one. */
static bool is_kept(const spk_engine *engine, int32_t id) {
    return (uint32_t)id < engine->speculation.head.lowest ||
           (engine->tokenizer && spk_tokenizer_is_control(engine->tokenizer, id));
}

static spk_status trim(spk_engine *engine, uint32_t rows, uint32_t lowest, spk_error *error) {
    spk_draft_head *head = &engine->speculation.head;
    if (!(head->ids = malloc(rows * sizeof *head->ids))) {
        return spk_fail_memory(error, "the draft vocabulary");
    }
    head->lowest = lowest;
    head->rows = (spk_head_rows){head->ids, 0};
    for (int32_t id = 0; id < (int32_t)rows; id++) {
        if (is_kept(engine, id)) {
            head->ids[head->rows.count++] = id;
        }
    }
    return SPK_OK;
}

spk_status spk_draft_head_choose(spk_engine *engine, int64_t lowest, spk_error *error) {
    spk_speculation *speculation = &engine->speculation;
    const spk_model *model = speculation->model ? speculation->model : engine->model;
    uint32_t rows = SPK_MIN(model->shape.vocabulary, engine->model->shape.vocabulary);
    speculation->head.rows.count = model->shape.vocabulary;
    if (lowest > 0 && model->draft.head_ids) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the drafter has a reduced vocabulary of its own. Leave out "
                        "--draft-vocabulary.");
    }
    if (lowest >= 0) {
        return lowest > 0 && lowest < rows ? trim(engine, rows, (uint32_t)lowest, error) : SPK_OK;
    }
    uint32_t kept = SPK_MIN(rows / KEPT_PART, MOST_KEPT);
    double saving = (1 - (double)kept / rows) * (double)model->traits.head_bytes /
                    (double)engine->model->traits.step_bytes;
    /* EAGLE-3 comes with a small head, and DFlash reads its head once for a whole block. */
    if (model->draft.target || kept < SPK_MAX_CANDIDATES || saving < LEAST_SAVING) {
        return SPK_OK;
    }
    speculation->head.saving = saving;
    return trim(engine, rows, kept, error);
}

/* A draft that the trimmed head cannot make loses about as many tokens as a step gives, so the
 * share of such tokens is held against the share of a step that trimming saves. */
bool spk_draft_head_falls_short(const spk_engine *engine, spk_stream *const *streams,
                                uint32_t count) {
    double saving = engine->speculation.head.saving;
    double missing = 0;
    for (uint32_t i = 0; saving > 0 && i < count; i++) {
        const spk_token_list *tokens = &streams[i]->tokens;
        size_t recent = SPK_MIN(tokens->count, RECENT_TOKENS);
        for (size_t at = tokens->count - recent; at < tokens->count; at++) {
            missing += is_kept(engine, tokens->ids[at]) ? 0 : 1.0 / (double)recent;
        }
    }
    return missing > saving * count;
}

typedef struct choices {
    int32_t ids[SPK_MAX_CANDIDATES];
    float logits[SPK_MAX_CANDIDATES];
    spk_candidates list;
} choices;

/* As tokens of the target. */
static void read_choices(const spk_stream *stream, const spk_runner *drafter, uint32_t output,
                         spk_candidates list, choices *read) {
    const spk_selector *selector = &stream->engine->speculation.selector;
    for (uint32_t i = 0; i < list.count; i++) {
        read->ids[i] = spk_network_head_token(drafter->network, list.ids[i],
                                              stream->engine->model->shape.vocabulary);
        read->logits[i] = list.logits[i];
    }
    if (selector->traits) {
        list.count = SPK_MIN(list.count, selector->traits->selector_candidates);
        spk_selector_score(selector, stream->drafting.tokens[stream->drafting.made],
                           spk_runner_hidden(drafter, SPK_PORT_HIDDEN_OUT, output), read->ids,
                           read->logits, list.count);
        list.log_sum = (float)spk_log_sum_exp(read->logits, list.count);
    }
    read->list = (spk_candidates){read->ids, read->logits, list.count, list.log_sum, true};
}

/* It samples as the target will, with its noise, but from the candidates alone. */
int32_t spk_draft_pick(spk_stream *stream, const spk_runner *drafter, uint32_t output,
                       spk_candidates list) {
    spk_drafting *drafting = &stream->drafting;
    choices read = {0};
    read_choices(stream, drafter, output, list, &read);
    int32_t place = spk_sample(&stream->sampler, stream->position + drafting->made + 1, &read.list);
    for (uint32_t i = 0;
         !spk_guide_take_draft(&stream->guide, read.ids[place]) && i < read.list.count; i++) {
        place = (int32_t)i;
    }
    uint32_t draft = ++drafting->made;
    drafting->tokens[draft] = read.ids[place];
    drafting->confidences[draft] = expf(read.logits[place] - read.list.log_sum);
    drafting->chances[draft] =
        (draft > 1 ? drafting->chances[draft - 1] : 1) *
        spk_tuner_chance(&stream->engine->speculation.tuner, drafting->confidences[draft]);
    return drafting->tokens[draft];
}
