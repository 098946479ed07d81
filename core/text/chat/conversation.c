/* Checking a request's messages, and shaping them for a template. */
#include "core/text/chat/conversation.h"

#include "core/text/chat/history.h"
#include "core/text/chat/message.h"
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "loader/base/words.h"

#define refuse(error, ...) spk_fail((error), SPK_ERROR_ARGUMENT, __VA_ARGS__)

/* Arguments in a string are parsed up to this depth, and while the values of all of them take at
 * most so much more memory than their text. */
#define ARGUMENT_DEPTH_LIMIT 64
#define ARGUMENT_ROOM ((size_t)16 << 20)

typedef struct shaping {
    const spk_template *compiled;
    const spk_chat_capabilities *capabilities;
    size_t argument_room;
    bool consumes;
    spk_chat_pictures *pictures;
    size_t message; /* the index of the one in hand */
} shaping;

static const char *const roles[] = {"user", "assistant", "tool", "system", "developer"};

static bool is_text(const json_t *value, const char *text) {
    return spk_slice_is(spk_slice_of_string(value), text);
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

/* A new reference to the value, or to a copy, that may be changed. */
static json_t *changeable(const shaping *work, json_t *value) {
    return work->consumes ? json_incref(value) : spk_json_copy(value);
}

/* A line end goes between two parts of text, and nothing beside a picture. */
static spk_status add_part(const shaping *work, const json_t *parts, size_t index, spk_bytes *text,
                           spk_error *error) {
    json_t *part = json_array_get(parts, index);
    if (spk_chat_part_is_picture(part)) {
        return spk_chat_pictures_mark(work->pictures,
                                      (spk_chat_picture){part, work->message, index}, text, error);
    }
    const json_t *type = json_object_get(part, "type");
    bool refusal = is_text(type, "refusal");
    const json_t *words = json_object_get(part, refusal ? "refusal" : "text");
    if (json_is_string(type) && !refusal && !is_text(type, "text")) {
        return refuse(error,
                      "content[%zu] is of type \"%s\", but only text and pictures are supported. "
                      "Leave that part out.",
                      index, json_string_value(type));
    }
    if (!json_is_string(type) || !json_is_string(words)) {
        return refuse(error, "content[%zu] must be {\"type\": \"text\", \"text\": a string}.",
                      index);
    }
    bool follows_text = index > 0 && !spk_chat_part_is_picture(json_array_get(parts, index - 1));
    spk_message_join(text, follows_text ? "\n" : "", words);
    return SPK_OK;
}

static spk_status join_parts(const shaping *work, json_t *message, const json_t *parts,
                             spk_error *error) {
    spk_bytes text = {0};
    for (size_t index = 0; index < json_array_size(parts); index++) {
        spk_status status = add_part(work, parts, index, &text, error);
        if (status != SPK_OK) {
            spk_bytes_free(&text);
            return status;
        }
    }
    return spk_message_put_text(message, "content", &text, error);
}

static spk_status shape_content(const shaping *work, json_t *message, spk_error *error) {
    const spk_chat_capabilities *capabilities = work->capabilities;
    const json_t *content = json_object_get(message, "content");
    if (json_is_array(content)) {
        SPK_TRY(join_parts(work, message, content, error));
        content = json_object_get(message, "content");
    }
    if (!json_is_string(content) && (content || !(spk_message_has_role(message, "assistant") ||
                                                  spk_message_has_role(message, "tool")))) {
        return refuse(error, "content must be a string, or a list of text parts.");
    }
    if (json_string_length(content) > 0) {
        return SPK_OK;
    }
    bool blank =
        json_object_get(message, "tool_calls") && !(content && capabilities->takes_empty_content);
    if (!blank || capabilities->blank == SPK_BLANK_EMPTY) {
        return spk_message_put(message, "content", json_string(""), error);
    }
    json_object_del(message, "content");
    return capabilities->blank == SPK_BLANK_NULL
               ? spk_message_put(message, "content", json_null(), error)
               : SPK_OK;
}

/* NULL, but no error, if the text holds no object that a template can be given. */
static spk_status parse_arguments(shaping *work, spk_slice text, json_t **object,
                                  spk_error *error) {
    size_t length = spk_slice_length(text);
    spk_json_cost cost = spk_json_measure(text.start, length);
    size_t extra = cost.bytes - SPK_MIN(cost.bytes, length);
    *object = NULL;
    if (cost.depth > ARGUMENT_DEPTH_LIMIT || extra > work->argument_room) {
        return SPK_OK;
    }
    work->argument_room -= extra;
    SPK_TRY(spk_json_parse(text.start, length, 0, object, NULL, error));
    if (!json_is_object(*object)) {
        json_decref(*object);
        *object = NULL;
    }
    return SPK_OK;
}

/* Clients resend whatever a model once wrote, so no value is refused. What is no object reaches a
 * template that needs one as {"arguments": value}. */
static spk_status shape_arguments(shaping *work, json_t *function, spk_error *error) {
    bool as_text = work->capabilities->wants_argument_text;
    json_t *given = json_object_get(function, "arguments");
    spk_slice text = spk_slice_trim(spk_slice_of_string(given));
    if (is_absent(given) || (json_is_string(given) && spk_slice_length(text) == 0)) {
        return spk_message_put(function, "arguments", as_text ? json_string("{}") : json_object(),
                               error);
    }
    if (as_text ? json_is_string(given) : spk_json_is_object(given)) {
        return SPK_OK;
    }
    if (as_text) {
        spk_bytes written = {0};
        spk_json_write(&written, given);
        return spk_message_put_text(function, "arguments", &written, error);
    }
    json_t *object = NULL;
    SPK_TRY(parse_arguments(work, text, &object, error));
    return spk_message_put(function, "arguments",
                           object ? object : json_pack("{sO}", "arguments", given), error);
}

static spk_status shape_call(shaping *work, json_t *call, size_t index, spk_error *error) {
    /* transformers also takes a call that has no "function" around its name and arguments. */
    json_t *function = json_object_get(call, "function");
    if (!json_is_string(json_object_get(function ? function : call, "name"))) {
        return refuse(error, "tool_calls[%zu].function.name must be a string.", index);
    }
    if (function) {
        function = changeable(work, function);
        SPK_TRY(spk_message_put(call, "function", function, error));
    }
    return shape_arguments(work, function ? function : call, error);
}

static spk_status shape_calls(shaping *work, json_t *message, spk_error *error) {
    json_t *given = json_object_get(message, "tool_calls");
    if (!is_absent(given) && !json_is_array(given)) {
        return refuse(error, "tool_calls must be a list.");
    }
    /* Templates take the mere presence of the key for a call. */
    if (json_array_size(given) == 0) {
        json_object_del(message, "tool_calls");
        return SPK_OK;
    }
    json_t *calls = changeable(work, given);
    SPK_TRY(spk_message_put(message, "tool_calls", calls, error));
    for (size_t index = 0; index < json_array_size(calls); index++) {
        json_t *call = changeable(work, json_array_get(calls, index));
        if (json_array_set_new(calls, index, call) != 0) {
            return spk_fail_memory(error, "a conversation");
        }
        SPK_TRY(shape_call(work, call, index, error));
    }
    return SPK_OK;
}

json_t *spk_conversation_roles(void) {
    return json_pack("[sssss]", roles[0], roles[1], roles[2], roles[3], roles[4]);
}

bool spk_conversation_is_result(const json_t *object) {
    return spk_words_have("tool tool_results function ipython observation",
                          spk_json_get_text(object, "role", "none"));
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
        SPK_TRY(spk_message_put(message, "thinking", json_incref(reasoning), error));
    }
    return reasoning ? spk_message_put(message, "reasoning_content", json_incref(reasoning), error)
                     : SPK_OK;
}

static spk_status shape_message(shaping *work, json_t *message, spk_error *error) {
    const spk_chat_capabilities *capabilities = work->capabilities;
    SPK_TRY(check_role(json_object_get(message, "role"), work->compiled, error));
    if (spk_message_has_role(message, "developer") && !capabilities->takes_developer) {
        SPK_TRY(spk_message_put(message, "role", json_string("system"), error));
    }
    SPK_TRY(shape_fields(message, error));
    SPK_TRY(shape_calls(work, message, error));
    return shape_content(work, message, error);
}

spk_status spk_conversation_shape(json_t *messages, bool consumes, const spk_template *compiled,
                                  const spk_chat_capabilities *capabilities,
                                  spk_chat_pictures *pictures, json_t *shaped, spk_error *error) {
    if (json_array_size(messages) == 0) {
        return refuse(error, "messages must be a list with at least one message.");
    }
    shaping work = {compiled, capabilities, ARGUMENT_ROOM, consumes, pictures, 0};
    for (size_t index = 0; index < json_array_size(messages); index++) {
        if (!json_is_object(json_array_get(messages, index))) {
            return refuse(error, "messages[%zu] must be an object with a role and content.", index);
        }
        json_t *message = changeable(&work, json_array_get(messages, index));
        SPK_TRY(spk_message_add(shaped, message, error));
        work.message = index;
        spk_status status = shape_message(&work, message, error);
        if (status == SPK_ERROR_ARGUMENT) {
            spk_error_prefix(error, "messages[%zu].", index);
        }
        SPK_TRY(status);
    }
    if (consumes) {
        json_array_clear(messages);
    }
    return spk_history_adapt(shaped, capabilities, error);
}

spk_status spk_conversation_make_parts(json_t *messages, spk_error *error) {
    for (size_t index = 0; index < json_array_size(messages); index++) {
        json_t *message = json_array_get(messages, index);
        json_t *text = json_object_get(message, "content");
        if (json_is_string(text)) {
            SPK_TRY(spk_message_put(message, "content",
                                    json_pack("[{ss sO}]", "type", "text", "text", text), error));
        }
    }
    return SPK_OK;
}
