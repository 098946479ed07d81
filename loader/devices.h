/* From settings to open devices: finds the plugins, admits them, and opens what was asked for. */
#ifndef SPK_LOADER_DEVICES_H
#define SPK_LOADER_DEVICES_H

#include "loader/base/report.h"
#include "loader/settings.h"

#include <sparkplug/ext/remote.h>
#include <stdbool.h>
#include <stddef.h>

/* A device of a plugin that has passed all four stages of admission. */
typedef struct spk_open_device {
    char name[SPK_NAME_CAPACITY];   /* of its [device.NAME] section; without one, the plugin's */
    char plugin[SPK_NAME_CAPACITY]; /* from the manifest */
    char build_id[65];              /* likewise; empty if it has none */
    spk_plugin api;                 /* a full-sized copy: what an older plugin lacks is NULL */
    spk_device *handle;
    spk_device_info info; /* in the host pool, the memory figures are filled in by the loader */
    uint64_t memory_cap;  /* the section's `memory`; 0 without one */
    double share;         /* its number in placement.shares; 0 without one */
    struct spk_device_owner *owner; /* the loader's own: the library, the services */
    struct spk_isolate *isolate;    /* likewise: the child that runs an isolated plugin */
} spk_open_device;

/* How opening a remote device fails if its worker does not answer. One that answers and will not
 * serve gives SPK_ERROR_REFUSED. */
static inline bool spk_is_unreachable(spk_status status) {
    return status == SPK_ERROR_IO || status == SPK_ERROR_TIMEOUT;
}

/* The configured devices in the order of placement.devices, or with none configured, the best
 * admitted local plugin's first device, with a notice. `reporter` outlives the devices. */
spk_status spk_devices_open(const spk_settings *settings, const spk_reporter *reporter,
                            spk_open_device **devices, size_t *count, spk_error *error);

/* One device, whatever devices the settings name: of this plugin (a name or a path), or with NULL,
 * of the best admitted CPU plugin. It takes only plugins.path and the thread count from them. */
spk_status spk_device_open(const spk_settings *settings, const char *plugin,
                           const spk_reporter *reporter, spk_open_device **device,
                           spk_error *error);

/* The device of one section; or with NULL, that of plugins.use, else of the best plugin. */
spk_status spk_section_open(const spk_settings *settings, const char *name,
                            const spk_reporter *reporter, spk_open_device **device,
                            spk_error *error);

/* The table of an extension, or NULL if the device lacks it. */
const void *spk_device_extension(const spk_open_device *device, const char *name);
/* What a remote device says of itself; for a local one, zeros. */
spk_remote_info spk_device_remote_info(const spk_open_device *device);

/* Whether it is a GPU in this machine's own memory, where the page cache of weights that it has
 * been given is a second copy. */
bool spk_device_is_unified(const spk_open_device *device);

/* Closes what these functions opened. NULL is fine. */
void spk_devices_close(spk_open_device *devices, size_t count);

#endif
