/* sparkplug report. Whatever touches a plugin runs in a child process, which the report outlives.
 */
#ifndef SPK_REPORT_REPORT_H
#define SPK_REPORT_REPORT_H

#include "loader/catalog.h"
#include "tools/sparkplug/options.h"

#define REPORT_ROW "  %-13s "

typedef struct report {
    const options *parsed;
    spk_settings *settings; /* of the user's, only those under [plugins] */
    spk_host host;
    spk_catalog catalog;
    uint64_t deadline; /* on spk_clock */
    bool has_failed;
} report;

double report_seconds_left(const report *state);

/* Prints a line that ends in a message from elsewhere, without the names, addresses and paths in
 * that (privacy.c). No other text of theirs is printed. */
void report_quote(const report *state, const char *label, const char *lead, const char *message);

/* Both run whole models on the plugin of plugins.use (whole_models.c). */
spk_status report_verify(report *state, spk_error *error);
spk_status report_speed(report *state, spk_error *error);

#endif
