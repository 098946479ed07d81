/* What OpenAI's chat completions and text completions share. */
#ifndef SPK_SERVE_OPENAI_H
#define SPK_SERVE_OPENAI_H

#include "tools/sparkplug/serve/api.h"
#include "tools/sparkplug/serve/writing.h"

extern const field openai_fields[];

/* Appends the whole reply, of which `says` gives each choice's message or text. */
void openai_write_whole(reply *said, json_t *(*says)(const reply *said, const choice *one),
                        spk_bytes *out);
/* Appends a stream's chunk for one choice. */
void openai_write_chunk(reply *said, size_t index, json_t *says, spk_bytes *out);
/* Writes the events that say nothing: ends, silence and failure. */
void openai_write_other(reply *said, const reply_event *event, spk_bytes *out);

/* Lists of tokens (logprobs.c). `offset` counts the characters of those that were given. */
json_t *openai_chat_logprobs(spk_slice scores);
json_t *openai_text_logprobs(spk_slice scores, size_t *offset);

#endif
