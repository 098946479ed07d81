/* /v1/chat/completions. */
#include "tools/sparkplug/serve/api/openai.h"

#define THINK_OPEN "<think>\n"
#define THINK_CLOSE "\n</think>\n\n"

static spk_status read_reasoning_format(completion_request *wanted, const field *row, json_t *value,
                                        spk_error *error) {
    (void)row;
    if (!json_is_word(value, "auto deepseek deepseek-legacy none")) {
        return refuse(error, "must be auto, deepseek, deepseek-legacy or none.");
    }
    wanted->reasoning = reasoning_place_named(json_string_value(value));
    return SPK_OK;
}

static const field fields[] = {
    {"messages", .read = read_into_conversation},
    {"tools", .read = read_into_conversation},
    {"tool_choice", .read = read_into_conversation},
    {"reasoning_effort", .read = read_into_conversation},
    {"reasoning", .read = read_reasoning},
    {"thinking", .read = read_thinking},
    {"reasoning_format", .read = read_reasoning_format},
    {"parallel_tool_calls", read_switch, AT(chat_options.single_call), WHEN_FALSE},
    {"logprobs", read_flag, SPK_REQUEST_LOGPROBS, WHEN_TRUE},
    {"top_logprobs", read_count, AT(request.top_logprobs), 0, SPK_MAX_TOP_LOGPROBS},
    {0},
};

static const unsupported_field unsupported[] = {
    {"functions", "[]"},         {"function_call", "\"none\""},        {"modalities", "[\"text\"]"},
    {"verbosity", "\"medium\""}, {"audio web_search_options", "null"}, {0},
};

/* All of a choice's text of one kind. */
static spk_bytes join(const reply *said, const choice *one, part_kind kind) {
    spk_bytes text = {0};
    bool has_tags = kind == PART_CONTENT && said->wanted->reasoning != REASONING_APART;
    for (size_t i = 0; i < one->part_count; i++) {
        const reply_part *part = &one->parts[i];
        bool is_tagged = has_tags && part->kind == PART_REASONING;
        if (part->kind == kind || is_tagged) {
            spk_bytes_append_text(&text, is_tagged ? THINK_OPEN : "");
            spk_bytes_append(&text, part->text.data, part->text.length);
            spk_bytes_append_text(&text, is_tagged ? THINK_CLOSE : "");
        }
    }
    return text;
}

static json_t *call_of(const reply_part *part) {
    return json_pack("{s:s, s:s, s:{s:o, s:o}}", "id", part->call_id.text, "type", "function",
                     "function", "name", json_of_bytes(&part->name), "arguments",
                     json_of_bytes(&part->text));
}

static json_t *calls_of(const choice *one) {
    json_t *calls = json_array();
    for (size_t i = 0; i < one->part_count; i++) {
        if (one->parts[i].kind == PART_CALL) {
            calls = json_with(calls, NULL, call_of(&one->parts[i]));
        }
    }
    return calls;
}

static json_t *message_of(const reply *said, const choice *one) {
    spk_bytes content = join(said, one, PART_CONTENT);
    spk_bytes reasoning = join(said, one, PART_REASONING);
    bool only_calls = one->call_count > 0 && content.length == 0 && !content.failed;
    json_t *message = json_pack("{s:s, s:o}", "role", "assistant", "content",
                                only_calls ? json_null() : json_of_bytes(&content));
    if ((reasoning.length > 0 || reasoning.failed) && said->wanted->reasoning != REASONING_INLINE) {
        message = json_with(message, "reasoning_content", json_of_bytes(&reasoning));
    }
    spk_bytes_free(&content);
    spk_bytes_free(&reasoning);
    return one->call_count > 0 ? json_with(message, "tool_calls", calls_of(one)) : message;
}

static void write_whole(reply *said, spk_bytes *out) {
    openai_write_whole(said, message_of, out);
}

static json_t *call_delta(const reply_part *part, json_t *call) {
    return json_pack("{s:[o]}", "tool_calls",
                     json_with(call, "index", json_integer((json_int_t)part->call_index)));
}

static json_t *text_delta(const reply *said, const reply_event *event) {
    const reply_part *part = event->part;
    if (part->kind == PART_CALL) {
        return call_delta(
            part, json_pack("{s:{s:o}}", "function", "arguments", json_of_slice(event->text)));
    }
    json_t *delta = json_object();
    if (part->kind == PART_CONTENT || said->wanted->reasoning != REASONING_APART) {
        delta = json_with(delta, "content", json_of_slice(event->text));
    }
    if (part->kind == PART_REASONING && said->wanted->reasoning != REASONING_INLINE) {
        delta = json_with(delta, "reasoning_content", json_of_slice(event->text));
    }
    return delta;
}

static void write_event(reply *said, const reply_event *event, spk_bytes *out) {
    const reply_part *part = event->part;
    size_t index = event->choice;
    if (event->kind == REPLY_CHOICE_BEGIN) {
        openai_write_chunk(said, index, json_pack("{s:s, s:s}", "role", "assistant", "content", ""),
                           out);
    } else if (!part) {
        openai_write_other(said, event, out);
    } else if (event->kind == REPLY_PART_TEXT) {
        openai_write_chunk(said, index, text_delta(said, event), out);
    } else if (event->kind == REPLY_PART_BEGIN && part->kind == PART_CALL) {
        openai_write_chunk(said, index, call_delta(part, call_of(part)), out);
    } else if (part->kind == PART_REASONING && said->wanted->reasoning != REASONING_APART) {
        const char *tag = event->kind == REPLY_PART_BEGIN ? THINK_OPEN : THINK_CLOSE;
        openai_write_chunk(said, index, json_pack("{s:s}", "content", tag), out);
    }
}

#define CHAT                                                                                       \
    .is_chat = true,                                                                               \
    .fields = {sampling_fields, constraint_fields, template_fields, openai_fields, fields},        \
    .unsupported = unsupported, .finish_reading = conversation_continue_last, .error = fault_json

const api chat_api = {
    CHAT,
    .call_prefix = "call_",
    .write_whole = write_whole,
    .write_event = write_event,
};

const api chat_count_api = {CHAT, .answer = answer_token_count};
const api chat_template_api = {CHAT, .answer = answer_prompt};
