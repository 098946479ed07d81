/* The open connections. Past their limit, the one that has been quiet the longest makes way for the
 * new one, so that idle clients cannot keep out a health check, or anyone else. */
#ifndef SPK_SERVE_CONNECTIONS_H
#define SPK_SERVE_CONNECTIONS_H

#include <stdbool.h>
#include <stddef.h>

/* Room beyond the limit for those that were cut, until their threads end. */
#define CLOSING_CONNECTIONS 64U

typedef struct connection_entry connection_entry;

/* Zero it, and set the limit. Only the thread that accepts connections adds and removes them. */
typedef struct connection_list {
    size_t limit;
    size_t count; /* of those that have not been cut */
    size_t closing;
    connection_entry *first;
} connection_list;

/* NULL, and the connection is cut, if memory runs out. */
connection_entry *connections_add(connection_list *list, int socket);
/* Before its socket is closed. NULL is fine, here and below. */
void connections_remove(connection_list *list, connection_entry *entry);

/* For a connection's own thread: it has just moved bytes, or it now waits for the engine, during
 * which it is not cut. */
void connection_note(connection_entry *entry, bool waits);

#endif
