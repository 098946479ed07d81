/* What is done to a template's output before it is tokenized. A lack of memory fails its bytes. */
#ifndef SPK_CORE_RENDERING_H
#define SPK_CORE_RENDERING_H

#include "core/text/chat/capabilities.h"
#include "core/text/chat/chat.h"

/* Opens the model's turn, where the format's templates are known to leave it closed. */
void spk_rendering_open_turn(spk_rendering *rendering, const spk_output_format *format);

/* Notes whether the prompt's end has opened or closed the reply's reasoning. */
spk_status spk_rendering_begin_reply(const spk_rendering *rendering, spk_output_setup *setup,
                                     spk_error *error);

/* Many vocabularies do not count their tags as control tokens. This keeps them text all the same:
 * the template's tags in tools' results, and the output format's tokens in all of the request. */
void spk_rendering_protect_tags(spk_rendering *rendering, const spk_tokenizer *tokenizer,
                                const spk_chat_capabilities *capabilities);

#endif
