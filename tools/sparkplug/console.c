/* Notices, the progress bar, JSON output and Ctrl-C. */
#include "tools/sparkplug/console.h"

#include "loader/base/array.h"
#include "loader/base/json_write.h"
#include "support/fail.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BAR_WIDTH 20
#define QUIET_TIME 500000000U
#define TERMINAL_PERIOD 100000000U
#define LOG_PERIOD 5000000000U /* a log gets a whole line each time */

static struct {
    bool verbose;
    bool terminal;
    bool drawn;
    char task[64];
    uint64_t due;
} console;

static volatile sig_atomic_t interrupted;

void console_start(bool verbose) {
    console.verbose = verbose;
    console.terminal = isatty(STDERR_FILENO);
}

void console_clear_progress(void) {
    if (console.drawn && console.terminal) {
        fputs("\r\033[K", stderr);
    }
    console.drawn = false;
}

static void draw(uint64_t done, uint64_t total, const char *unit) {
    double share = total ? (double)done / (double)total : 0;
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++) {
        bar[i] = i < share * BAR_WIDTH ? '#' : '-';
    }
    console_clear_progress();
    fprintf(stderr, "%.28s [%s] %3.0f%% ", console.task, bar, floor(100 * share));
    if (unit) {
        fprintf(stderr, "of %" PRIu64 " %s", total, unit);
    } else {
        fprintf(stderr, "of %s", spk_label_size(total).text);
    }
    fputs(console.terminal ? "" : "\n", stderr);
    console.drawn = true;
}

void console_progress(const char *task, uint64_t done, uint64_t total, const char *unit) {
    uint64_t now = spk_clock();
    if (strncmp(task, console.task, sizeof console.task - 1) != 0) {
        snprintf(console.task, sizeof console.task, "%s", task);
        console.due = now + (console.terminal ? QUIET_TIME : LOG_PERIOD);
    }
    if (done == total) {
        console_clear_progress();
        console.task[0] = '\0';
    } else if (now >= console.due) {
        console.due = now + (console.terminal ? TERMINAL_PERIOD : LOG_PERIOD);
        draw(done, total, unit);
    }
}

static void log_line(void *context, uint32_t level, const char *line) {
    (void)context;
    if (level < SPK_LOG_DEBUG || console.verbose) {
        fprintf(stderr, "%s%s%s\n", console.terminal ? "\r\033[K" : "",
                level == SPK_LOG_WARNING ? "warning: " : "", line);
    }
}

static int show_bytes(void *context, const char *task, uint64_t done, uint64_t total) {
    (void)context;
    console_progress(task, done, total, NULL);
    return 0;
}

const spk_reporter *console_reporter(void) {
    static const spk_reporter reporter = {.log = log_line, .progress = show_bytes};
    return &reporter;
}

static void note_interrupt(int number) {
    (void)number;
    interrupted = 1;
}

void console_catch_interrupt(bool caught) {
    struct sigaction action = {.sa_handler = caught ? note_interrupt : SIG_DFL,
                               .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    interrupted = 0;
    sigaction(SIGINT, &action, NULL);
}

bool console_interrupted(void) {
    return interrupted;
}

spk_status console_print_json(json_t *value, spk_error *error) {
    if (!value) {
        return spk_fail_memory(error, "the result");
    }
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
    json_decref(value);
    putchar('\n');
    fflush(stdout);
    return SPK_OK;
}

json_t *console_json_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *console_json_names(const char *const *names, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; list && i < count; i++) {
        if (json_array_append_new(list, spk_json_text(names[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

json_t *console_json_ids(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; list && i < count; i++) {
        if (json_array_append_new(list, json_integer(ids[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}
