/* GET requests to the hub, with its redirects, its access token and its refusals. */
#ifndef SPK_CORE_HUB_HTTP_H
#define SPK_CORE_HUB_HTTP_H

#include "core/hub/repository.h"

/* What another try at a failed request may bring. */
typedef enum spk_http_outlook {
    SPK_HTTP_LASTING,
    SPK_HTTP_DOUBTFUL, /* a refusal that a fresh request often cures, as of an expired CDN link */
    SPK_HTTP_PASSING,
} spk_http_outlook;

typedef struct spk_http_request {
    const char *url;
    const char *subject; /* what is being fetched, for messages */
    /* A request for part of a file gives all three; any other leaves them 0. An answer that is
     * evidently not that file, such as a login page, fails before any of it is received. */
    uint64_t size;   /* of the whole file */
    uint64_t offset; /* the first byte wanted; a server may begin at 0 all the same */
    uint64_t end;    /* the byte after the last one wanted; a server may go on past it */
    void *context;
    /* The body of a successful answer, in order, with the position of each part in the whole. */
    spk_status (*receive)(void *context, uint64_t position, const char *data, size_t length,
                          spk_error *error);
    /* Optional. Called often, even while nothing arrives. A failure ends the request. */
    spk_status (*tick)(void *context, spk_error *error);
    bool stops_at_end; /* hang up on a server that goes on past `end` */

    /* Results: */
    const char *next_page; /* NULL on the last */
    bool unconfirmed;      /* what was received may not be the file, so it must be thrown away */
    bool is_range;         /* the server took the range, and did not send the whole */
    spk_http_outlook outlook;
    long retry_seconds; /* the wait that the server asked for */
} spk_http_request;

spk_status spk_http_get(spk_repository *repository, spk_http_request *request, spk_error *error);

/* A path as it stands in an address. */
const char *spk_http_escape(spk_repository *repository, const char *path);

void spk_http_disconnect(spk_repository *repository);

#endif
