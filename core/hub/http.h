/* GET requests to the hub, with its redirects, its access token and its refusals. */
#ifndef SPK_CORE_HUB_HTTP_H
#define SPK_CORE_HUB_HTTP_H

#include "core/hub/repository.h"

/* Tries that bring nothing new, before a request is given up. */
#define SPK_HTTP_TRIES 4

typedef struct spk_http_request {
    const char *url;
    const char *subject; /* what is being fetched, for messages */
    uint64_t offset;     /* the first byte wanted; a server may begin at 0 all the same */
    uint64_t end;        /* the byte after the last one wanted; 0 for a request with no range */
    void *context;
    /* The body of a successful answer, in order, with the position of each part in the whole. */
    spk_status (*receive)(void *context, uint64_t position, const char *data, size_t length,
                          spk_error *error);
    /* Optional. Called often, even while nothing arrives. A failure ends the request. */
    spk_status (*tick)(void *context, spk_error *error);

    /* Results: */
    const char *next_page; /* NULL on the last */
    bool reached;          /* a server answered */
    bool passing;          /* the failure is of a kind that may pass */
    long retry_seconds;    /* the wait that the server asked for */
} spk_http_request;

spk_status spk_http_get(spk_repository *repository, spk_http_request *request, spk_error *error);

/* Waits before another try, longer with each. */
spk_status spk_http_back_off(const spk_http_request *request, int failures, spk_error *error);

/* A path as it stands in an address. */
const char *spk_http_escape(spk_repository *repository, const char *path);

void spk_http_disconnect(spk_repository *repository);

#endif
