/* A reply's text as it grows: valid UTF-8, released in whole characters, and cut at a stop string.
 * A zeroed struct is empty. */
#ifndef SPK_CORE_REPLY_H
#define SPK_CORE_REPLY_H

#include "core/model/metadata.h"
#include "loader/base/bytes.h"

typedef struct spk_reply {
    spk_bytes text;
    size_t released;   /* the bytes that no stop string can take back */
    spk_bytes partial; /* the start of a character */
    spk_arena arena;
    spk_string *stops;
    size_t stop_count;
} spk_reply;

/* It copies them. Empty ones are passed over. */
spk_status spk_reply_set_stops(spk_reply *reply, const char *const *stops, size_t count,
                               spk_error *error);
/* Bytes that are not UTF-8 become U+FFFD. Gives true if a stop string has ended the reply. */
bool spk_reply_append(spk_reply *reply, spk_string piece);
/* Releases all that was held back. */
void spk_reply_finish(spk_reply *reply);
spk_status spk_reply_check(const spk_reply *reply, spk_error *error);
void spk_reply_free(spk_reply *reply);

#endif
