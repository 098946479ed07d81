/* A completion request, read and checked. */
#ifndef SPK_SERVE_ORDER_H
#define SPK_SERVE_ORDER_H

#include "tools/sparkplug/serve/service.h"

#define MAX_CHOICES 64
#define MAX_NESTING 64
/* A request's parsed values may take the greater of these. */
#define VALUES_MIB 32
#define VALUES_PER_BYTE 3

/* Zero it, and set `chat`. */
typedef struct order {
    bool chat;
    json_t *body;
    spk_request request; /* all but the prompt */
    const char *stops[SPK_MAX_STOPS];
    spk_arena biases;
    uint32_t copies; /* choices for each prompt */
    bool streamed;
    bool with_usage;

    const json_t *tools; /* NULL if the model may call none */
    bool single_call;
    bool forces_call;
    const char *forced_name; /* NULL leaves the choice among the tools to the model */
    bool forbids_calls;
    bool forbids_thinking;

    spk_token_list prompts[MAX_CHOICES];
    size_t prompt_count;
    bool in_reasoning;   /* the prompt ends inside <think> */
    spk_bytes beginning; /* of the reply: the prompt ends with it, to force a call */
} order;

/* Reads the parameters (parameters.c). A failure sets the fault's message and parameter. */
spk_status order_read(order *wanted, const spk_bytes *body, const service *shared,
                      const spk_engine *engine, fault *problem);
/* Then makes the prompts, and a task of the job for each choice (prompts.c). */
spk_status order_plan(order *wanted, const service *shared, const spk_engine *engine, job *work,
                      spk_error *error);
void order_free(order *wanted);

#endif
