/* Opens a job's streams, and copies their tokens to where the connection's thread finds them. */
#include "tools/sparkplug/serve/job.h"

#include "core/generate/stream.h"
#include "support/fail.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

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
    gained->text = spare.text;
    gained->reasoning = spare.reasoning;
    gained->calls = spare.calls;
    gained->scores = spare.scores;
}

void progress_free(progress *gained) {
    json_decref(gained->calls);
    spk_bytes_free(&gained->reasoning);
    spk_bytes_free(&gained->text);
    spk_bytes_free(&gained->scores);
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
    return work->output ? spk_reply_parse(&part->stream->reply, work->output, error) : SPK_OK;
}

static void add_score(spk_bytes *scores, const spk_tokenizer *tokenizer, int32_t id, float logprob,
                      uint32_t alternatives) {
    spk_string piece = spk_tokenizer_piece(tokenizer, id);
    score entry = {logprob, (uint32_t)piece.length, alternatives};
    spk_bytes_append(scores, &entry, sizeof entry);
    spk_bytes_append(scores, piece.data, piece.length);
}

static void keep_token(task *part, const spk_tokenizer *tokenizer, const spk_token *token) {
    progress *gained = &part->gained;
    spk_bytes_append(&gained->text, token->text, token->text_length);
    bool ends = spk_tokenizer_is_end(tokenizer, token->id) &&
                !(part->request.flags & SPK_REQUEST_IGNORE_END);
    if ((part->request.flags & SPK_REQUEST_LOGPROBS) && !ends) {
        add_score(&gained->scores, tokenizer, token->id, token->logprob, token->top_count);
        for (uint32_t i = 0; i < token->top_count; i++) {
            add_score(&gained->scores, tokenizer, token->top_ids[i], token->top_logprobs[i], 0);
        }
    }
}

static spk_status keep_parsed(spk_reply *reply, progress *gained, spk_error *error) {
    spk_bytes_append(&gained->reasoning, reply->reasoning.data, reply->reasoning.length);
    spk_bytes_truncate(&reply->reasoning, 0);
    if (reply->calls) {
        gained->calls = gained->calls ? gained->calls : json_array();
        if (json_array_extend(gained->calls, reply->calls) != 0) {
            return spk_fail_memory(error, "a reply");
        }
        json_decref(reply->calls);
        reply->calls = NULL;
    }
    return spk_bytes_check(&gained->reasoning, "a reply", error);
}

spk_status job_collect(task *part, const spk_engine *engine, spk_error *error) {
    progress *gained = &part->gained;
    uint32_t before = gained->info.generated;
    for (spk_token token = {.size = sizeof token}; spk_stream_take(part->stream, &token);) {
        keep_token(part, engine->tokenizer, &token);
    }
    SPK_TRY(keep_parsed(&part->stream->reply, gained, error));
    spk_stream_describe(part->stream, &gained->info);
    if (gained->info.generated > before) {
        gained->last_token_at = spk_clock();
        gained->first_token_at = before ? gained->first_token_at : gained->last_token_at;
    }
    if (gained->info.state != SPK_STREAM_RUNNING) {
        spk_stream_close(part->stream);
        part->stream = NULL;
    }
    SPK_TRY(spk_bytes_check(&gained->text, "a reply", error));
    return spk_bytes_check(&gained->scores, "the log-probabilities", error);
}

void job_close_streams(job *work) {
    for (size_t i = 0; i < work->task_count; i++) {
        spk_stream_close(work->tasks[i].stream);
        work->tasks[i].stream = NULL;
    }
}
