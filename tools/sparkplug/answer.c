/* Drives one stream to its end. */
#include "tools/sparkplug/answer.h"

#include "core/generate/stream.h"
#include "support/fail.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/constraint_flags.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

spk_status answer_read_limits(const options *parsed, answer_limits *limits, spk_error *error) {
    *limits = (answer_limits){-1, -1, NULL};
    SPK_TRY(option_integer(parsed, OPTION_PREDICT, -2, INT32_MAX, &limits->max_tokens, error));
    SPK_TRY(
        option_integer(parsed, OPTION_LOGPROBS, 0, SPK_MAX_TOP_LOGPROBS, &limits->logprobs, error));
    if (limits->logprobs >= 0 && !parsed->values[OPTION_JSON]) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "--logprobs are given only in JSON. Add --json.");
    }
    return constraint_flags_read(parsed, &limits->constraint, error);
}

static spk_status keep_token(const spk_token *token, answer *reply, spk_error *error) {
    spk_bytes_append(&reply->text, token->text, token->text_length);
    SPK_TRY(spk_bytes_check(&reply->text, "the reply", error));
    if (reply->logprobs) {
        json_t *top = json_array();
        int failed = json_array_append_new(reply->logprobs, top);
        for (uint32_t i = 0; i < token->top_count && !failed; i++) {
            failed =
                json_array_append_new(top, json_pack("[i, o]", token->top_ids[i],
                                                     console_json_number(token->top_logprobs[i])));
        }
        if (failed) {
            return spk_fail_memory(error, "the log-probabilities");
        }
    }
    return spk_token_list_append(&reply->tokens, &token->id, 1, error);
}

/* The network's own log-probabilities of its drafts; NULL for a lookup's. */
static json_t *draft_logprobs(const spk_drafting *drafting) {
    json_t *logprobs = drafting->made > 0 ? json_array() : NULL;
    for (uint32_t i = 1; logprobs && i <= drafting->count; i++) {
        json_array_append_new(logprobs, console_json_number(logf(drafting->confidences[i])));
    }
    return logprobs;
}

/* `at` is the place in the reply that the step's first draft would take. */
static spk_status keep_drafts(const spk_drafting *drafting, size_t at, answer *reply,
                              spk_error *error) {
    if (reply->drafts && drafting->count > 0 &&
        json_array_append_new(reply->drafts,
                              json_pack("{s:I, s:o, s:o*}", "at", (json_int_t)at, "tokens",
                                        console_json_ids(drafting->tokens + 1, drafting->count),
                                        "logprobs", draft_logprobs(drafting)))) {
        return spk_fail_memory(error, "the drafts");
    }
    return SPK_OK;
}

static void end_reasoning(answer *reply) {
    fputs(reply->shows_reasoning ? "\n\n" : "", stderr);
    reply->shows_reasoning = false;
}

static spk_status keep_reasoning(spk_bytes *news, bool shown, answer *reply, spk_error *error) {
    spk_bytes_append(&reply->reasoning, news->data, news->length);
    if (shown && news->length > 0) {
        bool dims = isatty(STDERR_FILENO) && !getenv("NO_COLOR");
        fputs(dims ? "\033[2m" : "", stderr);
        fwrite(news->data, 1, news->length, stderr);
        fputs(dims ? "\033[22m" : "", stderr);
        reply->shows_reasoning = true;
    }
    spk_bytes_truncate(news, 0);
    return spk_bytes_check(&reply->reasoning, "the reply", error);
}

static spk_status drive(spk_engine *engine, spk_stream *stream, bool shown, answer *reply,
                        spk_error *error) {
    reply->info.size = sizeof reply->info;
    spk_stream_describe(stream, &reply->info);
    while (reply->info.state == SPK_STREAM_RUNNING && !console_interrupted()) {
        bool reading = reply->info.generated == 0;
        if (reading) {
            console_progress("Reading the prompt", reply->info.prompt_done,
                             reply->info.prompt_tokens, "tokens");
        }
        uint64_t start = spk_clock();
        SPK_TRY(spk_engine_step(engine, error));
        *(reading ? &reply->prefill_seconds : &reply->decode_seconds) += spk_seconds_since(start);
        spk_stream_describe(stream, &reply->info);
        if (reading && reply->info.generated > 0) {
            console_progress("Reading the prompt", 1, 1, "tokens");
        }
        SPK_TRY(keep_drafts(&stream->drafting, reply->tokens.count, reply, error));
        SPK_TRY(keep_reasoning(&stream->reply.reasoning, shown, reply, error));
        for (spk_token token = {.size = sizeof token}; spk_stream_take(stream, &token);) {
            SPK_TRY(keep_token(&token, reply, error));
            if (token.text_length > 0) {
                end_reasoning(reply);
            }
            if (shown && (fwrite(token.text, 1, token.text_length, stdout) != token.text_length ||
                          fflush(stdout) != 0)) {
                return spk_fail(error, SPK_ERROR_IO,
                                "the reply could not be written. Check "
                                "where the output goes.");
            }
        }
    }
    return spk_stream_check(stream, error);
}

spk_status answer_prepare(const spk_engine *engine, const json_t *conversation,
                          spk_token_list *prompt, answer *reply, spk_error *error) {
    spk_bytes_free(&reply->output.beginning);
    return spk_engine_prepare_chat_with(engine, conversation, &(spk_chat_options){0}, reply->files,
                                        prompt, &reply->pictures, &reply->output, error);
}

static spk_status parse_reply(spk_stream *stream, const spk_settings *settings, const answer *reply,
                              spk_error *error) {
    SPK_TRY(spk_steering_set_budget(
        &stream->steering, spk_settings_integer(settings, "reasoning.budget"),
        spk_settings_text(settings, "reasoning.budget_message"), error));
    return spk_reply_parse(&stream->reply, &reply->output, error);
}

static spk_status open_constrained(spk_engine *engine, spk_request *request,
                                   const answer_limits *limits, const answer *reply,
                                   spk_stream **stream, spk_error *error) {
    const spk_output_setup *setup = reply->output.format ? &reply->output : NULL;
    SPK_TRY(spk_constraint_compile(engine, limits->constraint, setup, &request->constraint, error));
    spk_status status = spk_stream_open(engine, request, stream, error);
    spk_constraint_destroy(request->constraint);
    return status;
}

spk_status answer_generate(spk_engine *engine, const options *parsed, const answer_limits *limits,
                           const spk_token_list *prompt, answer *reply, spk_error *error) {
    spk_request request = {.size = sizeof request};
    spk_request_defaults(engine, &request);
    request.prompt = prompt->ids;
    request.prompt_count = prompt->count;
    request.pictures = reply->pictures;
    request.max_tokens = limits->max_tokens;
    request.stops = parsed->stops;
    request.stop_count = parsed->stop_count;
    request.flags = parsed->values[OPTION_IGNORE_END] ? SPK_REQUEST_IGNORE_END : 0;
    if (limits->logprobs >= 0) {
        request.flags |= SPK_REQUEST_LOGPROBS;
        request.top_logprobs = (uint32_t)limits->logprobs;
        if (!(reply->logprobs = json_array())) {
            return spk_fail_memory(error, "the log-probabilities");
        }
    }
    bool shown = !parsed->values[OPTION_JSON];
    if (!shown && engine->speculation.most > 0 && !(reply->drafts = json_array())) {
        return spk_fail_memory(error, "the drafts");
    }
    spk_stream *stream = NULL;
    SPK_TRY(open_constrained(engine, &request, limits, reply, &stream, error));
    console_catch_interrupt(true);
    spk_status status =
        reply->output.format ? parse_reply(stream, parsed->settings, reply, error) : SPK_OK;
    status = status == SPK_OK ? drive(engine, stream, shown, reply, error) : status;
    end_reasoning(reply);
    console_catch_interrupt(false);
    console_clear_progress();
    spk_stream_close(stream);
    if (shown && (status == SPK_OK || reply->text.length > 0)) {
        putchar('\n');
        fflush(stdout);
    }
    if (reply->info.state == SPK_STREAM_CONTEXT) {
        fprintf(stderr,
                "The reply is cut short: the context of %u tokens is full. Raise it with -c.\n",
                engine->context);
    }
    return status;
}

void answer_print_speed(const answer *reply) {
    const spk_stream_info *info = &reply->info;
    if (info->generated == 0) {
        return;
    }
    uint32_t read = info->prompt_tokens - info->prompt_cached;
    fprintf(stderr, "Read %u tokens at %.1f a second", read, read / reply->prefill_seconds);
    if (info->generated > 1) {
        fprintf(stderr, "; wrote %u at %.1f a second", info->generated,
                (info->generated - 1) / reply->decode_seconds);
    }
    if (info->drafted > 0) {
        fprintf(stderr, "; accepted %u of %u drafts", info->accepted, info->drafted);
    }
    fputs(".\n", stderr);
}

void answer_free(answer *reply) {
    spk_pictures_destroy(reply->pictures);
    spk_bytes_free(&reply->output.beginning);
    spk_bytes_free(&reply->text);
    spk_bytes_free(&reply->reasoning);
    free(reply->tokens.ids);
    json_decref(reply->logprobs);
    json_decref(reply->drafts);
}
