/* Small services of the operating system. */
#ifndef SPK_RPC_SYSTEM_H
#define SPK_RPC_SYSTEM_H

#include "support/clock.h"

#include <sparkplug/plugin.h>

#define RPC_MILLISECOND UINT64_C(1000000)
#define RPC_FOREVER UINT64_MAX

#define RPC_COUNT(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

static inline uint64_t rpc_least(uint64_t one, uint64_t other) {
    return one < other ? one : other;
}

/* Until the deadline, a reading of spk_clock, rounded up, and at most `most`. */
int rpc_milliseconds_left(uint64_t deadline, int most);

/* `services` may be NULL. */
void rpc_log(const spk_services *services, uint32_t level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

typedef struct rpc_machine {
    char id[40]; /* the same for all that run under one kernel, containers included */
    char name[72];
} rpc_machine;

rpc_machine rpc_this_machine(void);

#endif
