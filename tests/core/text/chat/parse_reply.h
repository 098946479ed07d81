/* The half of encode_chat that parses a reply. */
#ifndef SPK_TESTS_PARSE_REPLY_H
#define SPK_TESTS_PARSE_REPLY_H

#include "core/text/chat/chat.h"

/* Parses a request's "reply" token by token, and cut in two in every way. Gives the list of the
 * distinct results, each [reasoning, content, calls] or an error's message.
 *
 * The reply is a list of strings, of which every second only spells the tokens in it. The request
 * may also have "stop", "cut" (a limit ends the reply) and "starved" (it is parsed again with each
 * of jansson's allocations failing in turn).
 *
 * `events` gets the list of a streamed reply's, in which SPK_EVENT_SCORES marks its last token. */
json_t *parse_reply(const spk_tokenizer *tokenizer, const spk_output_setup *setup,
                    const json_t *request, json_t **events);

/* To be jansson's allocator. */
void *allocate_or_fail(size_t size);

#endif
