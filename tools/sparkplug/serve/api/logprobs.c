/* Log-probabilities, in the two shapes that OpenAI's APIs have. */
#include "loader/base/encoding.h"
#include "tools/sparkplug/serve/api/openai.h"

#include <math.h>

#define LEAST_LOGPROB (-9999.0) /* OpenAI's stand-in for minus infinity */

typedef struct scored {
    score entry;
    const char *bytes;
} scored;

static scored take_score(const char **cursor) {
    scored token = {.bytes = *cursor + sizeof token.entry};
    memcpy(&token.entry, *cursor, sizeof token.entry);
    *cursor = token.bytes + token.entry.length;
    return token;
}

/* A part of a character is spelled as OpenAI does: "bytes:\xe2\x82". */
static spk_bytes spell(const scored *token) {
    spk_bytes text = {0};
    size_t length = token->entry.length;
    if (spk_utf8_valid_length(token->bytes, length) == length && !memchr(token->bytes, 0, length)) {
        spk_bytes_append(&text, token->bytes, length);
        return text;
    }
    spk_bytes_append_text(&text, "bytes:");
    for (size_t i = 0; i < length; i++) {
        spk_bytes_format(&text, "\\x%02x", (unsigned char)token->bytes[i]);
    }
    return text;
}

static json_t *name_of(const scored *token) {
    spk_bytes text = spell(token);
    json_t *name = json_of_bytes(&text);
    spk_bytes_free(&text);
    return name;
}

static json_t *logprob_of(const scored *token) {
    float logprob = token->entry.logprob;
    return isnan(logprob) ? json_null() : json_real(fmax(logprob, LEAST_LOGPROB));
}

static json_t *chat_score(const scored *token) {
    json_t *bytes = json_array();
    for (size_t i = 0; i < token->entry.length; i++) {
        bytes = json_with(bytes, NULL, json_integer((unsigned char)token->bytes[i]));
    }
    return json_pack("{s:o, s:o, s:o}", "token", name_of(token), "logprob", logprob_of(token),
                     "bytes", bytes);
}

json_t *openai_chat_logprobs(spk_slice scores) {
    const char *cursor = scores.start;
    json_t *content = json_array();
    while (cursor < scores.end) {
        scored chosen = take_score(&cursor);
        json_t *rivals = json_array();
        for (uint32_t i = 0; i < chosen.entry.alternatives; i++) {
            scored rival = take_score(&cursor);
            rivals = json_with(rivals, NULL, chat_score(&rival));
        }
        content = json_with(content, NULL, json_with(chat_score(&chosen), "top_logprobs", rivals));
    }
    return content;
}

json_t *openai_text_logprobs(spk_slice scores, size_t *offset) {
    const char *cursor = scores.start;
    json_t *tokens = json_array();
    json_t *values = json_array();
    json_t *tops = json_array();
    json_t *offsets = json_array();
    while (cursor < scores.end) {
        scored chosen = take_score(&cursor);
        json_t *rivals = isnan(chosen.entry.logprob) ? json_null() : json_object();
        for (uint32_t i = 0; i < chosen.entry.alternatives; i++) {
            scored rival = take_score(&cursor);
            spk_bytes name = spell(&rival);
            rivals =
                json_with(rivals, spk_bytes_text(&name), name.failed ? NULL : logprob_of(&rival));
            spk_bytes_free(&name);
        }
        tokens = json_with(tokens, NULL, name_of(&chosen));
        values = json_with(values, NULL, logprob_of(&chosen));
        tops = json_with(tops, NULL, rivals);
        offsets = json_with(offsets, NULL, json_integer((json_int_t)*offset));
        for (size_t i = 0; i < chosen.entry.length; i++) {
            *offset += ((unsigned char)chosen.bytes[i] & 0xc0) != 0x80;
        }
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", tokens, "token_logprobs", values,
                     "top_logprobs", tops, "text_offset", offsets);
}
