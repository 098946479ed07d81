/* The third stage of admission: loads a plugin, and holds what it reports against its manifest. */
#ifndef SPK_LOADER_ADMISSION_LIBRARY_H
#define SPK_LOADER_ADMISSION_LIBRARY_H

#include "loader/admission/manifest.h"

/* Loads the file behind `descriptor`, which stays the caller's, and agrees on a version. `api` gets
 * a full-sized copy of the table. A plugin stays loaded for the life of the process, because the
 * libraries that it brings leave threads and exit handlers behind. */
spk_status spk_library_load(const char *path, int descriptor, const spk_manifest *manifest,
                            spk_plugin *api, spk_error *error);

/* Fills `info`, and refuses a device that is not what the manifest says. */
spk_status spk_library_check_device(const spk_manifest *manifest, const spk_plugin *api,
                                    spk_device *device, spk_device_info *info, spk_error *error);

/* Makes safe to print what a plugin left in `error` as it failed with `status`. */
void spk_library_mend_error(spk_status status, spk_error *error);

#endif
