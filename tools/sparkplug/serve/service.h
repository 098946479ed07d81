/* Where the connections' threads meet the one thread that owns a model's engine. Nobody holds the
 * lock across a step, a load or any I/O, so no client can make the engine wait. */
#ifndef SPK_SERVE_SERVICE_H
#define SPK_SERVE_SERVICE_H

#include "tools/sparkplug/serve/bells.h"
#include "tools/sparkplug/serve/metrics.h"

#include <pthread.h>

#define SECOND 1000000000ULL

typedef struct service {
    /* Fixed before any thread starts. */
    struct roster *all;
    size_t index; /* in that */
    const spk_settings *settings;
    const char *name;   /* the model's, as clients see it */
    int64_t max_tokens; /* for a request that gives none */
    json_t *template_arguments;
    size_t most_requests;

    /* The engine's thread writes these, and the devices' threads read the flags as they log. */
    atomic_bool has_served;
    atomic_bool takes_pictures;
    uint32_t first_pool;        /* tokens that the first load had room for; 0 before it */
    atomic_bool devices_opened; /* the latest load came so far */

    bells bells; /* with a lock of its own */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* only the engine's thread waits on it */
    spk_engine *engine;     /* NULL while there is an outage */
    fault outage;
    size_t borrowers; /* threads that read the engine's tokenizer and chat format */
    size_t requests;  /* between service_admit and service_leave */
    job *jobs;        /* oldest first */
    bool draining;
    bool stopping;
    metrics counted;
} service;

/* The engine's thread (loop.c): loads, steps, and loads again, until `stopping`. It fails only if
 * the first load does, and for another cause than a worker that is not up yet. */
spk_status service_run(service *shared, spk_error *error);
/* Before that, for several models: plans them all, and waits for workers in the same way. */
spk_status service_plan_all(service *first, spk_error *error);

/* A request's life. It takes a place and borrows the engine, or is refused with NULL. */
job *service_admit(service *shared, const spk_engine **engine, fault *problem);
/* Gives the engine back. A job that has tasks is then on its way. */
void service_submit(service *shared, job *work);
/* Takes what each task has gained, into an array whose buffers are empty. Gives true once the job
 * is over; `problem` then tells whether it failed. */
bool service_fetch(service *shared, job *work, progress *gained, fault *problem);
/* Gives up the place and the job. Its slots are free before the next step. */
void service_leave(service *shared, job *work);

/* Why requests are not taken now, if they are not. */
void service_health(service *shared, fault *problem);
void service_read_metrics(service *shared, metrics *counted);

/* Refuses new requests, and gives the number of those that are still being answered. */
size_t service_drain(service *shared);
/* Fails those too, and has the engine's thread end. */
void service_stop(service *shared);

#endif
