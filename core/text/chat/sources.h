/* Finding a model's chat templates, and the special tokens that they name. */
#ifndef SPK_CORE_CHAT_SOURCES_H
#define SPK_CORE_CHAT_SOURCES_H

#include "core/text/chat/chat.h"

/* The names that transformers chooses between: "default", and "tool_use" if there are tools. */
enum {
    SPK_CHAT_DEFAULT,
    SPK_CHAT_TOOL_USE,
    SPK_CHAT_VARIANTS
};

/* Fills the empty `texts`, which the caller frees either way. One that is absent stays empty. */
spk_status spk_chat_read_templates(const spk_chat_source *source,
                                   spk_bytes texts[SPK_CHAT_VARIANTS], spk_error *error);

/* Sets bos_token, eos_token and the like in the object `variables`. */
spk_status spk_chat_read_special_tokens(const spk_chat_source *source,
                                        const spk_tokenizer *tokenizer, json_t *variables,
                                        spk_error *error);

#endif
