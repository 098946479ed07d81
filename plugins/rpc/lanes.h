/* Threads that share a reduction with the caller's, so that it is not one core that encrypts it. */
#ifndef SPK_RPC_LANES_H
#define SPK_RPC_LANES_H

#include <sparkplug/error.h>

#include <stdint.h>

#define RPC_MOST_LANES 4U

typedef struct rpc_lanes rpc_lanes;
typedef void rpc_lane_work(void *context, uint32_t lane);

/* A thread spins for that long after its work, and then sleeps. Close them even if this fails. */
spk_status rpc_lanes_open(uint32_t count, uint64_t spin_nanoseconds, rpc_lanes **lanes,
                          spk_error *error);
/* NULL is fine. */
void rpc_lanes_close(rpc_lanes *lanes);

/* Runs the first `count` lanes at once, lane 0 on this thread, and waits for them all. */
void rpc_lanes_run(rpc_lanes *lanes, uint32_t count, rpc_lane_work *work, void *context);

#endif
