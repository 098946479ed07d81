/* Where the library's notices and progress go. It never writes to a stream itself. */
#ifndef SPK_LOADER_REPORT_H
#define SPK_LOADER_REPORT_H

#include "support/clock.h"

#include <sparkplug/plugin.h>

#include <stdbool.h>

/* Either function may be NULL, and so may a pointer to the whole. */
typedef struct spk_reporter {
    void *context;
    void (*log)(void *context, uint32_t level, const char *line);
    /* `task` is a label, such as a file's name. A task ends with done == total. A result other
     * than zero cancels it. */
    int (*progress)(void *context, const char *task, uint64_t done, uint64_t total);
} spk_reporter;

void spk_report(const spk_reporter *reporter, uint32_t level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* SPK_ERROR_CANCELLED if the user asks to stop. */
spk_status spk_report_progress(const spk_reporter *reporter, const char *task, uint64_t done,
                               uint64_t total, spk_error *error);

/* A size for people, "1.5 GiB", by value so that it can stand in an argument list. */
typedef struct spk_size_label {
    char text[24];
} spk_size_label;

spk_size_label spk_label_size(uint64_t bytes);

#endif
