/* Why a request failed, and the HTTP status that goes with that. */
#ifndef SPK_SERVE_FAULT_H
#define SPK_SERVE_FAULT_H

#include "support/fail.h"

#include <jansson.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_INVALID,
    FAULT_UNSUPPORTED,
    FAULT_CONTEXT,
    FAULT_KEY,
    FAULT_ORIGIN,
    FAULT_HOST,
    FAULT_PATH,
    FAULT_MISSING,
    FAULT_MODEL,
    FAULT_METHOD,
    FAULT_SIZE,
    FAULT_BUSY,
    FAULT_INTERNAL,
    FAULT_LOADING,
    FAULT_DEVICE,
    FAULT_DRAINING,
} fault_kind;

/* A zeroed struct is no fault. */
typedef struct fault {
    fault_kind kind;
    char parameter[64]; /* the request's field that is to blame, or "" */
    spk_error error;
    size_t prompt_tokens; /* with FAULT_CONTEXT, if they were counted */
    uint32_t context;
} fault;

#define fault_set(problem, which, ...)                                                             \
    ((problem)->kind = (which), spk_error_set(&(problem)->error, SPK_ERROR_ARGUMENT, __VA_ARGS__))

/* Sets the kind from a status that checking a request gave, along with `problem->error`. */
void fault_classify(fault *problem, spk_status status);

unsigned fault_http_status(const fault *problem);
const char *fault_code(const fault *problem);
/* OpenAI's {"error": {...}}; NULL when memory runs out. */
json_t *fault_json(const fault *problem);

#endif
