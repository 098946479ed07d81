/* /v1/completions. */
#include "tools/sparkplug/serve/api/openai.h"

static spk_status read_logprobs(completion_request *wanted, const field *row, json_t *value,
                                spk_error *error) {
    wanted->request.flags |= json_is_false(value) ? 0 : SPK_REQUEST_LOGPROBS;
    return json_is_boolean(value) ? SPK_OK : read_count(wanted, row, value, error);
}

static spk_status read_suffix(completion_request *wanted, const field *row, json_t *value,
                              spk_error *error) {
    (void)row;
    wanted->suffix = value;
    return json_is_string(value) ? SPK_OK : refuse(error, "must be a string.");
}

static const field fields[] = {
    {"prompt", .read = NULL},
    {"suffix", .read = read_suffix},
    {"echo", read_switch, AT(echoes), WHEN_TRUE},
    {"logprobs", read_logprobs, AT(request.top_logprobs), 0, SPK_MAX_TOP_LOGPROBS},
    {0},
};

static spk_status finish_reading(completion_request *wanted, spk_error *error) {
    if (wanted->echoes && json_string_length(wanted->suffix) > 0) {
        return refuse(error, "echo and suffix cannot be used together. Leave one out.");
    }
    if (wanted->echoes) {
        wanted->suffix = NULL;
        bool scores = wanted->request.flags & SPK_REQUEST_LOGPROBS;
        wanted->request.flags |= scores ? SPK_REQUEST_PROMPT_LOGPROBS : 0;
    }
    wanted->prompt = json_object_get(wanted->body, "prompt");
    return SPK_OK;
}

static json_t *text_of(const reply *said, const choice *one) {
    (void)said;
    return one->part_count > 0 ? json_of_bytes(&one->parts[0].text) : json_string("");
}

static void write_whole(reply *said, spk_bytes *out) {
    openai_write_whole(said, text_of, out);
}

static void write_event(reply *said, const reply_event *event, spk_bytes *out) {
    if (event->kind == REPLY_PART_TEXT) {
        openai_write_chunk(said, event->choice, json_of_slice(event->text), out);
    } else {
        openai_write_other(said, event, out);
    }
}

const api text_api = {
    .fields = {sampling_fields, constraint_fields, openai_fields, fields},
    .finish_reading = finish_reading,
    .write_whole = write_whole,
    .write_event = write_event,
    .error = fault_json,
};
