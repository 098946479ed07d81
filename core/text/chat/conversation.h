/* A request's messages, checked and brought to the shape that a template takes. */
#ifndef SPK_CORE_CONVERSATION_H
#define SPK_CORE_CONVERSATION_H

#include "core/text/chat/capabilities.h"
#include "core/text/chat/pictures.h"

/* The roles that every template is given, as a new list; NULL if memory runs out. */
json_t *spk_conversation_roles(void);
/* Whether an object is a message with a tool's result, under any of the roles for that. */
bool spk_conversation_is_result(const json_t *object);

/* Adds the shaped messages to the empty list `shaped`. If it `consumes` the messages, it changes
 * them in place of copies, and empties their list. */
spk_status spk_conversation_shape(json_t *messages, bool consumes, const spk_template *compiled,
                                  const spk_chat_capabilities *capabilities,
                                  spk_chat_pictures *pictures, json_t *shaped, spk_error *error);

/* Turns each message's string into a list of one text part. */
spk_status spk_conversation_make_parts(json_t *messages, spk_error *error);

#endif
