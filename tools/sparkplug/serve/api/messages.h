/* Anthropic's Messages API, whose requests are read in messages_request.c. */
#ifndef SPK_SERVE_MESSAGES_H
#define SPK_SERVE_MESSAGES_H

#include "tools/sparkplug/serve/api.h"

extern const field messages_fields[];
extern const unsupported_field messages_unsupported[];

#endif
