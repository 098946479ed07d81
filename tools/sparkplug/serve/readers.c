/* The readers of fields that several APIs have, and the tables of those that all have. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/words.h"
#include "tools/sparkplug/serve/fields.h"

#include <stdlib.h>

#define MAX_BIASES 4096
#define LLAMA_CPP_LAST_N 64
#define BAN (-1e9F)

bool json_is_word(const json_t *value, const char *words) {
    return json_is_string(value) && spk_words_have(words, json_string_value(value));
}

bool json_has_type(const json_t *object, const char *words) {
    return json_is_word(json_object_get(object, "type"), words);
}

json_t *json_given(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

spk_status conversation_put(completion_request *wanted, const char *key, json_t *value,
                            spk_error *error) {
    return json_object_set_new(wanted->conversation, key, value) == 0
               ? SPK_OK
               : spk_fail_memory(error, "a request");
}

spk_status conversation_continue_last(completion_request *wanted, spk_error *error) {
    const json_t *chat = wanted->conversation;
    const json_t *messages = json_object_get(chat, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    bool continues = json_is_word(json_object_get(last, "role"), "assistant") &&
                     json_array_size(json_object_get(last, "tool_calls")) == 0 &&
                     !json_object_get(chat, "continue_final_message") &&
                     !json_object_get(chat, "add_generation_prompt") &&
                     spk_settings_switch(wanted->shared->settings, "server.prefill_assistant");
    return continues && !request_constrains_whole_message(wanted)
               ? conversation_put(wanted, "continue_final_message", json_true(), error)
               : SPK_OK;
}

reasoning_place reasoning_place_named(const char *name) {
    return strcmp(name, "none") == 0              ? REASONING_INLINE
           : strcmp(name, "deepseek-legacy") == 0 ? REASONING_BOTH
                                                  : REASONING_APART;
}

static void *place_of(completion_request *wanted, const field *row) {
    return (char *)wanted + row->place;
}

static spk_status check_number(const field *row, const json_t *value, bool whole,
                               spk_error *error) {
    double number = json_number_value(value);
    if (!json_is_number(value) || number < row->least || number > row->most ||
        (whole && number != (double)(int64_t)number)) {
        return refuse(error, "must be a %snumber from %g to %.0f.", whole ? "whole " : "",
                      row->least, row->most);
    }
    return SPK_OK;
}

static spk_status check_boolean(const json_t *value, spk_error *error) {
    return json_is_boolean(value) ? SPK_OK : refuse(error, "must be true or false.");
}

spk_status read_float(completion_request *wanted, const field *row, json_t *value,
                      spk_error *error) {
    SPK_TRY(check_number(row, value, false, error));
    *(float *)place_of(wanted, row) = (float)json_number_value(value);
    return SPK_OK;
}

/* Where -1 is in range, it means what 0 does. */
spk_status read_count(completion_request *wanted, const field *row, json_t *value,
                      spk_error *error) {
    SPK_TRY(check_number(row, value, true, error));
    *(uint32_t *)place_of(wanted, row) = (uint32_t)SPK_MAX(json_number_value(value), 0);
    return SPK_OK;
}

spk_status read_length(completion_request *wanted, const field *row, json_t *value,
                       spk_error *error) {
    SPK_TRY(check_number(row, value, true, error));
    *(int64_t *)place_of(wanted, row) = (int64_t)json_number_value(value);
    return SPK_OK;
}

/* llama.cpp's name for the repetition penalty comes with llama.cpp's window. */
static spk_status read_repeat_penalty(completion_request *wanted, const field *row, json_t *value,
                                      spk_error *error) {
    int32_t *last_n = &wanted->request.repeat_last_n;
    *last_n = *last_n < 0 ? LLAMA_CPP_LAST_N : *last_n;
    return read_float(wanted, row, value, error);
}

static spk_status read_last_n(completion_request *wanted, const field *row, json_t *value,
                              spk_error *error) {
    SPK_TRY(check_number(row, value, true, error));
    wanted->request.repeat_last_n = (int32_t)json_number_value(value);
    return SPK_OK;
}

spk_status read_switch(completion_request *wanted, const field *row, json_t *value,
                       spk_error *error) {
    *(bool *)place_of(wanted, row) = json_is_true(value) == (row->most > 0);
    return check_boolean(value, error);
}

spk_status read_flag(completion_request *wanted, const field *row, json_t *value,
                     spk_error *error) {
    wanted->request.flags |= json_is_true(value) == (row->most > 0) ? (uint32_t)row->place : 0;
    return check_boolean(value, error);
}

/* -1 asks for a random one, as in llama.cpp. OpenAI allows any other. */
static spk_status read_seed(completion_request *wanted, const field *row, json_t *value,
                            spk_error *error) {
    (void)row;
    const char *wide = spk_json_wide_spelling(value);
    if (wide && wide[strspn(wide, "-0123456789")] == '\0') {
        uint64_t low_bits = 0;
        for (wide += *wide == '-'; *wide; wide++) {
            low_bits = low_bits * 10 + (uint64_t)(*wide - '0');
        }
        wanted->request.seed = (int64_t)(low_bits & INT64_MAX);
        return SPK_OK;
    }
    json_int_t seed = json_integer_value(value);
    wanted->request.seed = seed == -1 ? -1 : (int64_t)((uint64_t)seed & INT64_MAX);
    return json_is_integer(value) ? SPK_OK : refuse(error, "must be a whole number.");
}

spk_status read_stops(completion_request *wanted, const field *row, json_t *value,
                      spk_error *error) {
    (void)row;
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (i == SPK_MAX_STOPS || !json_is_string(stop) ||
            strlen(json_string_value(stop)) != json_string_length(stop)) {
            return refuse(error, "must be a string, or a list of up to %d, with no NUL.",
                          SPK_MAX_STOPS);
        }
        wanted->stops[i] = json_string_value(stop);
    }
    wanted->request.stops = wanted->stops;
    wanted->request.stop_count = count;
    return SPK_OK;
}

typedef struct biases {
    const spk_tokenizer *tokenizer;
    spk_token_list ids;
    float values[MAX_BIASES];
} biases;

/* For a token id; or if that is negative, for each token of a text. */
static spk_status add_bias(biases *list, const field *row, int32_t id, spk_slice text,
                           const json_t *bias, spk_error *error) {
    SPK_TRY(json_is_false(bias) ? SPK_OK : check_number(row, bias, false, error));
    size_t first = list->ids.count;
    size_t length = spk_slice_length(text);
    spk_status status = id >= 0
                            ? spk_token_list_append(&list->ids, &id, 1, error)
                            : spk_tokenizer_encode(list->tokenizer, text.start, length,
                                                   &(spk_span){0, length}, 1, &list->ids, error);
    if (list->ids.count > MAX_BIASES || status == SPK_ERROR_CONTEXT) {
        return refuse(error, "may name up to %d tokens.", MAX_BIASES);
    }
    /* OpenAI's -100 is meant as a ban, and so is llama.cpp's false. */
    bool bans = json_is_false(bias) || json_number_value(bias) == row->least;
    for (size_t i = first; i < list->ids.count; i++) {
        list->values[i] = bans ? BAN : (float)json_number_value(bias);
    }
    return status;
}

static spk_status list_biases(biases *list, const field *row, json_t *value, spk_error *error) {
    if (!spk_json_is_object(value) && !json_is_array(value)) {
        return refuse(error,
                      "must be an object of token ids and their biases, or a list of pairs.");
    }
    const char *key = NULL;
    json_t *bias = NULL;
    json_object_foreach(value, key, bias) {
        char *end = NULL;
        long id = strtol(key, &end, 10);
        bool is_id = *key && !*end;
        if (is_id && (id < 0 || id > INT32_MAX)) {
            return refuse(error, "has the key \"%.40s\", which is no token's id.", key);
        }
        SPK_TRY(add_bias(list, row, is_id ? (int32_t)id : -1, spk_slice_of(key), bias, error));
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *pair = json_array_get(value, i);
        const json_t *token = json_array_get(pair, 0);
        json_int_t id = json_is_integer(token) ? json_integer_value(token) : -1;
        if (json_array_size(pair) != 2 || (!json_is_string(token) && (id < 0 || id > INT32_MAX))) {
            return refuse(error, "[%zu] must be a token's id or a text, and then its bias.", i);
        }
        SPK_TRY(add_bias(list, row, (int32_t)id, spk_slice_of_string(token),
                         json_array_get(pair, 1), error));
    }
    return SPK_OK;
}

static spk_status read_biases(completion_request *wanted, const field *row, json_t *value,
                              spk_error *error) {
    biases *list = spk_arena_allocate(&wanted->arena, 1, sizeof *list);
    int32_t *ids = spk_arena_allocate(&wanted->arena, MAX_BIASES, sizeof *ids);
    if (!list || !ids) {
        return spk_fail_memory(error, "the logit biases");
    }
    list->tokenizer = wanted->engine->tokenizer;
    list->ids = (spk_token_list){.limit = MAX_BIASES};
    spk_status status = list_biases(list, row, value, error);
    for (size_t i = 0; status == SPK_OK && i < list->ids.count; i++) {
        ids[wanted->request.bias_count++] = list->ids.ids[i];
    }
    wanted->request.bias_ids = ids;
    wanted->request.bias_values = list->values;
    free(list->ids.ids);
    return status;
}

spk_status read_text(completion_request *wanted, const field *row, json_t *value,
                     spk_error *error) {
    const char *text = json_string_value(value);
    *(const char **)place_of(wanted, row) = text;
    return text && strlen(text) == json_string_length(value)
               ? SPK_OK
               : refuse(error, "must be a string, with no NUL.");
}

static spk_status read_stop_ids(completion_request *wanted, const field *row, json_t *value,
                                spk_error *error) {
    size_t count = json_array_size(value);
    if (!json_is_array(value) || count > SPK_MAX_STOPS) {
        return refuse(error, "must be a list of up to %d token ids.", SPK_MAX_STOPS);
    }
    int32_t *ids = spk_arena_allocate(&wanted->arena, count + 1, sizeof *ids);
    if (!ids) {
        return spk_fail_memory(error, "a request");
    }
    for (size_t i = 0; i < count; i++) {
        SPK_TRY(check_number(row, json_array_get(value, i), true, error));
        ids[i] = (int32_t)json_number_value(json_array_get(value, i));
    }
    wanted->request.stop_ids = ids;
    wanted->request.stop_id_count = count;
    return SPK_OK;
}

spk_status read_into_conversation(completion_request *wanted, const field *row, json_t *value,
                                  spk_error *error) {
    SPK_TRY(conversation_put(wanted, row->name, json_incref(value), error));
    json_object_del(wanted->body, row->name);
    return SPK_OK;
}

static spk_status read_budget(completion_request *wanted, json_t *object, const char *key,
                              spk_error *error) {
    static const field row = {"", read_length, AT(reasoning_budget), -1, INT32_MAX};
    json_t *budget = json_given(object, key);
    spk_status status = budget ? read_length(wanted, &row, budget, error) : SPK_OK;
    if (status != SPK_OK) {
        spk_error_prefix(error, ".%s ", key);
    }
    return status;
}

/* Turning it on leaves the level of effort to the template. */
static spk_status switch_reasoning(completion_request *wanted, bool on, spk_error *error) {
    if (!on) {
        return conversation_put(wanted, "reasoning_effort", json_string("none"), error);
    }
    wanted->chat_options.thinks = true;
    return SPK_OK;
}

spk_status read_thinking(completion_request *wanted, const field *row, json_t *value,
                         spk_error *error) {
    (void)row;
    if (!json_has_type(value, "enabled adaptive between_tools disabled")) {
        return refuse(error, ".type must be \"enabled\", \"adaptive\" or \"disabled\".");
    }
    SPK_TRY(read_budget(wanted, value, "budget_tokens", error));
    return switch_reasoning(wanted, !json_has_type(value, "disabled"), error);
}

spk_status read_reasoning(completion_request *wanted, const field *row, json_t *value,
                          spk_error *error) {
    (void)row;
    json_t *effort = json_given(value, "effort");
    json_t *enabled = json_given(value, "enabled");
    if (!spk_json_is_object(value)) {
        return refuse(error, "must be an object, as in {\"effort\": \"low\"}.");
    }
    SPK_TRY(effort ? conversation_put(wanted, "reasoning_effort", json_incref(effort), error)
                   : SPK_OK);
    SPK_TRY(read_budget(wanted, value, "max_tokens", error));
    return enabled ? switch_reasoning(wanted, !json_is_false(enabled), error) : SPK_OK;
}

const field sampling_fields[] = {
    {"stream", read_switch, AT(streamed), WHEN_TRUE},
    {"temperature", read_float, AT(request.temperature), 0, 100},
    {"top_p", read_float, AT(request.top_p), 0, 1},
    {"min_p", read_float, AT(request.min_p), 0, 1},
    {"top_k", read_count, AT(request.top_k), -1, INT32_MAX},
    {"presence_penalty", read_float, AT(request.presence_penalty), -2, 2},
    {"frequency_penalty", read_float, AT(request.frequency_penalty), -2, 2},
    {"repeat_penalty", read_repeat_penalty, AT(request.repetition_penalty), 0.01, 100},
    {"repetition_penalty", read_float, AT(request.repetition_penalty), 0.01, 100},
    {"repeat_last_n", read_last_n, 0, -1, INT32_MAX},
    {"seed", .read = read_seed},
    {"stop", .read = read_stops},
    {"stop_token_ids", read_stop_ids, 0, 0, INT32_MAX},
    {"min_tokens", read_count, AT(request.min_tokens), 0, INT32_MAX},
    {"logit_bias", read_biases, 0, -100, 100},
    {"ignore_eos", read_flag, SPK_REQUEST_IGNORE_END, WHEN_TRUE},
    {"cache_prompt", read_flag, SPK_REQUEST_NO_CACHE, WHEN_FALSE},
    {"cache_salt", read_text, .place = AT(salt)},
    {0},
};

const field template_fields[] = {
    {"chat_template_kwargs", .read = read_into_conversation},
    {"add_generation_prompt", .read = read_into_conversation},
    {"continue_final_message", .read = read_into_conversation},
    {"thinking_token_budget", read_length, AT(reasoning_budget), -1, INT32_MAX},
    {"reasoning_budget_tokens", read_length, AT(reasoning_budget), -1, INT32_MAX},
    {"thinking_budget_tokens", read_length, AT(reasoning_budget), -1, INT32_MAX},
    {0},
};
