/* Verifies a small model, and times published shapes beside what the planner predicts for them. */
#include "tools/sparkplug/report/report.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "support/fail.h"
#include "tools/plugin-probe/advice.h"
#include "tools/plugin-probe/child.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/report/shape_file.h"
#include "tools/sparkplug/timing.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#define STREAMS 16U
#define CONTEXT 4096U
#define TEST_SECONDS 4.0 /* that one test may take, by the prediction */
#define LOAD_RATE 0.5e9  /* bytes a second, at the worst */
#define SPARE_FOR_FILE (2ULL << 30)
#define FEWEST_PROMPT_TOKENS 64U
#define FEWEST_REPLY_TOKENS 4U
#define SPARK_SHARE 0.6 /* of the published bandwidth, below which something holds a Spark back */

typedef struct errand {
    report *state;
    const model_shape *shape;
    spk_status (*perform)(struct errand *own, spk_error *error);
    spk_child *child;
} errand;

typedef struct prediction {
    spk_cost cost;
    spk_rates rates;
    uint64_t bytes;
    bool fits;
} prediction;

static void announce(const errand *own, const char *step) {
    spk_child_step(own->child, report_seconds_left(own->state), "%s %s", step, own->shape->name);
}

static void pass_on_warning(void *context, uint32_t level, const char *line) {
    const errand *own = context;
    if (level <= SPK_LOG_WARNING) {
        spk_child_send(own->child, "warning", spk_json_text(line));
    }
}

static spk_status use_shape(const errand *own, bool has_weights, spk_error *error) {
    shape_file file;
    SPK_TRY(shape_file_create(own->shape, has_weights, &file, error));
    return spk_settings_set(own->state->settings, "model.path", file.path, error);
}

/* The command prints its JSON, which goes to the parent in place of that. */
static spk_status verify(errand *own, spk_error *error) {
    options parsed = {
        .settings = own->state->settings,
        .values = {[OPTION_JSON] = "", [OPTION_PREDICT] = "12", [OPTION_DEPTH] = "96"}};
    SPK_TRY(use_shape(own, true, error));
    SPK_TRY(spk_settings_set(parsed.settings, "model.context", "512", error));
    int printed = memfd_create("checks", MFD_CLOEXEC);
    if (printed < 0 || dup2(printed, STDOUT_FILENO) < 0) {
        return spk_fail(error, SPK_ERROR_IO, "too many files are open. Raise the limit.");
    }
    announce(own, "verifying the model");
    spk_status status = command_verify(&parsed, error);
    lseek(printed, 0, SEEK_SET);
    json_t *result = json_loadfd(printed, JSON_DISABLE_EOF_CHECK, NULL);
    if (result) {
        spk_child_send(own->child, "checks", json_incref(json_object_get(result, "checks")));
    }
    json_decref(result);
    return status;
}

static spk_status predict(errand *own, const char *host, prediction *result, spk_error *error) {
    spk_engine_extras extras = {.context = CONTEXT,
                                .plain = true,
                                .plan_only = true,
                                .hosts = &host,
                                .host_count = host != NULL};
    spk_engine *engine = NULL;
    SPK_TRY(
        spk_engine_open_with(own->state->settings, &(spk_reporter){0}, &extras, &engine, error));
    uint64_t bytes = spk_usage_total(&engine->headroom.usage);
    uint64_t spare =
        spk_is_host_pool(engine->devices.all[0]->info.pool) ? SPK_MIN(bytes, SPARE_FOR_FILE) : 0;
    *result =
        (prediction){engine->planning.options[engine->planning.chosen].cost,
                     engine->devices.rates[0].alone, bytes, bytes + spare <= engine->headroom.room};
    spk_engine_close(engine);
    return SPK_OK;
}

static void send_row(const errand *own, const char *test, uint32_t size, double measured,
                     double planned, double on_spark) {
    spk_child_send(own->child, "row",
                   json_pack("[oooo]", json_sprintf("%s %u", test, size), json_real(measured),
                             json_real(isfinite(planned) ? planned : 0), json_real(on_spark)));
}

/* The most tokens, from `most` down by halves, that are predicted to take no more than a test may.
 */
static uint32_t tokens_within(double seconds, double each, uint32_t most) {
    while (most > 0 && most * each > seconds) {
        most /= 2;
    }
    return most;
}

static spk_status run_tests(errand *own, spk_engine *engine, uint32_t prompt, uint32_t reply,
                            const prediction *here, const prediction *spark, spk_error *error) {
    trial test = {engine, .streams = 1, .repeats = 2, .warms_up = true};
    speed found;
    announce(own, "timing decode of");
    SPK_TRY(time_decode(&test, reply, &found, error));
    send_row(own, "decode", reply, found.mean, 1 / here->cost.decode, 1 / spark->cost.decode);
    announce(own, "timing prefill of");
    SPK_TRY(time_prefill(&test, prompt, &found, error));
    send_row(own, "prefill", prompt, found.mean, SPK_PLANNED_PROMPT / here->cost.prefill,
             SPK_PLANNED_PROMPT / spark->cost.prefill);
    test.streams = STREAMS;
    announce(own, "timing streams of");
    SPK_TRY(time_decode(&test, SPK_MAX(reply / 4, FEWEST_REPLY_TOKENS), &found, error));
    send_row(own, "streams", STREAMS, found.mean, 0, 0);
    return SPK_OK;
}

static spk_status time_shape(errand *own, spk_error *error) {
    spk_settings *settings = own->state->settings;
    prediction here;
    prediction spark;
    SPK_TRY(spk_settings_set(settings, "model.parallel", "16", error));
    SPK_TRY(spk_settings_set(settings, "model.prefix_cache", "off", error));
    SPK_TRY(spk_settings_set(settings, "model.mmap_experts", "off", error));
    announce(own, "planning");
    SPK_TRY(use_shape(own, false, error));
    SPK_TRY(predict(own, NULL, &here, error));
    SPK_TRY(predict(own, "gb10", &spark, error));
    if (own->shape == published_shape_at(0)) {
        spk_child_send(own->child, "rates",
                       json_pack("[ffff]", here.rates.bandwidth, here.rates.arithmetic,
                                 spark.rates.bandwidth, spark.rates.arithmetic));
    }
    /* Three tests of three runs each, and half of the time in hand for a wrong prediction. */
    double seconds = (report_seconds_left(own->state) / 2 - (double)here.bytes / LOAD_RATE) / 9;
    seconds = fmin(seconds, TEST_SECONDS);
    uint32_t prompt =
        tokens_within(seconds, here.cost.prefill / SPK_PLANNED_PROMPT, SPK_PLANNED_PROMPT);
    uint32_t reply = tokens_within(seconds, here.cost.decode, SPK_PLANNED_REPLY);
    if (!here.fits || prompt < FEWEST_PROMPT_TOKENS || reply < FEWEST_REPLY_TOKENS) {
        spk_child_send(own->child, "skipped",
                       here.fits
                           ? json_string("it would take too long")
                           : json_sprintf("its %s do not fit", spk_label_size(here.bytes).text));
        return SPK_OK;
    }
    announce(own, "loading");
    SPK_TRY(use_shape(own, true, error));
    spk_engine *engine = NULL;
    spk_reporter reporter = {.context = own, .log = pass_on_warning};
    SPK_TRY(spk_engine_open_with(settings, &reporter,
                                 &(spk_engine_extras){.context = CONTEXT, .plain = true}, &engine,
                                 error));
    spk_status status = run_tests(own, engine, prompt, reply, &here, &spark, error);
    spk_engine_close(engine);
    return status;
}

static void work(spk_child *child, void *context) {
    errand *own = context;
    own->child = child;
    spk_error error;
    if (own->perform(own, &error) != SPK_OK) {
        spk_child_send(child, "failure", spk_json_text(error.message));
    }
}

static double number_at(const json_t *list, size_t index) {
    return json_number_value(json_array_get(list, index));
}

static void print_rates(const report *state, const json_t *rates) {
    printf(REPORT_ROW "%.1f GB/s of weights and %.0f G multiply-adds/s; others measure %.0f and "
                      "%.0f on a Spark\n",
           "rates", number_at(rates, 0) * 1e-9, number_at(rates, 1) * 1e-9,
           number_at(rates, 2) * 1e-9, number_at(rates, 3) * 1e-9);
    if (spk_host_is_spark(&state->host) &&
        number_at(rates, 0) < SPARK_SHARE * number_at(rates, 2)) {
        printf(REPORT_ROW
               "That is slow for a Spark's GPU. See that a CUDA plugin is in use, that "
               "nothing else runs, and in nvidia-smi that its clock and power rise under load.\n",
               "advice");
    }
    printf("\n  %-16s %-12s %10s %10s %6s %10s\n", "shape", "test", "tokens/s", "predicted",
           "share", "for a GB10");
}

static void print_row(const errand *own, const json_t *row) {
    printf("  %-16s %-12s %10.1f", own->shape->name, json_string_value(json_array_get(row, 0)),
           number_at(row, 1));
    if (number_at(row, 2) > 0) {
        printf(" %10.1f %5.0f%% %10.1f", number_at(row, 2),
               100 * number_at(row, 1) / number_at(row, 2), number_at(row, 3));
    }
    putchar('\n');
}

static void print_checks(const report *state, const json_t *checks) {
    size_t passed = 0;
    size_t skipped = 0;
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        skipped += spk_json_get_flag(check, "skipped", false);
        passed += spk_json_get_flag(check, "ok", false);
        if (!spk_json_get_flag(check, "ok", false)) {
            char lead[128];
            snprintf(lead, sizeof lead, "%s: ", spk_json_get_text(check, "name", ""));
            report_quote(state, "FAILED", lead, spk_json_get_text(check, "detail", ""));
        }
    }
    printf(REPORT_ROW "%zu checks passed, %zu failed, %zu did not apply\n", "whole model",
           passed - skipped, json_array_size(checks) - passed, skipped);
}

static void receive(void *context, const char *topic, json_t *value) {
    errand *own = context;
    if (strcmp(topic, "rates") == 0) {
        print_rates(own->state, value);
    } else if (strcmp(topic, "row") == 0) {
        print_row(own, value);
    } else if (strcmp(topic, "checks") == 0) {
        print_checks(own->state, value);
    } else if (strcmp(topic, "skipped") == 0) {
        printf("  %-16s skipped: %s\n", own->shape->name, json_string_value(value));
    } else {
        bool is_failure = strcmp(topic, "failure") == 0;
        own->state->has_failed |= is_failure;
        report_quote(own->state, is_failure ? "FAILED" : topic, "", json_string_value(value));
    }
    fflush(stdout);
}

/* To run out of time is no failure of the machine's. */
static spk_status run_errand(errand own, spk_error *error) {
    spk_child_task task = {work, receive, &own, report_seconds_left(own.state)};
    spk_status status = task.deadline > 0 ? spk_child_run(&task, error) : SPK_ERROR_REFUSED;
    if (status == SPK_ERROR_REFUSED && report_seconds_left(own.state) <= 0) {
        const char *step = task.deadline > 0 ? strstr(error->message, " while ") : NULL;
        printf("  %-16s unfinished: the time ran out%s\n", own.shape->name, step ? step : "");
    } else if (status == SPK_ERROR_REFUSED) {
        own.state->has_failed = true;
        report_quote(own.state, "FAILED", "it ", error->message);
    }
    return status == SPK_ERROR_REFUSED ? SPK_OK : status;
}

spk_status report_verify(report *state, spk_error *error) {
    return run_errand((errand){state, &small_shape, .perform = verify}, error);
}

spk_status report_speed(report *state, spk_error *error) {
    for (size_t i = 0; published_shape_at(i); i++) {
        SPK_TRY(run_errand((errand){state, published_shape_at(i), .perform = time_shape}, error));
    }
    return SPK_OK;
}
