/* The server's listening socket. */
#ifndef SPK_SERVE_LISTENER_H
#define SPK_SERVE_LISTENER_H

#include <sparkplug/error.h>

#include <stdbool.h>

typedef struct listener {
    int socket;
    bool loopback;
    char url[128]; /* with the port that was really bound */
} listener;

/* Port 0 takes any free one. */
spk_status listener_open(const char *host, int port, listener *opened, spk_error *error);

#endif
