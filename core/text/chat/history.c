/* The passes that adapt a history to a template. Each changes a message only for what comes before
 * or with it, so that earlier turns keep their tokens in the prefix cache. */
#include "core/text/chat/history.h"

#include "core/text/chat/message.h"
#include "loader/base/array.h"
#include "loader/base/json.h"

#define SHORT_ID_LENGTH 9
#define MOST_TRIED                                                                                 \
    ((size_t)256) /* to pair a call and its result, so that the work stays linear                  \
                   */
#define ALPHANUMERICS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* Reads `messages`, and fills the empty list `adapted`. */
typedef spk_status pass(const json_t *messages, const spk_chat_capabilities *capabilities,
                        json_t *adapted, spk_error *error);

static json_t *calls_of(const json_t *message) {
    return json_object_get(message, "tool_calls");
}

static spk_status put_blank(json_t *message, const spk_chat_capabilities *capabilities,
                            spk_error *error) {
    json_object_del(message, "content");
    return capabilities->blank == SPK_BLANK_ABSENT
               ? SPK_OK
               : spk_message_put(
                     message, "content",
                     capabilities->blank == SPK_BLANK_NULL ? json_null() : json_string(""), error);
}

/* The same id always gives the same short one, so a result still names its call. */
static spk_status shorten_id(json_t *object, const char *key, spk_error *error) {
    spk_slice id = spk_slice_of_string(json_object_get(object, key));
    if (spk_slice_length(id) == SHORT_ID_LENGTH &&
        strspn(id.start, ALPHANUMERICS) == SHORT_ID_LENGTH) {
        return SPK_OK;
    }
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (; id.start < id.end; id.start++) {
        hash = (hash ^ (unsigned char)*id.start) * 0x100000001b3;
    }
    char text[SHORT_ID_LENGTH + 1] = "";
    for (size_t i = 0; i < SHORT_ID_LENGTH; i++, hash /= strlen(ALPHANUMERICS)) {
        text[i] = ALPHANUMERICS[hash % strlen(ALPHANUMERICS)];
    }
    return spk_message_put(object, key, json_string(text), error);
}

/* A space after <|channel|> is enough for gpt-oss's template to see no header. */
static spk_status space_headers(json_t *message, const char *key, spk_error *error) {
    static const char channel[] = "<|channel|>";
    spk_slice rest = spk_slice_of_string(json_object_get(message, key));
    if (!spk_slice_find(rest, channel)) {
        return SPK_OK;
    }
    spk_bytes text = {0};
    for (const char *found; (found = spk_slice_find(rest, channel));) {
        spk_bytes_append(&text, rest.start, (size_t)(found - rest.start));
        rest.start = found + strlen(channel);
        bool refused = spk_slice_begins(rest, "analysis<|message|>") ||
                       spk_slice_begins(rest, "final<|message|>");
        spk_bytes_format(&text, "%s%s", channel, refused ? " " : "");
    }
    spk_bytes_append(&text, rest.start, spk_slice_length(rest));
    return spk_message_put_text(message, key, &text, error);
}

static spk_status adapt_answer(json_t *message, const spk_chat_capabilities *capabilities,
                               spk_error *error) {
    const json_t *content = json_object_get(message, "content");
    const json_t *thinking = json_object_get(message, "thinking");
    if (capabilities->needs_answer_text && !calls_of(message) && json_string_length(content) == 0) {
        SPK_TRY(spk_message_put(message, "content", json_string(" "), error));
    } else if (capabilities->needs_single_text && calls_of(message) &&
               json_string_length(content) > 0 && json_string_length(thinking) > 0) {
        spk_bytes text = {0};
        spk_message_join(&text, "", thinking);
        spk_message_join(&text, "\n\n", content);
        json_object_del(message, "thinking");
        json_object_del(message, "reasoning_content");
        SPK_TRY(spk_message_put_text(message, "content", &text, error));
    }
    const json_t *calls = capabilities->needs_short_ids ? calls_of(message) : NULL;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        SPK_TRY(shorten_id(json_array_get(calls, i), "id", error));
    }
    if (capabilities->needs_plain_text) {
        SPK_TRY(space_headers(message, "content", error));
        SPK_TRY(space_headers(message, "thinking", error));
    }
    return SPK_OK;
}

/* With the function of the call that has the result's id, or else of the first. */
static spk_status name_result(json_t *result, const json_t *calls, spk_error *error) {
    const json_t *call = json_array_get(calls, 0);
    for (size_t i = 0; i < SPK_MIN(json_array_size(calls), MOST_TRIED); i++) {
        if (json_equal(json_object_get(json_array_get(calls, i), "id"),
                       json_object_get(result, "tool_call_id"))) {
            call = json_array_get(calls, i);
        }
    }
    const json_t *function = json_object_get(call, "function");
    json_t *name = json_object_get(function ? function : call, "name");
    return name ? spk_message_put(result, "name", json_incref(name), error) : SPK_OK;
}

/* `calls` are those of the last message that is no result; or NULL. */
static spk_status adapt_result(json_t *result, const json_t *calls,
                               const spk_chat_capabilities *capabilities, spk_error *error) {
    if (capabilities->needs_user_results || (capabilities->needs_called_results && !calls)) {
        return spk_message_put(result, "role", json_string("user"), error);
    }
    if (capabilities->needs_short_ids) {
        SPK_TRY(shorten_id(result, "tool_call_id", error));
    }
    return capabilities->needs_named_results && !json_object_get(result, "name")
               ? name_result(result, calls, error)
               : SPK_OK;
}

static spk_status adapt_each(const json_t *messages, const spk_chat_capabilities *capabilities,
                             json_t *adapted, spk_error *error) {
    const json_t *calls = NULL;
    for (size_t index = 0; index < json_array_size(messages); index++) {
        json_t *message = json_array_get(messages, index);
        if (spk_message_has_role(message, "tool")) {
            SPK_TRY(adapt_result(message, calls, capabilities, error));
        } else if (spk_message_has_role(message, "assistant")) {
            SPK_TRY(adapt_answer(message, capabilities, error));
            calls = calls_of(message);
        } else {
            calls = NULL;
        }
        SPK_TRY(spk_message_add(adapted, json_incref(message), error));
    }
    return SPK_OK;
}

/* Moves the result that names the call from `results` to `adapted`; or else the first result, if
 * it names none. */
static spk_status move_result(json_t *results, const json_t *call, json_t *adapted,
                              spk_error *error) {
    for (size_t i = 0; i < SPK_MIN(json_array_size(results), MOST_TRIED); i++) {
        json_t *result = json_array_get(results, i);
        const json_t *id = json_object_get(result, "tool_call_id");
        if (!id || json_equal(id, json_object_get(call, "id"))) {
            SPK_TRY(spk_message_add(adapted, json_incref(result), error));
            json_array_remove(results, i);
            break;
        }
    }
    return SPK_OK;
}

static spk_status split_message(json_t *message, json_t *results,
                                const spk_chat_capabilities *capabilities, json_t *adapted,
                                spk_error *error) {
    const json_t *calls = calls_of(message);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        json_t *single = i == 0 ? spk_json_copy(message) : json_pack("{ss}", "role", "assistant");
        SPK_TRY(spk_message_add(adapted, single, error));
        SPK_TRY(i == 0 ? SPK_OK : put_blank(single, capabilities, error));
        SPK_TRY(spk_message_put(single, "tool_calls", json_pack("[O]", call), error));
        SPK_TRY(move_result(results, call, adapted, error));
    }
    return json_array_extend(adapted, results) == 0 ? SPK_OK
                                                    : spk_fail_memory(error, "a conversation");
}

/* Parallel calls become one call after another, each with its result. */
static spk_status split_calls(const json_t *messages, const spk_chat_capabilities *capabilities,
                              json_t *adapted, spk_error *error) {
    for (size_t index = 0; index < json_array_size(messages);) {
        json_t *message = json_array_get(messages, index++);
        if (json_array_size(calls_of(message)) < 2) {
            SPK_TRY(spk_message_add(adapted, json_incref(message), error));
            continue;
        }
        json_t *results = json_array();
        spk_status status = results ? SPK_OK : spk_fail_memory(error, "a conversation");
        while (status == SPK_OK && spk_message_has_role(json_array_get(messages, index), "tool")) {
            status =
                spk_message_add(results, json_incref(json_array_get(messages, index++)), error);
        }
        if (status == SPK_OK) {
            status = split_message(message, results, capabilities, adapted, error);
        }
        json_decref(results);
        SPK_TRY(status);
    }
    return SPK_OK;
}

static bool is_instruction(const json_t *message) {
    return spk_message_has_role(message, "system") || spk_message_has_role(message, "developer");
}

/* Makes one message of those from `start` to before `end`: the user's among them, or the first. */
static spk_status merge(const json_t *messages, size_t start, size_t end, const char *role,
                        json_t *adapted, spk_error *error) {
    json_t *merged = json_array_get(messages, start);
    if (end > start + 1) {
        spk_bytes text = {0};
        for (size_t index = start; index < end; index++) {
            json_t *message = json_array_get(messages, index);
            spk_message_join(&text, index > start ? "\n\n" : "",
                             json_object_get(message, "content"));
            merged = spk_message_has_role(message, "user") ? message : merged;
        }
        SPK_TRY(spk_message_put_text(merged, "content", &text, error));
    }
    if (role) {
        SPK_TRY(spk_message_put(merged, "role", json_string(role), error));
    }
    return spk_message_add(adapted, json_incref(merged), error);
}

static size_t past_instructions(const json_t *messages, size_t index) {
    while (is_instruction(json_array_get(messages, index))) {
        index++;
    }
    return index;
}

/* System messages that the template cannot take become the user's words, where they stand. */
static spk_status fold_instructions(const json_t *messages,
                                    const spk_chat_capabilities *capabilities, json_t *adapted,
                                    spk_error *error) {
    size_t start = capabilities->takes_system ? past_instructions(messages, 0) : 0;
    if (start > 0) {
        SPK_TRY(merge(messages, 0, start, NULL, adapted, error));
    }
    while (start < json_array_size(messages)) {
        size_t end = past_instructions(messages, start);
        while (spk_message_has_role(json_array_get(messages, end), "user")) {
            size_t user = end;
            end = past_instructions(messages, user + 1);
            if (end == user + 1) {
                break;
            }
        }
        SPK_TRY(merge(messages, start, SPK_MAX(end, start + 1), end > start ? "user" : NULL,
                      adapted, error));
        start = SPK_MAX(end, start + 1);
    }
    return SPK_OK;
}

/* "user" or "assistant"; or NULL for a message that templates leave out when they count turns. */
static const char *turn_of(const json_t *message, const spk_chat_capabilities *capabilities) {
    static const char *const turns[] = {"user", "assistant"};
    if (spk_message_has_role(message, turns[0])) {
        return turns[0];
    }
    bool counts = !calls_of(message) || capabilities->needs_user_results;
    return counts && spk_message_has_role(message, turns[1]) ? turns[1] : NULL;
}

static json_t *empty_turn(bool of_user, const spk_chat_capabilities *capabilities) {
    return json_pack("{ss ss}", "role", of_user ? "user" : "assistant", "content",
                     !of_user && capabilities->needs_answer_text ? " " : "");
}

/* Neighbours of one role become one message, and a turn that is missing becomes an empty one. */
static spk_status alternate(const json_t *messages, const spk_chat_capabilities *capabilities,
                            json_t *adapted, spk_error *error) {
    bool users_turn = true;
    for (size_t start = 0, end = 1; start < json_array_size(messages); start = end++) {
        const char *turn = turn_of(json_array_get(messages, start), capabilities);
        while (turn && turn_of(json_array_get(messages, end), capabilities) == turn) {
            end++;
        }
        if (turn && (*turn == 'u') != users_turn) {
            SPK_TRY(spk_message_add(adapted, empty_turn(users_turn, capabilities), error));
        }
        users_turn = turn ? *turn != 'u' : users_turn;
        SPK_TRY(merge(messages, start, end, NULL, adapted, error));
    }
    return SPK_OK;
}

/* An agent that trims its history may cut off the user's first message. */
static spk_status add_user(json_t *messages, const spk_chat_capabilities *capabilities,
                           spk_error *error) {
    size_t first = past_instructions(messages, 0);
    bool is_missing = capabilities->needs_user;
    for (size_t index = first; is_missing && index < json_array_size(messages); index++) {
        is_missing = !spk_message_has_role(json_array_get(messages, index), "user");
    }
    is_missing |= capabilities->needs_user_before_call && calls_of(json_array_get(messages, first));
    if (is_missing && json_array_insert_new(messages, first, empty_turn(true, capabilities)) != 0) {
        return spk_fail_memory(error, "a conversation");
    }
    return SPK_OK;
}

static spk_status run_pass(pass *adapt, bool is_needed, json_t *messages,
                           const spk_chat_capabilities *capabilities, spk_error *error) {
    if (!is_needed) {
        return SPK_OK;
    }
    json_t *before = spk_json_copy(messages);
    json_array_clear(messages);
    spk_status status = before ? adapt(before, capabilities, messages, error)
                               : spk_fail_memory(error, "a conversation");
    json_decref(before);
    return status;
}

spk_status spk_history_adapt(json_t *messages, const spk_chat_capabilities *capabilities,
                             spk_error *error) {
    bool folds = !capabilities->takes_system || !capabilities->takes_late_system;
    SPK_TRY(run_pass(split_calls, capabilities->needs_single_calls, messages, capabilities, error));
    SPK_TRY(run_pass(adapt_each, true, messages, capabilities, error));
    SPK_TRY(run_pass(fold_instructions, folds, messages, capabilities, error));
    SPK_TRY(add_user(messages, capabilities, error));
    return run_pass(alternate, capabilities->needs_alternation, messages, capabilities, error);
}
