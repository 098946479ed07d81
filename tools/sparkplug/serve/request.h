/* A completion request, read and checked. */
#ifndef SPK_SERVE_REQUEST_H
#define SPK_SERVE_REQUEST_H

#include "tools/sparkplug/serve/service.h"

#define MAX_CHOICES 64
#define MAX_NESTING 64
/* A request's parsed values may take the greater of these. */
#define VALUES_MIB 32
#define VALUES_PER_BYTE 3
/* What each item of a chat counts for at the least, as the template gets a value for it too. */
#define CHAT_ITEM_BYTES 64

/* Zero it, and set `chat`. */
typedef struct completion_request {
    bool chat;
    json_t *body;
    spk_request request; /* all but the prompt */
    const char *stops[SPK_MAX_STOPS];
    spk_arena biases;
    uint32_t copies; /* choices for each prompt */
    bool streamed;
    bool with_usage;

    const json_t *tools; /* NULL if the model may call none */
    spk_chat_options chat_options;
    bool forbids_calls;

    spk_token_list prompts[MAX_CHOICES];
    size_t prompt_count;
    spk_output_setup output; /* of a chat */
} completion_request;

/* Reads the parameters (parameters.c). A failure sets the fault's message and parameter. */
spk_status request_read(completion_request *wanted, const spk_bytes *body, const service *shared,
                        const spk_engine *engine, fault *problem);
/* Then makes the prompts, and a task of the job for each choice (prompts.c). */
spk_status request_plan(completion_request *wanted, const service *shared, const spk_engine *engine,
                        job *work, spk_error *error);
void request_free(completion_request *wanted);

#endif
