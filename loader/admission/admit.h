/* Takes one plugin through the stages of admission, to an open device. Every refusal is
 * SPK_ERROR_REFUSED, and its message does not yet name the file (see spk_refusal_name). */
#ifndef SPK_LOADER_ADMISSION_ADMIT_H
#define SPK_LOADER_ADMISSION_ADMIT_H

#include "loader/catalog.h"
#include "loader/devices.h"

typedef struct spk_admitted {
    const spk_candidate *candidate;
    spk_plugin api;
    uint32_t device_count; /* at least 1 */
} spk_admitted;

/* The stages that run none of the plugin's code. */
spk_status spk_admit_inspect(const spk_candidate *candidate, const spk_host *host,
                             spk_error *error);

/* Those, then loads it. `host` describes this machine. */
spk_status spk_admit_load(const spk_candidate *candidate, const spk_host *host,
                          spk_admitted *plugin, spk_error *error);

typedef struct spk_device_request {
    const char *name; /* of its [device.NAME] section, which need not exist */
    uint32_t index;
    bool takes_section;   /* options come from that section, as well as from plugins.threads */
    bool ignores_unknown; /* it stands in for a plugin whose options it need not know */
} spk_device_request;

/* Opens a device, holds it against the manifest and runs the known answer. A wrong option is
 * SPK_ERROR_SETTINGS. */
spk_status spk_admit_device(const spk_admitted *plugin, const spk_device_request *request,
                            const spk_settings *settings, const spk_reporter *reporter,
                            spk_open_device *device, spk_error *error);

/* Closes a device without freeing its struct. A zeroed one is fine. */
void spk_admit_close(spk_open_device *device);

#endif
