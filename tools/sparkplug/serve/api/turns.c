/* Messages and tools in the shape that the library takes. */
#include "tools/sparkplug/serve/api/turns.h"

#include "tools/sparkplug/serve/notices.h"
#include "tools/sparkplug/serve/writing.h"

static void put(turns *chat, const char *key, json_t *value) {
    chat->failed |= json_object_set_new(chat->current, key, value) != 0;
}

static void append(turns *chat, const char *key, json_t *value) {
    if (!json_object_get(chat->current, key)) {
        put(chat, key, json_array());
    }
    chat->failed |= json_array_append_new(json_object_get(chat->current, key), value) != 0;
}

void turns_end(turns *chat) {
    if (chat->reasoning.length > 0 || chat->reasoning.failed) {
        put(chat, "reasoning_content", json_of_bytes(&chat->reasoning));
    }
    if (chat->current && !json_object_get(chat->current, "content") &&
        !json_object_get(chat->current, "tool_calls")) {
        put(chat, "content", json_string(""));
    }
    spk_bytes_free(&chat->reasoning);
    chat->current = NULL;
}

void turns_begin(turns *chat, const char *role) {
    turns_end(chat);
    chat->messages = chat->messages ? chat->messages : json_array();
    json_t *message = json_pack("{s:s}", "role", role);
    bool added = json_array_append_new(chat->messages, message) == 0;
    chat->current = added ? message : NULL;
    chat->failed |= !added;
}

void turns_go_on(turns *chat, const char *role) {
    if (!json_is_word(json_object_get(chat->current, "role"), role)) {
        turns_begin(chat, role);
    }
}

void turns_begin_result(turns *chat, json_t *call_id) {
    turns_begin(chat, "tool");
    put(chat, "tool_call_id", json_incref(call_id));
}

static json_t *part_of(json_t *text) {
    return json_pack("{s:s, s:O}", "type", "text", "text", text);
}

static void add_part(turns *chat, json_t *part) {
    json_t *content = json_object_get(chat->current, "content");
    if (json_is_string(content)) {
        put(chat, "content", json_pack("[o]", part_of(content)));
    }
    append(chat, "content", part);
}

/* A message's only text needs no list of parts, which takes several times its memory. */
void turns_add_text(turns *chat, json_t *text) {
    if (json_object_get(chat->current, "content")) {
        add_part(chat, part_of(text));
    } else {
        put(chat, "content", json_incref(text));
    }
}

void turns_add_picture(turns *chat, json_t *url) {
    add_part(chat, json_pack("{s:s, s:{s:o}}", "type", "image_url", "image_url", "url", url));
}

void turns_add_reasoning(turns *chat, const json_t *text) {
    bool joins = chat->reasoning.length > 0 && json_string_length(text) > 0;
    spk_bytes_append_text(&chat->reasoning, joins ? "\n\n" : "");
    spk_bytes_append(&chat->reasoning, json_string_value(text), json_string_length(text));
}

void turns_add_call(turns *chat, json_t *id, json_t *name, json_t *arguments) {
    append(chat, "tool_calls",
           json_pack("{s:O, s:s, s:{s:o, s:o}}", "id", id, "type", "function", "function", "name",
                     name, "arguments", arguments));
}

spk_status turns_finish(turns *chat, completion_request *wanted, spk_status status,
                        spk_error *error) {
    turns_end(chat);
    if (status == SPK_OK && chat->failed) {
        status = spk_fail_memory(error, "a request");
    } else if (status == SPK_OK && !chat->messages) {
        status = refuse(error, "must hold at least one message.");
    } else if (status == SPK_OK) {
        status = conversation_put(wanted, "messages", json_incref(chat->messages), error);
    }
    json_decref(chat->messages);
    return status;
}

spk_status turns_add_tool(completion_request *wanted, json_t *name, const json_t *tool,
                          json_t *schema, spk_error *error) {
    if (json_array_size(json_object_get(wanted->conversation, "tools")) == MAX_TOOLS) {
        json_decref(name);
        return refuse(error, "is past the limit of %d tools. Send fewer.", MAX_TOOLS);
    }
    json_t *none = schema ? NULL : json_pack("{s:s, s:{}}", "type", "object", "properties");
    json_t *strict = json_is_true(json_object_get(tool, "strict")) ? json_true() : NULL;
    json_t *made = json_pack("{s:s, s:{s:o, s:O*, s:O, s:O*}}", "type", "function", "function",
                             "name", name, "description", json_given(tool, "description"),
                             "parameters", schema ? schema : none, "strict", strict);
    json_decref(none);
    if (!json_object_get(wanted->conversation, "tools")) {
        json_object_set_new(wanted->conversation, "tools", json_array());
    }
    return json_array_append_new(json_object_get(wanted->conversation, "tools"), made) == 0
               ? SPK_OK
               : spk_fail_memory(error, "a request");
}

spk_status turns_leave_out_tool(const completion_request *wanted, const char *type,
                                spk_error *error) {
    if (!json_object_get(wanted->conversation, "tools")) {
        return decline(error,
                       "is of the type \"%.64s\", and the server has no tools of its own. Give a "
                       "function that the client runs.",
                       type);
    }
    notice_hosted_tool(type);
    return SPK_OK;
}

spk_status turns_locate(spk_status status, const char *member, size_t index, spk_error *error) {
    if (status != SPK_OK) {
        bool joins = error->message[0] == '.' || error->message[0] == '[';
        spk_error_prefix(error, "%s%s[%zu]%s", member ? "." : "", member ? member : "", index,
                         joins ? "" : " ");
    }
    return status;
}
