/* Choices, log-probabilities and usage, for both endpoints, whole and streamed. */
#include "tools/sparkplug/serve/responses.h"

#include "loader/base/array.h"
#include "loader/base/encoding.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

#define LEAST_LOGPROB (-9999.0) /* OpenAI's stand-in for minus infinity */

identifier response_identifier(const char *prefix) {
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, GRND_NONBLOCK) != sizeof bits) {
        bits[0] = bits[1] = spk_clock();
    }
    identifier made;
    snprintf(made.text, sizeof made.text, "%s%016" PRIx64 "%08" PRIx32, prefix, bits[0],
             (uint32_t)bits[1]);
    return made;
}

/* Gives the container back; or releases it and gives NULL, if the value could not be added. */
static json_t *with(json_t *container, const char *key, json_t *value) {
    if (key ? json_object_set_new(container, key, value)
            : json_array_append_new(container, value)) {
        json_decref(container);
        return NULL;
    }
    return container;
}

static json_t *text_of(const spk_bytes *text) {
    return json_stringn(spk_bytes_text(text), text->length);
}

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
    json_t *name = text.failed ? NULL : text_of(&text);
    spk_bytes_free(&text);
    return name;
}

static json_t *logprob_of(const scored *token) {
    return json_real(fmax(token->entry.logprob, LEAST_LOGPROB));
}

static json_t *chat_score(const scored *token) {
    json_t *bytes = json_array();
    for (size_t i = 0; i < token->entry.length; i++) {
        bytes = with(bytes, NULL, json_integer((unsigned char)token->bytes[i]));
    }
    return json_pack("{s:o, s:o, s:o}", "token", name_of(token), "logprob", logprob_of(token),
                     "bytes", bytes);
}

static json_t *chat_logprobs(const char *cursor, const char *end) {
    json_t *content = json_array();
    while (cursor < end) {
        scored chosen = take_score(&cursor);
        json_t *rivals = json_array();
        for (uint32_t i = 0; i < chosen.entry.alternatives; i++) {
            scored rival = take_score(&cursor);
            rivals = with(rivals, NULL, chat_score(&rival));
        }
        content = with(content, NULL, with(chat_score(&chosen), "top_logprobs", rivals));
    }
    return json_pack("{s:o, s:n}", "content", content, "refusal");
}

static json_t *text_logprobs(const char *cursor, const char *end, size_t *offset) {
    json_t *tokens = json_array();
    json_t *values = json_array();
    json_t *tops = json_array();
    json_t *offsets = json_array();
    while (cursor < end) {
        scored chosen = take_score(&cursor);
        json_t *rivals = json_object();
        for (uint32_t i = 0; i < chosen.entry.alternatives; i++) {
            scored rival = take_score(&cursor);
            spk_bytes name = spell(&rival);
            rivals = with(rivals, spk_bytes_text(&name), name.failed ? NULL : logprob_of(&rival));
            spk_bytes_free(&name);
        }
        tokens = with(tokens, NULL, name_of(&chosen));
        values = with(values, NULL, logprob_of(&chosen));
        tops = with(tops, NULL, rivals);
        offsets = with(offsets, NULL, json_integer((json_int_t)*offset));
        for (size_t i = 0; i < chosen.entry.length; i++) {
            *offset += ((unsigned char)chosen.bytes[i] & 0xc0) != 0x80;
        }
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", tokens, "token_logprobs", values,
                     "top_logprobs", tops, "text_offset", offsets);
}

static json_t *logprobs_of(const completion_request *wanted, choice *state,
                           const spk_bytes *scores) {
    if (!(wanted->request.flags & SPK_REQUEST_LOGPROBS)) {
        return json_null();
    }
    const char *start = spk_bytes_text(scores);
    return wanted->chat ? chat_logprobs(start, start + scores->length)
                        : text_logprobs(start, start + scores->length, &state->offset);
}

static json_t *calls_of(choice *state, const json_t *functions, bool streamed) {
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(functions); i++, state->call_count++) {
        json_t *call = json_pack("{s:s, s:s, s:O}", "id", response_identifier("call_").text, "type",
                                 "function", "function", json_array_get(functions, i));
        if (streamed) {
            call = with(call, "index", json_integer((json_int_t)state->call_count));
        }
        calls = with(calls, NULL, call);
    }
    return calls;
}

/* A whole message, or a stream's delta. */
static json_t *message_of(choice *state, progress *gained, bool streamed) {
    json_t *message = json_object();
    if (!state->announced) {
        message = with(message, "role", json_string("assistant"));
    }
    if (gained->text.length > 0 || !state->announced) {
        bool only_calls = gained->calls && gained->text.length == 0;
        message = with(message, "content", only_calls ? json_null() : text_of(&gained->text));
    }
    if (gained->reasoning.length > 0) {
        message = with(message, "reasoning_content", text_of(&gained->reasoning));
    }
    if (gained->calls) {
        message = with(message, "tool_calls", calls_of(state, gained->calls, streamed));
    }
    spk_bytes_truncate(&gained->reasoning, 0);
    json_decref(gained->calls);
    gained->calls = NULL;
    state->announced = true;
    return message;
}

static const char *finish_reason(const choice *state, uint32_t ending) {
    if (ending == SPK_STREAM_LENGTH || ending == SPK_STREAM_CONTEXT) {
        return "length";
    }
    return state->call_count > 0 ? "tool_calls" : "stop";
}

spk_status response_choice(const completion_request *wanted, size_t index, choice *state,
                           progress *gained, json_t **entry, spk_error *error) {
    uint32_t ending = gained->info.state;
    bool ended = ending != SPK_STREAM_RUNNING;
    json_t *said =
        wanted->chat ? message_of(state, gained, wanted->streamed) : text_of(&gained->text);
    bool empty =
        said && json_object_size(said) + json_string_length(said) + gained->scores.length == 0;
    /* As with OpenAI, a stream's reason has a chunk to itself: some clients read no text there. */
    state->finished = ended && (empty || !wanted->streamed);
    *entry = NULL;
    if (empty && !ended) {
        json_decref(said);
    } else {
        const char *key = !wanted->chat ? "text" : wanted->streamed ? "delta" : "message";
        *entry = json_pack("{s:I, s:o, s:o, s:s?}", "index", (json_int_t)index, key, said,
                           "logprobs", logprobs_of(wanted, state, &gained->scores), "finish_reason",
                           state->finished ? finish_reason(state, ending) : NULL);
        if (!*entry) {
            return spk_fail_memory(error, "a reply");
        }
    }
    spk_bytes_truncate(&gained->text, 0);
    spk_bytes_truncate(&gained->scores, 0);
    return SPK_OK;
}

static double rate(json_int_t tokens, double milliseconds) {
    return tokens > 0 && milliseconds > 0 ? 1e3 * (double)tokens / milliseconds : 0;
}

bool response_totals(json_t *reply, const completion_request *wanted, const progress *gained,
                     size_t count, uint64_t submitted_at) {
    json_int_t prompt = 0;
    json_int_t cached = 0;
    json_int_t generated = 0;
    json_int_t drafted = 0;
    json_int_t accepted = 0;
    uint64_t first = SPK_MAX(gained[0].first_token_at, submitted_at);
    uint64_t last = first;
    for (size_t i = 0; i < count; i++) {
        const spk_stream_info *info = &gained[i].info;
        prompt += i % wanted->copies == 0 ? info->prompt_tokens : 0;
        cached += i % wanted->copies == 0 ? info->prompt_cached : 0;
        generated += info->generated;
        drafted += info->drafted;
        accepted += info->accepted;
        last = SPK_MAX(last, gained[i].last_token_at);
    }
    double reading = (double)(first - submitted_at) * 1e-6;
    double writing = (double)(last - first) * 1e-6;
    json_t *usage = json_pack("{s:I, s:I, s:I, s:{s:I}}", "prompt_tokens", prompt,
                              "completion_tokens", generated, "total_tokens", prompt + generated,
                              "prompt_tokens_details", "cached_tokens", cached);
    json_t *timings = json_pack(
        "{s:I, s:I, s:f, s:f, s:I, s:f, s:f, s:I, s:I}", "cache_n", cached, "prompt_n",
        prompt - cached, "prompt_ms", reading, "prompt_per_second", rate(prompt - cached, reading),
        "predicted_n", generated, "predicted_ms", writing, "predicted_per_second",
        rate(generated - 1, writing), "draft_n", drafted, "draft_n_accepted", accepted);
    bool added = json_object_set_new(reply, "usage", usage) == 0;
    return json_object_set_new(reply, "timings", timings) == 0 && added;
}
