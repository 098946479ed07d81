/* One completion request from its body to its last byte, in its connection's own thread. */
#ifndef SPK_SERVE_COMPLETION_H
#define SPK_SERVE_COMPLETION_H

#include "tools/sparkplug/serve/service.h"

typedef struct completion completion;

/* NULL, with a fault, if it is refused. The body is freed once it has been read. The socket is
 * only watched, for a hang-up. */
completion *completion_begin(service *shared, bool chat, spk_bytes *body, int socket,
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

/* Appends compact JSON and releases the value. A NULL value fails the bytes. */
void append_json(spk_bytes *out, json_t *value);

#endif
