/* Error paths: wrong calls, each of which a device must turn down with a status and a message. */
#ifndef SPK_CONFORMANCE_MISUSE_H
#define SPK_CONFORMANCE_MISUSE_H

#include "tools/conformance/instance.h"

#define SPK_MISUSE_GROUPS 6

/* `instance` is a compiled trial of one MATMUL, with no bias, of a matrix of over 64 rows. */
spk_status spk_misuse(spk_instance *instance, uint32_t group, spk_error *error);

#endif
