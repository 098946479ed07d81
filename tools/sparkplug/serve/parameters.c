/* Every parameter that a request may have: those that are read, those that are harmless, and those
 * that pass only while they ask for nothing. */
#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/words.h"
#include "tools/sparkplug/serve/request.h"

#include <stdlib.h>

#define MAX_BIASES 4096
#define LLAMA_CPP_LAST_N 64
#define BAN (-1e9F)

#define refuse(error, ...) spk_fail((error), SPK_ERROR_ARGUMENT, __VA_ARGS__)

enum {
    CHAT = 1,
    TEXT = 2,
    BOTH = 3
};

typedef struct parameter parameter;
/* Its message follows the parameter's name. */
typedef spk_status reader(completion_request *wanted, const parameter *row, const json_t *value,
                          spk_error *error);

struct parameter {
    const char *name;
    unsigned endpoints;
    reader *read; /* NULL if the prompt is made from it, and it is checked then */
    size_t place; /* an offset into the completion_request, or a request's flag */
    double least;
    double most;
};

static void *place_of(completion_request *wanted, const parameter *row) {
    return (char *)wanted + row->place;
}

static spk_status check_number(const parameter *row, const json_t *value, bool whole,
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

static spk_status read_float(completion_request *wanted, const parameter *row, const json_t *value,
                             spk_error *error) {
    SPK_TRY(check_number(row, value, false, error));
    *(float *)place_of(wanted, row) = (float)json_number_value(value);
    return SPK_OK;
}

/* Where -1 is in range, it means what 0 does. */
static spk_status read_count(completion_request *wanted, const parameter *row, const json_t *value,
                             spk_error *error) {
    SPK_TRY(check_number(row, value, true, error));
    *(uint32_t *)place_of(wanted, row) = (uint32_t)SPK_MAX(json_number_value(value), 0);
    return SPK_OK;
}

static spk_status read_length(completion_request *wanted, const parameter *row, const json_t *value,
                              spk_error *error) {
    SPK_TRY(check_number(row, value, true, error));
    wanted->request.max_tokens = (int64_t)json_number_value(value);
    return SPK_OK;
}

/* llama.cpp's name for the repetition penalty comes with llama.cpp's window. */
static spk_status read_repeat_penalty(completion_request *wanted, const parameter *row,
                                      const json_t *value, spk_error *error) {
    int32_t *last_n = &wanted->request.repeat_last_n;
    *last_n = *last_n < 0 ? LLAMA_CPP_LAST_N : *last_n;
    return read_float(wanted, row, value, error);
}

static spk_status read_last_n(completion_request *wanted, const parameter *row, const json_t *value,
                              spk_error *error) {
    SPK_TRY(check_number(row, value, true, error));
    wanted->request.repeat_last_n = (int32_t)json_number_value(value);
    return SPK_OK;
}

static spk_status read_switch(completion_request *wanted, const parameter *row, const json_t *value,
                              spk_error *error) {
    *(bool *)place_of(wanted, row) = json_is_true(value) == (row->most > 0);
    return check_boolean(value, error);
}

static spk_status read_flag(completion_request *wanted, const parameter *row, const json_t *value,
                            spk_error *error) {
    wanted->request.flags |= json_is_true(value) == (row->most > 0) ? (uint32_t)row->place : 0;
    return check_boolean(value, error);
}

static spk_status read_text_logprobs(completion_request *wanted, const parameter *row,
                                     const json_t *value, spk_error *error) {
    wanted->request.flags |= json_is_false(value) ? 0 : SPK_REQUEST_LOGPROBS;
    return json_is_boolean(value) ? SPK_OK : read_count(wanted, row, value, error);
}

/* -1 asks for a random one, as in llama.cpp. OpenAI allows any other. */
static spk_status read_seed(completion_request *wanted, const parameter *row, const json_t *value,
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

static spk_status read_stops(completion_request *wanted, const parameter *row, const json_t *value,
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

static spk_status read_biases(completion_request *wanted, const parameter *row, const json_t *value,
                              spk_error *error) {
    size_t count = json_object_size(value);
    if (count > MAX_BIASES ||
        !(json_is_object(value) || (json_is_array(value) && json_array_size(value) == 0))) {
        return refuse(error, "must be an object of up to %d token ids and their biases.",
                      MAX_BIASES);
    }
    int32_t *ids = spk_arena_allocate(&wanted->biases, count + 1, sizeof *ids);
    float *values = spk_arena_allocate(&wanted->biases, count + 1, sizeof *values);
    if (!ids || !values) {
        return spk_fail_memory(error, "the logit biases");
    }
    wanted->request.bias_ids = ids;
    wanted->request.bias_values = values;
    wanted->request.bias_count = count;
    const char *key = NULL;
    json_t *bias = NULL;
    json_object_foreach((json_t *)value, key, bias) {
        size_t digits = strspn(key, "0123456789");
        if (digits == 0 || digits > 9 || key[digits]) {
            return refuse(error, "has the key \"%.40s\". Give token ids.", key);
        }
        SPK_TRY(json_is_false(bias) ? SPK_OK : check_number(row, bias, false, error));
        *ids++ = (int32_t)strtol(key, NULL, 10);
        /* OpenAI's -100 is meant as a ban, and so is llama.cpp's false. */
        bool bans = json_is_false(bias) || json_number_value(bias) == row->least;
        *values++ = bans ? BAN : (float)json_number_value(bias);
    }
    return SPK_OK;
}

static spk_status read_stream_options(completion_request *wanted, const parameter *row,
                                      const json_t *value, spk_error *error) {
    (void)row;
    const json_t *usage = json_object_get(value, "include_usage");
    wanted->with_usage = json_is_true(usage);
    return json_is_object(value) && (!usage || json_is_null(usage) || json_is_boolean(usage))
               ? SPK_OK
               : refuse(error, "must be an object, as in {\"include_usage\": true}.");
}

static bool is_word(const json_t *value, const char *words) {
    return json_is_string(value) && spk_words_have(words, json_string_value(value));
}

static spk_status read_tools(completion_request *wanted, const parameter *row, const json_t *value,
                             spk_error *error) {
    (void)row;
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *type = json_object_get(json_array_get(value, i), "type");
        if (type && !is_word(type, "function")) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "may only be of the type \"function\". Leave out tools[%zu].", i);
        }
    }
    wanted->tools = json_array_size(value) > 0 ? value : NULL;
    return json_is_array(value) ? SPK_OK : refuse(error, "must be a list.");
}

static spk_status read_tool_choice(completion_request *wanted, const parameter *row,
                                   const json_t *value, spk_error *error) {
    (void)row;
    const json_t *name = json_object_get(json_object_get(value, "function"), "name");
    if (!json_is_string(name) && !is_word(value, "auto none required")) {
        return refuse(error, "must be \"auto\", \"none\", \"required\", or {\"type\": "
                             "\"function\", \"function\": {\"name\": ...}}.");
    }
    wanted->chat_options.forced_name = json_string_value(name);
    wanted->chat_options.forces_call =
        wanted->chat_options.forced_name || is_word(value, "required");
    wanted->forbids_calls = is_word(value, "none");
    if (wanted->chat_options.forces_call && !wanted->tools) {
        return refuse(error, "asks for a call, and there are no tools. Give some.");
    }
    if (wanted->chat_options.forced_name &&
        !spk_find_tool(wanted->tools, spk_slice_of_string(name))) {
        return refuse(error, "names \"%.64s\", which is not among the tools.",
                      wanted->chat_options.forced_name);
    }
    return SPK_OK;
}

#define AT(field) offsetof(completion_request, field)
#define WHEN_TRUE .most = 1
#define WHEN_FALSE .most = 0

/* Read in this order: a later row overrides an earlier one, and may depend on it. */
static const parameter parameters[] = {
    {"messages", CHAT, .read = NULL},
    {"chat_template_kwargs", CHAT, .read = NULL},
    {"add_generation_prompt", CHAT, .read = NULL},
    {"prompt", TEXT, .read = NULL},
    {"stream", BOTH, read_switch, AT(streamed), WHEN_TRUE},
    {"stream_options", BOTH, .read = read_stream_options},
    {"n_predict", BOTH, read_length, 0, -1, 1e18},
    {"max_tokens", BOTH, read_length, 0, -1, 1e18},
    {"max_completion_tokens", BOTH, read_length, 0, -1, 1e18},
    {"n", BOTH, read_count, AT(copies), 1, MAX_CHOICES},
    {"temperature", BOTH, read_float, AT(request.temperature), 0, 100},
    {"top_p", BOTH, read_float, AT(request.top_p), 0, 1},
    {"min_p", BOTH, read_float, AT(request.min_p), 0, 1},
    {"top_k", BOTH, read_count, AT(request.top_k), -1, INT32_MAX},
    {"presence_penalty", BOTH, read_float, AT(request.presence_penalty), -2, 2},
    {"frequency_penalty", BOTH, read_float, AT(request.frequency_penalty), -2, 2},
    {"repeat_penalty", BOTH, read_repeat_penalty, AT(request.repetition_penalty), 0.01, 100},
    {"repetition_penalty", BOTH, read_float, AT(request.repetition_penalty), 0.01, 100},
    {"repeat_last_n", BOTH, read_last_n, 0, -1, INT32_MAX},
    {"seed", BOTH, .read = read_seed},
    {"stop", BOTH, .read = read_stops},
    {"logit_bias", BOTH, read_biases, 0, -100, 100},
    {"logprobs", CHAT, read_flag, SPK_REQUEST_LOGPROBS, WHEN_TRUE},
    {"top_logprobs", CHAT, read_count, AT(request.top_logprobs), 0, SPK_MAX_TOP_LOGPROBS},
    {"logprobs", TEXT, read_text_logprobs, AT(request.top_logprobs), 0, SPK_MAX_TOP_LOGPROBS},
    {"ignore_eos", BOTH, read_flag, SPK_REQUEST_IGNORE_END, WHEN_TRUE},
    {"cache_prompt", BOTH, read_flag, SPK_REQUEST_NO_CACHE, WHEN_FALSE},
    {"tools", CHAT, .read = read_tools},
    {"tool_choice", CHAT, .read = read_tool_choice},
    {"parallel_tool_calls", CHAT, read_switch, AT(chat_options.single_call), WHEN_FALSE},
    {"reasoning_effort", CHAT, .read = NULL},
};

static const char harmless[] =
    "model user store metadata service_tier safety_identifier prompt_cache_key "
    "prompt_cache_retention prediction cache_control request_id session_id chat_id priority "
    "keep_alive id_slot timings_per_token return_progress n_keep usage "
    /* These only tune a sampler that is itself refused. */
    "mirostat_tau mirostat_eta dry_base dry_allowed_length dry_penalty_last_n "
    "dry_sequence_breakers xtc_threshold dynatemp_exponent";

/* Not supported: each passes only with this value, in JSON, which leaves the answer as it is. */
static const struct {
    const char *names;
    const char *idle;
} unsupported[] = {
    {"best_of typical_p tfs_z length_penalty", "1"},
    {"mirostat min_tokens min_keep n_probs top_a dry_multiplier xtc_probability dynatemp_range",
     "0"},
    {"top_n_sigma", "-1"},
    {"echo use_beam_search continue_final_message include_stop_str_in_output", "false"},
    {"skip_special_tokens include_reasoning", "true"},
    {"suffix grammar", "\"\""},
    {"functions stop_token_ids lora", "[]"},
    {"function_call", "\"none\""},
    {"response_format", "{\"type\": \"text\"}"},
    {"modalities", "[\"text\"]"},
    {"verbosity", "\"medium\""},
    {"reasoning_format", "\"auto\""},
    {"audio web_search_options json_schema guided_json guided_regex guided_choice guided_grammar "
     "structured_outputs prompt_logprobs samplers reasoning",
     "null"},
};

static spk_status check_idle(const char *idle, const json_t *value, spk_error *error) {
    json_t *expected = NULL;
    SPK_TRY(spk_json_parse(idle, strlen(idle), JSON_DECODE_ANY, &expected, NULL, error));
    bool same = json_is_number(expected) && json_is_number(value)
                    ? json_number_value(expected) == json_number_value(value)
                    : json_equal(expected, value);
    json_decref(expected);
    return same ? SPK_OK
                : spk_fail(error, SPK_ERROR_UNSUPPORTED,
                           "is not supported, and would change the answer. Leave it out, or give "
                           "%s.",
                           idle);
}

/* What is not known might change the answer, as a misspelt "temperature" does. */
static spk_status check_other(const char *name, const json_t *value, unsigned endpoint,
                              spk_error *error) {
    spk_nearest nearest = {.typed = name};
    for (const parameter *row = parameters; row < parameters + SPK_COUNT(parameters); row++) {
        if (row->endpoints & endpoint) {
            if (strcmp(row->name, name) == 0) {
                return SPK_OK;
            }
            spk_nearest_offer(&nearest, row->name);
        }
    }
    for (size_t i = 0; i < SPK_COUNT(unsupported); i++) {
        if (spk_words_have(unsupported[i].names, name)) {
            return check_idle(unsupported[i].idle, value, error);
        }
    }
    if (spk_words_have(harmless, name)) {
        return SPK_OK;
    }
    return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                    "is not a parameter of this endpoint. The nearest is %s. Leave it out, or list "
                    "it in the server's setting server.ignore.",
                    nearest.best);
}

static spk_status blame(spk_status status, const char *name, fault *problem) {
    if (status != SPK_OK) {
        snprintf(problem->parameter, sizeof problem->parameter, "%s", name);
        spk_error_prefix(&problem->error, "%s ", problem->parameter);
    }
    return status;
}

/* Checked on the text, so that a request that is refused costs no memory. */
static spk_status check_cost(spk_json_cost cost, const spk_bytes *body, spk_error *error) {
    size_t limit = SPK_MAX((size_t)VALUES_MIB << 20, VALUES_PER_BYTE * body->length);
    if (cost.depth > MAX_NESTING) {
        return refuse(error, "the request nests more than %d levels deep. Flatten it.",
                      MAX_NESTING);
    }
    if (cost.bytes > limit) {
        return refuse(error,
                      "the request has too many JSON values: they would take %zu MiB of memory, "
                      "and the limit is %d MiB or %d times the request's size, whichever is more. "
                      "Send fewer messages, tools or list items.",
                      (cost.bytes >> 20) + 1, VALUES_MIB, VALUES_PER_BYTE);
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

static spk_status parse(const spk_bytes *body, bool chat, json_t **root, spk_error *error) {
    spk_json_cost cost = spk_json_measure(spk_bytes_text(body), body->length);
    cost.bytes = SPK_MAX(cost.bytes, chat ? cost.items * CHAT_ITEM_BYTES : 0);
    SPK_TRY(check_cost(cost, body, error));
    spk_slice text = spk_slice_of_bytes(body);
    spk_slice_take(&text, "\xef\xbb\xbf"); /* as `curl -d @FILE` sends of a file saved on Windows */
    json_error_t problem;
    SPK_TRY(
        spk_json_parse(text.start, spk_slice_length(text), JSON_DECODE_ANY, root, &problem, error));
    if (!*root) {
        return refuse(error, "the request is not JSON in UTF-8: %s, at byte %d.", problem.text,
                      problem.position);
    }
    if (!spk_json_is_object(*root)) {
        return refuse(error, "the request must be a JSON object.");
    }
    cost.bytes += measure_arguments(json_object_get(*root, "messages"));
    return check_cost(cost, body, error);
}

/* Each takes a token at the least, unless the template leaves it out. */
static spk_status check_items(const completion_request *wanted, const spk_engine *engine,
                              spk_error *error) {
    size_t count = json_array_size(json_object_get(wanted->body, "messages")) +
                   json_array_size(wanted->forbids_calls ? NULL : wanted->tools);
    if (count > engine->context) {
        return spk_fail(
            error, SPK_ERROR_CONTEXT,
            "the prompt of %zu messages and tools exceeds the available context size "
            "of %u tokens. The limit is one message or tool for each token, counting any that the "
            "chat template would leave out. Send fewer, or raise the context with -c.",
            count, engine->context);
    }
    return SPK_OK;
}

spk_status request_read(completion_request *wanted, const spk_bytes *body, const service *shared,
                        const spk_engine *engine, fault *problem) {
    spk_error *error = &problem->error;
    unsigned endpoint = wanted->chat ? CHAT : TEXT;
    const char *ignored = spk_settings_text(shared->settings, "server.ignore");
    SPK_TRY(parse(body, wanted->chat, &wanted->body, error));
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe(wanted->body, next, name, value) {
        if (json_is_null(value) || (ignored && spk_words_have(ignored, name))) {
            json_object_del(wanted->body, name);
        } else {
            SPK_TRY(blame(check_other(name, value, endpoint, error), name, problem));
        }
    }
    wanted->request.size = sizeof wanted->request;
    spk_request_defaults(engine, &wanted->request);
    if (json_object_get(wanted->body, "temperature") || json_object_get(wanted->body, "top_p")) {
        spk_request_drop_unasked(&wanted->request, engine->unasked);
    }
    wanted->request.max_tokens = shared->max_tokens;
    wanted->copies = 1;
    for (const parameter *row = parameters; row < parameters + SPK_COUNT(parameters); row++) {
        value = json_object_get(wanted->body, row->name);
        if (value && row->read && (row->endpoints & endpoint)) {
            SPK_TRY(blame(row->read(wanted, row, value, error), row->name, problem));
        }
    }
    if (wanted->request.top_logprobs > 0 && !(wanted->request.flags & SPK_REQUEST_LOGPROBS)) {
        return blame(refuse(error, "needs \"logprobs\": true."), "top_logprobs", problem);
    }
    return check_items(wanted, engine, error);
}

void request_free(completion_request *wanted) {
    for (size_t i = 0; i < wanted->prompt_count; i++) {
        free(wanted->prompts[i].ids);
    }
    spk_bytes_free(&wanted->output.beginning);
    spk_arena_free(&wanted->biases);
    json_decref(wanted->body);
}
