/* Generates one reply, for `run` and `chat`. */
#ifndef SPK_TOOLS_ANSWER_H
#define SPK_TOOLS_ANSWER_H

#include "core/generate/pictures.h"
#include "tools/sparkplug/options.h"

/* Zeroed, it is empty. */
typedef struct answer {
    spk_output_setup output;      /* has a format if the prompt is a conversation */
    const spk_prompt_text *files; /* set by the caller, if the prompt has pictures */
    spk_pictures *pictures;
    spk_bytes text;
    spk_bytes reasoning;
    bool shows_reasoning; /* a line of it is open on standard error */
    spk_token_list tokens;
    json_t *logprobs; /* if they were asked for */
    json_t *drafts;   /* for JSON, with speculation */
    spk_stream_info info;
    double prefill_seconds;
    double decode_seconds;
} answer;

/* What the flags say of a reply, checked before the model is loaded. `json_decref` the constraint.
 */
typedef struct answer_limits {
    int64_t max_tokens;
    int64_t logprobs;   /* negative: none */
    json_t *constraint; /* a request's fields, or NULL */
} answer_limits;

spk_status answer_read_limits(const options *parsed, answer_limits *limits, spk_error *error);
/* Appends a conversation's tokens, and readies the reply to be parsed. */
spk_status answer_prepare(const spk_engine *engine, const json_t *conversation,
                          spk_token_list *prompt, answer *reply, spk_error *error);
/* Unless the result is to be JSON, the text is printed as it comes, and the reasoning goes to
 * standard error. Ctrl-C ends it early. */
spk_status answer_generate(spk_engine *engine, const options *parsed, const answer_limits *limits,
                           const spk_token_list *prompt, answer *reply, spk_error *error);
void answer_print_speed(const answer *reply);
void answer_free(answer *reply);

#endif
