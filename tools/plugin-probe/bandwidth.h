/* How fast this machine's CPUs read main memory. */
#ifndef SPK_PROBE_BANDWIDTH_H
#define SPK_PROBE_BANDWIDTH_H

#include <sparkplug/error.h>

/* The best of several passes over so many bytes. With 0 threads, one for each usable CPU. */
spk_status spk_host_bandwidth(uint64_t bytes, unsigned threads, double *bytes_per_second,
                              spk_error *error);

#endif
