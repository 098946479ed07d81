/* /v1/responses: its replies and events. Each part of a reply is one item of the output. */
#include "tools/sparkplug/serve/api/responses.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "tools/sparkplug/serve/api/openai.h"

typedef enum item_kind {
    ITEM_REASONING = PART_REASONING,
    ITEM_MESSAGE = PART_CONTENT,
    ITEM_FUNCTION_CALL = PART_CALL,
    ITEM_CUSTOM_CALL,
} item_kind;

static const struct {
    const char *type;
    const char *prefix; /* of its id */
    const char *events; /* which end in ".delta" and ".done" */
    const char *key;    /* of its text */
} kinds[] = {
    [ITEM_REASONING] = {"reasoning", "rs_", "response.reasoning_text", "text"},
    [ITEM_MESSAGE] = {"message", "msg_", "response.output_text", "text"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc_", "response.function_call_arguments",
                            "arguments"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc_", "response.custom_tool_call_input", "input"},
};

/* NULL if the model calls a tool that the request lacks. */
static const json_t *tool_of(const reply *said, const reply_part *part) {
    return json_object_get(json_object_get(said->wanted->notes, "tools"),
                           spk_bytes_text(&part->name));
}

static item_kind kind_of(const reply *said, const reply_part *part) {
    bool is_custom =
        part->kind == PART_CALL && spk_json_get_flag(tool_of(said, part), "custom", false);
    return is_custom ? ITEM_CUSTOM_CALL : (item_kind)part->kind;
}

static size_t index_of(const reply *said, const reply_part *part) {
    return (size_t)(part - said->choices[0].parts);
}

static identifier id_of(const reply *said, const reply_part *part) {
    identifier id;
    snprintf(id.text, sizeof id.text, "%s%.24s%04zx", kinds[kind_of(said, part)].prefix,
             said->id.text, index_of(said, part));
    return id;
}

/* A custom call without its one string has the arguments as they are, for the tool to refuse. */
static json_t *text_of(const reply *said, const reply_part *part) {
    json_t *input = kind_of(said, part) == ITEM_CUSTOM_CALL ? responses_custom_input(part) : NULL;
    return input ? input : json_of_bytes(&part->text);
}

static json_t *content_of(const reply *said, const reply_part *part) {
    if (part->kind == PART_REASONING) {
        return json_pack("{s:s, s:o}", "type", "reasoning_text", "text", text_of(said, part));
    }
    spk_slice scores = spk_slice_of_bytes(&said->choices[0].scores);
    scores = (spk_slice){scores.start + part->first_score, scores.start + part->scores_end};
    return json_pack("{s:s, s:o, s:[], s:o}", "type", "output_text", "text", text_of(said, part),
                     "annotations", "logprobs",
                     part->ended ? openai_chat_logprobs(scores) : json_array());
}

static bool is_cut(const choice *one) {
    return one->end == ENDING_LENGTH || one->end == ENDING_CONTEXT;
}

static const char *status_of(const reply *said, const reply_part *part) {
    const choice *one = &said->choices[0];
    bool is_last = index_of(said, part) + 1 == one->part_count;
    bool is_whole = part->kind == PART_CALL ? !part->broken : !(is_last && is_cut(one));
    return !part->ended ? "in_progress" : is_whole ? "completed" : "incomplete";
}

static json_t *item_of(const reply *said, const reply_part *part) {
    item_kind kind = kind_of(said, part);
    json_t *item = json_pack("{s:s, s:s, s:s}", "id", id_of(said, part).text, "type",
                             kinds[kind].type, "status", status_of(said, part));
    if (part->kind != PART_CALL) {
        item = kind == ITEM_MESSAGE ? json_with(item, "role", json_string("assistant"))
                                    : json_with(item, "summary", json_array());
        return json_with(item, "content",
                         part->ended ? json_pack("[o]", content_of(said, part)) : json_array());
    }
    const json_t *tool = tool_of(said, part);
    json_t *space = json_object_get(tool, "namespace");
    item = json_with(item, "call_id", json_string(part->call_id.text));
    item =
        json_with(item, "name",
                  tool ? json_incref(json_object_get(tool, "name")) : json_of_bytes(&part->name));
    item = space ? json_with(item, "namespace", json_incref(space)) : item;
    return json_with(item, kinds[kind].key, text_of(said, part));
}

static json_t *usage_of(const totals *sum) {
    return json_pack("{s:I, s:{s:I, s:i}, s:I, s:{s:I}, s:I}", "input_tokens", sum->prompt,
                     "input_tokens_details", "cached_tokens", sum->cached, "cache_write_tokens", 0,
                     "output_tokens", sum->generated, "output_tokens_details", "reasoning_tokens",
                     sum->reasoning, "total_tokens", sum->prompt + sum->generated);
}

static bool is_stored(const completion_request *wanted) {
    return spk_json_get_flag(wanted->body, "store", true) &&
           wanted->shared->all->responses.limit > 0;
}

/* A response repeats its request. */
static json_t *with_request(json_t *response, const completion_request *wanted) {
    static const char *const repeated[] = {
        "instructions", "max_output_tokens", "metadata", "previous_response_id", "reasoning",
        "text",         "tool_choice",       "tools",    "top_logprobs"};
    json_t *usual = json_pack(
        "{s:n, s:n, s:{}, s:n, s:n, s:{s:{s:s}}, s:s, s:[], s:i, s:b, s:o, s:o, s:b, s:s}",
        "instructions", "max_output_tokens", "metadata", "previous_response_id", "reasoning",
        "text", "format", "type", "text", "tool_choice", "auto", "tools", "top_logprobs", 0,
        "parallel_tool_calls", !wanted->chat_options.single_call, "temperature",
        json_of_float(wanted->request.temperature), "top_p", json_of_float(wanted->request.top_p),
        "store", is_stored(wanted), "truncation", "disabled");
    for (size_t i = 0; i < SPK_COUNT(repeated); i++) {
        json_t *given = json_object_get(wanted->body, repeated[i]);
        usual = given ? json_with(usual, repeated[i], json_incref(given)) : usual;
    }
    if (json_object_update_new(response, usual) != 0) {
        json_decref(response);
        return NULL;
    }
    return response;
}

static json_t *response_of(const reply *said, const char *status) {
    return with_request(json_pack("{s:s+, s:s, s:I, s:s, s:s, s:n, s:n, s:[], s:n}", "id",
                                  RESPONSE_PREFIX, said->id.text, "object", "response",
                                  "created_at", said->created, "model", said->wanted->shared->name,
                                  "status", status, "error", "incomplete_details", "output",
                                  "usage"),
                        said->wanted);
}

/* It is stored before the client can ask for it. */
static json_t *finish(const reply *said) {
    const choice *one = &said->choices[0];
    json_t *output = json_array();
    for (size_t i = 0; i < one->part_count; i++) {
        output = json_with(output, NULL, item_of(said, &one->parts[i]));
    }
    json_t *response = response_of(said, is_cut(one) ? "incomplete" : "completed");
    response = json_with(json_with(response, "output", output), "usage", usage_of(&said->usage));
    if (is_cut(one)) {
        response = json_with(response, "incomplete_details",
                             json_pack("{s:s}", "reason", "max_output_tokens"));
    }
    if (response && is_stored(said->wanted) && !responses_keep(said->wanted, response)) {
        response = json_with(response, "store", json_false());
    }
    return response;
}

static void write_whole(reply *said, spk_bytes *out) {
    append_exact_json(out, finish(said));
}

static json_t *event_of(reply *said, const char *type, const char *ending) {
    return json_pack("{s:s+, s:I}", "type", type, ending, "sequence_number", said->sequence++);
}

static void tell_response(reply *said, const char *type, json_t *response, spk_bytes *out) {
    append_named_event(out, json_with(event_of(said, type, ""), "response", response));
}

static json_t *item_event(reply *said, const reply_part *part, const char *type,
                          const char *ending) {
    return json_with(event_of(said, type, ending), "output_index",
                     json_integer((json_int_t)index_of(said, part)));
}

static void tell_item(reply *said, const reply_part *part, const char *ending, spk_bytes *out) {
    append_named_event(out, json_with(item_event(said, part, "response.output_item", ending),
                                      "item", item_of(said, part)));
}

static json_t *text_event(reply *said, const reply_part *part, const char *type,
                          const char *ending) {
    json_t *event = json_with(item_event(said, part, type, ending), "item_id",
                              json_string(id_of(said, part).text));
    return part->kind == PART_CALL ? event : json_with(event, "content_index", json_integer(0));
}

static void tell_content(reply *said, const reply_part *part, const char *ending, spk_bytes *out) {
    if (part->kind != PART_CALL) {
        append_named_event(out, json_with(text_event(said, part, "response.content_part", ending),
                                          "part", content_of(said, part)));
    }
}

static void tell_delta(reply *said, reply_part *part, spk_slice text, spk_bytes *out) {
    json_t *event = text_event(said, part, kinds[kind_of(said, part)].events, ".delta");
    if (part->kind == PART_CONTENT) {
        const char *scores = spk_bytes_text(&said->choices[0].scores);
        spk_slice news = {scores + SPK_MAX(part->told, part->first_score),
                          scores + part->scores_end};
        event = json_with(event, "logprobs", openai_chat_logprobs(news));
        part->told = part->scores_end;
    }
    append_named_event(out, json_with(event, "delta", json_of_slice(text)));
}

/* Takes over some input, which may be NULL, and tells it from a place on. */
static void tell_custom(reply *said, reply_part *part, json_t *input, size_t from, spk_bytes *out) {
    spk_slice text = spk_slice_of_string(input);
    if (spk_slice_length(text) > from) {
        text.start += from;
        tell_delta(said, part, text, out);
        part->told += spk_slice_length(text);
    }
    json_decref(input);
}

static void end_item(reply *said, reply_part *part, spk_bytes *out) {
    item_kind kind = kind_of(said, part);
    if (kind == ITEM_CUSTOM_CALL) {
        tell_custom(said, part, text_of(said, part), part->told, out);
    }
    json_t *done = json_with(text_event(said, part, kinds[kind].events, ".done"), kinds[kind].key,
                             text_of(said, part));
    append_named_event(out,
                       kind == ITEM_MESSAGE ? json_with(done, "logprobs", json_array()) : done);
    tell_content(said, part, ".done", out);
    tell_item(said, part, ".done", out);
}

static void write_event(reply *said, const reply_event *event, spk_bytes *out) {
    reply_part *part = event->part;
    switch (event->kind) {
    case REPLY_BEGIN:
        tell_response(said, "response.created", response_of(said, "in_progress"), out);
        tell_response(said, "response.in_progress", response_of(said, "in_progress"), out);
        break;
    case REPLY_SILENCE: /* Codex waits for events, and takes no notice of comments */
        tell_response(said, "response.in_progress", response_of(said, "in_progress"), out);
        break;
    case REPLY_PART_BEGIN:
        tell_item(said, part, ".added", out);
        tell_content(said, part, ".added", out);
        break;
    case REPLY_PART_TEXT:
        if (kind_of(said, part) == ITEM_CUSTOM_CALL) {
            tell_custom(said, part, responses_more_custom_input(part), 0, out);
        } else {
            tell_delta(said, part, event->text, out);
        }
        break;
    case REPLY_PART_END:
        end_item(said, part, out);
        break;
    case REPLY_END:
        tell_response(said, is_cut(said->choices) ? "response.incomplete" : "response.completed",
                      finish(said), out);
        break;
    case REPLY_FAILURE:
        tell_response(said, "response.failed",
                      json_with(response_of(said, "failed"), "error",
                                json_pack("{s:s, s:o}", "code", "server_error", "message",
                                          spk_json_text(event->problem->error.message))),
                      out);
        break;
    default:
        break;
    }
}

#define RESPONSES                                                                                  \
    .is_chat = true, .copies_items = true,                                                         \
    .fields = {sampling_fields, constraint_fields, template_fields, responses_fields},             \
    .harmless = "stream_options truncation max_tool_calls client_metadata context_management",     \
    .unsupported = responses_unsupported, .finish_reading = responses_finish_reading,              \
    .error = fault_json

const api responses_api = {
    RESPONSES,
    .call_prefix = "call_",
    .write_whole = write_whole,
    .write_event = write_event,
};

const api responses_count_api = {RESPONSES, .answer = answer_token_count,
                                 .count_object = "response.input_tokens"};
