/* A request's messages, checked and brought to the shape that a template takes. */
#ifndef SPK_CORE_CONVERSATION_H
#define SPK_CORE_CONVERSATION_H

#include "core/text/template/template.h"

/* The ways to say that a message with tool calls has no text. transformers uses the first. */
typedef enum spk_chat_blank {
    SPK_BLANK_ABSENT,
    SPK_BLANK_NULL,
    SPK_BLANK_EMPTY
} spk_chat_blank;

/* What a template does with the messages on which templates differ. */
typedef struct spk_chat_habits {
    bool takes_system;      /* as the first message */
    bool takes_late_system; /* anywhere else */
    bool takes_developer;
    bool takes_tools;
    bool wants_argument_text; /* a tool call's arguments as JSON text, not as an object */
    bool wants_parts;         /* content as a list, as templates of vision models do */
    bool takes_empty_content; /* beside tool calls */
    spk_chat_blank blank;
} spk_chat_habits;

/* Finds them by rendering small conversations. `trusted` holds the special tokens. */
spk_status spk_chat_habits_find(const spk_template *compiled, const json_t *trusted,
                                spk_chat_habits *habits, spk_error *error);

/* The roles that every template is given, as a new list; NULL if memory runs out. */
json_t *spk_conversation_roles(void);

/* Adds the shaped messages to the empty list `shaped`. */
spk_status spk_conversation_shape(const json_t *messages, const spk_template *compiled,
                                  const spk_chat_habits *habits, json_t *shaped, spk_error *error);

/* Turns each message's string into a list of one text part. */
spk_status spk_conversation_make_parts(json_t *messages, spk_error *error);

#endif
