/* Checking a request's messages, and shaping them for a template. The request is never changed:
 * what has to differ is copied first. */
#include "core/text/chat/conversation.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

#define refuse(error, ...) spk_fail((error), SPK_ERROR_ARGUMENT, __VA_ARGS__)

static const char *const roles[] = {"user", "assistant", "tool", "system", "developer"};

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

static bool has_role(const json_t *message, const char *role) {
    return is_text(json_object_get(message, "role"), role);
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

/* Takes over `value`, which is NULL if making it ran out of memory. */
static spk_status put(json_t *object, const char *key, json_t *value, spk_error *error) {
    return json_object_set_new(object, key, value) == 0 ? SPK_OK
                                                        : spk_fail_memory(error, "a conversation");
}

static spk_status add(json_t *list, json_t *value, spk_error *error) {
    return json_array_append_new(list, value) == 0 ? SPK_OK
                                                   : spk_fail_memory(error, "a conversation");
}

static void append_string(spk_bytes *text, const char *separator, const json_t *string) {
    spk_bytes_append_text(text, separator);
    spk_bytes_append(text, json_string_value(string), json_string_length(string));
}

/* Frees the text. */
static spk_status put_content(json_t *message, spk_bytes *text, spk_error *error) {
    json_t *content =
        text->failed ? NULL : json_stringn_nocheck(spk_bytes_text(text), text->length);
    spk_bytes_free(text);
    return put(message, "content", content, error);
}

static spk_status join_parts(json_t *message, const json_t *parts, spk_error *error) {
    spk_bytes text = {0};
    for (size_t index = 0; index < json_array_size(parts); index++) {
        const json_t *part = json_array_get(parts, index);
        const json_t *type = json_object_get(part, "type");
        bool refusal = is_text(type, "refusal");
        const json_t *words = json_object_get(part, refusal ? "refusal" : "text");
        bool other = json_is_string(type) && !refusal && !is_text(type, "text");
        if (other || !json_is_string(type) || !json_is_string(words)) {
            spk_bytes_free(&text);
            return other ? refuse(error,
                                  "content[%zu] is of type \"%s\", but only text is "
                                  "supported. Leave that part out.",
                                  index, json_string_value(type))
                         : refuse(error,
                                  "content[%zu] must be {\"type\": \"text\", \"text\": "
                                  "a string}.",
                                  index);
        }
        append_string(&text, index > 0 ? "\n" : "", words);
    }
    return put_content(message, &text, error);
}

static spk_status shape_content(json_t *message, const spk_chat_habits *habits, spk_error *error) {
    const json_t *content = json_object_get(message, "content");
    if (json_is_array(content)) {
        SPK_TRY(join_parts(message, content, error));
        content = json_object_get(message, "content");
    }
    if (!json_is_string(content) && !(!content && has_role(message, "assistant"))) {
        return refuse(error, "content must be a string, or a list of text parts.");
    }
    if (json_string_length(content) > 0) {
        return SPK_OK;
    }
    bool blank =
        json_object_get(message, "tool_calls") && !(content && habits->takes_empty_content);
    if (!blank || habits->blank == SPK_BLANK_EMPTY) {
        return put(message, "content", json_string(""), error);
    }
    json_object_del(message, "content");
    return habits->blank == SPK_BLANK_NULL ? put(message, "content", json_null(), error) : SPK_OK;
}

static spk_status shape_arguments(json_t *function, bool as_text, spk_error *error) {
    json_t *given = json_object_get(function, "arguments");
    const char *text = json_string_value(given);
    if (is_absent(given) || (text && strspn(text, " \t\r\n") == json_string_length(given))) {
        return put(function, "arguments", as_text ? json_string("{}") : json_object(), error);
    }
    if (json_is_object(given)) {
        spk_bytes dumped = {0};
        if (as_text) {
            spk_json_write(&dumped, given);
        }
        json_t *value = !as_text        ? json_incref(given)
                        : dumped.failed ? NULL
                                        : json_string(dumped.data);
        spk_bytes_free(&dumped);
        return put(function, "arguments", value, error);
    }
    if (!text) {
        return refuse(error, "must be a JSON object, or a string that holds one.");
    }
    json_error_t problem;
    json_t *parsed = NULL;
    SPK_TRY(spk_json_parse(text, json_string_length(given), JSON_ALLOW_NUL | JSON_DECODE_ANY,
                           &parsed, &problem, error));
    bool object = json_is_object(parsed);
    if (object && !as_text) {
        return put(function, "arguments", parsed, error);
    }
    spk_status status = object ? SPK_OK
                               : refuse(error, "must hold a JSON object: %s.",
                                        parsed ? "it holds another kind of value" : problem.text);
    json_decref(parsed);
    return status;
}

static spk_status shape_call(json_t *call, size_t index, bool as_text, spk_error *error) {
    /* transformers also takes a call that has no "function" around its name and arguments. */
    json_t *function = json_object_get(call, "function");
    if (!json_is_string(json_object_get(function ? function : call, "name"))) {
        return refuse(error, "tool_calls[%zu].function.name must be a string.", index);
    }
    if (function) {
        function = spk_json_copy(function);
        SPK_TRY(put(call, "function", function, error));
    }
    spk_status status = shape_arguments(function ? function : call, as_text, error);
    if (status == SPK_ERROR_ARGUMENT) {
        spk_error_prefix(error, "tool_calls[%zu].function.arguments ", index);
    }
    return status;
}

static spk_status shape_calls(json_t *message, bool as_text, spk_error *error) {
    json_t *given = json_object_get(message, "tool_calls");
    if (!is_absent(given) && !json_is_array(given)) {
        return refuse(error, "tool_calls must be a list.");
    }
    /* Templates take the mere presence of the key for a call. */
    if (json_array_size(given) == 0) {
        json_object_del(message, "tool_calls");
        return SPK_OK;
    }
    json_t *calls = spk_json_copy(given);
    SPK_TRY(put(message, "tool_calls", calls, error));
    for (size_t index = 0; index < json_array_size(calls); index++) {
        json_t *call = spk_json_copy(json_array_get(calls, index));
        if (json_array_set_new(calls, index, call) != 0) {
            return spk_fail_memory(error, "a conversation");
        }
        SPK_TRY(shape_call(call, index, as_text, error));
    }
    return SPK_OK;
}

json_t *spk_conversation_roles(void) {
    return json_pack("[sssss]", roles[0], roles[1], roles[2], roles[3], roles[4]);
}

static spk_status check_role(const json_t *role, const spk_template *compiled, spk_error *error) {
    for (size_t index = 0; index < SPK_COUNT(roles); index++) {
        if (is_text(role, roles[index])) {
            return SPK_OK;
        }
    }
    const char *name = json_is_string(role) ? json_string_value(role) : "";
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz_");
    if (length == 0 || length != json_string_length(role) ||
        !spk_template_has_string(compiled, name)) {
        return refuse(error,
                      "role must be system, developer, user, assistant, tool, or one that "
                      "the chat template names; \"%s\" is not.",
                      name);
    }
    return SPK_OK;
}

/* Clients send back the fields of a reply that were null, and templates test only for the key.
 * Reasoning goes by three names; as in transformers, the first that is there fills two of them. */
static spk_status shape_fields(json_t *message, spk_error *error) {
    enum {
        REASONING_NAMES = 3
    };
    static const char *const optional[] = {"reasoning_content", "thinking", "reasoning", "name",
                                           "tool_call_id"};
    const char *key = NULL;
    json_t *field = NULL;
    void *next = NULL;
    json_object_foreach_safe(message, next, key, field) {
        if (json_is_null(field)) {
            json_object_del(message, key);
        }
    }
    json_t *reasoning = NULL;
    for (size_t index = 0; index < SPK_COUNT(optional); index++) {
        json_t *value = json_object_get(message, optional[index]);
        if (value && !json_is_string(value)) {
            return refuse(error, "%s must be a string.", optional[index]);
        }
        if (!reasoning && index < REASONING_NAMES) {
            reasoning = value;
        }
    }
    if (reasoning && !json_object_get(message, "thinking")) {
        SPK_TRY(put(message, "thinking", json_incref(reasoning), error));
    }
    return reasoning ? put(message, "reasoning_content", json_incref(reasoning), error) : SPK_OK;
}

static spk_status shape_message(json_t *message, const spk_template *compiled,
                                const spk_chat_habits *habits, spk_error *error) {
    SPK_TRY(check_role(json_object_get(message, "role"), compiled, error));
    if (has_role(message, "developer") && !habits->takes_developer) {
        SPK_TRY(put(message, "role", json_string("system"), error));
    }
    SPK_TRY(shape_fields(message, error));
    SPK_TRY(shape_calls(message, habits->wants_argument_text, error));
    return shape_content(message, habits, error);
}

static bool is_instruction(const json_t *message) {
    return has_role(message, "system") || has_role(message, "developer");
}

/* Makes one message of those from `start` to before `end`: the user's among them, or the first. */
static spk_status merge(const json_t *messages, size_t start, size_t end, const char *role,
                        json_t *shaped, spk_error *error) {
    json_t *merged = json_array_get(messages, start);
    spk_bytes text = {0};
    for (size_t index = start; index < end; index++) {
        json_t *message = json_array_get(messages, index);
        append_string(&text, index > start ? "\n\n" : "", json_object_get(message, "content"));
        merged = has_role(message, "user") ? message : merged;
    }
    SPK_TRY(put_content(merged, &text, error));
    if (role) {
        SPK_TRY(put(merged, "role", json_string(role), error));
    }
    return add(shaped, json_incref(merged), error);
}

static size_t past_instructions(const json_t *messages, size_t index) {
    while (is_instruction(json_array_get(messages, index))) {
        index++;
    }
    return index;
}

/* System messages that the template cannot take become the user's words, where they stand: moving
 * them to the top would change the prefix that earlier turns have cached. */
static spk_status fold_instructions(const json_t *messages, const spk_chat_habits *habits,
                                    json_t *shaped, spk_error *error) {
    size_t start = habits->takes_system ? past_instructions(messages, 0) : 0;
    if (start > 0) {
        SPK_TRY(merge(messages, 0, start, NULL, shaped, error));
    }
    while (start < json_array_size(messages)) {
        size_t end = past_instructions(messages, start);
        while (has_role(json_array_get(messages, end), "user")) {
            size_t user = end;
            end = past_instructions(messages, user + 1);
            if (end == user + 1) {
                break;
            }
        }
        if (end > start) {
            SPK_TRY(merge(messages, start, end, "user", shaped, error));
        } else {
            SPK_TRY(add(shaped, json_incref(json_array_get(messages, end++)), error));
        }
        start = end;
    }
    return SPK_OK;
}

static spk_status shape_each(const json_t *messages, const spk_template *compiled,
                             const spk_chat_habits *habits, json_t *shaped, spk_error *error) {
    for (size_t index = 0; index < json_array_size(messages); index++) {
        if (!json_is_object(json_array_get(messages, index))) {
            return refuse(error, "messages[%zu] must be an object with a role and content.", index);
        }
        json_t *message = spk_json_copy(json_array_get(messages, index));
        SPK_TRY(add(shaped, message, error));
        spk_status status = shape_message(message, compiled, habits, error);
        if (status == SPK_ERROR_ARGUMENT) {
            spk_error_prefix(error, "messages[%zu].", index);
        }
        SPK_TRY(status);
    }
    return SPK_OK;
}

spk_status spk_conversation_shape(const json_t *messages, const spk_template *compiled,
                                  const spk_chat_habits *habits, json_t *shaped, spk_error *error) {
    if (json_array_size(messages) == 0) {
        return refuse(error, "messages must be a list with at least one message.");
    }
    if (habits->takes_system && habits->takes_late_system) {
        return shape_each(messages, compiled, habits, shaped, error);
    }
    json_t *unfolded = json_array();
    spk_status status = shape_each(messages, compiled, habits, unfolded, error);
    if (status == SPK_OK) {
        status = fold_instructions(unfolded, habits, shaped, error);
    }
    json_decref(unfolded);
    return status;
}

spk_status spk_conversation_make_parts(json_t *messages, spk_error *error) {
    for (size_t index = 0; index < json_array_size(messages); index++) {
        json_t *message = json_array_get(messages, index);
        json_t *text = json_object_get(message, "content");
        if (json_is_string(text)) {
            SPK_TRY(put(message, "content", json_pack("[{ss sO}]", "type", "text", "text", text),
                        error));
        }
    }
    return SPK_OK;
}
