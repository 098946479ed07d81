/* Where a reply must not end, and where its reasoning must: min_tokens, stop tokens and the
 * thinking budget. They act on a row's logits, as a function of the tokens before it alone. */
#ifndef SPK_CORE_STEERING_H
#define SPK_CORE_STEERING_H

#include "core/generate/engine.h"

/* A zeroed struct changes nothing. */
typedef struct spk_steering {
    uint32_t min_tokens;
    spk_token_list stop_ids;
    bool has_budget;
    uint32_t budget;
    spk_bytes message;     /* goes before the end of reasoning that is cut */
    spk_token_list forced; /* the reply's tokens from `forced_from` on */
    uint32_t forced_from;
} spk_steering;

/* For a reply that is parsed. A negative budget is none, and the message may be NULL. */
spk_status spk_steering_set_budget(spk_steering *steering, int64_t budget, const char *message,
                                   spk_error *error);
void spk_steering_free(spk_steering *steering);

/* Whether the token would end the reply. */
bool spk_stream_ends_at(const spk_stream *stream, int32_t id);

/* Before each token is chosen. */
spk_status spk_steering_advance(spk_stream *stream, spk_error *error);
/* Whether these are not the likeliest tokens once the whole row has been steered. */
bool spk_steering_changes(const spk_stream *stream, const spk_candidates *candidates);
void spk_steering_apply(const spk_stream *stream, float *logits, uint32_t count);

#endif
