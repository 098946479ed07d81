/* The output parser divides a chat reply, as it arrives, into reasoning, content and tool calls.
 * The result does not depend on where the pieces are cut, so a streamed reply equals a whole one.
 */
#ifndef SPK_CORE_OUTPUT_H
#define SPK_CORE_OUTPUT_H

#include "core/text/chat/events.h"
#include "loader/base/bytes.h"
#include "loader/base/slice.h"

#include <jansson.h>

/* Inside the parser this byte, which UTF-8 never has, comes before the spelling of each of the
 * format's own tokens. So text that merely spells such a token is not one. */
#define SPK_MARK "\xFF"

typedef struct spk_output_format spk_output_format;
typedef struct spk_output_parser spk_output_parser;

typedef enum spk_output_part {
    SPK_OUTPUT_REASONING,
    SPK_OUTPUT_CONTENT,
} spk_output_part;

/* How the replies to one prompt are to be read. */
typedef struct spk_output_setup {
    const spk_output_format *format;
    json_t *tools;         /* without any, a call is content */
    bool single_call;      /* whatever follows the first call is dropped */
    spk_bytes beginning;   /* the part of the reply that the prompt has written, with marks */
    bool reasoning_closed; /* by the prompt, so the model is not to reason */
    bool continues;        /* or the prompt ends inside a message's text, of this part: */
    spk_output_part continued;
    bool previews_calls; /* for a sink of events: a long call begins before it is whole */
} spk_output_setup;

/* Receives a reply's parts in their order. Text is whole UTF-8 characters. A call is
 * {"name", "arguments"}, both strings, and the second always holds a JSON object. */
typedef struct spk_output_sink {
    void *context;
    void (*text)(void *context, spk_output_part part, spk_slice text);
    void (*call)(void *context, json_t *call);
    void (*call_event)(void *context, spk_event event); /* if set, it gets the calls instead */
} spk_output_sink;

typedef enum spk_output_end {
    SPK_OUTPUT_MORE,  /* the reply goes on */
    SPK_OUTPUT_ENDED, /* the model has ended it */
    SPK_OUTPUT_CUT,   /* a limit has */
} spk_output_end;

/* Keeps a reference to the tools, and no pointer to the setup. NULL if memory runs out. */
spk_output_parser *spk_output_parser_create(const spk_output_setup *setup, spk_output_sink sink);
void spk_output_parser_destroy(spk_output_parser *parser);

/* Whether a token is one of the format's tags. Such a token is fed as a tag, be it a control token
 * or not, and all other text as valid UTF-8. */
bool spk_output_parser_is_tag(const spk_output_parser *parser, spk_slice token);
void spk_output_parser_feed_tag(spk_output_parser *parser, spk_slice token);
/* Any `end` but SPK_OUTPUT_MORE releases all that was held back. */
void spk_output_parser_feed(spk_output_parser *parser, spk_slice text, spk_output_end end);
/* While the reply is in its reasoning, the text that would end that, with marks; otherwise NULL. */
const char *spk_output_parser_reasoning_end(const spk_output_parser *parser);
/* Whether memory has run out on the way. */
bool spk_output_parser_failed(const spk_output_parser *parser);

/* The function of that name among a request's tools, or NULL. */
const json_t *spk_find_tool(const json_t *tools, spk_slice name);

#endif
