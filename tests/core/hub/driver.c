/* Lets the Python tests fetch a model: hub_driver NAME [offline | cancel].
 * `cancel` stops at the first byte, or wait for the hub. The exit status is the spk_status. */
#include "core/hub/hub.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void log_line(void *context, uint32_t level, const char *line) {
    (void)context;
    fprintf(stderr, "log %u: %s\n", level, line);
}

static int show_progress(void *context, const char *task, uint64_t done, uint64_t total) {
    fprintf(stderr, "progress %" PRIu64 " %" PRIu64 " %s\n", done, total, task);
    return *(const bool *)context && (done > 0 || total == 0);
}

int main(int count, char **arguments) {
    const char *mode = count > 2 ? arguments[2] : "";
    bool cancel = strcmp(mode, "cancel") == 0;
    spk_reporter reporter = {&cancel, log_line, show_progress};
    spk_bytes path = {0};
    spk_error error;
    spk_status status = spk_hub_resolve(count > 1 ? arguments[1] : "", strcmp(mode, "offline") == 0,
                                        NULL, &reporter, &path, &error);
    if (status == SPK_OK) {
        fputs(path.data, stdout);
    } else {
        fprintf(stderr, "error: %s\n", error.message);
    }
    spk_bytes_free(&path);
    return status;
}
