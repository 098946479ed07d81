/* The other rank of a tensor split, played by the host. Its part of every sum is half of the
 * device's own, so a reduction that is skipped, repeated or fused across shows. */
#ifndef SPK_CONFORMANCE_PEER_H
#define SPK_CONFORMANCE_PEER_H

#include <sparkplug/ext/collective.h>

#include <stdatomic.h>

/* A zeroed struct is closed. An open one must not move. */
typedef struct spk_peer {
    spk_exchange exchange;
    atomic_bool lost;
} spk_peer;

spk_status spk_peer_open(spk_peer *peer, uint64_t capacity, spk_error *error);
void spk_peer_close(spk_peer *peer);

#endif
