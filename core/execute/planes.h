/* A page, or a recurrent state, of all a program's layers as one run of opaque bytes. Each device
 * that holds a cache has the extension of ext/planes.h, and no step is in the pipeline. */
#ifndef SPK_CORE_PLANES_H
#define SPK_CORE_PLANES_H

#include "core/execute/program.h"

uint64_t spk_planes_bytes(const spk_program *program, spk_cache_group group);
/* Copies them to the devices, or from there, and moves *data past them. */
spk_status spk_planes_copy(const spk_program *program, spk_cache_group group, uint32_t plane,
                           bool to_devices, char **data, spk_error *error);

#endif
