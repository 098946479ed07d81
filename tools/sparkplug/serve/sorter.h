/* Sorts a chat reply, as it arrives, into reasoning, content and tool calls. The result does not
 * depend on where the pieces are cut, so a streamed reply equals a whole one. */
#ifndef SPK_SERVE_SORTER_H
#define SPK_SERVE_SORTER_H

#include "loader/base/bytes.h"

#include <jansson.h>

typedef enum sorter_state {
    SORTER_START,
    SORTER_REASONING,
    SORTER_CONTENT,
    SORTER_CALL,
    SORTER_AFTER_CALL,
} sorter_state;

/* Zero it, and set the first three. */
typedef struct sorter {
    sorter_state state;  /* SORTER_REASONING if the prompt ends inside <think> */
    const json_t *tools; /* without any, a call is content */
    bool single_call;    /* whatever follows the first call is dropped */

    spk_bytes held;  /* what may yet turn out to be a tag, a call, or the blanks beside one */
    size_t searched; /* of a held call, the bytes that have no closing tag */
    bool begun;      /* the part has had more than blanks */
    bool content_seen;
    size_t call_count;
    bool failed;

    /* What is sorted. The caller may empty these at any time. */
    spk_bytes reasoning;
    spk_bytes content;
    json_t *calls; /* {"name", "arguments"}, both strings; NULL if there are none */
} sorter;

/* `last` releases all that is held. */
spk_status sorter_feed(sorter *sorting, const char *text, size_t length, bool last,
                       spk_error *error);
void sorter_free(sorter *sorting);

bool sorter_knows_tag(const char *text, size_t length);
/* Whether a prompt leaves its reply inside <think>. */
bool sorter_opens_reasoning(const char *prompt, size_t length);

#endif
