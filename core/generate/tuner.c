/* A cost model of speculation. Each draft is taken to be accepted with one probability, given
 * that those before it were, so k drafts yield 1 + a + ... + a^k tokens. */
#include "core/generate/tuner.h"

#include "loader/base/array.h"

#include <math.h>

#define FADING 0.95
#define LEAST_GAIN 1.05  /* below this, the estimate is within its own noise */
#define ROW_GUESS 0.12   /* an unmeasured row's cost, as a share of a step's */
#define STALE_STEPS 512U /* costs move as the context grows */
#define FIRST_TRIAL_GAP 32U
#define LAST_TRIAL_GAP 1024U

/* Before any evidence: short matches seldom hold, and long ones and models mostly do. */
static const double prior_acceptance[SPK_DRAFT_GRADES] = {0.2, 0.35, 0.55, 0.75};
#define PRIOR_WEIGHT 2.0

static bool is_known(const spk_tuner *tuner, uint32_t rows) {
    return tuner->step_costs[rows] > 0 && tuner->steps - tuner->measured_at[rows] < STALE_STEPS;
}

/* Between measured counts it is linear; beyond them, a guess that invites a measurement. */
static double step_cost(const spk_tuner *tuner, uint32_t rows) {
    uint32_t below = rows;
    uint32_t above = rows;
    while (below > 0 && !is_known(tuner, below)) {
        below--;
    }
    while (above <= SPK_MAX_GENERATION_ROWS && !is_known(tuner, above)) {
        above++;
    }
    bool has_above = above <= SPK_MAX_GENERATION_ROWS;
    if (below > 0 && has_above && below < above) {
        double share = (double)(rows - below) / (above - below);
        return tuner->step_costs[below] * (1 - share) + tuner->step_costs[above] * share;
    }
    uint32_t nearest = below > 0 ? below : above;
    if (nearest > SPK_MAX_GENERATION_ROWS) {
        return 0;
    }
    return tuner->step_costs[nearest] * (1 + ROW_GUESS * (rows - 1)) /
           (1 + ROW_GUESS * (nearest - 1));
}

uint32_t spk_tuner_choose(const spk_tuner *tuner, uint32_t grade, uint32_t streams, uint32_t most) {
    if (!is_known(tuner, streams)) {
        return 0; /* the plain step is what all others are held against */
    }
    double acceptance = (tuner->accepted[grade] + PRIOR_WEIGHT * prior_acceptance[grade]) /
                        (tuner->accepted[grade] + tuner->rejected[grade] + PRIOR_WEIGHT);
    double best_rate = LEAST_GAIN / tuner->step_costs[streams];
    uint32_t best = 0;
    double tokens = 1;
    for (uint32_t k = 1; k <= most && streams * (k + 1) <= SPK_MAX_GENERATION_ROWS; k++) {
        tokens += pow(acceptance, k);
        double rate = tokens / (step_cost(tuner, streams * (k + 1)) + k * tuner->draft_cost);
        if (rate > best_rate) {
            best_rate = rate;
            best = k;
        }
    }
    return best;
}

bool spk_tuner_wants_trial(spk_tuner *tuner, uint32_t choice) {
    if (choice > 0 || tuner->trial_gap == 0) {
        tuner->trial_gap = FIRST_TRIAL_GAP;
        tuner->next_trial = tuner->steps + FIRST_TRIAL_GAP;
    }
    if (tuner->steps < tuner->next_trial) {
        return false;
    }
    tuner->trial_gap = SPK_MIN(2 * tuner->trial_gap, LAST_TRIAL_GAP);
    tuner->next_trial = tuner->steps + tuner->trial_gap;
    return true;
}

/* The first time of anything includes warming up, so it is dropped. Later, a slow sample is more
 * often the machine's doing than the step's, so it is clipped. */
static void average_in(double *cost, uint8_t *samples, double time) {
    if (*samples >= 2) {
        *cost += (fmin(time, 1.5 * *cost) - *cost) * (time < *cost ? 0.4 : 0.2);
    } else if ((*samples)++ == 1) {
        *cost = time;
    }
}

void spk_tuner_note_step(spk_tuner *tuner, uint32_t rows, double time) {
    if (tuner->step_costs[rows] > 0 && !is_known(tuner, rows)) {
        tuner->step_samples[rows] = 1;
    }
    average_in(&tuner->step_costs[rows], &tuner->step_samples[rows], time);
    tuner->measured_at[rows] = ++tuner->steps;
}

void spk_tuner_note_drafting(spk_tuner *tuner, double time_per_token) {
    average_in(&tuner->draft_cost, &tuner->draft_samples, time_per_token);
}

void spk_tuner_note_outcome(spk_tuner *tuner, uint32_t grade, uint32_t drafted, uint32_t accepted) {
    tuner->accepted[grade] = tuner->accepted[grade] * FADING + accepted;
    tuner->rejected[grade] = tuner->rejected[grade] * FADING + (accepted < drafted);
}
