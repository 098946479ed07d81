/* Gathers sequences' tokens into one step of a network, runs it, and holds its results. */
#ifndef SPK_CORE_RUNNER_H
#define SPK_CORE_RUNNER_H

#include "core/execute/journal.h"
#include "core/execute/ranks.h"
#include "core/execute/views.h"

/* The recurrent state of the positions before one, where it lies outside its sequence's ring. */
typedef struct spk_saved_state {
    uint32_t position;
    int32_t state;
} spk_saved_state;

/* Consecutive tokens of one sequence.
 *
 * A sequence owns a ring of recurrent states, and the state after position p goes to place p % ring
 * of them. So rolling back a rejected draft is no more than going on from an earlier position. That
 * holds with a journal too, where the ring has one place: see journal.h. */
typedef struct spk_run {
    uint32_t slot;        /* the sequence's row of the page table, and its ring */
    const int32_t *pages; /* enough for all its positions */
    /* With sliding layers: each full page's window page, and the first of `pages` that needs one.
     */
    const int32_t *window_of_page;
    uint32_t first_window_page;
    const int32_t *tokens;
    /* The sequence's tokens from its start. Any that follow them and precede the run are drafts,
     * which lie just before `tokens`. */
    const int32_t *history;
    uint32_t history_count;
    uint32_t position; /* of the first token */
    uint32_t count;
    uint32_t outputs; /* results and states are kept for so many last tokens; a state, for one */
    uint32_t second_segment; /* see spk_pooled */
    uint32_t ring;
    const spk_saved_state *saved; /* it writes those that it reaches, and may start from one */
    uint32_t saved_count;
    spk_views views; /* those among its tokens have their states */
} spk_run;

static inline int32_t spk_ring_state(uint32_t slot, uint32_t ring, uint32_t position) {
    return (int32_t)(slot * ring + position % ring);
}

/* The likeliest tokens of one row, greatest logit first. */
typedef struct spk_candidates {
    const int32_t *ids;
    const float *logits;
    uint32_t count;
    float log_sum; /* of the whole row */
    bool whole;    /* they are the whole row */
} spk_candidates;

/* The entries of a table that the devices have not seen. */
typedef struct spk_changed {
    size_t first;
    size_t end;
} spk_changed;

/* A zeroed struct is empty. */
typedef struct spk_runner {
    const spk_network *network;
    spk_program program;
    spk_ranks *ranks; /* instead, under a tensor split */
    spk_submit counts;
    void *ports[SPK_PORT_COUNT]; /* the host's copy of each; NULL for the logits */
    uint64_t *ngram_rows;        /* of the n-gram table, for each token and head */
    spk_run ahead;               /* tokens that the next step is likely to have */
    uint32_t bias_count;
    uint32_t picture_states; /* rows of them that the step has */
    spk_journal journal;
    spk_changed pages;
    spk_changed window_pages;
    spk_lane tracks[SPK_TRACKS];
    spk_changed given; /* rows of hidden states that the host has for the step */
    bool reads_hidden; /* set by the owner: steps fetch the hidden states too */
    bool has_hidden;   /* the host has all of the last step's */
    bool pipelined;    /* set by the owner after `begin`: see spk_step */
    /* For sampling.c. */
    spk_buffer *head_table;
    void *spare_results[SPK_PORT_COUNT - SPK_PORT_TOP_IDS];
    bool has_drawn_ids; /* the device has the step's already */
} spk_runner;

/* The network outlives the runner. Free it even if this fails. */
spk_status spk_runner_create(spk_runner *runner, const spk_network *network,
                             const spk_device_set *devices, spk_weight_store *weight_store,
                             bool trace, spk_error *error);
void spk_runner_free(spk_runner *runner);

void spk_runner_begin(spk_runner *runner, uint32_t phase);
/* The caller keeps within the network's capacity. The run's rows start at what counts.token_count
 * and counts.output_count were before the call. */
void spk_runner_add(spk_runner *runner, const spk_run *run);
/* Room for an output row's biases, ascending by id; false if the step has too little left. */
bool spk_runner_biases(spk_runner *runner, uint32_t output, uint32_t count, int32_t **ids,
                       float **values);
spk_status spk_runner_run(spk_runner *runner, spk_error *error);
/* Whether the host is free while a step runs, as it is if one GPU has the whole network. */
bool spk_runner_overlaps(const spk_runner *runner);
/* If so, this leaves the step running, and its results are there after spk_runner_settle. The next
 * step may be gathered meanwhile. Otherwise it is spk_runner_run. */
spk_status spk_runner_start(spk_runner *runner, spk_error *error);

/* Instead of that, a step may be put on a track and run there a slice at a time, with steps of
 * other sequences between. Its results are there after the last slice, which sets *done. */
bool spk_runner_has_slices(const spk_runner *runner);
spk_status spk_runner_put_on_track(spk_runner *runner, uint32_t track, spk_error *error);
spk_status spk_runner_run_slice(spk_runner *runner, uint32_t track, bool *done, spk_error *error);
/* Waits for a step or a slice that is still running. */
spk_status spk_runner_settle(spk_runner *runner, spk_error *error);

/* Has a token of the step take this row of the hidden states' buffer. With `values` they are
 * written there first, and such rows are consecutive; otherwise the row is as it was left. */
void spk_runner_give_hidden(spk_runner *runner, uint32_t token, uint32_t row, const float *values);
/* The host's copy of a row of a hidden-state port. */
float *spk_runner_hidden(const spk_runner *runner, spk_port port, uint32_t row);
/* Brings rows of the last step's hidden states there. */
spk_status spk_runner_fetch_hidden(spk_runner *runner, spk_range rows, spk_error *error);
spk_candidates spk_runner_candidates(const spk_runner *runner, uint32_t output);
/* Fetches a whole row, without its biases. */
spk_status spk_runner_logits(spk_runner *runner, uint32_t output, float *logits, spk_error *error);
/* The same, though what lies outside `ids` may stay as it was. */
spk_status spk_runner_some_logits(spk_runner *runner, uint32_t output, spk_range ids, float *logits,
                                  spk_error *error);

#endif
