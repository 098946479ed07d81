/* Times the link to a worker. */
#ifndef SPK_PROBE_LINK_H
#define SPK_PROBE_LINK_H

#include "loader/settings.h"

#include <jansson.h>

typedef struct spk_link_reading {
    spk_error failure; /* with a status other than SPK_OK, the rest is not filled */
    spk_error no_rdma; /* with such a status, why the link fell back to TCP */
    uint32_t rails;    /* 0 over TCP */
    bool is_encrypted;
    double round_trip;     /* seconds */
    double bits;           /* a second, towards the worker */
    double bits_over_rail; /* over the first rail alone; 0 over TCP */
} spk_link_reading;

/* `target` is a remote device's section, or a worker's address, which without a scheme tries RDMA
 * and then TCP. It runs in a child process. A link that fails is a reading, not a failure. */
spk_status spk_link_measure(spk_settings *settings, const char *target, const char *key_file,
                            double deadline, spk_link_reading *reading, spk_error *error);

json_t *spk_link_to_json(const spk_link_reading *reading);
/* The figures beside those of two Sparks. They name no machine. */
void spk_link_print(const spk_link_reading *reading);

#endif
