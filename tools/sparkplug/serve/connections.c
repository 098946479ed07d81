/* Keeps the list of connections within its limit. */
#include "tools/sparkplug/serve/connections.h"

#include "support/clock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#define WAITING UINT64_MAX
#define PAUSE_NANOSECONDS 1000000

struct connection_entry {
    connection_entry *next;
    int socket;
    bool is_cut;
    _Atomic uint64_t quiet_since; /* or WAITING */
};

static void cut_quietest(connection_list *list) {
    connection_entry *quietest = NULL;
    uint64_t earliest = WAITING;
    for (connection_entry *entry = list->first; entry; entry = entry->next) {
        uint64_t since = entry->quiet_since;
        if (!entry->is_cut && since < earliest) {
            quietest = entry;
            earliest = since;
        }
    }
    if (quietest) {
        shutdown(quietest->socket, SHUT_RDWR);
        quietest->is_cut = true;
        list->count--;
        list->closing++;
    }
    /* In a burst, the threads of those that were cut may not have had a core to end on. */
    if (list->closing > CLOSING_CONNECTIONS / 4) {
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS * (long)list->closing / 4}, NULL);
    }
}

connection_entry *connections_add(connection_list *list, int socket) {
    connection_entry *entry = calloc(1, sizeof *entry);
    if (!entry) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    if (list->count >= list->limit) {
        cut_quietest(list);
    }
    entry->next = list->first;
    entry->socket = socket;
    entry->quiet_since = spk_clock();
    list->first = entry;
    list->count++;
    return entry;
}

void connections_remove(connection_list *list, connection_entry *entry) {
    for (connection_entry **link = &list->first; *link; link = &(*link)->next) {
        if (*link == entry) {
            *link = entry->next;
            list->count -= !entry->is_cut;
            list->closing -= entry->is_cut;
            free(entry);
            return;
        }
    }
}

void connection_note(connection_entry *entry, bool waits) {
    if (entry) {
        entry->quiet_since = waits ? WAITING : spk_clock();
    }
}
