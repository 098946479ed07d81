/* A request's messages, checked and brought to the shape that a template takes. */
#ifndef SPK_CORE_CONVERSATION_H
#define SPK_CORE_CONVERSATION_H

#include "core/text/template/template.h"

/* What a template does with the messages on which templates differ. */
typedef struct spk_chat_habits {
    bool takes_system;      /* as the first message */
    bool takes_late_system; /* anywhere else */
    bool takes_developer;
    bool takes_tools;
    bool wants_argument_text; /* a tool call's arguments as JSON text, not as an object */
    bool takes_null_content;  /* beside tool calls */
    bool takes_empty_content;
} spk_chat_habits;

/* Finds them by rendering small conversations. `trusted` holds the special tokens. */
spk_status spk_chat_habits_find(const spk_template *compiled, const json_t *trusted,
                                spk_chat_habits *habits, spk_error *error);

/* Adds the shaped messages to the empty list `shaped`, and each role in use to `roles`. */
spk_status spk_conversation_shape(const json_t *messages, const spk_template *compiled,
                                  const spk_chat_habits *habits, json_t *shaped, json_t *roles,
                                  spk_error *error);

#endif
