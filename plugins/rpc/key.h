/* The key that a worker and its clients share. */
#ifndef SPK_RPC_KEY_H
#define SPK_RPC_KEY_H

#include <sparkplug/plugin.h>

#include <stdbool.h>

#define RPC_KEY_BYTES 32

/* Zeroed, it is no key. */
typedef struct rpc_key {
    bool is_set;
    uint8_t bytes[RPC_KEY_BYTES];
} rpc_key;

/* A fault is SPK_ERROR_SETTINGS. */
spk_status rpc_key_read(const char *path, const spk_services *services, rpc_key *key,
                        spk_error *error);

#endif
