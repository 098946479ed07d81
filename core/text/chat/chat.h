/* A conversation, put into the model's own chat format. Threads may share a format. */
#ifndef SPK_CORE_CHAT_H
#define SPK_CORE_CHAT_H

#include "core/text/chat/output.h"
#include "core/text/chat/pictures.h"
#include "core/text/tokenizer/tokenizer.h"
#include "loader/base/bytes.h"

#include <jansson.h>

typedef struct spk_chat_format spk_chat_format;

/* Where the templates come from: `file` or `text` if one is set, or else the metadata or folder. */
typedef struct spk_chat_source {
    const char *file;
    const spk_metadata *metadata;
    const char *folder;
    const char *text; /* a template, or "chatml" */
} spk_chat_source;

/* A model with no template, or one that cannot be parsed, still opens, as it can serve raw text;
 * rendering then fails and says why. A bad `file` or `text` fails here. The tokenizer outlives the
 * format. */
spk_status spk_chat_format_open(const spk_chat_source *source, const spk_tokenizer *tokenizer,
                                spk_chat_format **format, spk_error *error);
void spk_chat_format_close(spk_chat_format *format);
bool spk_chat_format_has_template(const spk_chat_format *format);

/* Appends a request's tokens and, unless `text` is NULL, its rendered text. The request is shaped
 * as OpenAI's: "messages", and optionally "tools", "reasoning_effort", "chat_template_kwargs",
 * "continue_final_message" and "add_generation_prompt" (by default, the opposite of that). Control
 * strings inside it stay text. */
spk_status spk_chat_encode(const spk_chat_format *format, const json_t *request,
                           spk_token_list *tokens, spk_bytes *text, spk_error *error);

typedef struct spk_chat_options {
    json_t *variables;  /* for the template, where the request sets none; may be NULL */
    const char *effort; /* likewise, a reasoning_effort */
    bool thinks;        /* turns reasoning on, whatever those two say */
    bool single_call;
    bool consumes_messages; /* saves a copy of them; the request's are then of no more use */
    /* Gets the request's pictures, each of which is one placeholder among the tokens. NULL refuses
     * them. */
    spk_chat_pictures *pictures;
} spk_chat_options;

spk_status spk_chat_encode_with(const spk_chat_format *format, const json_t *request,
                                const spk_chat_options *options, spk_token_list *tokens,
                                spk_bytes *text, spk_error *error);

/* The same for a caller that will parse the reply, so tools are SPK_ERROR_UNSUPPORTED if the
 * model's calls cannot be read. The setup points into the request. Free its `beginning` either
 * way. */
spk_status spk_chat_prepare(const spk_chat_format *format, const json_t *request,
                            const spk_chat_options *options, spk_token_list *tokens,
                            spk_output_setup *setup, spk_error *error);

#endif
