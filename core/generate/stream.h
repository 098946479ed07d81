/* A stream's state, and what the parts of the engine do to it. */
#ifndef SPK_CORE_STREAM_H
#define SPK_CORE_STREAM_H

#include "core/generate/biases.h"
#include "core/generate/constraint.h"
#include "core/generate/engine.h"
#include "core/generate/ngram.h"
#include "core/generate/pooled.h"
#include "core/generate/prompt_scores.h"
#include "core/generate/reply.h"
#include "core/generate/saving.h"
#include "core/generate/steering.h"

#define SPK_NO_SLOT UINT32_MAX

typedef struct spk_emitted {
    size_t text_end;
    float logprob;
} spk_emitted;

/* The target's hidden states that wait for the drafter: see hidden.h. */
typedef struct spk_hidden_rows {
    float *held;
    size_t capacity;
    uint32_t held_count;
    spk_range fresh; /* those after them, as rows of the target's last step */
} spk_hidden_rows;

/* The drafting side of a stream. */
typedef struct spk_drafting {
    uint32_t most;
    const struct spk_drafter *drafter; /* whose drafts this step has; NULL without any */
    uint32_t count;
    int32_t tokens[1 + SPK_MAX_LOOKUP]; /* the stream's last token, then the drafts */
    uint32_t grade;                     /* of the lookup's match */
    bool guessed; /* the lookup has a first token, even if the step does not check it: */
    int32_t guess;
    spk_ngram_index indexes[2]; /* of its own tokens, by the short and the long key */
    bool is_remembered;
    uint32_t position; /* positions that the drafter's network has right */
    spk_hidden_rows hidden;
    uint32_t made;    /* by the network, of which the first `count` are checked */
    uint32_t streams; /* in the step */
    double rate;      /* that the tuner promised; 0 if all of `count` are to be made and checked */
    /* Placed as the tokens are: the network's probability of each, and the chance that all stand.
     */
    float confidences[1 + SPK_MAX_LOOKUP];
    double chances[1 + SPK_MAX_LOOKUP];
    bool is_overruled; /* the host has picked another draft than the device, as a constraint may */
    /* For `verify`: the reply's tokens as they are expected, to draft from instead. */
    const int32_t *script;
    size_t script_count;
} spk_drafting;

struct spk_stream {
    spk_engine *engine;
    spk_stream *next;
    spk_stream_info info;
    uint32_t flags;
    int64_t max_tokens;
    spk_sampler sampler;
    spk_biases biases;
    spk_guide guide;
    spk_steering steering;
    spk_salt salt;
    float repetition_penalty;
    uint32_t repeat_last_n; /* 0 without that penalty */
    spk_token_list tokens;  /* the prompt, then the reply */

    /* Without a slot a stream holds no pages and its position is 0. One that lost its slot to an
     * older stream computes its prompt and its reply again, each in its own phase. */
    uint32_t slot;
    uint32_t position;   /* tokens that the model has taken in */
    uint32_t resumed_at; /* its position when it took its slot */
    int32_t *pages;
    uint32_t page_count;
    uint32_t published;   /* of those pages */
    spk_range window;     /* those whose window pages it holds */
    uint32_t fork;        /* where its prompt parts from another that is cached; or 0 */
    uint32_t pause;       /* for `bench`: a prompt chunk also ends here */
    bool chunk_is_biased; /* the chunk that is running applies the stream's biases */
    bool has_shared_step; /* with other prompts */
    bool is_closed;       /* it is off the engine's list, and lasts only until its track ends */
    uint64_t admitted_at; /* when it first took a slot; or 0 */
    spk_saving saving;
    spk_disk_progress disk;
    spk_drafting drafting;

    spk_reply reply;
    /* Set by an owner that calls spk_stream_speak before it reads the reply or takes a token, and
     * closes the stream when it has ended. What can wait for those calls then does. */
    bool is_collected;
    uint32_t spoken; /* tokens that the reply has */
    spk_emitted *emitted;
    size_t emitted_capacity;
    uint32_t taken;
    uint32_t top_count;
    spk_token_list top_ids; /* top_count for each emitted token */
    float *top_logprobs;
    size_t top_capacity;
    spk_prompt_scores prompt_scores;
    spk_pooled pooled;
    spk_stream_pictures pictures;
};

/* What spk_stream_open refuses. Any thread may ask. */
spk_status spk_request_check(const spk_engine *engine, const spk_request *request,
                             spk_error *error);

/* The part of that which is about the prompt. */
spk_status spk_prompt_check(const spk_engine *engine, const int32_t *ids, size_t count,
                            spk_error *error);
/* Opens a stream for a whole request that has been checked. */
spk_status spk_stream_create(spk_engine *engine, const spk_request *request, spk_stream **stream,
                             spk_error *error);

/* Samples the stream's next token from an output row of the target's last step, appends it, and
 * ends the stream if that is due. `biased` tells whether the step applied the stream's biases. */
spk_status spk_stream_emit(spk_stream *stream, uint32_t output, bool biased, spk_error *error);
/* Gives the reply the tokens that it lacks. */
void spk_stream_speak(spk_stream *stream);
/* Fails if a row's results are not numbers, as with damaged weights. */
spk_status spk_stream_check_candidates(const spk_stream *stream, const spk_candidates *candidates,
                                       spk_error *error);
/* Gives the stream's biases to an output row of the target's step; false if they do not fit. */
bool spk_stream_bias(const spk_stream *stream, uint32_t output);

/* Work that goes on while the device runs a step. */

/* Calls the collector, if that is due (step.c). */
void spk_engine_collect(spk_engine *engine);
/* For the streams' next tokens, which these outputs of the target's running step give (masks.c). */
spk_status spk_streams_prepare_masks(spk_stream *const *streams, const uint32_t *outputs,
                                     uint32_t count, spk_error *error);
/* After that step: the likeliest tokens that the stream's mask allows; none if they were not made.
 */
spk_candidates spk_stream_masked_candidates(const spk_stream *stream);

/* What is left to do of spk_stream_close. */
void spk_stream_destroy(spk_stream *stream);

/* Slots and pages (slots.c). */

/* What the prefix cache has of its prompt. */
spk_prefix spk_stream_find_prefix(const spk_stream *stream);
/* Gives a waiting stream a slot if there is room, with that prefix. */
bool spk_stream_take_slot(spk_stream *stream);
/* Has it go on from a position, up to which its pages came from the cache. */
void spk_stream_begin_at(spk_stream *stream, uint32_t position);
/* Takes pages for so many positions, if the pool has them. */
bool spk_stream_reserve(spk_stream *stream, uint32_t positions);
/* Offers its first so many pages to the prefix cache in memory. */
void spk_stream_publish_pages(spk_stream *stream, uint32_t count);
/* After a step: offers its full pages to the prefix cache, and slides its window. */
void spk_stream_publish(spk_stream *stream);
void spk_stream_leave_slot(spk_stream *stream);
bool spk_stream_uses_cache(const spk_stream *stream);
/* So many of its tokens from a position on, with no outputs yet. It takes their window pages. */
spk_run spk_stream_run(spk_stream *stream, uint32_t position, uint32_t count);

/* Window pages (window.c). Without sliding layers these do nothing. */

/* Holds those of its pages before `end` that are, or will be, in its window. */
void spk_stream_hold_window(spk_stream *stream, uint32_t end);
/* Lets go of those that have left its window, or of all. */
void spk_stream_slide_window(spk_stream *stream);
void spk_stream_release_window(spk_stream *stream);
bool spk_drafter_has_window(const spk_engine *engine);

/* The scheduler's batches (prefill.c, decode.c). */

/* Runs the next chunk of a stream that has a slot, or the next slice of that, for which it has or
 * finds a track. If `pipelined`, a layer split need not finish the chunk yet. */
spk_status spk_stream_prefill(spk_stream *stream, bool pipelined, spk_error *error);
/* The same for the first of these. As many of the others as can share its step do. */
spk_status spk_streams_prefill(spk_stream *const *streams, uint32_t count, bool pipelined,
                               spk_error *error);
/* Whether its prompt from there on is one piece, which may share a step. */
bool spk_stream_can_share(const spk_stream *stream, uint32_t start);
spk_piece_limits spk_engine_piece_limits(const spk_engine *engine);
/* The full size of a chunk at that position. */
uint32_t spk_engine_chunk_size(const spk_engine *engine, uint32_t start);
/* The end of a chunk, or an earlier one that keeps a sequence's first page out of eight bits. */
uint32_t spk_engine_spare_sinks(const spk_engine *engine, uint32_t start, uint32_t end);
bool spk_stream_chunk_is_sliced(const spk_stream *stream, uint32_t start);
/* The pool has a page for each reply that needs one. */
spk_status spk_engine_decode(spk_engine *engine, spk_error *error);

/* Tracks (tracks.c). */

/* The stream's track, or for NULL a free one; SPK_TRACKS if there is none. */
uint32_t spk_engine_find_track(const spk_engine *engine, const spk_stream *stream);
/* Whether another stream that is open is on its track. */
bool spk_stream_shares_track(const spk_stream *stream);
/* Gives up the step on its track, if it has one. Any other open stream there must leave its slot.
 */
void spk_stream_drop_track(spk_stream *stream);

#endif
