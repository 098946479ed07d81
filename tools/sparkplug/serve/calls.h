/* Reads one tool call, in either of Qwen's formats. */
#ifndef SPK_SERVE_CALLS_H
#define SPK_SERVE_CALLS_H

#include "tools/sparkplug/serve/slice.h"

#include <jansson.h>

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"
#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"
#define FUNCTION_OPEN "<function="
#define FUNCTION_CLOSE "</function>"

typedef enum call_verdict {
    CALL_WHOLE,
    CALL_UNFINISHED, /* more text could complete it */
    CALL_MALFORMED,
} call_verdict;

/* Each reads from the call's first byte. If the call is whole, it moves `text` past it and gives
 * {"name", "arguments"}, both strings; that is NULL if memory ran out. */

/* {"name": ..., "arguments": {...}}. The arguments keep the model's own spelling. */
call_verdict call_read_json(slice *text, json_t **call);
/* <function=NAME><parameter=KEY>VALUE</parameter>...</function>. Values are bare text, so their
 * types come from the tool's schema. */
call_verdict call_read_tagged(slice *text, const json_t *tools, json_t **call);

/* The function of that name among a request's tools, or NULL. */
const json_t *call_find_tool(const json_t *tools, const char *name, size_t length);

#endif
