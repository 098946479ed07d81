/* The one table of metrics, and their printing. */
#include "tools/sparkplug/serve/metrics.h"

#include "loader/base/array.h"
#include "loader/base/json_write.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* By Prometheus's convention, the counters are those whose names end in _total. */
static const struct {
    const char *name;
    const char *help;
} rows[METRIC_COUNT] = {
    [METRIC_READY] = {"ready", "1 while requests are taken"},
    [METRIC_SLOTS] = {"slots", "Streams that can generate at once"},
    [METRIC_CONTEXT] = {"context_tokens", "The most tokens in one stream"},
    [METRIC_REQUESTS] = {"requests_in_flight", "Completion requests that are being answered"},
    [METRIC_RUNNING] = {"streams_running", "Streams that have a slot"},
    [METRIC_WAITING] = {"streams_waiting", "Streams that wait for a slot"},
    [METRIC_CACHE_USE] = {"kv_cache_usage_ratio", "The part of the KV pool that streams hold"},
    [METRIC_PROMPT_TOKENS] = {"prompt_tokens_total", "Prompt tokens read, cached ones included"},
    [METRIC_CACHED_TOKENS] = {"cached_tokens_total", "Prompt tokens taken from the prefix cache"},
    [METRIC_SHARED_PROMPTS] = {"batched_prompts_total", "Prompts that shared a step with others"},
    [METRIC_GENERATED_TOKENS] = {"generated_tokens_total", "Tokens generated"},
    [METRIC_DRAFTED_TOKENS] = {"drafted_tokens_total", "Tokens drafted"},
    [METRIC_ACCEPTED_TOKENS] = {"accepted_tokens_total", "Drafted tokens that stood"},
    [METRIC_REDRAWN_TOKENS] = {"redrawn_tokens_total", "Tokens that a constraint had drawn again"},
    [METRIC_MASKED_TOKENS] = {"masked_tokens_total", "Those that took more logits from the device"},
    [METRIC_STEPS] = {"steps_total", "Steps of the engine"},
    [METRIC_STEP_SECONDS] = {"step_seconds_total", "Time spent in those steps"},
    [METRIC_HANG_UPS] = {"hang_ups_total", "Requests whose client left before the end"},
    [METRIC_DEVICE_LOSSES] = {"device_losses_total", "Times that a device or worker was lost"},
    [METRIC_LOADS] = {"loads_total", "Times that the model was loaded"},
};

static const struct {
    const char *name;
    size_t offset;
    const char *help;
} histograms[] = {
    {"queue_seconds", offsetof(metrics, queue),
     "From a request's submission until its stream had a slot"},
    {"between_tokens_seconds", offsetof(metrics, between_tokens),
     "From each token of a reply to the next"},
    {"first_token_seconds", offsetof(metrics, first_token),
     "From a request's submission to its first token"},
    {"request_seconds", offsetof(metrics, whole_request),
     "From a request's submission to its last token"},
};

static const double bounds[HISTOGRAM_BOUNDS] = {0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                                1,      2.5,   5,    10,    30,   60,  300};

void histogram_add(histogram *times, uint64_t nanoseconds) {
    double seconds = (double)nanoseconds * 1e-9;
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        times->within[i] += seconds <= bounds[i];
    }
    times->count++;
    times->sum += seconds;
}

static void print_heading(spk_bytes *text, const char *name, const char *type, const char *help) {
    spk_bytes_format(text, "# HELP sparkplug_%s %s\n# TYPE sparkplug_%s %s\n", name, help, name,
                     type);
}

/* `bound` is a bucket's, or NULL. */
static void print_sample(spk_bytes *text, const char *name, const char *suffix, const char *model,
                         const char *bound, double value) {
    spk_bytes_format(text, "sparkplug_%s%s%s", name, suffix, model || bound ? "{" : "");
    if (model) {
        spk_bytes_append_text(text, "model=");
        spk_json_write_string(text, model, strlen(model));
    }
    if (bound) {
        spk_bytes_format(text, "%sle=\"%s\"", model ? "," : "", bound);
    }
    spk_bytes_format(text, "%s %.15g\n", model || bound ? "}" : "", value);
}

static void print_histogram(spk_bytes *text, const char *name, const char *model,
                            const histogram *times) {
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        char bound[16];
        snprintf(bound, sizeof bound, "%g", bounds[i]);
        print_sample(text, name, "_bucket", model, bound, (double)times->within[i]);
    }
    print_sample(text, name, "_bucket", model, "+Inf", (double)times->count);
    print_sample(text, name, "_sum", model, NULL, times->sum);
    print_sample(text, name, "_count", model, NULL, (double)times->count);
}

void metrics_print(const metrics *counted, size_t count, spk_bytes *text) {
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        const char *name = rows[i].name;
        print_heading(text, name, strstr(name, "_total") ? "counter" : "gauge", rows[i].help);
        for (const metrics *each = counted; each < counted + count; each++) {
            print_sample(text, name, "", each->model, NULL, each->values[i]);
        }
    }
    for (size_t i = 0; i < SPK_COUNT(histograms); i++) {
        print_heading(text, histograms[i].name, "histogram", histograms[i].help);
        for (const metrics *each = counted; each < counted + count; each++) {
            print_histogram(text, histograms[i].name, each->model,
                            (const histogram *)((const char *)each + histograms[i].offset));
        }
    }
}

void metrics_print_statuses(const _Atomic uint64_t *statuses, spk_bytes *text) {
    print_heading(text, "responses_total", "counter", "Responses, by HTTP status");
    for (unsigned status = 0; status < HTTP_STATUS_LIMIT; status++) {
        uint64_t count = statuses[status];
        if (count > 0) {
            spk_bytes_format(text, "sparkplug_responses_total{status=\"%u\"} %" PRIu64 "\n", status,
                             count);
        }
    }
}
