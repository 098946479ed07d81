/* The checks of `sparkplug verify`. */
#ifndef SPK_TOOLS_VERIFY_H
#define SPK_TOOLS_VERIFY_H

#include "core/generate/engine.h"
#include "tools/conformance/conformance.h"
#include "tools/sparkplug/options.h"

#define VERIFY_CONTEXT 2048U

typedef struct verification {
    const options *parsed;
    spk_token_list prompt;
    json_t *checks;
    size_t failures;
} verification;

/* Prints a check's outcome, and keeps it for the JSON together with `facts`, which it releases. */
void verify_record(verification *state, const char *name, bool ok, json_t *facts,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));

/* Speculation at every depth, and streams side by side, against one plain stream. */
spk_status verify_exactness(verification *state, spk_engine *engine, uint32_t tokens,
                            spk_error *error);

/* Log-probabilities after each of the prompt's last tokens. `free` the values. */
typedef struct score_table {
    float *values;
    uint32_t first;
    uint32_t rows;
    uint32_t vocabulary;
} score_table;

/* With `decoded`, those tokens go through one at a time. */
spk_status verify_score(const verification *state, spk_engine *engine, bool decoded,
                        score_table *table, spk_error *error);

typedef struct distance {
    double median; /* error, among each row's ten likeliest */
    double greatest;
    double divergence;
} distance;

distance verify_distance(const score_table *found, const score_table *expected);
/* `rounding` is the median error that rounding alone gives this model, or 0 if it is not known. */
bool verify_is_near(distance apart, double rounding);
void verify_record_distance(verification *state, const char *name, distance apart, double rounding);

/* For spk_engine_extras.alter. It leaves layers of floats as they are. */
spk_status verify_imitate_rounding(spk_model *model, spk_error *error);

/* For every load after the first, whose notices would only repeat or mislead. */
const spk_reporter *verify_quiet_reporter(void);

/* Runs the configured devices and the reference node by node, and records the first that differs.
 * It is needed even where the answers `agree`: they hardly depend on a hybrid's few attention
 * layers. It leaves the settings naming the reference. */
spk_status verify_trace(verification *state, bool agree, spk_error *error);

#endif
