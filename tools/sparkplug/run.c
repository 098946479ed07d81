/* sparkplug run: one prompt, one reply. */
#include "loader/base/file.h"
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
    spk_bytes images[MAX_LIST];
    spk_picture_file files[MAX_LIST];
    spk_prompt_text pictures; /* only its files */
} run;

/* Before the model is loaded, so that a wrong file costs no time. */
static spk_status read_images(const options *parsed, run *state, spk_error *error) {
    for (size_t i = 0; i < parsed->image_count; i++) {
        spk_bytes *file = &state->images[i];
        SPK_TRY(spk_file_read(parsed->images[i], SPK_IMAGE_BYTE_LIMIT, file, error));
        state->files[i] = (spk_picture_file){spk_bytes_text(file), file->length};
        spk_size size = {0};
        if (spk_image_measure(state->files[i].bytes, file->length, &size.width, &size.height,
                              error) != SPK_OK) {
            spk_error_prefix(error, "%s: ", parsed->images[i]);
            return error->status;
        }
    }
    state->pictures = (spk_prompt_text){.files = state->files, .file_count = parsed->image_count};
    state->reply.files = &state->pictures;
    return SPK_OK;
}

/* The last message's text becomes a list of parts, with the pictures first. */
static spk_status show_images(json_t *conversation, size_t count, spk_error *error) {
    const json_t *messages = json_object_get(conversation, "messages");
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    json_t *parts =
        json_pack("[{ss sO}]", "type", "text", "text", json_object_get(message, "content"));
    bool failed = json_object_set_new(message, "content", parts) != 0;
    for (size_t i = 0; !failed && i < count; i++) {
        failed = json_array_insert_new(parts, 0, json_pack("{ss}", "type", "image")) != 0;
    }
    return failed ? spk_fail_memory(error, "a conversation") : SPK_OK;
}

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
    SPK_TRY(read_images(parsed, state, error));
    if (raw) {
        return SPK_OK;
    }
    SPK_TRY(conversation_add(state->conversation, "user", spk_bytes_text(&state->prompt.text),
                             state->prompt.text.length, error));
    return parsed->image_count ? show_images(state->conversation, parsed->image_count, error)
                               : SPK_OK;
}

static spk_status tokenize(const options *parsed, run *state, spk_error *error) {
    const spk_engine *engine = state->engine;
    if (!state->conversation || !engine->chat) {
        SPK_TRY(input_tokenize(engine, SPK_TOKENIZE_ADD_BOS, &state->prompt, error));
        return spk_engine_add_pictures(engine, &state->pictures, &state->prompt.ids,
                                       &state->reply.pictures, error);
    }
    if (spk_chat_format_has_template(engine->chat) || parsed->values[OPTION_SYSTEM] ||
        parsed->values[OPTION_TEMPLATE_ARGUMENTS] || parsed->image_count > 0) {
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
    for (size_t i = 0; i < parsed->image_count; i++) {
        spk_bytes_free(&state.images[i]);
    }
    return status;
}
