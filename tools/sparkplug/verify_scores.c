/* Holds two ways of computing a text's log-probabilities to each other. */
#include "tools/sparkplug/verify.h"

#include "core/generate/score.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/console.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define STRETCH SPK_PAGE_TOKENS
#define LIKELIEST 10U
/* Both must hold. The median sees a small fault in many rows, and the divergence, in nats, a large
 * one in a few. */
#define TOLERANCE 0.06
#define DIVERGENCE_TOLERANCE 0.002
/* Over the error that rounding alone gives. A divergence grows as the error's square. */
#define ROUNDING_MARGIN 2.0
/* In an MoE model, any rounding sends a token at a near tie to other experts. So one row in this
 * many, the worst, is left out of its divergence. */
#define ROWS_PER_REROUTED 8U
#define LEAST_REST 1e-6 /* of a row's probability, below which float32 tells nothing */

typedef struct scorer {
    const score_request *request;
    score_table *table;
    uint32_t vocabulary;
} scorer;

/* Fills `ids` with the greatest values' places. */
static void find_likeliest(const float *row, uint32_t vocabulary, int32_t *ids, uint32_t wanted) {
    uint32_t count = 0;
    for (uint32_t id = 0; id < vocabulary; id++) {
        uint32_t place = count < wanted ? count++ : wanted;
        for (; place > 0 && row[id] > row[ids[place - 1]]; place--) {
            if (place < wanted) {
                ids[place] = ids[place - 1];
            }
        }
        if (place < wanted) {
            ids[place] = (int32_t)id;
        }
    }
}

static void take_row(void *context, uint32_t position, const float *logits) {
    const scorer *own = context;
    const score_table *table = own->table;
    if (own->request->observe) {
        own->request->observe(own->request->context, position);
    }
    if (position < table->first) {
        return;
    }
    score_row *row = &table->rows[position - table->first];
    if (own->request->like) {
        memcpy(row->ids, own->request->like->rows[position - table->first].ids, sizeof row->ids);
    } else {
        find_likeliest(logits, own->vocabulary, row->ids, table->width);
    }
    double log_sum = spk_log_sum_exp(logits, own->vocabulary);
    for (uint32_t i = 0; i < table->width; i++) {
        bool exists = (uint32_t)row->ids[i] < own->vocabulary; /* a device may have chosen it */
        row->values[i] = exists ? (float)(logits[row->ids[i]] - log_sum) : NAN;
    }
}

spk_status verify_score(spk_engine *engine, const score_request *request, score_table *table,
                        spk_error *error) {
    scorer own = {request, table, verify_vocabulary(engine)};
    table->first = request->like ? request->like->first : 0;
    table->count = request->count - table->first;
    table->width = SPK_MIN(SCORED_IDS, own.vocabulary);
    if (!(table->rows = calloc(table->count, sizeof *table->rows))) {
        return spk_fail_memory(error, "the log-probabilities");
    }
    /* Asking for every row keeps the steps as short as those that are held to the reference. */
    spk_scoring scoring = {request->tokens,        request->count, 0,
                           request->first_decoded, &own,           take_row};
    return spk_engine_score(engine, &scoring, error);
}

static double error_of(float a, float b) {
    double difference = a == b ? 0 : fabs((double)a - b);
    return isnan(difference) ? INFINITY : difference;
}

/* Kullback-Leibler, as the mean of both directions, with all other tokens counted as one. */
static double divergence_of(const score_row *a, const score_row *b, uint32_t width) {
    double sum = 0;
    double rest_a = 1;
    double rest_b = 1;
    for (uint32_t i = 0; i < width; i++) {
        double p = exp((double)a->values[i]);
        double q = exp((double)b->values[i]);
        sum += fabs(p - q) * error_of(a->values[i], b->values[i]);
        rest_a -= p;
        rest_b -= q;
    }
    sum += (rest_a - rest_b) * log(fmax(rest_a, LEAST_REST) / fmax(rest_b, LEAST_REST));
    return isnan(sum) ? INFINITY : sum / 2;
}

static distance measure_stretch(const score_row *a, const score_row *b, uint32_t count,
                                uint32_t width, bool routes) {
    double errors[STRETCH * LIKELIEST] = {0};
    double divergences[STRETCH] = {0};
    size_t error_count = 0;
    for (uint32_t row = 0; row < count; row++) {
        for (uint32_t i = 0; i < SPK_MIN(LIKELIEST, width); i++) {
            errors[error_count++] = error_of(a[row].values[i], b[row].values[i]);
        }
        divergences[row] = divergence_of(&a[row], &b[row], width);
    }
    spk_sort_numbers(errors, error_count);
    spk_sort_numbers(divergences, count);
    distance apart = {.median = errors[error_count / 2],
                      .greatest = errors[SPK_MAX(error_count, 1) - 1]};
    uint32_t kept = count - (routes ? count / ROWS_PER_REROUTED : 0);
    for (uint32_t row = 0; row < kept; row++) {
        apart.divergence += divergences[row] / kept;
    }
    return apart;
}

static bool has_routing(const spk_network *network) {
    bool routes = false;
    for (size_t i = 0; i < network->operation_count; i++) {
        routes |= network->operations[i].node.op == SPK_OP_ROUTE;
    }
    return routes;
}

distance verify_distance(const spk_engine *engine, const score_table *a, const score_table *b) {
    bool routes = has_routing(&engine->networks[SPK_TARGET]);
    distance apart = {.first = a->first, .last = a->first + a->count - 1, .worst = a->first};
    uint32_t count = SPK_MIN(a->count, STRETCH);
    for (uint32_t next = 0; next < a->count; next += STRETCH) {
        uint32_t start = SPK_MIN(next, a->count - count); /* the last one is whole too */
        distance own = measure_stretch(a->rows + start, b->rows + start, count, a->width, routes);
        apart.worst = own.divergence > apart.divergence ? a->first + start : apart.worst;
        apart.median = fmax(apart.median, own.median);
        apart.divergence = fmax(apart.divergence, own.divergence);
        apart.greatest = fmax(apart.greatest, own.greatest);
    }
    return apart;
}

static distance bounds_for(distance rounding) {
    if (!isfinite(rounding.greatest)) {
        rounding = (distance){0};
    }
    return (distance){.median = fmax(TOLERANCE, ROUNDING_MARGIN * rounding.median),
                      .divergence = fmax(DIVERGENCE_TOLERANCE,
                                         ROUNDING_MARGIN * ROUNDING_MARGIN * rounding.divergence)};
}

bool verify_is_near(distance apart, distance rounding) {
    distance bounds = bounds_for(rounding);
    return isfinite(apart.greatest) && apart.median <= bounds.median &&
           apart.divergence <= bounds.divergence;
}

void verify_judge(verification *state, const char *name, const comparison *check,
                  distance rounding) {
    distance apart = check->apart;
    distance bounds = bounds_for(rounding);
    bool near = verify_is_near(apart, rounding);
    char remark[96] = "";
    if (!near && apart.last - apart.first >= STRETCH) {
        snprintf(remark, sizeof remark, "; worst from position %u", apart.worst);
    } else if (near && !verify_is_near(apart, (distance){0})) {
        snprintf(remark, sizeof remark, "; rounding alone moves this model by %.4f and %.5f",
                 rounding.median, rounding.divergence);
    }
    verify_record(state, name, near,
                  json_pack("{s:o, s:o, s:o, s:f, s:f, s:i, s:i}", "median_error",
                            console_json_number(apart.median), "greatest_error",
                            console_json_number(apart.greatest), "divergence",
                            console_json_number(apart.divergence), "tolerance", bounds.median,
                            "divergence_tolerance", bounds.divergence, "first_position",
                            apart.first, "last_position", apart.last),
                  "%s; median error %.4f (at most %.2f) and divergence %.5f (at most %.3f)%s",
                  check->note, apart.median, bounds.median, apart.divergence, bounds.divergence,
                  remark);
}
