/* OpenAI's Responses API, whose requests are read in responses_request.c.
 *
 * A request's notes have "items", all of its input with that of earlier responses, and "tools",
 * which gives for each function that the model sees {"name", "namespace", "custom"}. */
#ifndef SPK_SERVE_RESPONSES_H
#define SPK_SERVE_RESPONSES_H

#include "core/text/chat/constraint_fields.h"
#include "tools/sparkplug/serve/api.h"

#define RESPONSE_PREFIX "resp_"

extern const field responses_fields[];
extern const unsupported_field responses_unsupported[];
spk_status responses_finish_reading(completion_request *wanted, spk_error *error);

/* The input of a custom call (responses_custom.c). Both may give NULL. */

json_t *responses_custom_input(const reply_part *part);
/* What has come of it since the last call of this. */
json_t *responses_more_custom_input(reply_part *part);

/* Stored responses (responses_store.c). */

/* False if it is too large for the store. */
bool responses_keep(const completion_request *wanted, const json_t *response);
/* An item; or `as_history`, the list of all the items up to a response's end. Its message follows
 * the name of the field that has the id. */
spk_status responses_load(completion_request *wanted, const char *id, bool as_history,
                          json_t **value, spk_error *error);
/* Answers GET or DELETE. */
void responses_fetch(store *kept, const char *key, const char *id, bool deletes, spk_bytes *out,
                     fault *problem);

#endif
