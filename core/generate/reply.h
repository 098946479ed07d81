/* A reply as it grows: valid UTF-8, released in whole characters, and cut at a stop string. That of
 * a chat is also parsed. A zeroed struct is empty. */
#ifndef SPK_CORE_REPLY_H
#define SPK_CORE_REPLY_H

#include "core/files/metadata.h"
#include "core/text/chat/output.h"

typedef struct spk_reply {
    spk_bytes text;    /* of a parsed reply, only the content, and stops apply only to that */
    size_t released;   /* the bytes that no stop string can take back */
    spk_bytes partial; /* the start of a character */
    spk_arena arena;
    spk_string *stops;
    size_t stop_count;
    bool defers_stops; /* while its owner sets this, a stop string is text like any other */
    bool stopped;
    const spk_string *stop; /* the one that has ended it */

    spk_output_parser *parser; /* NULL unless it is parsed */
    /* The reader may take these two at any time. */
    spk_bytes reasoning;
    json_t *calls; /* {"name", "arguments"}, both strings; NULL if there are none */
    /* Set before parsing, this sends those two to the events instead, along with the content. */
    bool has_events;
    spk_events events; /* see spk_reply_events */
    size_t told;       /* bytes of the text that have become events */
    uint32_t reasoning_tokens;
    bool failed;
} spk_reply;

/* It copies them. Empty ones are passed over. */
spk_status spk_reply_set_stops(spk_reply *reply, const char *const *stops, size_t count,
                               spk_error *error);
/* Has the reply parsed, from its first token on. The struct must then stay where it is. */
spk_status spk_reply_parse(spk_reply *reply, const spk_output_setup *setup, spk_error *error);
/* Among events, an empty SPK_EVENT_SCORES then marks the place, as a step may give many tokens. */
void spk_reply_begin_token(spk_reply *reply);
/* Bytes that are not UTF-8 become U+FFFD. A control token adds nothing, unless the parser knows it.
 * Gives true if a stop string has ended the reply. */
bool spk_reply_append(spk_reply *reply, spk_string piece, bool is_control);
/* Releases all that was held back, in which a stop string may still be found. `ended` tells that
 * the model has ended the reply, and not a limit. */
void spk_reply_finish(spk_reply *reply, bool ended);
/* All that has been released since the reader last emptied them. */
spk_events *spk_reply_events(spk_reply *reply);
spk_status spk_reply_check(const spk_reply *reply, spk_error *error);
void spk_reply_free(spk_reply *reply);

#endif
