/* When a request that failed is made again. */
#ifndef SPK_CORE_HUB_RETRY_H
#define SPK_CORE_HUB_RETRY_H

#include "core/hub/http.h"

/* A run of failures with no progress between them. Zero all but the patience to begin one. */
typedef struct spk_retry {
    long patience_seconds;
    uint64_t start;
    int failures;
    int refusals;
    bool told;
} spk_retry;

/* Takes the request's failure in `error`. Waits and returns SPK_OK if another try is due; otherwise
 * returns that failure, or a cancellation. */
spk_status spk_retry_wait(const spk_repository *repository, spk_retry *retry,
                          const spk_http_request *request, spk_error *error);

#endif
