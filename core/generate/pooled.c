/* Pools a stream's hidden states, and the library's two calls that run many such streams. */
#include "core/generate/stream.h"

#include "loader/base/array.h"
#include "loader/base/threads.h"
#include "support/fail.h"
#include "support/sized.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

uint32_t spk_engine_task(const spk_engine *engine) {
    spk_pooling_kind kind = engine->model->pooling.kind;
    return kind == SPK_POOLING_NONE   ? SPK_TASK_GENERATE
           : kind == SPK_POOLING_RANK ? SPK_TASK_RERANK
                                      : SPK_TASK_EMBED;
}

spk_status spk_engine_check_task(const spk_engine *engine, uint32_t task, spk_error *error) {
    static const struct {
        const char *verb;
        const char *remedy;
    } tasks[] = {
        [SPK_TASK_GENERATE] = {"generate", "Use `sparkplug embed` or `rerank`, or /v1/embeddings "
                                           "or /v1/rerank."},
        [SPK_TASK_EMBED] = {"embed", "Use a model for embedding, or give --pooling."},
        [SPK_TASK_RERANK] = {"rerank", "Use a cross-encoder, or Qwen3-Reranker with --reranking."},
    };
    uint32_t own = spk_engine_task(engine);
    return own == task ? SPK_OK
                       : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                                  "this model is loaded to %s, and cannot %s. %s", tasks[own].verb,
                                  tasks[task].verb, tasks[task].remedy);
}

spk_status spk_engine_check_dimensions(const spk_engine *engine, uint32_t *dimensions,
                                       spk_error *error) {
    uint32_t most = spk_engine_task(engine) == SPK_TASK_RERANK ? 1 : engine->model->shape.width;
    *dimensions = *dimensions ? *dimensions : most;
    return *dimensions <= most ? SPK_OK
                               : spk_fail(error, SPK_ERROR_ARGUMENT,
                                          "the model gives %u dimensions. Ask for no more.", most);
}

static uint32_t pooled_width(const spk_engine *engine) {
    return engine->networks[SPK_TARGET].ports[SPK_PORT_HIDDEN_OUT]->tensor.columns;
}

/* No text can spell the token that parts a pair, so its first place is the frame's. */
static uint32_t find_second_segment(const spk_engine *engine, const spk_token_list *tokens) {
    const spk_text_frame *frame = spk_tokenizer_frame(engine->tokenizer, true);
    if (spk_engine_task(engine) != SPK_TASK_RERANK || engine->networks[SPK_TARGET].segments < 2 ||
        !frame || frame->first_segment == 0 || frame->first_segment == frame->count) {
        return 0;
    }
    for (uint32_t at = 0; at < tokens->count; at++) {
        if (tokens->ids[at] == frame->ids[frame->first_segment - 1]) {
            return at + 1;
        }
    }
    return 0;
}

spk_status spk_stream_open_pooled(spk_engine *engine, const int32_t *ids, size_t count,
                                  spk_stream **stream, spk_error *error) {
    spk_request request = {
        .flags = SPK_REQUEST_NO_CACHE, .prompt = ids, .prompt_count = count, .max_tokens = 1};
    SPK_TRY(spk_prompt_check(engine, ids, count, error));
    double *sums = calloc(pooled_width(engine), sizeof *sums);
    spk_status status = sums ? spk_stream_create(engine, &request, stream, error)
                             : spk_fail_memory(error, "a stream");
    if (status != SPK_OK) {
        free(sums);
        return status;
    }
    (*stream)->pooled = (spk_pooled){sums, find_second_segment(engine, &(*stream)->tokens)};
    return SPK_OK;
}

void spk_stream_pool(spk_stream *stream, const spk_run *run, const spk_submit *before) {
    const spk_engine *engine = stream->engine;
    bool is_sum = engine->model->pooling.kind == SPK_POOLING_MEAN;
    if (!is_sum && run->outputs == 0) {
        return;
    }
    const float *row = spk_runner_hidden(&engine->runners[SPK_TARGET], SPK_PORT_HIDDEN_OUT,
                                         is_sum ? before->sequence_count : before->output_count);
    for (uint32_t column = 0, width = pooled_width(engine); column < width; column++) {
        stream->pooled.sums[column] += row[column];
    }
}

/* With two labels, the softmax of one is the sigmoid of their difference. */
static double score_of(const spk_pooling *pooling, const double *logits, uint32_t labels) {
    double logit = labels == 1 ? logits[0] : logits[1] - logits[0];
    logit = labels > 1 && pooling->yes_is_first ? -logit : logit;
    return pooling->gives_logit ? logit : 1 / (1 + exp(-logit));
}

spk_status spk_stream_pooled_result(const spk_stream *stream, uint32_t dimensions, float *result,
                                    spk_error *error) {
    const spk_pooling *pooling = &stream->engine->model->pooling;
    const double *sums = stream->pooled.sums;
    double squares = 0;
    for (uint32_t i = 0; i < dimensions; i++) {
        squares += sums[i] * sums[i];
    }
    double divisor = pooling->normalizes                 ? fmax(sqrt(squares), 1e-12)
                     : pooling->kind == SPK_POOLING_MEAN ? (double)stream->tokens.count
                                                         : 1;
    for (uint32_t i = 0; i < dimensions; i++) {
        result[i] = (float)(pooling->kind == SPK_POOLING_RANK
                                ? score_of(pooling, sums, pooled_width(stream->engine))
                                : sums[i] / divisor);
    }
    return isfinite(squares) && isfinite(result[0])
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_FORMAT,
                          "the model gave values that are not numbers. Its weights may be damaged: "
                          "download it again.");
}

/* The library's calls. */

typedef struct batch {
    spk_engine *engine;
    spk_texts texts;
    spk_token_list *tokens; /* of each text */
    spk_stream **streams;
    size_t opened;
    size_t first_open;
} batch;

static spk_string text_at(const spk_texts *texts, size_t i) {
    return (spk_string){texts->texts[i],
                        texts->lengths ? texts->lengths[i] : strlen(texts->texts[i])};
}

static spk_status frame_some(void *context, size_t first, size_t end, spk_error *error) {
    const batch *work = context;
    const spk_texts *texts = &work->texts;
    spk_pooled_input input = {.instruction = texts->instruction,
                              .truncates = texts->flags & SPK_TEXTS_TRUNCATE};
    if (texts->query) {
        input.query = (spk_string){texts->query, strlen(texts->query)};
    }
    for (size_t i = first; i < end; i++) {
        input.text = text_at(texts, i);
        spk_token_list *list = &work->tokens[i];
        if (spk_engine_frame(work->engine, &input, list, error) != SPK_OK ||
            spk_prompt_check(work->engine, list->ids, list->count, error) != SPK_OK) {
            spk_error_prefix(error, "text %zu of %zu: ", i + 1, texts->count);
            return error->status;
        }
    }
    return SPK_OK;
}

static spk_status frame_all(batch *work, spk_error *error) {
    size_t count = work->texts.count;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += text_at(&work->texts, i).length;
    }
    return spk_run_ranges(frame_some, work, count,
                          bytes / SPK_MAX(count, 1) * SPK_FRAMING_OPERATIONS, error);
}

static spk_status advance(batch *work, float *results, spk_error *error) {
    size_t end = SPK_MIN(work->first_open + 4 * (size_t)work->engine->parallel, work->texts.count);
    for (; work->opened < end; work->opened++) {
        const spk_token_list *list = &work->tokens[work->opened];
        SPK_TRY(spk_stream_open_pooled(work->engine, list->ids, list->count,
                                       &work->streams[work->opened], error));
    }
    SPK_TRY(spk_engine_step(work->engine, error));
    uint32_t dimensions = work->texts.dimensions;
    for (size_t i = work->first_open; i < work->opened; i++) {
        spk_stream *stream = work->streams[i];
        if (stream && stream->info.state != SPK_STREAM_RUNNING) {
            SPK_TRY(spk_stream_pooled_result(stream, dimensions, results + i * dimensions, error));
            spk_stream_close(stream);
            work->streams[i] = NULL;
        }
        work->first_open += i == work->first_open && !work->streams[i];
    }
    return SPK_OK;
}

static spk_status run(spk_engine *engine, uint32_t task, const spk_texts *texts, float *results,
                      spk_error *error) {
    batch work = {.engine = engine, .texts.size = sizeof work.texts};
    spk_sized_copy(&work.texts, texts);
    if (spk_sets_unknown_field(texts, sizeof work.texts) || work.texts.reserved ||
        (work.texts.flags & ~(uint32_t)SPK_TEXTS_TRUNCATE)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the texts set a field or a flag that libsparkplug %s lacks. Upgrade the "
                        "library.",
                        spk_version());
    }
    SPK_TRY(spk_engine_check_task(engine, task, error));
    SPK_TRY(spk_engine_check_dimensions(engine, &work.texts.dimensions, error));
    if (!work.texts.query != (task == SPK_TASK_EMBED)) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "give a query to rerank, and none to embed.");
    }
    size_t count = work.texts.count;
    work.tokens = calloc(count + 1, sizeof *work.tokens);
    work.streams = calloc(count + 1, sizeof(void *));
    spk_status status =
        work.tokens && work.streams ? frame_all(&work, error) : spk_fail_memory(error, "the texts");
    while (status == SPK_OK && work.first_open < count) {
        status = advance(&work, results, error);
    }
    for (size_t i = 0; work.tokens && work.streams && i < count; i++) {
        spk_stream_close(work.streams[i]);
        free(work.tokens[i].ids);
    }
    free(work.tokens);
    free(work.streams);
    return status;
}

spk_status spk_embed(spk_engine *engine, const spk_texts *texts, float *vectors, spk_error *error) {
    return run(engine, SPK_TASK_EMBED, texts, vectors, error);
}

spk_status spk_rerank(spk_engine *engine, const spk_texts *texts, float *scores, spk_error *error) {
    return run(engine, SPK_TASK_RERANK, texts, scores, error);
}

static int compare_places(const void *left, const void *right, void *scores) {
    size_t x = *(const size_t *)left;
    size_t y = *(const size_t *)right;
    const float *own = scores;
    return own[x] != own[y] ? (own[x] < own[y] ? 1 : -1) : (x > y) - (x < y);
}

void spk_rank_scores(const float *scores, size_t count, size_t *order) {
    for (size_t i = 0; i < count; i++) {
        order[i] = i;
    }
    qsort_r(order, count, sizeof *order, compare_places, (void *)scores);
}
