/* From a request to /v1/responses to the neutral one. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "tools/sparkplug/serve/api/responses.h"
#include "tools/sparkplug/serve/api/turns.h"
#include "tools/sparkplug/serve/writing.h"

#define MAX_NAMESPACE 256 /* bytes, which go into the name of each of its tools */

/* The name by which the model knows a tool. `space` is its namespace's name, or NULL; "functions"
 * is the one that tools without any are in. */
static json_t *full_name(const json_t *space, const json_t *name) {
    spk_slice outer = spk_slice_of_string(json_is_word(space, "functions") ? NULL : space);
    spk_bytes text = {0};
    spk_bytes_append(&text, outer.start, spk_slice_length(outer));
    spk_bytes_append_text(&text, text.length == 0 || spk_slice_ends(outer, "_") ? "" : "__");
    spk_bytes_append(&text, json_string_value(name), json_string_length(name));
    json_t *made = json_of_bytes(&text);
    spk_bytes_free(&text);
    return made;
}

static json_t *custom_schema(const json_t *tool) {
    const char *grammar = spk_json_get_text(json_object_get(tool, "format"), "definition", NULL);
    return json_pack("{s:s, s:{s:{s:s, s:s++}}, s:[s]}", "type", "object", "properties",
                     SPK_CUSTOM_INPUT, "type", "string", "description",
                     "The tool's whole input, as plain text.",
                     grammar ? " It must follow this grammar:\n" : "", grammar ? grammar : "",
                     "required", SPK_CUSTOM_INPUT);
}

/* The core compiles it. Of two tools with one name, the later decides. */
static spk_status keep_grammar(completion_request *wanted, const json_t *known, json_t *format,
                               spk_error *error) {
    json_t *grammars = json_object_get(wanted->conversation, "tool_grammars");
    const char *name = json_string_value(known);
    if (!format || json_has_type(format, "text")) {
        json_object_deln(grammars, name, json_string_length(known));
        return SPK_OK;
    }
    if (!json_has_type(format, "grammar")) {
        return refuse(error, ".format.type must be \"text\" or \"grammar\".");
    }
    if (!grammars) {
        grammars = json_object();
        SPK_TRY(conversation_put(wanted, "tool_grammars", grammars, error));
    }
    return json_object_setn(grammars, name, json_string_length(known), format) == 0
               ? SPK_OK
               : spk_fail_memory(error, "a request");
}

static spk_status add_function(completion_request *wanted, const json_t *tool, json_t *space,
                               spk_error *error) {
    json_t *name = json_object_get(tool, "name");
    if (!json_is_string(name)) {
        return refuse(error, ".name must be a string.");
    }
    bool is_custom = json_has_type(tool, "custom");
    json_t *known = full_name(space, name);
    const json_t *earlier =
        json_object_get(json_object_get(wanted->notes, "tools"), spk_slice_of_string(known).start);
    if (earlier && (!json_equal(json_object_get(earlier, "name"), name) ||
                    spk_json_get_flag(earlier, "custom", false) != is_custom)) {
        spk_status clash =
            refuse(error, "is \"%.64s\" to the model, as is another tool. Rename one.",
                   json_string_value(known));
        json_decref(known);
        return clash;
    }
    json_t *schema = is_custom ? custom_schema(tool) : json_incref(json_given(tool, "parameters"));
    json_t *note =
        json_pack("{s:O, s:O*, s:b}", "name", name, "namespace", space, "custom", is_custom);
    bool failed = json_object_set_new(json_object_get(wanted->notes, "tools"),
                                      json_string_value(known), note) != 0 ||
                  (is_custom && !schema);
    spk_status status = failed ? spk_fail_memory(error, "a request")
                               : turns_add_tool(wanted, json_incref(known), tool, schema, error);
    if (status == SPK_OK) {
        status = keep_grammar(wanted, known, is_custom ? json_given(tool, "format") : NULL, error);
    }
    json_decref(known);
    json_decref(schema);
    return status;
}

static spk_status add_tool(completion_request *wanted, const json_t *tool, spk_error *error) {
    if (json_has_type(tool, "function custom")) {
        return add_function(wanted, tool, NULL, error);
    }
    const json_t *inner = json_has_type(tool, "namespace") ? json_object_get(tool, "tools") : NULL;
    json_t *space = json_object_get(tool, "name");
    if (inner && (!json_is_string(space) || json_string_length(space) > MAX_NAMESPACE)) {
        return refuse(error, ".name must be a string of up to %d bytes.", MAX_NAMESPACE);
    }
    for (size_t i = 0; i < json_array_size(inner); i++) {
        SPK_TRY(turns_locate(add_function(wanted, json_array_get(inner, i), space, error), "tools",
                             i, error));
    }
    return spk_json_get_text(tool, "type", NULL) ? SPK_OK
                                                 : refuse(error, ".type must be a string.");
}

static spk_status read_tools(completion_request *wanted, const field *row, json_t *value,
                             spk_error *error) {
    (void)row;
    if (!json_object_get(wanted->notes, "tools")) {
        json_object_set_new(wanted->notes, "tools", json_object());
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        SPK_TRY(turns_locate(add_tool(wanted, json_array_get(value, i), error), NULL, i, error));
    }
    return json_is_array(value) ? SPK_OK : refuse(error, "must be a list.");
}

/* After the input, whose items may bring the only other tools. */
static spk_status leave_out_hosted_tools(const completion_request *wanted, spk_error *error) {
    const json_t *tools = json_object_get(wanted->body, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (!json_has_type(tool, "function custom namespace") &&
            turns_leave_out_tool(wanted, spk_json_get_text(tool, "type", ""), error) != SPK_OK) {
            spk_error_prefix(error, "tools[%zu] ", i);
            return error->status;
        }
    }
    return SPK_OK;
}

static json_t *named_choice(const json_t *tool) {
    return json_pack("{s:s, s:{s:o}}", "type", "function", "function", "name",
                     full_name(json_object_get(tool, "namespace"), json_object_get(tool, "name")));
}

static spk_status read_tool_choice(completion_request *wanted, const field *row, json_t *value,
                                   spk_error *error) {
    if (json_is_word(value, "auto none required")) {
        return conversation_put(wanted, row->name, json_incref(value), error);
    }
    if (json_has_type(value, "function custom")) {
        return conversation_put(wanted, row->name, named_choice(value), error);
    }
    if (!json_has_type(value, "allowed_tools")) {
        return refuse(error, "must be \"auto\", \"none\", \"required\", or an object of the type "
                             "\"function\", \"custom\" or \"allowed_tools\".");
    }
    const json_t *tools = json_object_get(value, "tools");
    if (json_array_size(tools) > MAX_TOOLS) {
        return refuse(error, ".tools may list up to %d tools. Send fewer.", MAX_TOOLS);
    }
    json_t *allowed = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        allowed = json_with(allowed, NULL, named_choice(json_array_get(tools, i)));
    }
    return conversation_put(wanted, row->name,
                            json_pack("{s:s, s:{s:O*, s:o}}", "type", "allowed_tools",
                                      "allowed_tools", "mode", json_given(value, "mode"), "tools",
                                      allowed),
                            error);
}

static spk_status add_part(turns *chat, const json_t *part, spk_error *error) {
    if (json_has_type(part, "input_image")) {
        json_t *url = json_object_get(part, "image_url");
        if (!json_is_string(url)) {
            return refuse(error, ".image_url must be a data: URL. The server keeps no files.");
        }
        turns_add_picture(chat, json_incref(url));
        return SPK_OK;
    }
    if (!json_has_type(part, "input_text output_text text refusal")) {
        return decline(error,
                       "is of type \"%.64s\", but only text and pictures are supported. Leave that "
                       "part out.",
                       spk_json_get_text(part, "type", ""));
    }
    json_t *text = json_object_get(part, json_has_type(part, "refusal") ? "refusal" : "text");
    if (!json_is_string(text)) {
        return refuse(error, ".text must be a string.");
    }
    turns_add_text(chat, text);
    return SPK_OK;
}

/* A string, or a list of parts. */
static spk_status add_content(turns *chat, const json_t *item, const char *key, spk_error *error) {
    json_t *content = json_object_get(item, key);
    if (json_is_string(content)) {
        turns_add_text(chat, content);
        return SPK_OK;
    }
    for (size_t i = 0; i < json_array_size(content); i++) {
        SPK_TRY(turns_locate(add_part(chat, json_array_get(content, i), error), key, i, error));
    }
    return json_is_array(content) ? SPK_OK
                                  : refuse(error, ".%s must be a string, or a list of parts.", key);
}

static spk_status add_message(turns *chat, const json_t *item, spk_error *error) {
    const json_t *role = json_object_get(item, "role");
    if (!json_is_word(role, "user assistant system developer")) {
        return refuse(error, ".role must be user, assistant, system or developer.");
    }
    /* The assistant's reasoning, text and calls are separate items of one turn. */
    (json_is_word(role, "assistant") ? turns_go_on : turns_begin)(chat, json_string_value(role));
    return add_content(chat, item, "content", error);
}

static void add_reasoning(turns *chat, const json_t *item) {
    const json_t *parts = json_object_get(item, "content");
    parts = json_array_size(parts) > 0 ? parts : json_object_get(item, "summary");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        turns_go_on(chat, "assistant");
        turns_add_reasoning(chat, json_object_get(json_array_get(parts, i), "text"));
    }
}

static spk_status add_call(turns *chat, const json_t *item, spk_error *error) {
    bool is_custom = json_has_type(item, "custom_tool_call");
    const char *key = is_custom ? "input" : "arguments";
    json_t *given = json_object_get(item, key);
    json_t *id = json_object_get(item, "call_id");
    const json_t *name = json_object_get(item, "name");
    if (!given || !json_is_string(id) || !json_is_string(name)) {
        return refuse(error, "must have a call_id, a name and its %s.", key);
    }
    turns_go_on(chat, "assistant");
    turns_add_call(chat, id, full_name(json_object_get(item, "namespace"), name),
                   is_custom ? json_pack("{s:O}", SPK_CUSTOM_INPUT, given) : json_incref(given));
    return SPK_OK;
}

static spk_status add_item(completion_request *wanted, turns *chat, const json_t *item,
                           spk_error *error) {
    if (json_has_type(item, "message") || !json_given(item, "type")) {
        return add_message(chat, item, error);
    }
    if (json_has_type(item, "reasoning")) {
        add_reasoning(chat, item);
        return SPK_OK;
    }
    if (json_has_type(item, "function_call custom_tool_call")) {
        return add_call(chat, item, error);
    }
    if (json_has_type(item, "additional_tools")) {
        return read_tools(wanted, NULL, json_object_get(item, "tools"), error);
    }
    if (!json_has_type(item, "function_call_output custom_tool_call_output")) {
        return decline(error, "is of type \"%.64s\", which is not supported. Leave it out.",
                       spk_json_get_text(item, "type", ""));
    }
    json_t *id = json_object_get(item, "call_id");
    if (!json_is_string(id)) {
        return refuse(error, ".call_id must be a string.");
    }
    turns_begin_result(chat, id);
    return add_content(chat, item, "output", error);
}

static spk_status keep_items(completion_request *wanted, json_t *items, spk_error *error) {
    if (!json_object_get(wanted->notes, "items")) {
        json_object_set_new(wanted->notes, "items", json_array());
    }
    return json_array_extend(json_object_get(wanted->notes, "items"), items) == 0
               ? SPK_OK
               : spk_fail_memory(error, "a request");
}

static spk_status read_previous(completion_request *wanted, const field *row, json_t *value,
                                spk_error *error) {
    (void)row;
    json_t *items = NULL;
    if (!json_is_string(value)) {
        return refuse(error, "must be a string.");
    }
    SPK_TRY(responses_load(wanted, json_string_value(value), true, &items, error));
    spk_status status = keep_items(wanted, items, error);
    json_decref(items);
    return status;
}

/* Puts the item that a reference names in its place. */
static spk_status resolve(completion_request *wanted, json_t *items, size_t index,
                          spk_error *error) {
    const json_t *item = json_array_get(items, index);
    const char *id = spk_json_get_text(item, "id", NULL);
    if (!id || !(json_has_type(item, "item_reference") || json_object_size(item) == 1)) {
        return SPK_OK;
    }
    json_t *found = NULL;
    SPK_TRY(responses_load(wanted, id, false, &found, error));
    json_array_set_new(items, index, found);
    return SPK_OK;
}

static spk_status read_input(completion_request *wanted, const field *row, json_t *value,
                             spk_error *error) {
    (void)row;
    if (!json_is_string(value) && !json_is_array(value)) {
        return refuse(error, "must be a string, or a list of items.");
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        SPK_TRY(turns_locate(resolve(wanted, value, i, error), NULL, i, error));
    }
    json_t *items = json_is_array(value)
                        ? json_incref(value)
                        : json_pack("[{s:s, s:O}]", "role", "user", "content", value);
    spk_status status = keep_items(wanted, items, error);
    json_decref(items);
    return status;
}

static spk_status read_text_options(completion_request *wanted, const field *row, json_t *value,
                                    spk_error *error) {
    (void)row;
    json_t *format = json_given(value, "format");
    if (!format) {
        return spk_json_is_object(value) ? SPK_OK : refuse(error, "must be an object.");
    }
    return conversation_put(
        wanted, "response_format",
        json_has_type(format, "json_schema")
            ? json_pack("{s:s, s:O}", "type", "json_schema", "json_schema", format)
            : json_incref(format),
        error);
}

static spk_status read_include(completion_request *wanted, const field *row, json_t *value,
                               spk_error *error) {
    (void)row;
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (json_is_word(json_array_get(value, i), "message.output_text.logprobs")) {
            wanted->request.flags |= SPK_REQUEST_LOGPROBS;
        }
    }
    return json_is_array(value) ? SPK_OK : refuse(error, "must be a list.");
}

static spk_status read_top_logprobs(completion_request *wanted, const field *row, json_t *value,
                                    spk_error *error) {
    SPK_TRY(read_count(wanted, row, value, error));
    wanted->request.flags |= wanted->request.top_logprobs > 0 ? SPK_REQUEST_LOGPROBS : 0;
    return SPK_OK;
}

static spk_status check_string(completion_request *wanted, const field *row, json_t *value,
                               spk_error *error) {
    (void)wanted, (void)row;
    return json_is_string(value) ? SPK_OK : refuse(error, "must be a string.");
}

const field responses_fields[] = {
    {"instructions", .read = check_string},
    {"previous_response_id", .read = read_previous},
    {"input", .read = read_input},
    {"max_output_tokens", read_length, AT(request.max_tokens), 0, 1e18},
    {"tools", .read = read_tools},
    {"tool_choice", .read = read_tool_choice},
    {"parallel_tool_calls", read_switch, AT(chat_options.single_call), WHEN_FALSE},
    {"reasoning", .read = read_reasoning},
    {"text", .read = read_text_options},
    {"include", .read = read_include},
    {"top_logprobs", read_top_logprobs, AT(request.top_logprobs), 0, SPK_MAX_TOP_LOGPROBS},
    {0},
};

const unsupported_field responses_unsupported[] = {
    {"background", "false"}, {"conversation prompt", "null"}, {0}};

spk_status responses_finish_reading(completion_request *wanted, spk_error *error) {
    const json_t *items = json_object_get(wanted->notes, "items");
    const json_t *input = json_object_get(wanted->body, "input");
    if (!items) {
        return refuse(error, "input must be a string, or a list of items.");
    }
    size_t count = json_array_size(items);
    size_t earlier = count - (json_is_string(input) ? 1 : json_array_size(input));
    json_t *instructions = json_object_get(wanted->body, "instructions");
    turns chat = {0};
    if (json_string_length(instructions) > 0) {
        turns_begin(&chat, "system");
        turns_add_text(&chat, instructions);
    }
    spk_status status = SPK_OK;
    for (size_t i = 0; status == SPK_OK && i < count; i++) {
        status = turns_locate(add_item(wanted, &chat, json_array_get(items, i), error), NULL,
                              i - SPK_MIN(i, earlier), error);
    }
    if ((status = turns_finish(&chat, wanted, status, error)) != SPK_OK) {
        spk_error_prefix(error, "input%s", error->message[0] == '[' ? "" : " ");
        return status;
    }
    SPK_TRY(leave_out_hosted_tools(wanted, error));
    const json_t *state = json_object_get(json_array_get(items, count - 1), "status");
    return json_is_word(state, "in_progress incomplete") ? conversation_continue_last(wanted, error)
                                                         : SPK_OK;
}
