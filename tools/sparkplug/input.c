/* Reads prompts, and builds conversations. */
#include "tools/sparkplug/input.h"

#include "loader/base/array.h"
#include "loader/base/encoding.h"
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "support/fail.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_TEXT_BYTES (256U << 20)
#define STANDARD_INPUT "standard input"
#define QUIET_WAIT_MILLISECONDS 1000

static spk_status read_ids(const char *text, spk_token_list *ids, spk_error *error) {
    static const char separators[] = ", []\t\r\n";
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        char *end = NULL;
        long long id = strtoll(text, &end, 10);
        if (end == text || id < 0 || id > INT32_MAX) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "--prompt-tokens: \"%.20s\" is no token id. Give numbers, as in 1,2,3.",
                            text);
        }
        SPK_TRY(spk_token_list_append(ids, &(int32_t){(int32_t)id}, 1, error));
        text = end;
    }
    return ids->count ? SPK_OK
                      : spk_fail(error, SPK_ERROR_SETTINGS, "--prompt-tokens: give at least one.");
}

static int count_sources(const options *parsed) {
    return (parsed->values[OPTION_PROMPT] != NULL) + (parsed->values[OPTION_FILE] != NULL) +
           (parsed->values[OPTION_PROMPT_TOKENS] != NULL);
}

bool input_is_given(const options *parsed) {
    return count_sources(parsed) > 0;
}

/* A terminal is none, and neither is /dev/null or a closed descriptor. */
static bool is_piped(void) {
    struct stat facts;
    return fstat(STDIN_FILENO, &facts) == 0 &&
           (S_ISFIFO(facts.st_mode) || S_ISREG(facts.st_mode) || S_ISSOCK(facts.st_mode));
}

static void announce_wait(void) {
    fputs("Waiting for the end of standard input, which is part of the prompt. If it is not meant "
          "to be, add </dev/null.\n",
          stderr);
}

/* Standard input is read as it stands. Opening /dev/stdin fails if that is a socket, as it is under
 * Node.js, and would start a file afresh that the caller has read a part of. */
static spk_status read_standard_input(spk_bytes *text, spk_error *error) {
    struct pollfd watched = {.fd = STDIN_FILENO, .events = POLLIN};
    bool is_told = isatty(STDIN_FILENO);
    uint64_t start = spk_clock();
    char piece[16384];
    for (ssize_t length = 1; length != 0 && !text->failed;) {
        int left = QUIET_WAIT_MILLISECONDS - (int)(1000 * spk_seconds_since(start));
        if (!is_told && poll(&watched, 1, SPK_MAX(left, 0)) == 0) {
            announce_wait();
            is_told = true;
        }
        poll(&watched, 1, -1);
        length = read(STDIN_FILENO, piece, sizeof piece);
        if (length < 0 && errno != EINTR && errno != EAGAIN) {
            return spk_fail(error, SPK_ERROR_IO, "cannot read " STANDARD_INPUT ": %s.",
                            strerror(errno));
        }
        spk_bytes_append(text, piece, (size_t)SPK_MAX(length, 0));
        if (text->length > MAX_TEXT_BYTES) {
            return spk_fail(error, SPK_ERROR_LIMIT,
                            STANDARD_INPUT " is larger than the limit of %s. Give less of it.",
                            spk_label_size(MAX_TEXT_BYTES).text);
        }
    }
    return spk_bytes_check(text, STANDARD_INPUT, error);
}

static spk_status make_plain(const char *name, spk_bytes *text, spk_error *error) {
    if (spk_encoding_normalize(text, error) != SPK_OK) {
        spk_error_prefix(error, "%s: ", name);
        return error->status;
    }
    if (text->length > 0 && text->data[text->length - 1] == '\n') {
        spk_bytes_truncate(text, text->length - 1);
    }
    return SPK_OK;
}

static spk_status read_file(const char *file, bool exact, spk_bytes *text, spk_error *error) {
    bool is_standard = !file || strcmp(file, "-") == 0;
    const char *name = is_standard ? STANDARD_INPUT : file;
    if (!is_standard) {
        SPK_TRY(spk_file_read(file, MAX_TEXT_BYTES, text, error));
    } else if (file || is_piped()) {
        SPK_TRY(read_standard_input(text, error));
    }
    if (!file && text->length == 0) {
        return spk_fail(error, SPK_ERROR_SETTINGS, "no text is given. Use -p TEXT or -f FILE.");
    }
    if (exact) {
        return SPK_OK;
    }
    SPK_TRY(make_plain(name, text, error));
    return text->length
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_FORMAT, "%s is empty. Put the text in it.", name);
}

spk_status input_read(const options *parsed, bool exact, input *prompt, spk_error *error) {
    spk_bytes *text = &prompt->text;
    if (count_sources(parsed) > 1) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the prompt is given twice. Use one of -p, -f and --prompt-tokens.");
    }
    if (parsed->values[OPTION_PROMPT_TOKENS]) {
        return read_ids(parsed->values[OPTION_PROMPT_TOKENS], &prompt->ids, error);
    }
    if (parsed->values[OPTION_PROMPT]) {
        spk_bytes_append_text(text, parsed->values[OPTION_PROMPT]);
        return spk_bytes_check(text, "the prompt", error);
    }
    return read_file(parsed->values[OPTION_FILE], exact, text, error);
}

/* -f /dev/stdin has read it already; and if it is a file, without moving its position. */
static bool is_standard_input(const char *file) {
    struct stat named;
    struct stat standard;
    return strcmp(file, "-") == 0 ||
           (stat(file, &named) == 0 && fstat(STDIN_FILENO, &standard) == 0 &&
            named.st_dev == standard.st_dev && named.st_ino == standard.st_ino);
}

spk_status input_join_piped(const options *parsed, input *prompt, spk_error *error) {
    const char *file = parsed->values[OPTION_FILE];
    if (!is_piped() || !(parsed->values[OPTION_PROMPT] || (file && !is_standard_input(file)))) {
        return SPK_OK;
    }
    spk_bytes given = prompt->text;
    spk_bytes *text = &prompt->text;
    *text = (spk_bytes){0};
    spk_status status = read_standard_input(text, error);
    if (status == SPK_OK && text->length > 0) {
        status = make_plain(STANDARD_INPUT, text, error);
    }
    spk_bytes_append_text(text, text->length > 0 && given.length > 0 ? "\n\n" : "");
    spk_bytes_append(text, given.data, given.length);
    spk_bytes_free(&given);
    SPK_TRY(status);
    return spk_bytes_check(text, "the prompt", error);
}

spk_status input_tokenize(const spk_engine *engine, uint32_t flags, input *prompt,
                          spk_error *error) {
    spk_token_list *ids = &prompt->ids;
    if (ids->count == 0) {
        SPK_TRY(spk_tokenize(engine, spk_bytes_text(&prompt->text), prompt->text.length, flags,
                             &ids->ids, &ids->count, error));
        ids->capacity = ids->count;
    }
    return SPK_OK;
}

void input_free(input *prompt) {
    spk_bytes_free(&prompt->text);
    free(prompt->ids.ids);
}

/* Templates have several names for one switch. --chat-template-kwargs overrides them. */
static spk_status add_reasoning_variables(const spk_settings *settings, json_t **object,
                                          spk_error *error) {
    bool keeps = spk_settings_has(settings, "reasoning.preserve") &&
                 spk_settings_switch(settings, "reasoning.preserve");
    const struct {
        const char *name;
        bool is_set;
        bool value;
    } variables[] = {
        {"enable_thinking", strcmp(spk_settings_text(settings, "reasoning.mode"), "on") == 0, true},
        {"preserve_thinking", spk_settings_has(settings, "reasoning.preserve"), keeps},
        {"clear_thinking", spk_settings_has(settings, "reasoning.preserve"), !keeps},
        {"truncate_history_thinking", spk_settings_has(settings, "reasoning.preserve"), !keeps},
    };
    for (size_t i = 0; i < SPK_COUNT(variables); i++) {
        if (variables[i].is_set && !json_object_get(*object, variables[i].name)) {
            *object = *object ? *object : json_object();
            if (json_object_set(*object, variables[i].name, json_boolean(variables[i].value))) {
                return spk_fail_memory(error, "the template's variables");
            }
        }
    }
    return SPK_OK;
}

const char *input_reasoning_effort(const spk_settings *settings) {
    const char *effort = spk_settings_text(settings, "reasoning.effort");
    return strcmp(spk_settings_text(settings, "reasoning.mode"), "off") == 0 ? "none"
           : strcmp(effort, "default") == 0                                  ? NULL
                                                                             : effort;
}

spk_status input_template_arguments(const options *parsed, json_t **object, spk_error *error) {
    const char *typed = parsed->values[OPTION_TEMPLATE_ARGUMENTS];
    *object = NULL;
    SPK_TRY(typed ? spk_json_parse(typed, strlen(typed), 0, object, NULL, error) : SPK_OK);
    if (typed && !json_is_object(*object)) {
        json_decref(*object);
        *object = NULL;
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "--chat-template-kwargs takes a JSON object, as in "
                        "'{\"enable_thinking\": false}'.");
    }
    return add_reasoning_variables(parsed->settings, object, error);
}

spk_status conversation_start(const options *parsed, json_t **conversation, spk_error *error) {
    json_t *variables = NULL;
    SPK_TRY(input_template_arguments(parsed, &variables, error));
    *conversation = json_pack("{s:[], s:O*, s:s*}", "messages", "chat_template_kwargs", variables,
                              "reasoning_effort", input_reasoning_effort(parsed->settings));
    json_decref(variables);
    if (!*conversation) {
        return spk_fail_memory(error, "the conversation");
    }
    const char *system = parsed->values[OPTION_SYSTEM];
    return system ? conversation_add(*conversation, "system", system, strlen(system), error)
                  : SPK_OK;
}

spk_status conversation_add(json_t *conversation, const char *role, const char *text, size_t length,
                            spk_error *error) {
    size_t valid = spk_utf8_valid_length(text, length);
    if (valid != length) {
        return spk_fail(error, SPK_ERROR_FORMAT,
                        "the %s message is not UTF-8, at byte %zu. Convert it, or use a UTF-8 "
                        "locale.",
                        role, valid);
    }
    json_t *message = json_pack("{s:s, s:s%}", "role", role, "content", text, length);
    if (json_array_append_new(json_object_get(conversation, "messages"), message) != 0) {
        return spk_fail_memory(error, "the conversation");
    }
    return SPK_OK;
}
