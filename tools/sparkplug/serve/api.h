/* An API: a table of fields that fill the neutral request, and writers of the neutral reply. Each
 * is a file or two in api/. */
#ifndef SPK_SERVE_API_H
#define SPK_SERVE_API_H

#include "tools/sparkplug/serve/fields.h"
#include "tools/sparkplug/serve/reply.h"

#define API_TABLES 5

/* Whatever gives JSON gives NULL when memory runs out, and whatever appends then fails `out`. */
typedef struct api {
    uint32_t task; /* of the model that answers a request which names none */
    bool is_chat;
    bool copies_items; /* into messages of the library's shape, so each takes memory twice */
    const field *fields[API_TABLES];      /* read in this order */
    const char *harmless;                 /* names that are passed over, beside the common ones */
    const unsupported_field *unsupported; /* may be NULL */
    /* After the fields; may be NULL. */
    spk_status (*finish_reading)(completion_request *wanted, spk_error *error);

    /* For a request that generates nothing. The rest but `error` is then unused. */
    spk_status (*answer)(completion_request *wanted, spk_bytes *out, spk_error *error);
    const char *count_object; /* the "object" in a count of tokens; may be NULL */
    /* For one that pools: it gives the job its tasks, and `write_whole` follows once they end. */
    spk_status (*plan)(completion_request *wanted, job *work, fault *problem);

    const char *call_prefix; /* of the ids of calls */
    void (*write_whole)(reply *said, spk_bytes *out);
    void (*write_event)(reply *said, const reply_event *event, spk_bytes *out);
    json_t *(*error)(const fault *problem);
} api;

extern const api chat_api;
extern const api chat_count_api;
extern const api chat_template_api;
extern const api text_api;
extern const api responses_api;
extern const api responses_count_api;
extern const api messages_api;
extern const api messages_count_api;
extern const api embeddings_api;
extern const api rerank_api;
extern const api tokenize_api;
extern const api detokenize_api;

/* For `answer`: {"input_tokens": N} (api/tokens.c). */
spk_status answer_token_count(completion_request *wanted, spk_bytes *out, spk_error *error);
/* {"prompt": TEXT}, with control tokens spelled out. */
spk_status answer_prompt(completion_request *wanted, spk_bytes *out, spk_error *error);

#endif
