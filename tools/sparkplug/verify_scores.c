/* Holds two ways of computing a prompt's log-probabilities to each other. */
#include "tools/sparkplug/verify.h"

#include "core/generate/score.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/console.h"

#include <math.h>
#include <stdlib.h>

#define SCORED_ROWS 48U
#define LIKELIEST 10U
/* Rounding activations to 8 bits gives about a third of this, and a wrong RoPE base three times
 * it. The median ignores the few rows where rounding picks another expert. */
#define TOLERANCE 0.06
/* A trained model is sure of its next token, and rounding moves its other nine likeliest further
 * than that, although they weigh nothing. So a divergence below this, in nats, also agrees: on
 * flat rows it is the stricter of the two bounds. */
#define DIVERGENCE_TOLERANCE 0.002
#define ROUNDING_MARGIN 2

static void take_row(void *context, uint32_t position, const float *logits) {
    score_table *table = context;
    float *row = table->values + (size_t)(position - table->first) * table->vocabulary;
    double log_sum = spk_log_sum_exp(logits, table->vocabulary);
    for (uint32_t id = 0; id < table->vocabulary; id++) {
        row[id] = (float)(logits[id] - log_sum);
    }
}

spk_status verify_score(const verification *state, spk_engine *engine, bool decoded,
                        score_table *table, spk_error *error) {
    uint32_t count = (uint32_t)SPK_MIN(state->prompt.count, UINT32_MAX);
    table->rows = SPK_MIN(count, SCORED_ROWS);
    table->first = count - table->rows;
    table->vocabulary = engine->model->shape.vocabulary;
    table->values = calloc((size_t)SCORED_ROWS * table->vocabulary, sizeof(float));
    if (!table->values) {
        return spk_fail_memory(error, "the log-probabilities");
    }
    spk_scoring scoring = {
        state->prompt.ids, count, table->first, decoded ? table->first : count, table, take_row};
    return spk_engine_score(engine, &scoring, error);
}

/* Fills `ids` with the greatest values' places. */
static void find_likeliest(const float *row, uint32_t vocabulary, uint32_t *ids, uint32_t wanted) {
    uint32_t count = 0;
    for (uint32_t id = 0; id < vocabulary; id++) {
        uint32_t place = count < wanted ? count++ : wanted;
        for (; place > 0 && row[id] > row[ids[place - 1]]; place--) {
            if (place < wanted) {
                ids[place] = ids[place - 1];
            }
        }
        if (place < wanted) {
            ids[place] = id;
        }
    }
}

/* Kullback-Leibler, as the mean of the rows. */
static double divergence(const score_table *found, const score_table *expected) {
    double sum = 0;
    for (size_t i = 0; i < (size_t)expected->rows * expected->vocabulary; i++) {
        sum += expf(expected->values[i]) * ((double)expected->values[i] - found->values[i]);
    }
    return fabs(sum) / expected->rows;
}

distance verify_distance(const score_table *found, const score_table *expected) {
    double errors[SCORED_ROWS * LIKELIEST] = {0};
    size_t count = 0;
    uint32_t wanted = SPK_MIN(LIKELIEST, expected->vocabulary);
    for (size_t row = 0; row < expected->rows; row++) {
        const float *a = found->values + row * expected->vocabulary;
        const float *b = expected->values + row * expected->vocabulary;
        uint32_t ids[LIKELIEST] = {0};
        find_likeliest(b, expected->vocabulary, ids, wanted);
        for (uint32_t i = 0; i < wanted; i++) {
            double difference = fabs((double)a[ids[i]] - b[ids[i]]);
            errors[count++] = isnan(difference) ? INFINITY : difference;
        }
    }
    spk_sort_numbers(errors, count);
    return (distance){errors[count / 2], errors[SPK_MAX(count, 1) - 1],
                      divergence(found, expected)};
}

static double tolerance(double rounding) {
    return fmax(TOLERANCE, ROUNDING_MARGIN * rounding);
}

bool verify_is_near(distance apart, double rounding) {
    return isfinite(apart.greatest) &&
           (apart.median <= tolerance(rounding) || apart.divergence <= DIVERGENCE_TOLERANCE);
}

void verify_record_distance(verification *state, const char *name, distance apart,
                            double rounding) {
    char reason[96] = "";
    if (tolerance(rounding) > TOLERANCE) {
        snprintf(reason, sizeof reason, "; rounding alone moves this model by %.4f", rounding);
    }
    verify_record(
        state, name, verify_is_near(apart, rounding),
        json_pack("{s:o, s:o, s:o, s:o, s:f}", "median_error", console_json_number(apart.median),
                  "greatest_error", console_json_number(apart.greatest), "divergence",
                  console_json_number(apart.divergence), "tolerance",
                  console_json_number(tolerance(rounding)), "divergence_tolerance",
                  DIVERGENCE_TOLERANCE),
        "median error %.4f (it passes within %.2f), divergence %.5f (or within %.3f)%s",
        apart.median, tolerance(rounding), apart.divergence, DIVERGENCE_TOLERANCE, reason);
}
