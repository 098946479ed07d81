/* How a connection opens. Both ends send a greeting; the caller sends its request, and the worker
 * its verdict. Each of those ends with an HMAC-SHA-256 of all before it, under the key, or for a
 * rank, under its group's secret. So both ends prove the key, and it never travels.
 *
 * The link is encrypted if either end asks for that. Its secret is the HMAC, under the same key, of
 * the X25519 agreement of the two greetings and then all four messages. So it is new each time,
 * and a key that leaks later opens no recording. */
#ifndef SPK_RPC_HANDSHAKE_H
#define SPK_RPC_HANDSHAKE_H

#include "rpc/key.h"
#include "rpc/transport.h"

#include <sparkplug/ext/remote.h>

#define RPC_GROUP_ID_BYTES 16
#define RPC_LEAST_TIMEOUT 100U /* milliseconds */
#define RPC_MOST_TIMEOUT 3600000U
#define RPC_MOST_SPIN 1000000U /* microseconds */

/* The same in every version, so that any two can name each other. */
typedef struct rpc_greeting {
    char magic[8];
    uint32_t version;
    uint32_t has_key;
    uint8_t public_key[32]; /* X25519, of this connection alone */
    char build[80];
} rpc_greeting;

typedef struct rpc_request {
    uint32_t is_rank; /* otherwise a client */
    uint32_t transport;
    rpc_link_options options;
    uint32_t has_aes; /* set by rpc_dial */
    uint16_t from_rank;
    uint16_t lane;
    uint32_t to_rank;
    uint8_t group[RPC_GROUP_ID_BYTES];
    uint8_t proof[32];
} rpc_request;

typedef struct rpc_verdict {
    int32_t status;
    uint32_t cipher; /* of cipher.h */
    char message[248];
    uint8_t proof[32];
} rpc_verdict;

void rpc_group_id(const uint8_t secret[RPC_KEY_BYTES], uint8_t id[RPC_GROUP_ID_BYTES]);

/* Connects and opens. The stream's socket is then the caller's. */
spk_status rpc_dial(const char *address, const rpc_key *key, const rpc_request *request,
                    const spk_services *services, rpc_stream **stream, spk_error *error);

typedef struct rpc_doorman {
    const rpc_key *key;
    bool encrypt; /* the links of clients */
    const spk_services *services;
    /* The secret of the group that a rank asks for, and whether this end wants that group's links
     * encrypted; false if there is no such group. */
    bool (*find_secret)(void *context, const rpc_request *request, rpc_key *secret, bool *encrypt);
    void *context;
} rpc_doorman;

/* The worker's side. A failure's message completes "the caller ...". */
spk_status rpc_answer(int socket, const rpc_doorman *doorman, rpc_request *request,
                      rpc_stream **stream, spk_error *error);

#endif
