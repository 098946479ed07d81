/* The terminal: notices and progress on standard error, JSON on standard output, and Ctrl-C. */
#ifndef SPK_TOOLS_CONSOLE_H
#define SPK_TOOLS_CONSOLE_H

#include "loader/base/report.h"

#include <jansson.h>

void console_start(bool verbose);
const spk_reporter *console_reporter(void);

/* A task that ends within half a second shows nothing. `unit` is NULL for bytes. */
void console_progress(const char *task, uint64_t done, uint64_t total, const char *unit);
void console_clear_progress(void);

/* While it is caught, Ctrl-C sets a flag instead of ending the program; a second one ends it. */
void console_catch_interrupt(bool caught);
bool console_interrupted(void);

/* Prints one line and releases the value, which is NULL if it could not be made. */
spk_status console_print_json(json_t *value, spk_error *error);
/* A JSON number, or null for one that JSON cannot hold. */
json_t *console_json_number(double value);
json_t *console_json_names(const char *const *names, size_t count);
json_t *console_json_ids(const int32_t *ids, size_t count);

#endif
