/* A template's capabilities: what it does with the conversations on which templates differ. They
 * are found by rendering small ones. */
#ifndef SPK_CORE_CAPABILITIES_H
#define SPK_CORE_CAPABILITIES_H

#include "core/text/chat/effort.h"
#include "core/text/chat/output.h"

/* The ways to say that a message with tool calls has no text. transformers uses the first. */
typedef enum spk_chat_blank {
    SPK_BLANK_ABSENT,
    SPK_BLANK_NULL,
    SPK_BLANK_EMPTY
} spk_chat_blank;

typedef struct spk_chat_capabilities {
    bool takes_system;      /* as the first message */
    bool takes_late_system; /* anywhere else */
    bool takes_developer;
    bool takes_tools;
    bool wants_argument_text; /* a tool call's arguments as JSON text, not as an object */
    bool wants_parts;         /* content as a list, as templates of vision models do */
    bool takes_empty_content; /* beside tool calls */
    spk_chat_blank blank;

    /* A template raises an error, or drops a message, unless the history has what these name. */
    bool needs_descriptions;     /* of tools */
    bool needs_short_ids;        /* of nine characters, for calls */
    bool needs_single_calls;     /* one to a message */
    bool needs_single_text;      /* beside a call: content or reasoning, not both */
    bool needs_plain_text;       /* an assistant's text that spells no Harmony header */
    bool needs_answer_text;      /* an assistant's message that is not empty */
    bool needs_called_results;   /* a call before each result */
    bool needs_user_results;     /* results as the user's words, as it shows no others */
    bool needs_named_results;    /* the function's name in each result */
    bool needs_user_before_call; /* a call is not the first message */
    bool needs_alternation;      /* of the user and the assistant, in that order */
    bool needs_user;             /* at least one message of the user's */

    spk_effort_scale effort;
    const spk_output_format *output;
    spk_token_list tags; /* the tokens that frame calls, results and reasoning; `free` the ids */
} spk_chat_capabilities;

/* `trusted` holds the special tokens. */
spk_status spk_chat_capabilities_find(const spk_template *compiled, const json_t *trusted,
                                      const spk_tokenizer *tokenizer,
                                      spk_chat_capabilities *capabilities, spk_error *error);

#endif
