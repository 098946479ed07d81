/* The snapshots that a stream of a hybrid model holds. Without snapshots, all this does nothing. */
#ifndef SPK_CORE_SAVING_H
#define SPK_CORE_SAVING_H

#include "core/cache/snapshots.h"
#include "core/execute/runner.h"
#include "core/sparkplug.h"

#define SPK_MOST_SAVED 40U

/* A state goes to its snapshot instead of the stream's ring, so the stream holds it until both the
 * model and the drafter have gone on from there. */
typedef struct spk_saving {
    uint32_t count;
    spk_saved_state states[SPK_MOST_SAVED];
    spk_snapshot_kind kinds[SPK_MOST_SAVED];
    bool attached[SPK_MOST_SAVED];
} spk_saving;

/* Its plane among the recurrent states. */
int32_t spk_state_of_snapshot(const spk_engine *engine, int32_t snapshot);
/* The position from which the next turn of its conversation is likeliest to go on. */
uint32_t spk_stream_near_prompt_end(const spk_stream *stream);

/* It has just taken a slot, or has restored a prefix from the disk. */
void spk_stream_resume_from(spk_stream *stream, int32_t snapshot);
/* Claims snapshots for a prompt chunk that ends there, or for a step of up to so many rows. */
void spk_stream_plan_prompt_snapshots(spk_stream *stream, uint32_t end);
void spk_stream_plan_reply_snapshot(spk_stream *stream, uint32_t rows);
/* Attaches those up to a position, whose pages are published, and lets go of those before it. */
void spk_stream_publish_snapshots(spk_stream *stream, uint32_t position);
void spk_stream_release_snapshots(spk_stream *stream);

#endif
