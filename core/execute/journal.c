/* Deals out the journal's entries, and says which of them a step replays. */
#include "core/execute/journal.h"

#include "support/fail.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

spk_status spk_journal_create(spk_journal *journal, const spk_capacity *capacity,
                              spk_error *error) {
    size_t listed = (size_t)capacity->sequences * capacity->replays;
    journal->sequences = calloc(capacity->sequences, sizeof *journal->sequences);
    journal->unused = calloc(2 * (size_t)capacity->entries + listed, sizeof *journal->unused);
    if (!journal->sequences || !journal->unused) {
        return spk_fail_memory(error, "the journal of drafts");
    }
    journal->width = capacity->replays;
    journal->replayed = journal->unused + capacity->entries;
    int32_t *lists = journal->replayed + capacity->entries;
    for (size_t slot = 0; slot < capacity->sequences; slot++) {
        journal->sequences[slot].entries = lists + slot * capacity->replays;
    }
    for (uint32_t entry = capacity->entries; entry-- > 0;) {
        journal->unused[journal->unused_count++] = (int32_t)entry;
    }
    return SPK_OK;
}

void spk_journal_free(spk_journal *journal) {
    free(journal->sequences);
    free(journal->unused);
    memset(journal, 0, sizeof *journal);
}

uint32_t spk_journal_room(const spk_journal *journal) {
    return journal->width ? journal->unused_count + journal->replayed_count : UINT32_MAX;
}

void spk_journal_begin_step(spk_journal *journal) {
    while (journal->replayed_count > 0) {
        journal->unused[journal->unused_count++] = journal->replayed[--journal->replayed_count];
    }
}

static void keep_first(spk_journal *journal, spk_pending *pending, uint32_t count) {
    while (pending->count > count) {
        journal->unused[journal->unused_count++] = pending->entries[--pending->count];
    }
}

void spk_journal_add(spk_journal *journal, const spk_journal_run *run) {
    spk_pending *pending = &journal->sequences[run->slot];
    if (pending->count > 0) {
        assert(run->position - pending->position <= pending->count);
        *run->source = pending->source;
        keep_first(journal, pending, run->position - pending->position);
    }
    for (uint32_t i = 0; i < journal->width; i++) {
        run->replays[i] = i < pending->count ? pending->entries[i] : -1;
    }
    while (run->certain > 0 && pending->count > 0) {
        journal->replayed[journal->replayed_count++] = pending->entries[--pending->count];
    }
    if (pending->count == 0) {
        pending->position = run->position + run->certain;
        pending->source = run->certain > 0 ? run->targets[run->certain - 1] : *run->source;
    }
    for (uint32_t i = 0; i < run->count; i++) {
        run->entries[i] = -1;
        if (i >= run->certain) {
            assert(journal->unused_count > 0 && pending->count < journal->width);
            run->entries[i] = journal->unused[--journal->unused_count];
            pending->entries[pending->count++] = run->entries[i];
        }
    }
}

bool spk_journal_would_replay(const spk_journal *journal, uint32_t slot, uint32_t position) {
    return journal->width && journal->sequences[slot].count > 0 &&
           position > journal->sequences[slot].position;
}

bool spk_journal_needs_state(const spk_journal *journal, uint32_t slot, int32_t state) {
    return journal->width && journal->sequences[slot].count > 0 &&
           journal->sequences[slot].source == state;
}

void spk_journal_forget(spk_journal *journal, uint32_t slot) {
    if (journal->width) {
        keep_first(journal, &journal->sequences[slot], 0);
    }
}
