/* Takes the pictures of a conversation through its template. Each becomes a mark in its message's
 * text, so that it stays in place however the history is rearranged. The marks are no UTF-8, so no
 * text can imitate one. */
#ifndef SPK_CORE_CHAT_PICTURES_H
#define SPK_CORE_CHAT_PICTURES_H

#include "core/text/template/template.h"

#define SPK_MAX_PICTURES 1024U /* in one prompt */

typedef struct spk_chat_picture {
    json_t *part;
    size_t message; /* where the request has it */
    size_t index;
} spk_chat_picture;

/* Zero all but one of the first two, and end it with spk_chat_pictures_free. */
typedef struct spk_chat_pictures {
    const char *mark;        /* what the model's own template writes for one */
    const char *refusal;     /* or why it takes none */
    spk_chat_picture *found; /* in the request's order */
    size_t count;
    size_t capacity;
    uint16_t order[SPK_MAX_PICTURES]; /* of those, in the prompt */
    size_t ordered;
} spk_chat_pictures;

bool spk_chat_part_is_picture(const json_t *part);
/* Appends the part's mark to its message's text. `pictures` may be NULL, which refuses it. */
spk_status spk_chat_pictures_mark(spk_chat_pictures *pictures, spk_chat_picture picture,
                                  spk_bytes *text, spk_error *error);
/* Once the messages are in their last order. A template that knows pictures gets those of the user
 * as parts. Many leave out those of other roles, so these stay marks. */
spk_status spk_chat_pictures_arrange(spk_chat_pictures *pictures, const spk_template *compiled,
                                     json_t *messages, spk_error *error);
/* Replaces the marks that are left. A lack of memory fails the rendering's bytes. */
void spk_chat_pictures_write(const spk_chat_pictures *pictures, spk_rendering *rendering);
void spk_chat_pictures_free(spk_chat_pictures *pictures);

#endif
