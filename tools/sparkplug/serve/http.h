/* The HTTP side: a thread for each connection, the key and the limits. */
#ifndef SPK_SERVE_HTTP_H
#define SPK_SERVE_HTTP_H

#include "tools/sparkplug/serve/connections.h"
#include "tools/sparkplug/serve/roster.h"

/* Zero it, and set the first three. */
typedef struct http_server {
    roster *all;
    const char *keys; /* a line for each; NULL if none is asked for */
    bool loopback;    /* it listens only there */
    connection_list connections;
    struct MHD_Daemon *daemon;
} http_server;

/* Takes over the listening socket. */
spk_status http_start(http_server *server, int listener, spk_error *error);
/* Cuts the connections that are left. */
void http_stop(http_server *server);

#endif
