/* What a transport adds to the protocol: a reliable stream of bytes. Every link begins as a TCP
 * connection, which stays open, so that a peer's death shows at once. */
#ifndef SPK_RPC_TRANSPORT_H
#define SPK_RPC_TRANSPORT_H

#include <sparkplug/plugin.h>

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

enum {
    RPC_OVER_TCP = 0,
    RPC_OVER_RDMA = 1,
};

#define RPC_MOST_RAILS 4U

/* The client's choices, which hold for all the links of its session. */
typedef struct rpc_link_options {
    uint32_t timeout_milliseconds; /* of silence */
    uint32_t spin_microseconds;    /* before a waiter sleeps */
    uint32_t rails;                /* at most */
    uint32_t encrypt; /* in a request, the caller's wish; afterwards, whether the link is */
} rpc_link_options;

/* One thread at a time. Only `wait` blocks. */
typedef struct rpc_stream rpc_stream;
struct rpc_stream {
    /* Each gives the bytes that it moved, which may be none. What `send` has not moved must be
     * what it is offered next, as it may have begun on it. */
    size_t (*send)(rpc_stream *stream, const struct iovec *parts, size_t count);
    size_t (*receive)(rpc_stream *stream, void *data, size_t capacity);
    /* Until one of those could move some, or the socket is shut down. */
    void (*wait)(rpc_stream *stream, bool to_receive, bool to_send, int milliseconds);
    void (*close)(rpc_stream *stream); /* but not the socket */
    int socket;
    const char *fault;  /* static text, once it has failed */
    const char *cipher; /* its name, or NULL if the stream is not encrypted */
};

typedef struct rpc_transport {
    uint32_t number;
    /* Whether this machine can use it. Like the next, NULL for TCP. */
    spk_status (*check)(spk_error *error);
    /* Makes a stream beside the TCP one, `line`, and proves it, by `deadline`. Both ends call it at
     * once, and talk only through `line`. */
    spk_status (*upgrade)(rpc_stream *line, bool has_dialled, uint32_t rails, uint64_t deadline,
                          const spk_services *services, rpc_stream **stream, spk_error *error);
} rpc_transport;

/* Each plugin defines this. */
extern const rpc_transport rpc_own_transport;

#endif
