/* Where the library's notices and progress go. */
#include "loader/base/report.h"

#include "loader/base/array.h"
#include "support/fail.h"

#include <stdarg.h>
#include <stdio.h>

void spk_report(const spk_reporter *reporter, uint32_t level, const char *format, ...) {
    if (!reporter || !reporter->log) {
        return;
    }
    char line[2 * SPK_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    reporter->log(reporter->context, level, line);
}

spk_status spk_report_progress(const spk_reporter *reporter, const char *task, uint64_t done,
                               uint64_t total, spk_error *error) {
    if (reporter && reporter->progress &&
        reporter->progress(reporter->context, task, done, total)) {
        return spk_fail(error, SPK_ERROR_CANCELLED, "%s: cancelled.", task);
    }
    return SPK_OK;
}

spk_size_label spk_label_size(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    while (value >= 1024 && unit + 1 < SPK_COUNT(units)) {
        value /= 1024;
        unit++;
    }
    spk_size_label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0, value, units[unit]);
    return label;
}
