/* Which drafts of each sequence lie in a network's journal.
 *
 * A sequence has one recurrent state, which is that after its last certain token. Of each draft,
 * the devices keep only the inputs, in an entry of the journal. The sequence's next step replays
 * those that were accepted, and stores the state again. */
#ifndef SPK_CORE_JOURNAL_H
#define SPK_CORE_JOURNAL_H

#include "core/graph/network.h"

/* A sequence's drafts. Without any, the other members mean nothing. */
typedef struct spk_pending {
    uint32_t count;
    uint32_t position; /* of the first */
    int32_t source;    /* the state before it */
    int32_t *entries;
} spk_pending;

/* A zeroed struct is that of a network without a journal. */
typedef struct spk_journal {
    uint32_t width; /* the most drafts of a sequence */
    spk_pending *sequences;
    int32_t *unused;
    uint32_t unused_count;
    int32_t *replayed; /* by the step in hand, which therefore must not store in them */
    uint32_t replayed_count;
} spk_journal;

/* A sequence's tokens in a step, and its rows of the ports. */
typedef struct spk_journal_run {
    uint32_t slot;
    uint32_t position;
    uint32_t count;
    uint32_t certain; /* so many come before the drafts, and the last of them has a target */
    int32_t *source;  /* as it would be without a journal */
    const int32_t *targets;
    int32_t *replays;
    int32_t *entries;
} spk_journal_run;

/* Free it even if this fails. */
spk_status spk_journal_create(spk_journal *journal, const spk_capacity *capacity, spk_error *error);
void spk_journal_free(spk_journal *journal);

/* The drafts that a step which has not begun could have in all. */
uint32_t spk_journal_room(const spk_journal *journal);
void spk_journal_begin_step(spk_journal *journal);
/* Fills in the run's replays and entries, and corrects its source. A run that begins among the
 * sequence's drafts thereby accepts those before it. */
void spk_journal_add(spk_journal *journal, const spk_journal_run *run);

/* Whether a run from this position would replay anything, which no prompt may. */
bool spk_journal_would_replay(const spk_journal *journal, uint32_t slot, uint32_t position);
/* Whether the sequence's drafts follow on from this state. */
bool spk_journal_needs_state(const spk_journal *journal, uint32_t slot, int32_t state);
/* The sequence has left its slot. */
void spk_journal_forget(spk_journal *journal, uint32_t slot);

#endif
