/* The JSON of OpenAI's replies. Whatever gives JSON gives NULL when memory runs out. */
#ifndef SPK_SERVE_RESPONSES_H
#define SPK_SERVE_RESPONSES_H

#include "tools/sparkplug/serve/request.h"

/* One choice, on its way to the client. */
typedef struct choice {
    size_t call_count;
    size_t offset; /* characters in the tokens whose log-probabilities were given */
    bool announced;
    bool finished;
} choice;

typedef struct identifier {
    char text[48];
} identifier;

identifier response_identifier(const char *prefix);

/* An entry of "choices": all that the reply has gained, which it empties. For a stream, *entry is
 * NULL if there is nothing to tell yet. */
spk_status response_choice(const completion_request *wanted, size_t index, choice *state,
                           progress *gained, json_t **entry, spk_error *error);
/* Adds "usage" and, as llama.cpp's clients expect, "timings". False when memory runs out. */
bool response_totals(json_t *reply, const completion_request *wanted, const progress *gained,
                     size_t count, uint64_t submitted_at);

#endif
