/* From a request to /v1/messages to the neutral one. */
#include "loader/base/json.h"
#include "tools/sparkplug/serve/api/messages.h"
#include "tools/sparkplug/serve/api/turns.h"
#include "tools/sparkplug/serve/writing.h"

/* Claude Code opens its system prompt with this line, which is meant for Anthropic's accounts. It
 * changes with each request, so nothing after it would ever come from the prefix cache. */
#define BILLING_LINE "x-anthropic-billing-header:"

static spk_status add_text(turns *chat, json_t *text, spk_error *error) {
    if (!json_is_string(text)) {
        return refuse(error, "must have its text as a string.");
    }
    spk_slice rest = spk_slice_of_string(text);
    bool is_system = json_is_word(json_object_get(chat->current, "role"), "system");
    if (!is_system || !spk_slice_begins(rest, BILLING_LINE)) {
        turns_add_text(chat, text);
    } else if ((rest.start = spk_slice_find(rest, "\n")) && ++rest.start < rest.end) {
        json_t *after = json_of_slice(rest);
        turns_add_text(chat, after);
        json_decref(after);
    }
    return SPK_OK;
}

/* The bytes tell the format, so `media_type` is not needed. */
static spk_status add_picture(turns *chat, const json_t *source, spk_error *error) {
    json_t *data = json_object_get(source, "data");
    json_t *url = json_object_get(source, "url");
    if (json_has_type(source, "base64") && json_is_string(data)) {
        turns_add_picture(chat, json_pack("s+%", "data:image/*;base64,", json_string_value(data),
                                          json_string_length(data)));
    } else if (json_has_type(source, "url") && json_is_string(url)) {
        turns_add_picture(chat, json_incref(url));
    } else {
        return refuse(error, ".source must be {\"type\": \"base64\", \"data\": ...}. The server "
                             "keeps no files.");
    }
    return SPK_OK;
}

static spk_status add_content_block(turns *chat, const json_t *block, spk_error *error) {
    const json_t *source = json_object_get(block, "source");
    if (json_has_type(block, "image")) {
        return add_picture(chat, source, error);
    }
    if (json_has_type(block, "document") && json_has_type(source, "text")) {
        return add_text(chat, json_object_get(source, "data"), error);
    }
    if (json_has_type(block, "text tool_reference")) {
        const char *key = json_has_type(block, "text") ? "text" : "tool_name";
        return add_text(chat, json_object_get(block, key), error);
    }
    const char *type = spk_json_get_text(block, "type", NULL);
    return type ? decline(error, "is of type \"%.64s\", which is not supported here. Leave it out.",
                          type)
                : refuse(error, "must be a block with a type.");
}

/* A string, or a list of blocks that are text or pictures. */
static spk_status add_content(turns *chat, json_t *content, const char *member, spk_error *error) {
    if (json_is_string(content)) {
        return add_text(chat, content, error);
    }
    for (size_t i = 0; i < json_array_size(content); i++) {
        SPK_TRY(turns_locate(add_content_block(chat, json_array_get(content, i), error), member, i,
                             error));
    }
    return !content || json_is_array(content)
               ? SPK_OK
               : refuse(error, "must hold a string, or a list of blocks.");
}

static bool is_function(const json_t *tool) {
    return !json_given(tool, "type") || json_has_type(tool, "custom");
}

static spk_status add_tool(completion_request *wanted, const json_t *tool, spk_error *error) {
    json_t *name = json_object_get(tool, "name");
    return json_is_string(name) ? turns_add_tool(wanted, json_incref(name), tool,
                                                 json_given(tool, "input_schema"), error)
                                : refuse(error, ".name must be a string.");
}

/* Templates list the tools once, so a change in mid-conversation goes there. The notes keep the
 * last word on each name, for drop_removed_tools. */
static spk_status change_tools(completion_request *wanted, const json_t *block, spk_error *error) {
    const json_t *tool = json_object_get(block, "tool");
    const json_t *definition = json_given(tool, "definition");
    const char *name = spk_json_get_text(definition ? definition : tool, "name", NULL);
    if (!name || (definition && !is_function(definition))) {
        return decline(error, "must name or define a tool that the client runs.");
    }
    SPK_TRY(definition ? add_tool(wanted, definition, error) : SPK_OK);
    return json_object_set(wanted->notes, name, json_boolean(json_has_type(block, "tool_addition")))
               ? spk_fail_memory(error, "a request")
               : SPK_OK;
}

static spk_status drop_removed_tools(completion_request *wanted, spk_error *error) {
    const json_t *tools = json_object_get(wanted->conversation, "tools");
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        const char *name = spk_json_get_text(json_object_get(tool, "function"), "name", "");
        if (spk_json_get_flag(wanted->notes, name, true)) {
            kept = json_with(kept, NULL, json_incref(tool));
        }
    }
    return conversation_put(wanted, "tools", kept, error);
}

static spk_status add_block(completion_request *wanted, turns *chat, const char *role,
                            const json_t *block, spk_error *error) {
    bool is_assistants = strcmp(role, "assistant") == 0;
    if (json_has_type(block, "tool_addition tool_removal")) {
        return change_tools(wanted, block, error);
    }
    if (!is_assistants && json_has_type(block, "tool_result")) {
        json_t *id = json_object_get(block, "tool_use_id");
        if (!json_is_string(id)) {
            return refuse(error, ".tool_use_id must be a string.");
        }
        turns_begin_result(chat, id);
        return add_content(chat, json_given(block, "content"), "content", error);
    }
    turns_go_on(chat, role);
    if (is_assistants && json_has_type(block, "tool_use")) {
        json_t *id = json_object_get(block, "id");
        json_t *name = json_object_get(block, "name");
        json_t *input = json_given(block, "input");
        if (!json_is_string(id) || !json_is_string(name)) {
            return refuse(error, "must have an id and a name.");
        }
        turns_add_call(chat, id, json_incref(name), input ? json_incref(input) : json_object());
    } else if (is_assistants && json_has_type(block, "thinking redacted_thinking")) {
        turns_add_reasoning(chat, json_object_get(block, "thinking"));
    } else {
        return add_content_block(chat, block, error);
    }
    return SPK_OK;
}

/* As with Anthropic, neighbours of one role are one turn. */
static spk_status add_message(completion_request *wanted, turns *chat, const json_t *message,
                              spk_error *error) {
    const json_t *role = json_object_get(message, "role");
    json_t *content = json_object_get(message, "content");
    if (!json_is_word(role, "user assistant system")) {
        return refuse(error, ".role must be \"user\", \"assistant\" or \"system\".");
    }
    if (json_is_string(content)) {
        turns_go_on(chat, json_string_value(role));
        return add_text(chat, content, error);
    }
    for (size_t i = 0; i < json_array_size(content); i++) {
        SPK_TRY(turns_locate(
            add_block(wanted, chat, json_string_value(role), json_array_get(content, i), error),
            "content", i, error));
    }
    return json_is_array(content)
               ? SPK_OK
               : refuse(error, ".content must be a string, or a list of blocks.");
}

static spk_status read_system(completion_request *wanted, const field *row, json_t *value,
                              spk_error *error) {
    (void)row;
    turns chat = {0};
    turns_begin(&chat, "system");
    SPK_TRY(turns_finish(&chat, wanted, add_content(&chat, value, NULL, error), error));
    const json_t *system = json_array_get(json_object_get(wanted->conversation, "messages"), 0);
    const json_t *content = json_object_get(system, "content");
    if (json_is_string(content) && json_string_length(content) == 0) {
        json_object_del(wanted->conversation, "messages");
    }
    return SPK_OK;
}

static spk_status read_messages(completion_request *wanted, const field *row, json_t *value,
                                spk_error *error) {
    turns chat = {.messages = json_incref(json_object_get(wanted->conversation, "messages"))};
    spk_status status = json_array_size(value) > 0
                            ? SPK_OK
                            : refuse(error, "must be a list with at least one message.");
    for (size_t i = 0; status == SPK_OK && i < json_array_size(value); i++) {
        status = turns_locate(add_message(wanted, &chat, json_array_get(value, i), error), NULL, i,
                              error);
    }
    json_object_del(wanted->body, row->name);
    SPK_TRY(turns_finish(&chat, wanted, status, error));
    return drop_removed_tools(wanted, error);
}

static spk_status read_tools(completion_request *wanted, const field *row, json_t *value,
                             spk_error *error) {
    (void)row;
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *tool = json_array_get(value, i);
        SPK_TRY(turns_locate(is_function(tool) ? add_tool(wanted, tool, error) : SPK_OK, NULL, i,
                             error));
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *tool = json_array_get(value, i);
        if (!is_function(tool)) {
            const char *type = spk_json_get_text(tool, "type", "");
            SPK_TRY(turns_locate(turns_leave_out_tool(wanted, type, error), NULL, i, error));
        }
    }
    return json_is_array(value) ? SPK_OK : refuse(error, "must be a list.");
}

static spk_status read_tool_choice(completion_request *wanted, const field *row, json_t *value,
                                   spk_error *error) {
    json_t *name = json_object_get(value, "name");
    json_t *chosen = NULL;
    if (json_has_type(value, "tool") && json_is_string(name)) {
        chosen = json_pack("{s:s, s:{s:O}}", "type", "function", "function", "name", name);
    } else if (json_has_type(value, "any")) {
        chosen = json_string("required");
    } else if (json_has_type(value, "auto none")) {
        chosen = json_incref(json_object_get(value, "type"));
    } else {
        return refuse(error, ".type must be \"auto\", \"any\", \"none\", or \"tool\" with a name.");
    }
    wanted->chat_options.single_call = spk_json_get_flag(value, "disable_parallel_tool_use", false);
    return conversation_put(wanted, row->name, chosen, error);
}

static spk_status read_format(completion_request *wanted, const field *row, json_t *value,
                              spk_error *error) {
    (void)row;
    json_t *schema = json_given(value, "schema");
    if (!json_has_type(value, "json_schema") || !schema) {
        return refuse(error,
                      "must give its format as {\"type\": \"json_schema\", \"schema\": ...}.");
    }
    return conversation_put(wanted, "response_format",
                            json_pack("{s:s, s:{s:s, s:O}}", "type", "json_schema", "json_schema",
                                      "name", "output", "schema", schema),
                            error);
}

static spk_status read_output_config(completion_request *wanted, const field *row, json_t *value,
                                     spk_error *error) {
    json_t *format = json_given(value, "format");
    SPK_TRY(read_reasoning(wanted, row, value, error));
    return format ? read_format(wanted, row, format, error) : SPK_OK;
}

const field messages_fields[] = {
    {"tools", .read = read_tools},
    {"system", .read = read_system},
    {"messages", .read = read_messages},
    {"max_tokens", read_length, AT(request.max_tokens), 0, 1e18},
    {"stop_sequences", .read = read_stops},
    {"tool_choice", .read = read_tool_choice},
    {"output_format", .read = read_format},
    {"output_config", .read = read_output_config},
    {"thinking", .read = read_thinking},
    {0},
};

const unsupported_field messages_unsupported[] = {
    {"mcp_servers", "[]"}, {"container", "null"}, {0}};
