/* Frames over a stream, with a deadline on silence. One thread at a time owns a channel. While that
 * one is busy elsewhere, the channel's keeper thread sends what is queued, reads ahead and keeps
 * the pulse going, so a long step is not taken for a death, and a sender need not wait.
 *
 * A broken channel stays so, and fails with SPK_ERROR_DEVICE and a message that names the peer. */
#ifndef SPK_RPC_CHANNEL_H
#define SPK_RPC_CHANNEL_H

#include "rpc/transport.h"
#include "rpc/wire.h"

typedef struct rpc_channel rpc_channel;

typedef struct rpc_channel_setup {
    const char *peer; /* "the worker at HOST:PORT" */
    rpc_link_options options;
    size_t read_ahead; /* bytes of whole frames, past which the peer has to wait */
    /* Or NULL. Called on any thread, with an RPC_CANCEL's group, or with 0 as the channel breaks.
     * It must not use the channel. */
    void (*interrupt)(void *context, uint64_t group);
    void *context;
} rpc_channel_setup;

/* Takes over the stream and its socket, even if it fails. */
spk_status rpc_channel_open(rpc_stream *stream, const rpc_channel_setup *setup,
                            rpc_channel **channel, spk_error *error);
/* NULL is fine. */
void rpc_channel_close(rpc_channel *channel);

/* A frame's body is the two runs of bytes, one after the other. */
typedef struct rpc_frame {
    uint16_t type;
    bool is_call;
    const void *head;
    size_t head_length;
    const void *tail;
    size_t tail_length;
} rpc_frame;

/* Queues a copy of what cannot be sent at once. */
spk_status rpc_channel_send(rpc_channel *channel, const rpc_frame *frame, spk_error *error);
/* Waits until no more than `backlog` bytes are queued. */
spk_status rpc_channel_drain(rpc_channel *channel, size_t backlog, spk_error *error);

typedef struct rpc_message {
    uint16_t type;
    bool is_call;
    rpc_reader body; /* aligned for floats; valid until the next receive */
} rpc_message;

/* Frames that arrived before a break are still given. SPK_ERROR_TIMEOUT at the deadline. */
spk_status rpc_channel_receive(rpc_channel *channel, uint64_t deadline, rpc_message *message,
                               spk_error *error);

/* While tokens are being generated, a waiter spins for as long as the options allow: a core that
 * has slept is slow to come back to speed. At other times it spins for a moment at most. */
void rpc_channel_set_eager(rpc_channel *channel, bool is_eager);

/* Any thread may call these two. `reason` is static, and follows the peer's name. */
void rpc_channel_break(rpc_channel *channel, const char *reason);
spk_status rpc_channel_check(rpc_channel *channel, spk_error *error);

#endif
