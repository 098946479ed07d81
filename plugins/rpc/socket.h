/* TCP: addresses, dialling and listening. No socket blocks, and none raises SIGPIPE. */
#ifndef SPK_RPC_SOCKET_H
#define SPK_RPC_SOCKET_H

#include "rpc/transport.h"

#include <sparkplug/ext/remote.h>

#define RPC_DEFAULT_PORT "50052"

/* An address is HOST:PORT, [IPV6]:PORT or HOST. One that is none is SPK_ERROR_SETTINGS. */
spk_status rpc_socket_dial(const char *address, uint64_t deadline, int *descriptor,
                           spk_error *error);
spk_status rpc_socket_listen(const char *address, bool loopback_only, int *descriptor,
                             spk_error *error);
/* -1 if nobody waits. */
int rpc_socket_accept(int listener);

typedef struct rpc_endpoint {
    char text[SPK_ADDRESS_CAPACITY]; /* HOST:PORT, in numbers */
    uint8_t address[16];             /* as IPv6 has it */
    bool is_loopback;
} rpc_endpoint;

rpc_endpoint rpc_socket_endpoint(int descriptor, bool of_peer);

spk_status rpc_socket_stream(int descriptor, rpc_stream **stream, spk_error *error);
/* The same in the caller's memory. It has no `close`. */
rpc_stream rpc_socket_line(int descriptor);

/* All of the bytes, or a failure whose message completes "the peer ...". */
spk_status rpc_stream_write(rpc_stream *stream, const void *data, size_t length, uint64_t deadline,
                            spk_error *error);
spk_status rpc_stream_read(rpc_stream *stream, void *data, size_t length, uint64_t deadline,
                           spk_error *error);

#define RPC_CLOSED "closed the connection"

#endif
