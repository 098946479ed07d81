/* `--draft auto`: chooses how many tokens to draft, from what steps have cost and gained. */
#ifndef SPK_CORE_TUNER_H
#define SPK_CORE_TUNER_H

#include <stdbool.h>
#include <stdint.h>

#define SPK_MAX_DRAFT 8U   /* that `auto` has a network make one by one */
#define SPK_MAX_LOOKUP 15U /* with the stream's own token, one tile of a GPU's matmul */
#define SPK_MAX_GENERATION_ROWS 256U
/* Drafts of one grade are about as likely to be accepted. Lookups are graded by their match. */
#define SPK_BEST_GRADE 4
#define SPK_NETWORK_GRADE 5
#define SPK_DRAFT_GRADES 6
#define SPK_CONFIDENCE_BINS 8

/* A zeroed struct knows nothing yet. Times are in any one unit. */
typedef struct spk_tuner {
    double step_costs[SPK_MAX_GENERATION_ROWS + 1]; /* by rows; 0 until measured */
    uint8_t step_samples[SPK_MAX_GENERATION_ROWS + 1];
    uint64_t measured_at[SPK_MAX_GENERATION_ROWS + 1];
    bool drafts_blocks; /* set by the owner: the network makes all of a step's drafts at once */
    double draft_cost;  /* of one drafted token, or one block */
    uint8_t draft_samples;
    double accepted[SPK_DRAFT_GRADES]; /* fading counts */
    double rejected[SPK_DRAFT_GRADES];
    /* By the network's own probability of a draft: fading counts of those that were right, and of
     * those that could be judged. */
    double right[SPK_CONFIDENCE_BINS];
    double judged[SPK_CONFIDENCE_BINS];
    double confidences[SPK_CONFIDENCE_BINS]; /* how the latest of all those are spread */
    uint64_t steps;
    double reading_cost; /* of a token that the drafter catches up on, at its best */
    double savings;      /* the time that trials may take */
    bool on_a_streak;    /* the network's last drafts were all accepted */
} spk_tuner;

typedef struct spk_draft_choice {
    uint32_t count;
    double rate; /* tokens for each unit of time; 0 without drafts */
} spk_draft_choice;

/* The count, at most `most`, that gives the most tokens for the time, with `streams` running. */
spk_draft_choice spk_tuner_choose(const spk_tuner *tuner, uint32_t grade, uint32_t streams,
                                  uint32_t most);
/* The same for a drafter that is a network, and has `behind` tokens yet to read. Its drafts are
 * judged only when they are paid for, so where they seem not to pay it still makes trials. */
uint32_t spk_tuner_choose_costly(spk_tuner *tuner, uint32_t streams, uint32_t most,
                                 uint32_t behind);

/* Within a step for which `spk_tuner_choose` promised a rate, a network's confidence tells better
 * than the average how far to go. */

/* Whether enough of its drafts have stood for that. */
bool spk_tuner_trusts_network(const spk_tuner *tuner);
/* That a draft is right, if those before it are. */
double spk_tuner_chance(const spk_tuner *tuner, double confidence);
/* Whether more drafts, up to `most`, pay after so many, which all stand with this chance. */
bool spk_tuner_goes_on(const spk_tuner *tuner, double rate, uint32_t streams, uint32_t made,
                       double chance, uint32_t most);
/* How likely that is to say no, if the last draft's confidence is not known yet. Those before it
 * all stand with this chance. */
double spk_tuner_would_stop(const spk_tuner *tuner, double rate, uint32_t streams, uint32_t made,
                            double chance, uint32_t most);
/* How many of them are worth a row. `chances[i]` is that the first i + 1 all stand. */
uint32_t spk_tuner_keeps(const spk_tuner *tuner, double rate, uint32_t streams,
                         const double *chances, uint32_t made);

void spk_tuner_note_confidence(spk_tuner *tuner, double confidence, bool right);
void spk_tuner_note_step(spk_tuner *tuner, uint32_t rows, double time);
void spk_tuner_note_drafting(spk_tuner *tuner, double time_per_token);
void spk_tuner_note_reading(spk_tuner *tuner, double time_per_token);
void spk_tuner_note_outcome(spk_tuner *tuner, uint32_t grade, uint32_t drafted, uint32_t accepted);

#endif
