/* The server's paths, and the answers of those that do not ask the model. */
#ifndef SPK_SERVE_ROUTES_H
#define SPK_SERVE_ROUTES_H

#include "tools/sparkplug/serve/api.h"

typedef struct inquiry {
    roster *all;
    const char *method;
    const char *name;  /* the rest of the path, after a route's that ends in "/" */
    const char *key;   /* the caller's; "" without any */
    bool of_anthropic; /* the client is one of Anthropic's */
} inquiry;

typedef struct route {
    const char *path; /* after /v1, which may be left out; one that ends in "/" takes a name */
    const char *methods;
    const api *protocol;
    /* Without a protocol: appends the body and gives its type; or gives NULL, with a fault. */
    const char *(*answer)(const inquiry *asked, spk_bytes *out, fault *problem);
    bool open; /* it needs no key */
} route;

#define JSON_TYPE "application/json"
#define ROUTE_NAMES                                                                                \
    "/v1/chat/completions, /v1/completions, /v1/responses, /v1/messages, /v1/embeddings, "         \
    "/v1/rerank, /v1/models, /tokenize, /detokenize, /health and /metrics"

/* NULL if there is none. */
const route *route_find(const char *method, const char *url, spk_word *name);

#endif
