/* The neutral request: what any of the APIs asks for, in the library's terms. */
#ifndef SPK_SERVE_REQUEST_H
#define SPK_SERVE_REQUEST_H

#include "loader/base/json.h"
#include "tools/sparkplug/serve/roster.h"

#define MAX_CHOICES 64
#define VALUES_PER_BYTE 3 /* memory that parsed values may take, for each byte of their text */

/* Where a chat's reasoning goes, for an API that leaves a choice. */
typedef enum reasoning_place {
    REASONING_APART,
    REASONING_INLINE, /* into the content, between <think> tags */
    REASONING_BOTH,
} reasoning_place;

/* Of one of llama.cpp's names for a reasoning format. */
reasoning_place reasoning_place_named(const char *name);

/* A request to embed or to rerank. */
typedef struct pooled_request {
    uint32_t dimensions;
    uint32_t top_n; /* 0 for all */
    const char *instruction;
    bool truncates;
    bool in_base64;
    bool returns_documents;
    size_t count; /* of texts */
    size_t tokens;
    float *results;
} pooled_request;

/* Zero it, and set the first four. */
typedef struct completion_request {
    const struct api *protocol;
    service *shared;
    const spk_engine *engine; /* borrowed until the job is submitted */
    const char *key;          /* the caller's API key; "" without any */
    json_t *body;
    spk_json_cost cost; /* of that */
    json_t *notes;      /* the API's own, for writing the reply */
    size_t recalled;    /* bytes that it has taken from the store */
    spk_arena arena;

    /* A chat, as spk_tokenize_chat takes it. "tool_choice" and "response_format" are there too, in
     * the shape of chat completions. NULL for raw text. */
    json_t *conversation;
    json_t *raw_constraint; /* for raw text, the fields that constrain the reply; may be NULL */
    const json_t *prompt;   /* raw text, token ids, or a list of either */
    const json_t *suffix;   /* a string that follows the text which is to be filled in; or NULL */

    spk_request request; /* all but the prompt */
    const char *stops[SPK_MAX_STOPS];
    const char *salt;
    int64_t reasoning_budget; /* negative: none */
    reasoning_place reasoning;
    uint32_t copies; /* choices for each prompt */
    bool streamed;
    bool with_usage;
    bool echoes;
    pooled_request pooled;

    spk_chat_options chat_options;
    spk_token_list prompts[MAX_CHOICES];
    size_t prompt_count;
    spk_pictures *pictures; /* of a chat; NULL without any */
    spk_token_list infill_ends;
    spk_output_setup output; /* of a chat */
} completion_request;

/* Gives it its `body`. That needs no model. */
spk_status request_parse(completion_request *wanted, const spk_bytes *body, spk_error *error);
/* That, unless it has been done, and has the API translate it. A failure sets the fault's message
 * and field. */
spk_status request_read(completion_request *wanted, const spk_bytes *body, fault *problem);
void request_free(completion_request *wanted);

/* Whether it asks for a call, or for an answer of some form (constraints.c). */
bool request_constrains_whole_message(const completion_request *wanted);
/* Checks tool_choice; and once the prompts are made, compiles the constraint. */
spk_status request_choose_tools(completion_request *wanted, fault *problem);
spk_status request_constrain(completion_request *wanted, fault *problem);

/* Then makes the prompts, or those and a task of the job for each choice (prompts.c). */
spk_status request_make_prompts(completion_request *wanted, size_t limit, spk_error *error);
spk_status request_plan(completion_request *wanted, job *work, fault *problem);
/* Raw text, or token ids. */
spk_status request_read_prompt(const spk_engine *engine, const json_t *prompt, spk_token_list *list,
                               spk_error *error);
/* Appends the tokens' text, control tokens included, with U+FFFD for bytes that are not UTF-8. */
void spell_tokens(const spk_engine *engine, const int32_t *ids, size_t count, spk_bytes *text);

#endif
