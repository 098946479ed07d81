/* A stream that gives back what it is sent, as late as a link between two Sparks would deliver it.
 * That is when an equal peer's part would come, since the peer sends it at the same moment. */
#ifndef SPK_MIRROR_WIRE_H
#define SPK_MIRROR_WIRE_H

#include "rpc/transport.h"

#include <stdatomic.h>

/* Others' readings: an RDMA write's latency, and what one rail and both of them carry. */
#define MIRROR_LATENCY_NANOSECONDS 1500U
#define MIRROR_RAIL_BYTES_A_NANOSECOND 14U
#define MIRROR_CABLE_BYTES_A_NANOSECOND 25U

/* The streams of one cable share `busy_until`, a reading of spk_clock. */
spk_status mirror_wire_open(_Atomic uint64_t *busy_until, rpc_stream **stream, spk_error *error);

#endif
