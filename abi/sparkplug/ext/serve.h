/* The serving side of a transport, to which a worker lends its devices. Ask for it with a NULL
 * device, of a plugin whose manifest declares `remote`. It also serves the clients of lower
 * transports (spk_contact), so a worker takes the plugin of the highest priority. */
#ifndef SPARKPLUG_EXT_SERVE_H
#define SPARKPLUG_EXT_SERVE_H

#include <sparkplug/ext/remote.h>

#define SPK_EXTENSION_SERVE "sparkplug.serve/1"

typedef struct spk_server spk_server;

/* A device that is open for one client alone. The host owns it. */
typedef struct spk_loan {
    uint32_t size;
    uint32_t reserved;
    const spk_plugin *api; /* full-sized */
    spk_device *device;
    const char *plugin;
    uint64_t memory_cap; /* or 0 */
} spk_loan;

/* Its functions are called from the server's threads, several at once, until `stop` returns. */
typedef struct spk_serve_request {
    uint32_t size;
    uint32_t reserved;
    const char *address;  /* HOST:PORT; port 0 is any free one */
    const char *key_file; /* NULL only on loopback */
    const spk_services *services;
    void *context;

    /* An empty name is the first device. `client` takes its log, until it is given back. */
    spk_status (*lend)(void *context, const char *name, const spk_services *client, spk_loan **loan,
                       spk_error *error);
    void (*give_back)(spk_loan *loan);
    /* As the plugin's, with the memory figures of the host pool too. */
    spk_status (*describe)(spk_loan *loan, spk_device_info *info, spk_error *error);
    /* Counts a buffer against the memory that all clients share; a negative size frees it. */
    spk_status (*charge)(spk_loan *loan, int64_t bytes, spk_error *error);

    /* Either may be NULL. `find` gives 1 if it has filled `data` with an offer's very bytes; the
     * offer is a client's, and unchecked. `keep` is shown each weight that had to travel. */
    int32_t (*find)(void *context, const spk_offer *offer, void *data);
    void (*keep)(void *context, const void *data, uint64_t length);
    /* Called before a plan is compiled, when its weights have arrived. May be NULL. */
    void (*settle)(void *context);

    uint32_t allows_plaintext; /* 1: a client that has the key may do without encryption */
    uint32_t reserved_2;
} spk_serve_request;

typedef struct spk_serve_extension {
    uint32_t size;
    uint32_t reserved;
    /* Listens, and serves on threads of its own. `services` outlives the server. */
    spk_status (*start)(const spk_serve_request *request, spk_server **server, spk_error *error);
    /* HOST:PORT as it was bound. */
    const char *(*address)(const spk_server *server);
    /* Drops every client, waits for the steps that are running, and frees all. */
    void (*stop)(spk_server *server);
} spk_serve_extension;

#endif
