/* The frame around the choices of chat completions and text completions, whole and streamed. */
#include "tools/sparkplug/serve/api/openai.h"

static spk_status read_stream_options(completion_request *wanted, const field *row, json_t *value,
                                      spk_error *error) {
    (void)row;
    const json_t *usage = json_given(value, "include_usage");
    wanted->with_usage = json_is_true(usage);
    return json_is_object(value) && (!usage || json_is_boolean(usage))
               ? SPK_OK
               : refuse(error, "must be an object, as in {\"include_usage\": true}.");
}

/* llama.cpp's name for both of OpenAI's fields. */
static spk_status read_probs(completion_request *wanted, const field *row, json_t *value,
                             spk_error *error) {
    SPK_TRY(read_count(wanted, row, value, error));
    wanted->request.flags |= wanted->request.top_logprobs > 0 ? SPK_REQUEST_LOGPROBS : 0;
    return SPK_OK;
}

const field openai_fields[] = {
    {"stream_options", .read = read_stream_options},
    {"n_predict", read_length, AT(request.max_tokens), -1, 1e18},
    {"max_tokens", read_length, AT(request.max_tokens), -1, 1e18},
    {"max_completion_tokens", read_length, AT(request.max_tokens), -1, 1e18},
    {"n", read_count, AT(copies), 1, MAX_CHOICES},
    {"n_probs", read_probs, AT(request.top_logprobs), 0, SPK_MAX_TOP_LOGPROBS},
    {0},
};

static json_t *take_logprobs(const completion_request *wanted, choice *one) {
    if (!(wanted->request.flags & SPK_REQUEST_LOGPROBS)) {
        return json_null();
    }
    spk_slice scores = spk_slice_of_bytes(&one->scores);
    json_t *logprobs = wanted->conversation ? json_pack("{s:o, s:n}", "content",
                                                        openai_chat_logprobs(scores), "refusal")
                                            : openai_text_logprobs(scores, &one->offset);
    spk_bytes_truncate(&one->scores, 0);
    return logprobs;
}

static json_t *entry_of(reply *said, size_t index, json_t *says, bool is_last) {
    static const char *const reasons[] = {[ENDING_TURN] = "stop",
                                          [ENDING_CALLS] = "tool_calls",
                                          [ENDING_STOP] = "stop",
                                          [ENDING_LENGTH] = "length",
                                          [ENDING_CONTEXT] = "length"};
    const completion_request *wanted = said->wanted;
    choice *one = &said->choices[index];
    const char *key = !wanted->conversation ? "text" : wanted->streamed ? "delta" : "message";
    return json_pack("{s:I, s:o, s:o, s:s?}", "index", (json_int_t)index, key, says, "logprobs",
                     take_logprobs(wanted, one), "finish_reason",
                     is_last ? reasons[one->end] : NULL);
}

static json_t *envelope(const reply *said, json_t *choices) {
    const completion_request *wanted = said->wanted;
    const char *kind = !wanted->conversation ? "text_completion"
                       : wanted->streamed    ? "chat.completion.chunk"
                                             : "chat.completion";
    return json_pack("{s:s+, s:s, s:I, s:s, s:s+, s:o, s:o*}", "id",
                     wanted->conversation ? "chatcmpl-" : "cmpl-", said->id.text, "object", kind,
                     "created", said->created, "model", wanted->shared->name, "system_fingerprint",
                     "sparkplug-", spk_version(), "choices", choices, "usage",
                     wanted->streamed && wanted->with_usage ? json_null() : NULL);
}

static double rate(json_int_t tokens, double milliseconds) {
    return tokens > 0 && milliseconds > 0 ? 1e3 * (double)tokens / milliseconds : 0;
}

/* With "usage" and, as llama.cpp's clients expect, "timings". */
static json_t *with_totals(const reply *said, json_t *choices) {
    const totals *sum = &said->usage;
    json_int_t read = sum->prompt - sum->cached;
    json_t *usage =
        json_pack("{s:I, s:I, s:I, s:{s:I}, s:{s:I}}", "prompt_tokens", sum->prompt,
                  "completion_tokens", sum->generated, "total_tokens", sum->prompt + sum->generated,
                  "prompt_tokens_details", "cached_tokens", sum->cached,
                  "completion_tokens_details", "reasoning_tokens", sum->reasoning);
    json_t *timings =
        json_pack("{s:I, s:I, s:f, s:f, s:I, s:f, s:f, s:I, s:I}", "cache_n", sum->cached,
                  "prompt_n", read, "prompt_ms", sum->reading, "prompt_per_second",
                  rate(read, sum->reading), "predicted_n", sum->generated, "predicted_ms",
                  sum->writing, "predicted_per_second", rate(sum->generated - 1, sum->writing),
                  "draft_n", sum->drafted, "draft_n_accepted", sum->accepted);
    return json_with(json_with(envelope(said, choices), "usage", usage), "timings", timings);
}

void openai_write_whole(reply *said, json_t *(*says)(const reply *said, const choice *one),
                        spk_bytes *out) {
    json_t *choices = json_array();
    for (size_t i = 0; i < said->choice_count; i++) {
        choices = json_with(choices, NULL, entry_of(said, i, says(said, &said->choices[i]), true));
    }
    append_json(out, with_totals(said, choices));
}

void openai_write_chunk(reply *said, size_t index, json_t *says, spk_bytes *out) {
    append_event(out, envelope(said, json_pack("[o]", entry_of(said, index, says, false))));
}

static json_t *nothing(const reply *said) {
    return said->wanted->conversation ? json_object() : json_string("");
}

/* As with OpenAI, the reason has a chunk to itself: some clients read nothing else there. */
static void end_choice(reply *said, size_t index, spk_bytes *out) {
    if (said->choices[index].scores.length > 0) {
        openai_write_chunk(said, index, nothing(said), out);
    }
    append_event(out, envelope(said, json_pack("[o]", entry_of(said, index, nothing(said), true))));
}

/* Some clients time out in spite of comments, so a reply that has begun also gets an empty chunk.
 */
static void break_silence(reply *said, spk_bytes *out) {
    spk_bytes_append_text(out, ": keep-alive\n\n");
    for (size_t i = 0; i < said->choice_count; i++) {
        if (said->choices[i].begun && !said->choices[i].end) {
            openai_write_chunk(said, i, nothing(said), out);
            break;
        }
    }
}

void openai_write_other(reply *said, const reply_event *event, spk_bytes *out) {
    if (event->kind == REPLY_CHOICE_END) {
        end_choice(said, event->choice, out);
    } else if (event->kind == REPLY_SILENCE) {
        break_silence(said, out);
    } else if (event->kind == REPLY_FAILURE) {
        append_event(out, fault_json(event->problem));
    } else if (event->kind == REPLY_END) {
        if (said->wanted->with_usage) {
            append_event(out, with_totals(said, json_array()));
        }
        spk_bytes_append_text(out, "data: [DONE]\n\n");
    }
}
