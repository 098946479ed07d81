/* Builds a conversation's messages and tools from an API's blocks or items. */
#ifndef SPK_SERVE_TURNS_H
#define SPK_SERVE_TURNS_H

#include "tools/sparkplug/serve/fields.h"

/* A tool of a few bytes takes kilobytes once it is in the library's shape. */
#define MAX_TOOLS 4096

/* A zeroed struct is empty. A lack of memory is told at the end, by turns_finish. Strings that are
 * given are shared, and not taken over. */
typedef struct turns {
    json_t *messages;
    json_t *current; /* the last of them, while more may be added to it */
    spk_bytes reasoning;
    bool failed;
} turns;

void turns_begin(turns *chat, const char *role);
/* Begins a message unless the current one has that role. */
void turns_go_on(turns *chat, const char *role);
void turns_begin_result(turns *chat, json_t *call_id);
void turns_end(turns *chat);

/* These add to the current message. They take over a URL, a name and arguments. */
void turns_add_text(turns *chat, json_t *text);
void turns_add_picture(turns *chat, json_t *url);
void turns_add_reasoning(turns *chat, const json_t *text);
void turns_add_call(turns *chat, json_t *id, json_t *name, json_t *arguments);

/* Makes them the request's messages, if the status of reading them is SPK_OK, and frees all. */
spk_status turns_finish(turns *chat, completion_request *wanted, spk_status status,
                        spk_error *error);

/* Adds a function to the conversation's tools, with the "description" and "strict" of `tool`. It
 * takes over the name. Without a schema it has no parameters. */
spk_status turns_add_tool(completion_request *wanted, json_t *name, const json_t *tool,
                          json_t *schema, spk_error *error);
/* For a tool that the API's maker would run, such as a web search. Agents list one beside their own
 * tools, and can do without it; a request that has no others cannot. */
spk_status turns_leave_out_tool(const completion_request *wanted, const char *type,
                                spk_error *error);

/* Puts "[index]" before a reader's message, after the member's name if that is not NULL. */
spk_status turns_locate(spk_status status, const char *member, size_t index, spk_error *error);

#endif
