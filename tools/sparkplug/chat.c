/* sparkplug chat: a conversation in the terminal. */
#include "core/generate/pooled.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "tools/sparkplug/answer.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"
#include "tools/sparkplug/lines.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPLY_ROOM 1024U /* kept free for a reply, unless that is over a quarter of the context */

static const char help[] = "/clear starts afresh, /retry answers again, and /exit or Ctrl-D "
                           "leaves.\nCtrl-C stops a reply. A line that ends in \\ goes on.\n";

typedef struct chat {
    const options *parsed;
    answer_limits limits;
    spk_engine *engine;
    json_t *conversation;
    json_t *messages;
    size_t kept; /* messages that are never dropped: the system's */
    spk_bytes typed;
    spk_token_list prompt;
    size_t refusals;
} chat;

static void keep_first(chat *state, size_t count) {
    while (json_array_size(state->messages) > count) {
        json_array_remove(state->messages, json_array_size(state->messages) - 1);
    }
}

/* Tokenizes the latest turns that leave room for a reply. The conversation itself stays whole. */
static spk_status fit_prompt(chat *state, answer *reply, spk_error *error) {
    uint32_t context = state->engine->context;
    json_t *shown = json_deep_copy(state->conversation);
    json_t *messages = json_object_get(shown, "messages");
    spk_status status = shown ? SPK_OK : spk_fail_memory(error, "the conversation");
    size_t dropped = 0;
    while (status == SPK_OK) {
        state->prompt.count = 0;
        status = answer_prepare(state->engine, shown, &state->prompt, reply, error);
        if (state->prompt.count + SPK_MIN(REPLY_ROOM, context / 4) <= context ||
            json_array_size(messages) < state->kept + 3) {
            break;
        }
        json_array_remove(messages, state->kept);
        json_array_remove(messages, state->kept);
        dropped++;
    }
    json_decref(shown);
    if (status == SPK_OK && dropped > 0 && state->prompt.count <= context) {
        fprintf(stderr, "The context is full, so the model no longer sees the first %zu turn%s.\n",
                dropped, dropped == 1 ? "" : "s");
    }
    return status;
}

/* The template decides whether the model sees its earlier reasoning again. */
static spk_status keep_reply(chat *state, const answer *reply, spk_error *error) {
    SPK_TRY(conversation_add(state->conversation, "assistant", spk_bytes_text(&reply->text),
                             reply->text.length, error));
    json_t *message = json_array_get(state->messages, json_array_size(state->messages) - 1);
    const spk_bytes *reasoning = &reply->reasoning;
    if (reasoning->length > 0 &&
        json_object_set_new(message, "reasoning_content",
                            json_stringn(reasoning->data, reasoning->length)) != 0) {
        return spk_fail_memory(error, "the conversation");
    }
    return SPK_OK;
}

/* Answers the last message. */
static spk_status respond(chat *state, spk_error *error) {
    answer reply = {0};
    spk_status status = fit_prompt(state, &reply, error);
    if (status == SPK_OK) {
        status = answer_generate(state->engine, state->parsed, &state->limits, &state->prompt,
                                 &reply, error);
    }
    if (status == SPK_OK) {
        status = keep_reply(state, &reply, error);
    }
    if (state->parsed->values[OPTION_VERBOSE]) {
        answer_print_speed(&reply);
    }
    answer_free(&reply);
    return status;
}

static spk_status take_turn(chat *state, spk_error *error) {
    const char *typed = spk_bytes_text(&state->typed);
    size_t before = json_array_size(state->messages);
    SPK_TRY(spk_bytes_check(&state->typed, "the message", error));
    if (strcmp(typed, "/clear") == 0) {
        keep_first(state, state->kept);
    } else if (strcmp(typed, "/help") == 0 ||
               (strcmp(typed, "/retry") == 0 && before == state->kept)) {
        fputs(help, stderr);
    } else if (strcmp(typed, "/retry") == 0) {
        keep_first(state, before - 1);
        return respond(state, error);
    } else if (typed[strspn(typed, " \t\n")]) {
        spk_status status =
            conversation_add(state->conversation, "user", typed, state->typed.length, error);
        status = status == SPK_OK ? respond(state, error) : status;
        if (status != SPK_ERROR_CONTEXT && status != SPK_ERROR_FORMAT) {
            return status;
        }
        /* One bad message need not end the conversation. */
        fprintf(stderr, "sparkplug: %s\n", error->message);
        keep_first(state, before);
        state->refusals++;
    }
    return SPK_OK;
}

static spk_status converse(chat *state, spk_error *error) {
    SPK_TRY(answer_read_limits(state->parsed, &state->limits, error));
    SPK_TRY(conversation_start(state->parsed, &state->conversation, error));
    state->messages = json_object_get(state->conversation, "messages");
    state->kept = json_array_size(state->messages);
    SPK_TRY(spk_engine_open_with(state->parsed->settings, console_reporter(),
                                 &(spk_engine_extras){0}, &state->engine, error));
    SPK_TRY(spk_engine_check_task(state->engine, SPK_TASK_GENERATE, error));
    if (!state->engine->chat || !spk_chat_format_has_template(state->engine->chat)) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "the model has no chat template. Give one with --chat-template-file, or "
                        "use `sparkplug run --raw`.");
    }
    bool terminal = isatty(STDIN_FILENO);
    fputs(terminal ? help : "", stderr);
    while (lines_read_message(&state->typed)) {
        const char *typed = spk_bytes_text(&state->typed);
        if (strcmp(typed, "/exit") == 0 || strcmp(typed, "/quit") == 0) {
            break;
        }
        SPK_TRY(take_turn(state, error));
    }
    if (state->refusals > 0 && !terminal) {
        return spk_fail(error, SPK_ERROR_ARGUMENT, "not every message was answered.");
    }
    return SPK_OK;
}

spk_status command_chat(const options *parsed, spk_error *error) {
    chat state = {.parsed = parsed};
    spk_status status = converse(&state, error);
    spk_engine_close(state.engine);
    json_decref(state.conversation);
    json_decref(state.limits.constraint);
    spk_bytes_free(&state.typed);
    free(state.prompt.ids);
    return status;
}
