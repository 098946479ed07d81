/* TCP sockets, and the stream over one. */
#include "rpc/socket.h"

#include "rpc/system.h"
#include "support/fail.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

static spk_status resolve(const char *address, bool to_listen, struct addrinfo **list,
                          spk_error *error) {
    char copy[SPK_ADDRESS_CAPACITY];
    bool fits = snprintf(copy, sizeof copy, "%s", address) < (int)sizeof copy;
    char *host = copy + (copy[0] == '[');
    char *rest = strchr(host, host == copy ? ':' : ']');
    const char *port = RPC_DEFAULT_PORT;
    fits &= rest || host == copy;
    if (rest && *rest == ']') {
        *rest++ = '\0';
    }
    if (rest && *rest) {
        fits &= *rest == ':';
        *rest = '\0';
        port = rest + 1;
    }
    size_t digits = strspn(port, "0123456789");
    long number = digits > 0 && digits <= 5 && !port[digits] ? strtol(port, NULL, 10) : -1;
    if (!fits || !*host || number < !to_listen || number > UINT16_MAX) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "\"%.300s\" is no address. Write HOST:PORT, as in 127.0.0.1:%s or "
                        "[::1]:%s.",
                        address, RPC_DEFAULT_PORT, RPC_DEFAULT_PORT);
    }
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int failure = getaddrinfo(host, port, &hints, list);
    if (failure == EAI_MEMORY) {
        return spk_fail_memory(error, "an address");
    }
    return failure
               ? spk_fail(error, SPK_ERROR_IO, "cannot find the host of %s: %s. Check its name.",
                          address, gai_strerror(failure))
               : SPK_OK;
}

static void switch_on(int descriptor, int level, int option) {
    setsockopt(descriptor, level, option, &(int){1}, sizeof(int));
}

static bool await(int descriptor, short events, uint64_t deadline) {
    struct pollfd watched = {descriptor, events, 0};
    while (poll(&watched, 1, rpc_milliseconds_left(deadline, 1000)) <= 0) {
        if (spk_clock() >= deadline) {
            return false;
        }
    }
    return true;
}

/* Gives 0 or an errno. */
static int connect_by(int descriptor, const struct addrinfo *place, uint64_t deadline) {
    if (connect(descriptor, place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS) {
        return errno;
    }
    int failure = ETIMEDOUT;
    if (await(descriptor, POLLOUT, deadline)) {
        getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    }
    return failure;
}

spk_status rpc_socket_dial(const char *address, uint64_t deadline, int *descriptor,
                           spk_error *error) {
    struct addrinfo *list = NULL;
    SPK_TRY(resolve(address, false, &list, error));
    int failure = EADDRNOTAVAIL;
    for (const struct addrinfo *place = list; place && failure; place = place->ai_next) {
        uint64_t now = rpc_least(spk_clock(), deadline);
        uint64_t limit = place->ai_next ? now + (deadline - now) / 2 : deadline;
        int made = socket(place->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
        failure = made < 0 ? errno : connect_by(made, place, limit);
        if (!failure) {
            switch_on(made, IPPROTO_TCP, TCP_NODELAY);
            *descriptor = made;
        } else if (made >= 0) {
            close(made);
        }
    }
    freeaddrinfo(list);
    return failure ? spk_fail(error, SPK_ERROR_IO,
                              "cannot reach a worker at %s: %s. Start `sparkplug worker` there, "
                              "and check its --listen and the firewall.",
                              address, strerror(failure))
                   : SPK_OK;
}

static rpc_endpoint describe(const struct sockaddr *place, socklen_t length) {
    rpc_endpoint endpoint = {.address = {[10] = 0xFF, [11] = 0xFF}};
    char host[128] = "?";
    char port[8] = "?";
    getnameinfo(place, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    bool is_six = place->sa_family == AF_INET6;
    snprintf(endpoint.text, sizeof endpoint.text, is_six ? "[%s]:%s" : "%s:%s", host, port);
    if (is_six) {
        memcpy(endpoint.address, &((const struct sockaddr_in6 *)place)->sin6_addr, 16);
    } else if (place->sa_family == AF_INET) {
        memcpy(endpoint.address + 12, &((const struct sockaddr_in *)place)->sin_addr, 4);
    }
    static const uint8_t loopback_four[13] = {[10] = 0xFF, [11] = 0xFF, [12] = 127};
    endpoint.is_loopback = memcmp(endpoint.address, &in6addr_loopback, 16) == 0 ||
                           memcmp(endpoint.address, loopback_four, sizeof loopback_four) == 0;
    return endpoint;
}

rpc_endpoint rpc_socket_endpoint(int descriptor, bool of_peer) {
    struct sockaddr_storage place = {0};
    socklen_t length = sizeof place;
    if (of_peer) {
        getpeername(descriptor, (struct sockaddr *)&place, &length);
    } else {
        getsockname(descriptor, (struct sockaddr *)&place, &length);
    }
    return describe((struct sockaddr *)&place, length);
}

static int listen_at(const struct addrinfo *place, int *descriptor) {
    int made = socket(place->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (made < 0) {
        return errno;
    }
    switch_on(made, SOL_SOCKET, SO_REUSEADDR); /* a restart binds at once */
    if (bind(made, place->ai_addr, place->ai_addrlen) != 0 || listen(made, SOMAXCONN) != 0) {
        int failure = errno;
        close(made);
        return failure;
    }
    *descriptor = made;
    return 0;
}

spk_status rpc_socket_listen(const char *address, bool loopback_only, int *descriptor,
                             spk_error *error) {
    struct addrinfo *list = NULL;
    SPK_TRY(resolve(address, true, &list, error));
    int failure = EADDRNOTAVAIL;
    bool is_exposed = false;
    for (const struct addrinfo *place = list; place; place = place->ai_next) {
        is_exposed |= loopback_only && !describe(place->ai_addr, place->ai_addrlen).is_loopback;
    }
    for (const struct addrinfo *place = list; !is_exposed && place; place = place->ai_next) {
        failure = listen_at(place, descriptor);
        if (failure == 0 || failure == EADDRINUSE) {
            break;
        }
    }
    freeaddrinfo(list);
    if (is_exposed) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "other machines can reach %s, so the worker needs a key. Make one with "
                        "`sparkplug keygen`, and give it to both ends with --key-file.",
                        address);
    }
    return failure ? spk_fail(error, SPK_ERROR_IO,
                              "cannot listen on %s: %s. Name a free port, on an address of this "
                              "machine.",
                              address, strerror(failure))
                   : SPK_OK;
}

int rpc_socket_accept(int listener) {
    int made = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (made >= 0) {
        switch_on(made, IPPROTO_TCP, TCP_NODELAY);
    }
    return made;
}

static size_t note_result(rpc_stream *stream, ssize_t moved) {
    if (moved == 0 || (moved < 0 && (errno == ECONNRESET || errno == EPIPE))) {
        stream->fault = RPC_CLOSED;
    } else if (moved < 0 && errno != EAGAIN && errno != EINTR) {
        stream->fault = "can no longer be reached";
    }
    return moved > 0 ? (size_t)moved : 0;
}

static size_t stream_send(rpc_stream *stream, const struct iovec *parts, size_t count) {
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return note_result(stream, sendmsg(stream->socket, &message, MSG_NOSIGNAL));
}

static size_t stream_receive(rpc_stream *stream, void *data, size_t capacity) {
    return note_result(stream, recv(stream->socket, data, capacity, 0));
}

static void stream_wait(rpc_stream *stream, bool to_receive, bool to_send, int milliseconds) {
    struct pollfd watched = {stream->socket,
                             (short)((to_receive ? POLLIN : 0) | (to_send ? POLLOUT : 0)), 0};
    poll(&watched, 1, milliseconds);
}

static void stream_close(rpc_stream *stream) {
    free(stream);
}

rpc_stream rpc_socket_line(int descriptor) {
    return (rpc_stream){
        .send = stream_send, .receive = stream_receive, .wait = stream_wait, .socket = descriptor};
}

spk_status rpc_socket_stream(int descriptor, rpc_stream **stream, spk_error *error) {
    *stream = malloc(sizeof **stream);
    if (!*stream) {
        return spk_fail_memory(error, "a connection");
    }
    **stream = rpc_socket_line(descriptor);
    (*stream)->close = stream_close;
    return SPK_OK;
}

static spk_status move_all(rpc_stream *stream, struct iovec part, bool reads, uint64_t deadline,
                           spk_error *error) {
    while (part.iov_len > 0) {
        size_t moved = reads ? stream->receive(stream, part.iov_base, part.iov_len)
                             : stream->send(stream, &part, 1);
        part = (struct iovec){(uint8_t *)part.iov_base + moved, part.iov_len - moved};
        if (moved > 0) {
            continue;
        }
        if (stream->fault) {
            return spk_fail(error, SPK_ERROR_IO, "%s", stream->fault);
        }
        if (spk_clock() >= deadline) {
            return spk_fail(error, SPK_ERROR_TIMEOUT, "did not answer in time");
        }
        stream->wait(stream, reads, !reads, rpc_milliseconds_left(deadline, 1000));
    }
    return SPK_OK;
}

spk_status rpc_stream_write(rpc_stream *stream, const void *data, size_t length, uint64_t deadline,
                            spk_error *error) {
    return move_all(stream, (struct iovec){(void *)data, length}, false, deadline, error);
}

spk_status rpc_stream_read(rpc_stream *stream, void *data, size_t length, uint64_t deadline,
                           spk_error *error) {
    return move_all(stream, (struct iovec){data, length}, true, deadline, error);
}
