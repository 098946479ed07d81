/* What ranks within one process share: a way to wait, and an exchange through their memory. */
#ifndef SPK_CORE_GROUP_LOCAL_H
#define SPK_CORE_GROUP_LOCAL_H

#include <sparkplug/ext/collective.h>

#include <stdatomic.h>

/* A number that threads wait on to change. They spin briefly, then sleep. Zeroed, it is ready. */
typedef struct spk_signal {
    atomic_uint value;
    atomic_uint sleepers;
} spk_signal;

void spk_signal_raise(spk_signal *signal);
void spk_signal_await(spk_signal *signal, uint32_t seen);

typedef struct spk_local_ranks spk_local_ranks;

/* Fills `exchanges`, which live until the whole is destroyed. */
spk_status spk_local_ranks_create(uint32_t count, uint64_t capacity, uint32_t use_engine,
                                  spk_exchange **exchanges, spk_local_ranks **ranks,
                                  spk_error *error);
void spk_local_ranks_destroy(spk_local_ranks *ranks);

#endif
