/* From a body to the neutral request, within the limits on its cost. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "tools/sparkplug/input.h"
#include "tools/sparkplug/serve/api.h"

#include <stdlib.h>

#define MAX_NESTING 64
/* A request's parsed values may take this, or VALUES_PER_BYTE if that is more. */
#define VALUES_MIB 32
/* What each item of a chat counts for at the least, as the template gets a value for it too. */
#define CHAT_ITEM_BYTES 64

/* Checked on the text, so that a request that is refused costs no memory. */
static spk_status check_cost(const api *protocol, spk_json_cost cost, const spk_bytes *body,
                             spk_error *error) {
    int mib = protocol->copies_items ? VALUES_MIB / 2 : VALUES_MIB;
    size_t limit = SPK_MAX((size_t)mib << 20, VALUES_PER_BYTE * body->length);
    if (cost.depth > MAX_NESTING) {
        return refuse(error, "the request nests more than %d levels deep. Flatten it.",
                      MAX_NESTING);
    }
    if (cost.bytes > limit) {
        return refuse(error,
                      "the request has too many JSON values: they would take %zu MiB of memory, "
                      "and the limit is %d MiB or %d times the request's size, whichever is more. "
                      "Send fewer messages, tools or list items.",
                      (cost.bytes >> 20) + 1, mib, VALUES_PER_BYTE);
    }
    return SPK_OK;
}

/* The arguments of earlier calls are JSON inside strings, which the chat format parses too. */
static size_t measure_arguments(const json_t *messages) {
    size_t bytes = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        for (size_t j = 0; j < json_array_size(calls); j++) {
            const json_t *call = json_array_get(calls, j);
            const json_t *function = json_object_get(call, "function");
            const json_t *text = json_object_get(function ? function : call, "arguments");
            if (json_is_string(text)) {
                bytes += spk_json_measure(json_string_value(text), json_string_length(text)).bytes;
            }
        }
    }
    return bytes;
}

static spk_status parse(const spk_bytes *body, json_t **root, spk_error *error) {
    spk_slice text = spk_slice_of_bytes(body);
    spk_slice_take(&text, "\xef\xbb\xbf"); /* as `curl -d @FILE` sends of a file saved on Windows */
    json_error_t problem;
    SPK_TRY(
        spk_json_parse(text.start, spk_slice_length(text), JSON_DECODE_ANY, root, &problem, error));
    if (!*root) {
        return refuse(error, "the request is not JSON in UTF-8: %s, at byte %d.", problem.text,
                      problem.position);
    }
    return spk_json_is_object(*root) ? SPK_OK : refuse(error, "the request must be a JSON object.");
}

static spk_status check_tools(const json_t *tools, spk_error *error) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (json_object_get(tool, "type") && !json_has_type(tool, "function")) {
            return decline(error, "may only be of the type \"function\". Leave out tools[%zu].", i);
        }
    }
    return !tools || json_is_array(tools) ? SPK_OK : refuse(error, "must be a list.");
}

/* Each takes a token at the least, unless the template leaves it out. */
static spk_status check_items(const completion_request *wanted, spk_error *error) {
    spk_engine_info engine = {.size = sizeof engine};
    spk_engine_describe(wanted->engine, &engine);
    size_t count = json_array_size(json_object_get(wanted->conversation, "messages")) +
                   json_array_size(json_object_get(wanted->conversation, "tools"));
    if (count > engine.context && !wanted->protocol->answer) {
        return spk_fail(
            error, SPK_ERROR_CONTEXT,
            "the prompt of %zu messages and tools exceeds the available context size "
            "of %u tokens. The limit is one message or tool for each token, counting any that the "
            "chat template would leave out. Send fewer, or raise the context with -c.",
            count, engine.context);
    }
    return SPK_OK;
}

static spk_status check_conversation(completion_request *wanted, fault *problem) {
    spk_error *error = &problem->error;
    const json_t *chat = wanted->conversation;
    SPK_TRY(fields_blame(check_tools(json_object_get(chat, "tools"), error), "tools", problem));
    SPK_TRY(request_choose_tools(wanted, problem));
    return check_items(wanted, error);
}

static spk_status set_defaults(completion_request *wanted, spk_error *error) {
    const service *shared = wanted->shared;
    wanted->request.size = sizeof wanted->request;
    spk_request_defaults(wanted->engine, &wanted->request);
    wanted->request.max_tokens = shared->max_tokens;
    wanted->copies = 1;
    wanted->salt = "";
    wanted->reasoning_budget = spk_settings_integer(shared->settings, "reasoning.budget");
    wanted->reasoning =
        reasoning_place_named(spk_settings_text(shared->settings, "server.reasoning_format"));
    wanted->chat_options.variables = shared->template_arguments;
    wanted->chat_options.effort = input_reasoning_effort(shared->settings);
    wanted->chat_options.consumes_messages = true;
    wanted->notes = json_object();
    wanted->conversation = wanted->protocol->is_chat ? json_object() : NULL;
    return wanted->notes && (wanted->conversation || !wanted->protocol->is_chat)
               ? SPK_OK
               : spk_fail_memory(error, "a request");
}

spk_status request_parse(completion_request *wanted, const spk_bytes *body, spk_error *error) {
    spk_json_cost *cost = &wanted->cost;
    *cost = spk_json_measure(spk_bytes_text(body), body->length);
    cost->bytes =
        SPK_MAX(cost->bytes, wanted->protocol->is_chat ? cost->items * CHAT_ITEM_BYTES : 0);
    SPK_TRY(check_cost(wanted->protocol, *cost, body, error));
    return parse(body, &wanted->body, error);
}

spk_status request_read(completion_request *wanted, const spk_bytes *body, fault *problem) {
    spk_error *error = &problem->error;
    const api *protocol = wanted->protocol;
    SPK_TRY(wanted->body ? SPK_OK : request_parse(wanted, body, error));
    SPK_TRY(set_defaults(wanted, error));
    SPK_TRY(fields_read(wanted, problem));
    SPK_TRY(protocol->finish_reading ? protocol->finish_reading(wanted, error) : SPK_OK);
    wanted->cost.bytes += measure_arguments(json_object_get(wanted->conversation, "messages"));
    SPK_TRY(check_cost(protocol, wanted->cost, body, error));
    if (wanted->request.top_logprobs > 0 && !(wanted->request.flags & SPK_REQUEST_LOGPROBS)) {
        return fields_blame(refuse(error, "needs \"logprobs\": true."), "top_logprobs", problem);
    }
    /* No key has a line end, so no salt can stand for another key's. */
    wanted->request.cache_salt =
        spk_arena_format(&wanted->arena, "%s\n%s", wanted->key, wanted->salt);
    if (!wanted->request.cache_salt) {
        return spk_fail_memory(error, "a request");
    }
    return wanted->conversation ? check_conversation(wanted, problem) : SPK_OK;
}

void request_free(completion_request *wanted) {
    for (size_t i = 0; i < wanted->prompt_count; i++) {
        free(wanted->prompts[i].ids);
    }
    spk_bytes_free(&wanted->output.beginning);
    spk_pictures_destroy(wanted->pictures);
    spk_constraint_destroy(wanted->request.constraint);
    json_decref(wanted->raw_constraint);
    free(wanted->infill_ends.ids);
    spk_arena_free(&wanted->arena);
    json_decref(wanted->conversation);
    json_decref(wanted->notes);
    json_decref(wanted->body);
}
