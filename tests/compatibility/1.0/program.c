/* A program of the day of 1.0, which calls every function of libsparkplug. It lends a device to
 * itself through a worker, and prints a reply. Arguments: a settings file, and a prompt. */
#include <sparkplug.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static spk_error error;

static void need(spk_status status) {
    if (status != SPK_OK) {
        fprintf(stderr, "%d: %s\n", status, error.message);
        exit(1);
    }
}

static void show_line(void *context, uint32_t level, const char *line) {
    fprintf(context, "log %u: %s\n", level, line);
}

static int show_progress(void *context, const char *task, uint64_t done, uint64_t total) {
    return done == total && fprintf(context, "%s is done\n", task) < 0;
}

static void show_reply(spk_engine *engine, const int32_t *prompt, size_t count) {
    spk_request request = {.size = sizeof request};
    spk_request_defaults(engine, &request);
    request.flags = SPK_REQUEST_IGNORE_END | SPK_REQUEST_NO_CACHE | SPK_REQUEST_LOGPROBS;
    request.prompt = prompt;
    request.prompt_count = count;
    request.max_tokens = 60;
    request.temperature = 0;
    request.top_logprobs = 2;
    request.stops = (const char *const[]){"\n"};
    request.stop_count = 1;
    spk_stream *stream = NULL;
    need(spk_stream_open(engine, &request, &stream, &error));
    spk_stream_info info = {.size = sizeof info};
    uint32_t likeliest = 0;
    while (info.state == SPK_STREAM_RUNNING) {
        need(spk_engine_step(engine, &error));
        for (spk_token token = {.size = sizeof token}; spk_stream_take(stream, &token);) {
            fwrite(token.text, 1, token.text_length, stdout);
            likeliest += token.top_count == 2 && token.top_ids[0] == token.id &&
                         token.top_logprobs[0] == token.logprob;
        }
        spk_stream_describe(stream, &info);
    }
    printf("\nstate %u, %u prompt tokens, %u generated, %u the likeliest\n", info.state,
           info.prompt_tokens, info.generated, likeliest);
    spk_stream_close(stream);
}

static void use(spk_engine *engine, const char *prompt) {
    spk_engine_info info = {.size = sizeof info};
    spk_engine_describe(engine, &info);
    printf("%s on %s, context %u, drafts by %s\n", info.architecture, info.devices[0], info.context,
           info.draft_source);
    static const char chat[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}";
    int32_t *ids = NULL;
    size_t count = 0;
    need(spk_tokenize_chat(engine, chat, strlen(chat), &ids, &count, &error));
    printf("%zu tokens in the chat\n", count);
    spk_tokens_free(ids);
    need(spk_tokenize(engine, prompt, strlen(prompt), SPK_TOKENIZE_LITERAL, &ids, &count, &error));
    show_reply(engine, ids, count);
    spk_tokens_free(ids);
}

int main(int count, char **arguments) {
    if (count != 3) {
        return 2;
    }
    fprintf(stderr, "libsparkplug %s\n", spk_version());
    spk_callbacks callbacks = {sizeof callbacks, 0, stderr, show_line, show_progress};
    spk_settings *settings = NULL;
    spk_worker *worker = NULL;
    spk_engine *engine = NULL;
    need(spk_settings_create(&settings, &error));
    need(spk_settings_read(settings, arguments[1], &error));
    need(spk_settings_set(settings, "worker.listen", "127.0.0.1:0", &error));
    need(spk_worker_start(settings, &callbacks, &worker, &error));
    need(spk_settings_set(settings, "device.far.plugin", "rpc-tcp", &error));
    need(spk_settings_set(settings, "device.far.address", spk_worker_address(worker), &error));
    need(spk_engine_open(settings, &callbacks, &engine, &error));
    spk_settings_destroy(settings);
    use(engine, arguments[2]);
    spk_engine_close(engine);
    spk_worker_stop(worker);
    return 0;
}
