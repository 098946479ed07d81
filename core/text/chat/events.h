/* A reply's parts in the order in which they come, as a queue. */
#ifndef SPK_CORE_EVENTS_H
#define SPK_CORE_EVENTS_H

#include "loader/base/slice.h"

typedef enum spk_event_kind {
    SPK_EVENT_REASONING,
    SPK_EVENT_CONTENT,
    SPK_EVENT_CALL,        /* one begins, and the text is the function's name */
    SPK_EVENT_ARGUMENTS,   /* more of that call's JSON */
    SPK_EVENT_CALL_END,    /* its arguments are now an object */
    SPK_EVENT_CALL_BROKEN, /* they never will be, and the call's text follows as content */
    SPK_EVENT_SCORES,      /* a token's log-probabilities, in the layout of whoever adds them */
} spk_event_kind;

typedef struct spk_event {
    spk_event_kind kind;
    spk_slice text;
} spk_event;

/* A zeroed struct is empty. Check, truncate and free it through its bytes. */
typedef struct spk_events {
    spk_bytes bytes;
    size_t last; /* where the last event begins */
} spk_events;

/* If it `joins`, more of the same text goes into the event before. */
void spk_events_add(spk_events *queue, spk_event event, bool joins);
/* Takes the first event off a slice of a queue's bytes; false if none is left. */
bool spk_events_next(spk_slice *queue, spk_event *event);

#endif
