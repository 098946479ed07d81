/* A device that stands for one in another process. Its `describe` gives the real device's kind,
 * capabilities and memory. Its pool is named as it is there if that is this machine, and otherwise
 * "POOL@MACHINE", so that workers on one host share it. */
#ifndef SPARKPLUG_EXT_REMOTE_H
#define SPARKPLUG_EXT_REMOTE_H

#include <sparkplug/ext/collective.h>

#define SPK_EXTENSION_REMOTE "sparkplug.remote/1"

#define SPK_ADDRESS_CAPACITY 288
#define SPK_CONTENT_ID_BYTES 16

/* How other ranks reach one. The layout is final. */
typedef struct spk_contact {
    char name[SPK_NAME_CAPACITY];       /* the device's, for messages; set by the host */
    char address[SPK_ADDRESS_CAPACITY]; /* HOST:PORT; empty for a rank in the host's process */
    uint32_t is_loopback;               /* no other machine can reach that address */
    uint32_t transport;                 /* a plugin also speaks those of lower numbers */
} spk_contact;

typedef struct spk_remote_info {
    uint32_t size;
    uint32_t takes_offers; /* the worker has a model or a cache: see `offer` */
    uint64_t memory_cap;   /* the worker's own, in bytes; 0 without one */
    spk_contact contact;
    char plugin[SPK_NAME_CAPACITY]; /* that runs the device there */
    char engine[SPK_NAME_CAPACITY]; /* of its collective extension; or empty */
    uint32_t is_encrypted; /* its link is, and so must be all that it trades with other ranks */
    uint32_t reserved;
} spk_remote_info;

/* The layout is final. */
typedef struct spk_link_speed {
    double round_trip_seconds;
    double bytes_per_second;
} spk_link_speed;

typedef struct spk_group_request {
    uint32_t size;
    uint32_t rank_count;
    uint32_t use_engine;
    uint32_t reserved;
    uint64_t capacity;  /* as in spk_exchange */
    uint8_t secret[32]; /* random; by it the ranks know each other */
    spk_contact contacts[SPK_MAX_RANKS];
    /* Since 1.1. Threads that share each reduction, 1 to 4, for ranks that leave their cores idle.
     * Their exchanges have `reduce_range`. With 0 a reduction travels whole. */
    uint32_t lanes;
    uint32_t padding;
} spk_group_request;

/* An upload without its bytes. The layout is final. */
typedef struct spk_offer {
    spk_buffer *buffer;
    uint64_t offset;
    uint64_t length;
    uint8_t id[SPK_CONTENT_ID_BYTES]; /* a hash of the bytes */
    const void *source; /* where they lie in the model, in terms that the worker's host knows */
    uint64_t source_length;
} spk_offer;

typedef struct spk_remote_extension {
    uint32_t size;
    uint32_t reserved;
    void (*describe)(spk_device *device, spk_remote_info *info);
    /* Measures on the first call, for a few round trips and some tens of milliseconds. */
    spk_status (*measure)(spk_device *device, spk_link_speed *speed, spk_error *error);

    /* A group forms in two rounds: every remote rank enters, and then each connects to its peers,
     * as the host's own do in `attach`. `group` is a handle for this device alone. */
    spk_status (*enter)(spk_device *device, const spk_group_request *request, uint32_t rank,
                        uint64_t *group, spk_error *error);
    spk_status (*connect)(spk_device *device, uint64_t group, spk_error *error);
    spk_status (*compile)(spk_device *device, uint64_t group, const spk_graph *graph,
                          spk_plan **plan, spk_error *error);
    /* As the exchange's `cancel`. It overtakes the submits. */
    void (*cancel)(spk_device *device, uint64_t group);
    /* Its plans have been destroyed. */
    void (*leave)(spk_device *device, uint64_t group);
    /* Gives an exchange to each rank without an address. `device` has the group's highest
     * transport. Each is freed by `detach`, also after a failure. */
    spk_status (*attach)(spk_device *device, const spk_group_request *request,
                         spk_exchange *exchanges[SPK_MAX_RANKS], spk_error *error);
    void (*detach)(spk_exchange *exchange);

    /* Has the worker make those uploads for which it can find the bytes by itself, in one round
     * trip, and sets taken[i] to 1 or 0. */
    spk_status (*offer)(spk_device *device, const spk_offer *offers, uint32_t count, uint8_t *taken,
                        spk_error *error);
} spk_remote_extension;

#endif
