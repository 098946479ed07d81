/* The flags that constrain the replies of `run` and `chat`. */
#ifndef SPK_TOOLS_CONSTRAINT_FLAGS_H
#define SPK_TOOLS_CONSTRAINT_FLAGS_H

#include "tools/sparkplug/options.h"

#include <jansson.h>

/* Gives the fields that a request would have for them, or NULL. A constraint that is faulty or
 * cannot be enforced is refused here, before the model is loaded. */
spk_status constraint_flags_read(const options *parsed, json_t **fields, spk_error *error);

#endif
