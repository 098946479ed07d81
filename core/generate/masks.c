/* A constraint's work for the next token, done while the device runs the step that gives it. */
#include "core/generate/stream.h"

#include "core/execute/sampling.h"
#include "loader/base/array.h"

spk_status spk_streams_prepare_masks(spk_stream *const *streams, const uint32_t *outputs,
                                     uint32_t count, spk_error *error) {
    spk_masked_row rows[SPK_MAX_PARALLEL];
    uint32_t row_count = 0;
    spk_engine *engine = streams[0]->engine;
    spk_runner *target = &engine->runners[SPK_TARGET];
    uint32_t vocabulary = engine->model->shape.vocabulary;
    bool can_rank = spk_runner_can_sample(target);
    for (uint32_t i = 0; i < count; i++) {
        spk_guide *guide = &streams[i]->guide;
        if (spk_guide_look_ahead(guide, vocabulary) && can_rank) {
            uint32_t words = (uint32_t)SPK_MASK_WORDS(guide->ids.first + guide->ids.count);
            rows[row_count] = (spk_masked_row){guide->mask, words, outputs[i]};
            guide->ranked_row = ++row_count;
        }
    }
    spk_masked_results *results = &engine->masked;
    spk_masked_top_k top_k = {.row_count = row_count,
                              .rows = rows,
                              .ids = results->ids[0],
                              .values = results->logits[0],
                              .log_sums = results->log_sums};
    return row_count > 0 ? spk_runner_queue_masked(target, top_k, error) : SPK_OK;
}

spk_candidates spk_stream_masked_candidates(const spk_stream *stream) {
    const spk_masked_results *results = &stream->engine->masked;
    uint32_t row = stream->guide.ranked_row;
    if (row-- == 0) {
        return (spk_candidates){0};
    }
    uint32_t count = 0;
    while (count < SPK_MAX_CANDIDATES &&
           (uint32_t)results->ids[row][count] < stream->engine->model->shape.vocabulary) {
        count++;
    }
    return (spk_candidates){results->ids[row], results->logits[row], count, results->log_sums[row],
                            count < SPK_MAX_CANDIDATES};
}
