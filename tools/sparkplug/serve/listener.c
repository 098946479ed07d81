/* Binds the address here, since libmicrohttpd would not say why that failed. */
#include "tools/sparkplug/serve/listener.h"

#include "support/fail.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int listen_at(const struct addrinfo *address) {
    int handle = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int on = 1;
    if (handle >= 0 && (setsockopt(handle, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
                        setsockopt(handle, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
                        bind(handle, address->ai_addr, address->ai_addrlen) != 0 ||
                        listen(handle, SOMAXCONN) != 0)) {
        int cause = errno;
        close(handle);
        errno = cause;
        return -1;
    }
    return handle;
}

static void describe(listener *opened) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[80] = "";
    char port[8] = "";
    getsockname(opened->socket, (struct sockaddr *)&address, &length);
    getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(opened->url, sizeof opened->url,
             address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    opened->loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

spk_status listener_open(const char *host, int port, listener *opened, spk_error *error) {
    char name[NI_MAXHOST];
    char service[8];
    int bracketed = host[0] == '[' && host[strlen(host) - 1] == ']';
    snprintf(name, sizeof name, "%.*s", (int)strlen(host) - 2 * bracketed, host + bracketed);
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found = NULL;
    int result = getaddrinfo(name, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result != 0 || !found) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the host \"%s\" is not known: %s. Give --host an address of this machine, "
                        "without a port.",
                        host, gai_strerror(result));
    }
    /* Of a name's addresses IPv4 comes first, as that is what every client can reach. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *other = found; other; other = other->ai_next) {
        chosen = chosen->ai_family != AF_INET && other->ai_family == AF_INET ? other : chosen;
    }
    opened->socket = listen_at(chosen);
    int cause = errno;
    freeaddrinfo(found);
    if (opened->socket < 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot listen on %s, port %d: %s. Give another %s.",
                        host, port, strerror(cause),
                        cause == EADDRINUSE || cause == EACCES ? "--port" : "--host");
    }
    describe(opened);
    return SPK_OK;
}
