/* What the server counts, and Prometheus's text format. A zeroed struct has counted nothing. */
#ifndef SPK_SERVE_METRICS_H
#define SPK_SERVE_METRICS_H

#include "loader/base/bytes.h"

typedef enum metric {
    METRIC_READY,
    METRIC_SLOTS,
    METRIC_CONTEXT,
    METRIC_REQUESTS,
    METRIC_RUNNING,
    METRIC_WAITING,
    METRIC_CACHE_USE,
    METRIC_PROMPT_TOKENS,
    METRIC_CACHED_TOKENS,
    METRIC_SHARED_PROMPTS,
    METRIC_GENERATED_TOKENS,
    METRIC_DRAFTED_TOKENS,
    METRIC_ACCEPTED_TOKENS,
    METRIC_REDRAWN_TOKENS,
    METRIC_MASKED_TOKENS,
    METRIC_STEPS,
    METRIC_STEP_SECONDS,
    METRIC_HANG_UPS,
    METRIC_DEVICE_LOSSES,
    METRIC_LOADS,
    METRIC_COUNT,
} metric;

#define HISTOGRAM_BOUNDS 15
#define HTTP_STATUS_LIMIT 600

typedef struct histogram {
    uint64_t within[HISTOGRAM_BOUNDS];
    uint64_t count;
    double sum;
} histogram;

typedef struct metrics {
    const char *model; /* a label for all of them, or NULL */
    double values[METRIC_COUNT];
    histogram queue;
    histogram first_token;
    histogram between_tokens;
    histogram whole_request;
} metrics;

void histogram_add(histogram *times, uint64_t nanoseconds);
/* Those of `count` models. */
void metrics_print(const metrics *counted, size_t count, spk_bytes *text);
void metrics_print_statuses(const _Atomic uint64_t *statuses, spk_bytes *text);

#endif
