/* One request to the model, from its body to its last byte, in its connection's own thread. */
#ifndef SPK_SERVE_COMPLETION_H
#define SPK_SERVE_COMPLETION_H

#include "tools/sparkplug/serve/api.h"

typedef struct completion completion;

typedef struct caller {
    const char *key; /* "" if the server has none; it outlives the completion */
    int socket;      /* only watched, for a hang-up */
} caller;

/* NULL, with a fault, if it is refused. The body is freed once it has been read. */
completion *completion_begin(roster *all, const api *protocol, caller from, spk_bytes *body,
                             fault *problem);
/* At any point. NULL is fine. */
void completion_end(completion *answer);

bool completion_is_streamed(const completion *answer);
/* Waits for the next bytes of the response, and appends them: a whole reply, or a stream's events.
 * Gives false if the client has hung up. It appends nothing once the response is complete.
 *
 * A failure before any byte is left to the caller, in `problem`, so that it can have its own HTTP
 * status. A later one is the stream's last event. */
bool completion_next(completion *answer, spk_bytes *out, fault *problem);

#endif
