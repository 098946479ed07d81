/* --bench: times each kernel of a device, against the bandwidth of its memory. */
#ifndef SPK_PROBE_BENCH_H
#define SPK_PROBE_BENCH_H

#include "loader/devices.h"
#include "tools/plugin-probe/child.h"
#include "tools/plugin-probe/options.h"

/* Sends "bandwidth", and then "kernel" for each that the device takes and the filter matches. */
spk_status spk_bench_run(const spk_probe_options *options, const spk_open_device *device,
                         spk_child *child, double deadline, spk_error *error);

#endif
