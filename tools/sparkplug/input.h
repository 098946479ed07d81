/* What the user gives as a prompt: text, a file, token ids, or a conversation. */
#ifndef SPK_TOOLS_INPUT_H
#define SPK_TOOLS_INPUT_H

#include "core/generate/engine.h"
#include "tools/sparkplug/options.h"

/* A prompt, read before the model is loaded so that a fault costs no wait. Zeroed, it is empty. */
typedef struct input {
    spk_bytes text;
    spk_token_list ids; /* from --prompt-tokens; otherwise empty until `text` is tokenized */
} input;

bool input_is_given(const options *parsed);
/* From -p, -f or --prompt-tokens, or else from standard input if that is no terminal. Unless
 * `exact`, a file is brought to plain UTF-8, and the line break that ends it is dropped. */
spk_status input_read(const options *parsed, bool exact, input *prompt, spk_error *error);
/* Puts what is piped in before the text of -p or -f, with an empty line between. */
spk_status input_join_piped(const options *parsed, input *prompt, spk_error *error);
/* Tokenizes the text, if there are no ids. `flags` are spk_tokenize's. */
spk_status input_tokenize(const spk_engine *engine, uint32_t flags, input *prompt,
                          spk_error *error);
void input_free(input *prompt);

/* The level that the settings ask for, or NULL. */
const char *input_reasoning_effort(const spk_settings *settings);
/* The object of --chat-template-kwargs and the reasoning settings; NULL if they set nothing. */
spk_status input_template_arguments(const options *parsed, json_t **object, spk_error *error);

/* {"messages": [...]} with the system message and the template's variables, if they are given. */
spk_status conversation_start(const options *parsed, json_t **conversation, spk_error *error);
spk_status conversation_add(json_t *conversation, const char *role, const char *text, size_t length,
                            spk_error *error);

#endif
