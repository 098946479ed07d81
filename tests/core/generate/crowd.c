/* `crowd SETTINGS REQUESTS REPLY` answers short prompts one at a time, and then again on an engine
 * of eight slots, where they come in bursts and some are cancelled at random. It prints as JSON how
 * many replies differ in any bit, and what the crowd went through. */
#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST 64U
#define LONGEST 200U

typedef struct client {
    int32_t prompt[LONGEST];
    spk_request request;
    spk_stream *alone;
    spk_stream *stream;
} client;

typedef struct crowd {
    client clients[MOST];
    uint32_t count;
    uint32_t compared;
    uint32_t different;
    uint32_t drafted_otherwise;
    uint32_t shared;
    uint32_t cancelled_in_company;
} crowd;

static uint32_t below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(state >> 33) % limit;
}

static spk_status open_engine(const char *path, const char *parallel, spk_engine **engine,
                              spk_error *error) {
    spk_settings *settings = NULL;
    SPK_TRY(spk_settings_create(&settings, error));
    spk_status status = spk_settings_read(settings, path, error);
    if (status == SPK_OK) {
        status = spk_settings_set(settings, "model.parallel", parallel, error);
    }
    status = status == SPK_OK ? spk_engine_open(settings, NULL, engine, error) : status;
    spk_settings_destroy(settings);
    return status;
}

/* Most prompts begin with a chunk of a few tokens, which is read at once. Their next piece then
 * changes a state in place, so that it could not be run twice. */
static spk_status send(spk_engine *engine, const client *own, spk_stream **stream,
                       spk_error *error) {
    SPK_TRY(spk_stream_open(engine, &own->request, stream, error));
    (*stream)->pause = own->request.prompt_count >= 80 ? 5 : 0;
    return (*stream)->pause && spk_stream_take_slot(*stream) && (*stream)->position == 0
               ? spk_stream_prefill(*stream, false, error)
               : SPK_OK;
}

/* Two in three have long pieces, and every other one takes snapshots. */
static spk_status answer_alone(spk_engine *engine, client *own, uint32_t index, uint32_t reply,
                               spk_error *error) {
    static const int32_t favoured[] = {7};
    static const float favour[] = {1.5F};
    own->request = engine->defaults;
    own->request.flags = SPK_REQUEST_IGNORE_END | (index % 2 ? SPK_REQUEST_NO_CACHE : 0U);
    own->request.prompt = own->prompt;
    own->request.prompt_count = index % 3 < 2 ? 64 + below(LONGEST - 63) : 1 + below(12);
    own->request.max_tokens = reply;
    own->request.seed = index;
    own->request.bias_ids = favoured;
    own->request.bias_values = favour;
    own->request.bias_count = index % 4 == 1;
    for (size_t i = 0; i < own->request.prompt_count; i++) {
        own->prompt[i] = (int32_t)below(128);
    }
    SPK_TRY(send(engine, own, &own->alone, error));
    while (own->alone->info.state == SPK_STREAM_RUNNING) {
        SPK_TRY(spk_engine_step(engine, error));
    }
    return SPK_OK;
}

static void compare(crowd *self, const spk_stream *stream, const spk_stream *alone) {
    bool same = stream->tokens.count == alone->tokens.count &&
                memcmp(stream->tokens.ids, alone->tokens.ids, alone->tokens.count * 4) == 0;
    for (uint32_t i = 0; same && i < alone->info.generated; i++) {
        same = stream->emitted[i].logprob == alone->emitted[i].logprob;
    }
    self->compared++;
    self->different += !same;
    self->drafted_otherwise += stream->drafting.confidences[1] != alone->drafting.confidences[1];
    self->shared += stream->has_shared_step;
}

/* A cancelled request is sent again, so that its slot and its pages are soon taken. */
static spk_status disturb(crowd *self, spk_engine *engine, uint32_t sent, spk_error *error) {
    client *own = NULL;
    for (uint32_t i = 0, first = below(MOST); i < sent && !own; i++) {
        client *each = &self->clients[(first + i) % sent];
        own = spk_stream_shares_track(each->stream) ? each : NULL;
    }
    if (!own || self->cancelled_in_company >= sent / 3) {
        return SPK_OK;
    }
    self->cancelled_in_company++;
    spk_stream_close(own->stream);
    own->request.flags |= SPK_REQUEST_NO_CACHE;
    return send(engine, own, &own->stream, error);
}

static uint32_t count_running(const spk_engine *engine) {
    uint32_t count = 0;
    for (const spk_stream *stream = engine->streams; stream; stream = stream->next) {
        count += stream->info.state == SPK_STREAM_RUNNING;
    }
    return count;
}

static spk_status answer_together(crowd *self, spk_engine *engine, spk_error *error) {
    for (uint32_t sent = 0; sent < self->count || count_running(engine) > 0;) {
        uint32_t burst = count_running(engine) < 3 ? 6 : 0;
        for (; burst > 0 && sent < self->count; burst--, sent++) {
            client *own = &self->clients[sent];
            SPK_TRY(send(engine, own, &own->stream, error));
        }
        SPK_TRY(spk_engine_step(engine, error));
        SPK_TRY(disturb(self, engine, sent, error));
    }
    for (client *own = self->clients; own < self->clients + self->count; own++) {
        compare(self, own->stream, own->alone);
    }
    return engine->pages.available == engine->pages.count
               ? SPK_OK
               : spk_fail(error, SPK_ERROR_ARGUMENT, "pages are still held.");
}

static spk_status run(crowd *self, char **arguments, spk_engine **engines, spk_error *error) {
    self->count = SPK_MIN((uint32_t)strtoul(arguments[2], NULL, 10), MOST);
    uint32_t reply = (uint32_t)strtoul(arguments[3], NULL, 10);
    SPK_TRY(open_engine(arguments[1], "2", &engines[0], error));
    for (uint32_t i = 0; i < self->count; i++) {
        SPK_TRY(answer_alone(engines[0], &self->clients[i], i, reply, error));
    }
    SPK_TRY(open_engine(arguments[1], "8", &engines[1], error));
    return answer_together(self, engines[1], error);
}

int main(int count, char **arguments) {
    static crowd self;
    spk_engine *engines[2] = {0};
    spk_error error = {.message = "usage: crowd SETTINGS REQUESTS REPLY"};
    spk_status status = count == 4 ? run(&self, arguments, engines, &error) : SPK_ERROR_ARGUMENT;
    spk_engine_close(engines[1]);
    spk_engine_close(engines[0]);
    if (status != SPK_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("{\"compared\": %u, \"different\": %u, \"drafted_otherwise\": %u, \"shared\": %u, "
           "\"cancelled_in_company\": %u}\n",
           self.compared, self.different, self.drafted_otherwise, self.shared,
           self.cancelled_in_company);
    return 0;
}
