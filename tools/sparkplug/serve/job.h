/* A request's work, as its connection's thread and the engine's thread share it. Once a job is
 * submitted, the service's lock guards it. */
#ifndef SPK_SERVE_JOB_H
#define SPK_SERVE_JOB_H

#include "core/generate/engine.h"
#include "tools/sparkplug/serve/fault.h"

/* In an SPK_EVENT_SCORES, each is followed by the bytes of its token. */
typedef struct score {
    float logprob; /* not a number for a prompt's first token */
    uint32_t length;
    uint32_t alternatives; /* of a token that was chosen: the scores after it that are its rivals */
} score;

/* What one reply has gained since it was last fetched. A zeroed struct is empty. */
typedef struct progress {
    spk_events events;
    spk_stream_info info;
    uint32_t reasoning_tokens;
    uint32_t redrawn; /* see spk_guide */
    uint32_t masked;
    const char *stop; /* the request's stop string that has ended it, or NULL */
    uint64_t first_token_at;
    uint64_t last_token_at;
} progress;

typedef struct task {
    spk_request request; /* points into the connection's memory, until the job is abandoned */
    spk_stream *stream;
    spk_slice echo; /* likewise: text that has yet to go before the reply */
    float *result;  /* likewise: where a text's vector or score goes */
    progress gained;
} task;

typedef struct job {
    struct job *next;
    task *tasks; /* one for each choice */
    size_t task_count;
    size_t opened;                  /* the first so many have been given a stream */
    bool streamed;                  /* the bell rings for every token, and not only at the end */
    const spk_output_setup *output; /* of a chat; like a request, it is the connection's memory */
    uint32_t dimensions;            /* of each task's result; 0 if the job generates */
    int64_t reasoning_budget;       /* negative: none */
    const char *budget_message;     /* may be NULL */
    int bell;                       /* an eventfd */
    struct job *next_due;           /* these two are under the lock of the bells */
    bool is_due;
    uint64_t submitted_at;
    bool listed; /* the engine's thread has yet to finish with it */
    bool abandoned;
    fault failure;
} job;

/* NULL if memory or file descriptors run out. */
job *job_create(void);
void job_destroy(job *work);
void job_ring(const job *work);

/* The rest are for the engine's thread. */

spk_status job_open_next(job *work, spk_engine *engine, spk_error *error);
/* Moves a task's new tokens to its `gained`, and closes its stream if that has ended. */
spk_status job_collect(task *part, const spk_engine *engine, spk_error *error);
/* Both of those, for all texts of a job that pools. Adds up the tokens of those that have ended. */
spk_status job_advance_pooled(job *work, spk_engine *engine, double *tokens, bool *running,
                              spk_error *error);
void job_close_streams(job *work);

/* Moves all to `emptied`, whose buffers it takes in exchange. */
void progress_move(progress *gained, progress *emptied);
void progress_free(progress *gained);

#endif
