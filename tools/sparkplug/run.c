/* sparkplug run: one prompt, one reply. */
#include "support/fail.h"
#include "tools/sparkplug/answer.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"

typedef struct run {
    answer_limits limits;
    input prompt;
    json_t *conversation; /* NULL for a raw prompt */
    spk_engine *engine;
    answer reply;
} run;

static spk_status read_prompt(const options *parsed, run *state, spk_error *error) {
    bool raw = parsed->values[OPTION_RAW] || parsed->values[OPTION_PROMPT_TOKENS];
    if (raw && (parsed->values[OPTION_SYSTEM] || parsed->values[OPTION_TEMPLATE_ARGUMENTS])) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "a raw prompt has no chat format to put --system or "
                        "--chat-template-kwargs in. Leave out one or the other.");
    }
    SPK_TRY(raw ? SPK_OK : conversation_start(parsed, &state->conversation, error));
    SPK_TRY(input_read(parsed, false, &state->prompt, error));
    SPK_TRY(input_join_piped(parsed, &state->prompt, error));
    return raw ? SPK_OK
               : conversation_add(state->conversation, "user", spk_bytes_text(&state->prompt.text),
                                  state->prompt.text.length, error);
}

static spk_status tokenize(const options *parsed, run *state, spk_error *error) {
    const spk_engine *engine = state->engine;
    if (!state->conversation || !engine->chat) {
        return input_tokenize(engine, SPK_TOKENIZE_ADD_BOS, &state->prompt, error);
    }
    if (spk_chat_format_has_template(engine->chat) || parsed->values[OPTION_SYSTEM] ||
        parsed->values[OPTION_TEMPLATE_ARGUMENTS]) {
        return answer_prepare(engine, state->conversation, &state->prompt.ids, &state->reply,
                              error);
    }
    fputs("The model has no chat template, so it goes on from the prompt as plain text.\n", stderr);
    return input_tokenize(engine, SPK_TOKENIZE_ADD_BOS | SPK_TOKENIZE_LITERAL, &state->prompt,
                          error);
}

static json_t *result_of(const run *state) {
    static const char *const endings[] = {[SPK_STREAM_RUNNING] = "interrupted",
                                          [SPK_STREAM_ENDED] = "end",
                                          [SPK_STREAM_STOPPED] = "stop",
                                          [SPK_STREAM_LENGTH] = "length",
                                          [SPK_STREAM_CONTEXT] = "context"};
    const answer *reply = &state->reply;
    json_t *devices = console_json_names(state->engine->device_names, state->engine->device_count);
    return json_pack("{s:s%, s:s%, s:o, s:o, s:o, s:i, s:i, s:s, s:I, s:f, s:f, s:O*, s:O*}",
                     "text", spk_bytes_text(&reply->text), reply->text.length, "reasoning",
                     spk_bytes_text(&reply->reasoning), reply->reasoning.length, "tokens",
                     console_json_ids(reply->tokens.ids, reply->tokens.count), "prompt_tokens",
                     console_json_ids(state->prompt.ids.ids, state->prompt.ids.count), "devices",
                     devices, "drafted", reply->info.drafted, "accepted", reply->info.accepted,
                     "ending", endings[reply->info.state], "seed", (json_int_t)reply->info.seed,
                     "prefill_seconds", reply->prefill_seconds, "decode_seconds",
                     reply->decode_seconds, "logprobs", reply->logprobs, "drafts", reply->drafts);
}

static spk_status perform(const options *parsed, run *state, spk_error *error) {
    SPK_TRY(answer_read_limits(parsed, &state->limits, error));
    SPK_TRY(read_prompt(parsed, state, error));
    /* One prompt has nothing to share, and a hybrid's snapshots would take memory. */
    SPK_TRY(spk_settings_set(parsed->settings, "model.prefix_cache", "off", error));
    SPK_TRY(spk_settings_set(parsed->settings, "model.prefix_cache_path", "", error));
    SPK_TRY(spk_engine_open_with(parsed->settings, console_reporter(), &(spk_engine_extras){0},
                                 &state->engine, error));
    SPK_TRY(tokenize(parsed, state, error));
    SPK_TRY(answer_generate(state->engine, parsed, &state->limits, &state->prompt.ids,
                            &state->reply, error));
    if (parsed->values[OPTION_JSON]) {
        SPK_TRY(console_print_json(result_of(state), error));
    } else {
        answer_print_speed(&state->reply);
    }
    if (state->reply.info.state == SPK_STREAM_RUNNING) {
        return spk_fail(error, SPK_ERROR_CANCELLED, "interrupted.");
    }
    uint32_t ending = state->reply.info.state;
    if (state->limits.constraint && (ending == SPK_STREAM_LENGTH || ending == SPK_STREAM_CONTEXT)) {
        return spk_fail(error, SPK_ERROR_LIMIT,
                        "the reply was cut short, and may not meet its constraint. Raise -n or -c, "
                        "or leave out --stop.");
    }
    return SPK_OK;
}

spk_status command_run(const options *parsed, spk_error *error) {
    run state = {0};
    spk_status status = perform(parsed, &state, error);
    answer_free(&state.reply);
    spk_engine_close(state.engine);
    json_decref(state.conversation);
    json_decref(state.limits.constraint);
    input_free(&state.prompt);
    return status;
}
