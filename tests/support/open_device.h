/* Opens a plugin's device for a test. */
#ifndef SPK_TESTS_OPEN_DEVICE_H
#define SPK_TESTS_OPEN_DEVICE_H

#include "loader/devices.h"
#include "support/fail.h"

/* `threads` is the value of plugins.threads, or NULL for its default. */
static inline spk_status open_with_threads(const char *plugin, const char *threads,
                                           spk_open_device **device, spk_error *error) {
    spk_settings *settings = NULL;
    SPK_TRY(spk_settings_create(&settings, error));
    spk_status status =
        threads ? spk_settings_set(settings, "plugins.threads", threads, error) : SPK_OK;
    if (status == SPK_OK) {
        status = spk_device_open(settings, plugin, NULL, device, error);
    }
    spk_settings_destroy(settings);
    return status;
}

#endif
