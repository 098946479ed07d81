/* The neutral reply: each choice's parts as they have come so far, and the events by which a
 * streamed one grows. Only its connection's thread touches it. */
#ifndef SPK_SERVE_REPLY_H
#define SPK_SERVE_REPLY_H

#include "tools/sparkplug/serve/request.h"

typedef struct identifier {
    char text[64];
} identifier;

/* The prefix, and then random digits. */
identifier identifier_make(const char *prefix);

typedef enum part_kind {
    PART_REASONING,
    PART_CONTENT,
    PART_CALL,
} part_kind;

typedef struct reply_part {
    part_kind kind;
    spk_bytes text; /* of a call, its arguments */
    spk_bytes name;
    identifier call_id;
    size_t call_index;  /* among the choice's calls */
    size_t first_score; /* its tokens', as offsets into the choice's scores */
    size_t scores_end;
    bool ended;
    bool broken; /* a call that was streamed, and whose arguments never became whole */
    size_t told; /* the API's own counts */
    size_t decoded;
} reply_part;

typedef enum choice_ending {
    ENDING_NONE,
    ENDING_TURN,
    ENDING_CALLS,
    ENDING_STOP, /* by a stop string */
    ENDING_LENGTH,
    ENDING_CONTEXT,
} choice_ending;

typedef struct choice {
    reply_part *parts;
    size_t part_count;
    size_t part_capacity;
    size_t call_count;
    bool has_whole_call;
    spk_bytes scores; /* see `score`; an API may empty them once it has told them */
    size_t offset;    /* the API's own count */
    bool begun;
    choice_ending end;
    const char *stop; /* with ENDING_STOP */
} choice;

typedef struct totals {
    json_int_t prompt;
    json_int_t cached;
    json_int_t generated;
    json_int_t reasoning;
    json_int_t drafted;
    json_int_t accepted;
    double reading; /* milliseconds up to the first token */
    double writing;
} totals;

/* Zero it, and set `wanted`. */
typedef struct reply {
    const completion_request *wanted;
    identifier id; /* without a prefix */
    json_int_t created;
    choice choices[MAX_CHOICES];
    size_t choice_count;
    totals usage; /* so far */
    bool begun;
    json_int_t sequence; /* the API's own count */
} reply;

typedef enum reply_event_kind {
    REPLY_BEGIN,
    REPLY_CHOICE_BEGIN,
    REPLY_PART_BEGIN,
    REPLY_PART_TEXT, /* the part already has it */
    REPLY_PART_END,
    REPLY_CHOICE_END,
    REPLY_END,
    REPLY_SILENCE, /* there has been no event for a while */
    REPLY_FAILURE, /* nothing follows it */
} reply_event_kind;

typedef struct reply_event {
    reply_event_kind kind;
    size_t choice;
    reply_part *part; /* the choice's last */
    spk_slice text;
    const fault *problem;
} reply_event;

/* Takes in, and empties, what each choice has gained. A streamed reply's events go to `out`, as its
 * API writes them; a whole one goes there once it is `over`. */
void reply_advance(reply *said, progress *gained, uint64_t submitted_at, bool over, spk_bytes *out);
/* For a stream: tells an event that is of no choice. */
void reply_tell(reply *said, reply_event event, spk_bytes *out);
void reply_free(reply *said);

#endif
