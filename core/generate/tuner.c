/* A cost model of speculation. Each draft is taken to be accepted with one probability, given
 * that those before it were, so k drafts yield 1 + a + ... + a^k tokens. */
#include "core/generate/tuner.h"

#include "loader/base/array.h"

#include <math.h>

#define FADING 0.95
#define CONFIDENCE_FADING 0.98
#define LEAST_GAIN 1.05  /* below this, the estimate is within its own noise */
#define CAUTION 0.8      /* standard deviations of the acceptance */
#define ROW_GUESS 0.12   /* an unmeasured row's cost, as a share of a step's */
#define STALE_STEPS 512U /* costs move as the context grows */
#define TRIAL_SHARE 0.01 /* of all time */
#define MOST_SAVED_STEPS 16
#define FIRST_SAMPLES 3
#define MOST_GROWTH 3U

/* Before any evidence: short matches seldom hold, and long ones and models mostly do. */
static const double prior_acceptance[SPK_DRAFT_GRADES] = {0.2, 0.35, 0.55, 0.7, 0.85, 0.75};
#define PRIOR_WEIGHT 2.0

static bool is_known(const spk_tuner *tuner, uint32_t rows) {
    return tuner->step_samples[rows] >= 2 && tuner->steps - tuner->measured_at[rows] < STALE_STEPS;
}

/* A row's cost just below a measured count, if another count near it was measured too; else 0. */
static double last_slope(const spk_tuner *tuner, uint32_t rows) {
    uint32_t before = rows - 1;
    while (before > 0 && !is_known(tuner, before)) {
        before--;
    }
    return before > 0 ? (tuner->step_costs[rows] - tuner->step_costs[before]) / (rows - before) : 0;
}

/* Between measured counts it is linear. Beyond them it is a guess that invites a measurement,
 * unless the last rows have shown that arithmetic already limits the step. */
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
    double known = tuner->step_costs[nearest];
    double guess = known * (1 + ROW_GUESS * (rows - 1)) / (1 + ROW_GUESS * (nearest - 1));
    return rows > nearest ? fmax(guess, known + last_slope(tuner, nearest) * (rows - nearest))
                          : guess;
}

/* More rows never take less time, which corrects a plain step that was measured in a bad moment. */
static double plain_cost(const spk_tuner *tuner, uint32_t streams) {
    return fmin(tuner->step_costs[streams], step_cost(tuner, 2 * streams));
}

static double acceptance_of(const spk_tuner *tuner, uint32_t grade) {
    return (tuner->accepted[grade] + PRIOR_WEIGHT * prior_acceptance[grade]) /
           (tuner->accepted[grade] + tuner->rejected[grade] + PRIOR_WEIGHT);
}

/* A wrong guess of a step's cost is cheap if the step is not far larger than a measured one. */
static uint32_t most_drafts(const spk_tuner *tuner, uint32_t streams, uint32_t most) {
    uint32_t largest = SPK_MAX_GENERATION_ROWS;
    while (largest > streams && !is_known(tuner, largest)) {
        largest--;
    }
    return SPK_MIN(most, SPK_MIN(MOST_GROWTH * largest, SPK_MAX_GENERATION_ROWS) / streams - 1);
}

static spk_draft_choice best_choice(const spk_tuner *tuner, uint32_t grade, double acceptance,
                                    uint32_t streams, uint32_t most) {
    double best_rate = LEAST_GAIN / plain_cost(tuner, streams);
    double draft_cost = grade == SPK_NETWORK_GRADE ? tuner->draft_cost : 0;
    uint32_t best = 0;
    double tokens = 1;
    most = most_drafts(tuner, streams, most);
    for (uint32_t k = 1; k <= most; k++) {
        tokens += pow(acceptance, k);
        double drafting = draft_cost * (tuner->drafts_blocks ? 1 : k);
        double rate = tokens / (step_cost(tuner, streams * (k + 1)) + drafting);
        if (rate > best_rate) {
            best_rate = rate;
            best = k;
        }
    }
    return (spk_draft_choice){best, best > 0 ? best_rate : 0};
}

/* Drafts must pay even if the recent ones were lucky. */
spk_draft_choice spk_tuner_choose(const spk_tuner *tuner, uint32_t grade, uint32_t streams,
                                  uint32_t most) {
    if (!is_known(tuner, streams) || tuner->step_samples[streams] < FIRST_SAMPLES) {
        return (spk_draft_choice){0}; /* the plain step is what all others are held against */
    }
    double acceptance = acceptance_of(tuner, grade);
    double judged = tuner->accepted[grade] + tuner->rejected[grade] + PRIOR_WEIGHT;
    double luck = CAUTION * sqrt(acceptance * (1 - acceptance) / judged);
    return best_choice(tuner, grade, fmax(acceptance - luck, 0), streams, most).count > 0
               ? best_choice(tuner, grade, acceptance, streams, most)
               : (spk_draft_choice){0};
}

uint32_t spk_tuner_choose_costly(spk_tuner *tuner, uint32_t streams, uint32_t most,
                                 uint32_t behind) {
    if (!is_known(tuner, streams) || tuner->step_samples[streams] < FIRST_SAMPLES) {
        return 0;
    }
    /* It may go no deeper than what has been accepted so far would suggest. */
    most = SPK_MIN(most, 1 + (uint32_t)tuner->accepted[SPK_NETWORK_GRADE]);
    uint32_t choice = spk_tuner_choose(tuner, SPK_NETWORK_GRADE, streams, most).count;
    double plain = plain_cost(tuner, streams);
    double one_draft = tuner->draft_cost + step_cost(tuner, 2 * streams) - plain;
    double catching_up = behind * tuner->reading_cost;
    bool warming_up = tuner->draft_samples < 2;
    if (warming_up ||
        (catching_up < plain && (choice > 0 || (tuner->on_a_streak && one_draft < plain)))) {
        return SPK_MAX(choice, 1);
    }
    if (tuner->savings < catching_up + one_draft) {
        return 0;
    }
    tuner->savings -= catching_up + one_draft;
    return SPK_MAX(choice, 1);
}

bool spk_tuner_trusts_network(const spk_tuner *tuner) {
    return tuner->accepted[SPK_NETWORK_GRADE] >= PRIOR_WEIGHT;
}

/* A confidence that is not a number falls into the lowest. */
static size_t bin_of(double confidence) {
    return (size_t)fmin(fmax(confidence, 0) * SPK_CONFIDENCE_BINS, SPK_CONFIDENCE_BINS - 1);
}

/* Before any evidence it lies between the draft's own probability and the average. */
double spk_tuner_chance(const spk_tuner *tuner, double confidence) {
    size_t bin = bin_of(confidence);
    double own = ((double)bin + 1) / SPK_CONFIDENCE_BINS;
    double prior = (2 * own + acceptance_of(tuner, SPK_NETWORK_GRADE)) / 3;
    return (tuner->right[bin] + 2 * PRIOR_WEIGHT * prior) / (tuner->judged[bin] + 2 * PRIOR_WEIGHT);
}

bool spk_tuner_goes_on(const spk_tuner *tuner, double rate, uint32_t streams, uint32_t made,
                       double chance, uint32_t most) {
    double acceptance = acceptance_of(tuner, SPK_NETWORK_GRADE);
    double tokens = 0;
    most = most_drafts(tuner, streams, most);
    for (uint32_t k = made + 1; k <= most; k++) {
        tokens += chance * pow(acceptance, k - made);
        double rows = step_cost(tuner, streams * (k + 1)) - step_cost(tuner, streams * (made + 1));
        if (tokens > rate * (fmax(rows, 0) + (k - made) * tuner->draft_cost)) {
            return true;
        }
    }
    return false;
}

/* Confidences are taken to come as they have so far, and before any evidence, evenly. */
double spk_tuner_would_stop(const spk_tuner *tuner, double rate, uint32_t streams, uint32_t made,
                            double chance, uint32_t most) {
    double all = 0;
    double stopping = 0;
    for (size_t bin = 0; bin < SPK_CONFIDENCE_BINS; bin++) {
        double weight = tuner->confidences[bin] + PRIOR_WEIGHT / SPK_CONFIDENCE_BINS;
        double own = spk_tuner_chance(tuner, ((double)bin + 0.5) / SPK_CONFIDENCE_BINS);
        all += weight;
        stopping += spk_tuner_goes_on(tuner, rate, streams, made, chance * own, most) ? 0 : weight;
    }
    return stopping / all;
}

uint32_t spk_tuner_keeps(const spk_tuner *tuner, double rate, uint32_t streams,
                         const double *chances, uint32_t made) {
    double best_gain = -rate * plain_cost(tuner, streams);
    uint32_t best = 0;
    double tokens = 0;
    made = most_drafts(tuner, streams, made);
    for (uint32_t k = 1; k <= made; k++) {
        tokens += chances[k - 1];
        double gain = tokens - rate * step_cost(tuner, streams * (k + 1));
        if (gain > best_gain) {
            best_gain = gain;
            best = k;
        }
    }
    return best;
}

void spk_tuner_note_confidence(spk_tuner *tuner, double confidence, bool right) {
    size_t bin = bin_of(confidence);
    tuner->right[bin] = tuner->right[bin] * CONFIDENCE_FADING + right;
    tuner->judged[bin] = tuner->judged[bin] * CONFIDENCE_FADING + 1;
    for (size_t each = 0; each < SPK_CONFIDENCE_BINS; each++) {
        tuner->confidences[each] = tuner->confidences[each] * CONFIDENCE_FADING + (each == bin);
    }
}

/* The first times include warming up, so the least of them counts. Later, a slow sample is more
 * often the machine's doing than the step's, so it is clipped. */
static void average_in(double *cost, uint8_t *samples, double time) {
    if (*samples < FIRST_SAMPLES) {
        *cost = (*samples)++ == 0 ? time : fmin(*cost, time);
    } else {
        *cost += (fmin(time, 1.5 * *cost) - *cost) * (time < *cost ? 0.4 : 0.2);
    }
}

void spk_tuner_note_step(spk_tuner *tuner, uint32_t rows, double time) {
    if (tuner->steps - tuner->measured_at[rows] >= STALE_STEPS) {
        tuner->step_samples[rows] = 0;
    }
    average_in(&tuner->step_costs[rows], &tuner->step_samples[rows], time);
    tuner->measured_at[rows] = ++tuner->steps;
    tuner->savings = fmin(tuner->savings + TRIAL_SHARE * time, MOST_SAVED_STEPS * time);
}

void spk_tuner_note_drafting(spk_tuner *tuner, double time_per_token) {
    average_in(&tuner->draft_cost, &tuner->draft_samples, time_per_token);
}

void spk_tuner_note_reading(spk_tuner *tuner, double time_per_token) {
    if (tuner->reading_cost == 0 || time_per_token < tuner->reading_cost) {
        tuner->reading_cost = time_per_token;
    }
}

void spk_tuner_note_outcome(spk_tuner *tuner, uint32_t grade, uint32_t drafted, uint32_t accepted) {
    tuner->accepted[grade] = tuner->accepted[grade] * FADING + accepted;
    tuner->rejected[grade] = tuner->rejected[grade] * FADING + (accepted < drafted);
    tuner->on_a_streak = grade == SPK_NETWORK_GRADE ? accepted == drafted : tuner->on_a_streak;
}
