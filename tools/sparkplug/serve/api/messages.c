/* /v1/messages and count_tokens: their replies, events and errors. */
#include "tools/sparkplug/serve/api/messages.h"

#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "tools/sparkplug/serve/writing.h"

/* Clients drop a thinking block whose signature is empty. Nothing checks it. */
#define SIGNATURE "unsigned"

static json_t *input_of(const reply_part *part) {
    json_t *input = NULL;
    spk_error error;
    (void)spk_json_parse(spk_bytes_text(&part->text), part->text.length, 0, &input, NULL, &error);
    return input;
}

/* A part that has only begun gives an empty block. */
static json_t *block_of(const reply_part *part) {
    if (part->kind == PART_CALL) {
        return json_pack("{s:s, s:s, s:o, s:o}", "type", "tool_use", "id", part->call_id.text,
                         "name", json_of_bytes(&part->name), "input",
                         part->ended ? input_of(part) : json_object());
    }
    if (part->kind == PART_REASONING) {
        return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking",
                         json_of_bytes(&part->text), "signature", part->ended ? SIGNATURE : "");
    }
    return json_pack("{s:s, s:o}", "type", "text", "text", json_of_bytes(&part->text));
}

/* Here the input tokens are only those that did not come from the cache. */
static json_t *usage_of(const totals *sum, bool is_final) {
    return json_pack("{s:I, s:i, s:I, s:I, s:{s:I}}", "input_tokens", sum->prompt - sum->cached,
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens", sum->cached,
                     "output_tokens", is_final ? sum->generated : 0, "output_tokens_details",
                     "thinking_tokens", is_final ? sum->reasoning : 0);
}

static json_t *with_ending(json_t *object, const choice *one) {
    static const char *const reasons[] = {[ENDING_TURN] = "end_turn",
                                          [ENDING_CALLS] = "tool_use",
                                          [ENDING_STOP] = "stop_sequence",
                                          [ENDING_LENGTH] = "max_tokens",
                                          [ENDING_CONTEXT] = "model_context_window_exceeded"};
    object = json_with(object, "stop_reason", json_pack("s?", reasons[one->end]));
    return json_with(object, "stop_sequence",
                     json_pack("s?", one->end == ENDING_STOP ? one->stop : NULL));
}

static json_t *message_of(const reply *said, const choice *one) {
    json_t *content = json_array();
    for (size_t i = 0; i < one->part_count; i++) {
        content = json_with(content, NULL, block_of(&one->parts[i]));
    }
    return with_ending(json_pack("{s:s+, s:s, s:s, s:s, s:o, s:o}", "id", "msg_", said->id.text,
                                 "type", "message", "role", "assistant", "model",
                                 said->wanted->shared->name, "content", content, "usage",
                                 usage_of(&said->usage, one->end)),
                       one);
}

static void write_whole(reply *said, spk_bytes *out) {
    append_exact_json(out, message_of(said, &said->choices[0]));
}

static const char *error_type(unsigned status) {
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    case 500:
        return "api_error";
    case 503:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

/* Claude Code compacts a conversation when it reads Anthropic's words for one that is too long. */
static json_t *error_of(const fault *problem) {
    spk_error told = problem->error;
    if (problem->kind == FAULT_CONTEXT && problem->prompt_tokens > 0) {
        spk_error_prefix(&told, "prompt is too long: %zu tokens > %u maximum; ",
                         problem->prompt_tokens, problem->context);
    } else if (problem->kind == FAULT_CONTEXT) {
        spk_error_prefix(&told, "prompt is too long: ");
    }
    return json_pack("{s:s, s:{s:s, s:o}}", "type", "error", "error", "type",
                     error_type(fault_http_status(problem)), "message",
                     spk_json_text(told.message));
}

static json_t *block_event(const reply *said, const char *type) {
    return json_pack("{s:s, s:I}", "type", type, "index",
                     (json_int_t)said->choices[0].part_count - 1);
}

static void write_delta(const reply *said, const char *type, const char *key, spk_slice text,
                        spk_bytes *out) {
    json_t *delta = json_pack("{s:s, s:o}", "type", type, key, json_of_slice(text));
    append_named_event(out, json_with(block_event(said, "content_block_delta"), "delta", delta));
}

static void write_event(reply *said, const reply_event *event, spk_bytes *out) {
    static const char *const deltas[][2] = {[PART_REASONING] = {"thinking_delta", "thinking"},
                                            [PART_CONTENT] = {"text_delta", "text"},
                                            [PART_CALL] = {"input_json_delta", "partial_json"}};
    const reply_part *part = event->part;
    switch (event->kind) {
    case REPLY_BEGIN:
        append_named_event(out, json_pack("{s:s, s:o}", "type", "message_start", "message",
                                          message_of(said, &(choice){0})));
        break;
    case REPLY_PART_BEGIN:
        append_named_event(out, json_with(block_event(said, "content_block_start"), "content_block",
                                          block_of(part)));
        break;
    case REPLY_PART_TEXT:
        write_delta(said, deltas[part->kind][0], deltas[part->kind][1], event->text, out);
        break;
    case REPLY_PART_END:
        if (part->kind == PART_REASONING) {
            write_delta(said, "signature_delta", "signature", spk_slice_of(SIGNATURE), out);
        }
        append_named_event(out, block_event(said, "content_block_stop"));
        break;
    case REPLY_END:
        append_named_event(out, json_pack("{s:s, s:o, s:o}", "type", "message_delta", "delta",
                                          with_ending(json_object(), &said->choices[0]), "usage",
                                          usage_of(&said->usage, true)));
        append_named_event(out, json_pack("{s:s}", "type", "message_stop"));
        break;
    case REPLY_SILENCE:
        append_named_event(out, json_pack("{s:s}", "type", "ping"));
        break;
    case REPLY_FAILURE:
        append_named_event(out, error_of(event->problem));
        break;
    default:
        break;
    }
}

#define MESSAGES                                                                                   \
    .is_chat = true, .copies_items = true,                                                         \
    .fields = {sampling_fields, constraint_fields, template_fields, messages_fields},              \
    .harmless = "context_management inference_geo speed diagnostics",                              \
    .unsupported = messages_unsupported, .finish_reading = conversation_continue_last,             \
    .error = error_of

const api messages_api = {
    MESSAGES,
    .call_prefix = "toolu_",
    .write_whole = write_whole,
    .write_event = write_event,
};

const api messages_count_api = {MESSAGES, .answer = answer_token_count};
