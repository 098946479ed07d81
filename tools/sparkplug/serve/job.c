/* Opens a job's streams, and copies their tokens to where the connection's thread finds them. */
#include "tools/sparkplug/serve/job.h"

#include "core/generate/stream.h"
#include "support/fail.h"

#include <math.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Bytes of events that a client is behind, past which its text comes in larger pieces. */
#define BACKLOG 4096

job *job_create(void) {
    job *work = calloc(1, sizeof *work);
    if (work && (work->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) {
        free(work);
        return NULL;
    }
    return work;
}

void progress_move(progress *gained, progress *emptied) {
    progress spare = *emptied;
    *emptied = *gained;
    gained->events = spare.events;
}

void progress_free(progress *gained) {
    spk_bytes_free(&gained->events.bytes);
}

void job_destroy(job *work) {
    for (size_t i = 0; i < work->task_count; i++) {
        progress_free(&work->tasks[i].gained);
    }
    close(work->bell);
    free(work->tasks);
    free(work);
}

void job_ring(const job *work) {
    eventfd_write(work->bell, 1);
}

spk_status job_open_next(job *work, spk_engine *engine, spk_error *error) {
    task *part = &work->tasks[work->opened++];
    part->gained.info.size = sizeof part->gained.info;
    SPK_TRY(spk_stream_open(engine, &part->request, &part->stream, error));
    part->stream->reply.has_events = part->stream->is_collected = true;
    SPK_TRY(spk_steering_set_budget(&part->stream->steering, work->reasoning_budget,
                                    work->budget_message, error));
    return work->output ? spk_reply_parse(&part->stream->reply, work->output, error) : SPK_OK;
}

static void add_score(spk_bytes *scores, const spk_tokenizer *tokenizer, int32_t id, float logprob,
                      uint32_t alternatives) {
    spk_string piece = spk_tokenizer_piece(tokenizer, id);
    score entry = {logprob, (uint32_t)piece.length, alternatives};
    spk_bytes_append(scores, &entry, sizeof entry);
    spk_bytes_append(scores, piece.data, piece.length);
}

static void keep_scores(task *part, const spk_tokenizer *tokenizer, const spk_token *token) {
    spk_bytes scores = {0};
    add_score(&scores, tokenizer, token->id, token->logprob, token->top_count);
    for (uint32_t i = 0; i < token->top_count; i++) {
        add_score(&scores, tokenizer, token->top_ids[i], token->top_logprobs[i], 0);
    }
    spk_events *events = &part->gained.events;
    spk_events_add(events, (spk_event){SPK_EVENT_SCORES, spk_slice_of_bytes(&scores)}, false);
    events->bytes.failed |= scores.failed;
    spk_bytes_free(&scores);
}

/* A prompt's first token has nothing to be likely after. */
static void keep_prompt(task *part, const spk_tokenizer *tokenizer) {
    const spk_stream_info *before = &part->gained.info;
    if ((part->request.flags & SPK_REQUEST_PROMPT_LOGPROBS) && before->prompt_tokens == 0) {
        keep_scores(part, tokenizer, &(spk_token){.id = part->request.prompt[0], .logprob = NAN});
    }
    for (spk_token token = {.size = sizeof token}; spk_stream_take_prompt(part->stream, &token);) {
        keep_scores(part, tokenizer, &token);
    }
    spk_stream_info now = {.size = sizeof now};
    spk_stream_describe(part->stream, &now);
    if (part->echo.start && (now.generated > 0 || now.state != SPK_STREAM_RUNNING)) {
        spk_events_add(&part->gained.events, (spk_event){SPK_EVENT_CONTENT, part->echo}, false);
        part->echo = (spk_slice){0};
    }
}

static void keep_token(task *part, const spk_tokenizer *tokenizer) {
    spk_token token = {.size = sizeof token};
    if (spk_stream_take(part->stream, &token) && (part->request.flags & SPK_REQUEST_LOGPROBS) &&
        !spk_stream_ends_at(part->stream, token.id)) {
        keep_scores(part, tokenizer, &token);
    }
}

static spk_status keep_events(task *part, spk_reply *reply, spk_error *error) {
    progress *gained = &part->gained;
    spk_bytes *news = &spk_reply_events(reply)->bytes;
    spk_slice queue = spk_slice_of_bytes(news);
    for (spk_event event; spk_events_next(&queue, &event);) {
        if (event.kind == SPK_EVENT_SCORES) {
            keep_token(part, part->stream->engine->tokenizer);
        } else {
            spk_events_add(&gained->events, event, gained->events.bytes.length > BACKLOG);
        }
    }
    spk_bytes_truncate(news, 0);
    gained->reasoning_tokens = reply->reasoning_tokens;
    for (size_t i = 0; reply->stop && i < part->request.stop_count; i++) {
        const char *stop = part->request.stops[i];
        gained->stop = strcmp(stop, reply->stop->data) == 0 ? stop : gained->stop;
    }
    SPK_TRY(spk_reply_check(reply, error));
    return spk_bytes_check(&gained->events.bytes, "a reply", error);
}

spk_status job_collect(task *part, const spk_engine *engine, spk_error *error) {
    progress *gained = &part->gained;
    uint32_t before = gained->info.generated;
    spk_stream_speak(part->stream);
    keep_prompt(part, engine->tokenizer);
    SPK_TRY(keep_events(part, &part->stream->reply, error));
    spk_stream_describe(part->stream, &gained->info);
    gained->redrawn = part->stream->guide.redrawn;
    gained->masked = part->stream->guide.masked;
    if (gained->info.generated > before) {
        gained->last_token_at = spk_clock();
        gained->first_token_at = before ? gained->first_token_at : gained->last_token_at;
    }
    SPK_TRY(spk_stream_check(part->stream, error));
    if (gained->info.state != SPK_STREAM_RUNNING) {
        spk_stream_close(part->stream);
        part->stream = NULL;
    }
    return SPK_OK;
}

spk_status job_advance_pooled(job *work, spk_engine *engine, double *tokens, bool *running,
                              spk_error *error) {
    size_t open = 0;
    for (size_t i = 0; i < work->task_count && (i < work->opened || open < engine->parallel); i++) {
        task *part = &work->tasks[i];
        if (i == work->opened) {
            work->opened++;
            SPK_TRY(spk_stream_open_pooled(engine, part->request.prompt, part->request.prompt_count,
                                           &part->stream, error));
        }
        if (part->stream && part->stream->info.state != SPK_STREAM_RUNNING) {
            SPK_TRY(spk_stream_pooled_result(part->stream, work->dimensions, part->result, error));
            *tokens += (double)part->request.prompt_count;
            spk_stream_close(part->stream);
            part->stream = NULL;
        }
        open += part->stream != NULL;
    }
    *running = open > 0;
    return SPK_OK;
}

void job_close_streams(job *work) {
    for (size_t i = 0; i < work->task_count; i++) {
        spk_stream_close(work->tasks[i].stream);
        work->tasks[i].stream = NULL;
    }
}
