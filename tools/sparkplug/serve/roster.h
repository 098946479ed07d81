/* The server's models, each a service with a thread of its own, and what they have in common. */
#ifndef SPK_SERVE_ROSTER_H
#define SPK_SERVE_ROSTER_H

#include "tools/sparkplug/model_set.h"
#include "tools/sparkplug/serve/arbiter.h"
#include "tools/sparkplug/serve/service.h"
#include "tools/sparkplug/serve/store.h"

#include <semaphore.h>

typedef struct roster {
    /* Fixed before any thread starts. */
    const spk_settings *settings; /* for the keys that are the same for all models */
    spk_model_list list;
    spk_arena names;
    service services[SPK_MAX_MODELS];
    size_t count;
    const char *address; /* for the lines that say that a model is ready */
    int64_t started_at;  /* Unix time */
    int ended;           /* an eventfd: an engine's thread is over */

    pthread_mutex_t loading; /* one model loads at a time; it guards the set's accounts */
    model_set set;
    atomic_bool is_planned; /* the set then knows each model's task */
    sem_t loaded;           /* posted when a model's first load ends, however it does */
    sem_t parsers;          /* limits the requests that are parsed before they have a place */
    sem_t decoders;         /* and those whose pictures are being decoded */
    _Atomic uint64_t body_limit;
    arbiter turns;
    store responses;
    _Atomic uint64_t statuses[HTTP_STATUS_LIMIT]; /* of the responses so far */
} roster;

/* Gives the zeroed roster a service for each model of the settings. Close it either way. */
spk_status roster_open(roster *all, const spk_settings *settings, spk_error *error);
void roster_close(roster *all);

/* Plans the models, and runs each on its thread until the roster is stopped. It fails if they do
 * not fit together, or if a first load fails. */
spk_status roster_run(roster *all, spk_error *error);

/* The model of this name; without one, the first whose task is `purpose`. A lone model answers to
 * any name. NULL, with a fault, if there is none. */
service *roster_find(roster *all, const char *name, uint32_t purpose, fault *problem);
/* Why the first model that takes no requests does not. */
void roster_health(roster *all, fault *problem);
/* Makes room in requests for pictures, unless server.max_body is set. */
void roster_expect_pictures(roster *all);
size_t roster_most_requests(const roster *all);

/* service_drain and service_stop, for all. */
size_t roster_drain(roster *all);
void roster_stop(roster *all);

#endif
