/* The last stage of admission: one small kernel, whose result is known. */
#ifndef SPK_LOADER_ADMISSION_KNOWN_ANSWER_H
#define SPK_LOADER_ADMISSION_KNOWN_ANSWER_H

#include <sparkplug/plugin.h>

/* Runs the first that the device takes of a matmul in Q8_0, F16, F32 or BF16, and an add. A wrong
 * result or a failure is SPK_ERROR_REFUSED; a device that takes none is SPK_ERROR_UNSUPPORTED.
 * After SPK_ERROR_TIMEOUT the device still runs, and closing it may never return. */
spk_status spk_known_answer(const spk_plugin *api, spk_device *device, spk_error *error);

#endif
