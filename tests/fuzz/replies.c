/* A real client loads a model onto a real worker of this process, over loopback, and generates. An
 * input says how that worker lies: a byte that picks the split, and then parts, each an `edit` and
 * its bytes. The linker puts the __wrap_ functions into the worker alone, as the client's
 * transport is a plugin. */
#include "core/sparkplug.h"
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "loader/transport.h"
#include "rpc/server.h"
#include "tests/fuzz/fuzz.h"

#include <sodium.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct edit {
    uint8_t request; /* the type of the one that is being answered */
    uint8_t number;  /* which frame for that type, from 0; or EVERY */
    uint8_t kind;    /* one of those below, or else a type of frame to send first */
    uint8_t offset;  /* in words */
} edit;

enum {
    EVERY = 255,
    OVERWRITE = 0,
    REPLACE_REST = 255,
};

const rpc_transport rpc_own_transport = {.number = RPC_OVER_TCP};

static spk_worker *worker;
static spk_settings *setups[3];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the next two */
static spk_bytes edits;
static size_t sent[UINT8_MAX + 1];
static _Thread_local uint8_t last_request;

__typeof__(rpc_channel_receive) __real_rpc_channel_receive, __wrap_rpc_channel_receive;
spk_status __wrap_rpc_channel_receive(rpc_channel *channel, uint64_t deadline, rpc_message *message,
                                      spk_error *error) {
    spk_status status = __real_rpc_channel_receive(channel, deadline, message, error);
    if (status == SPK_OK && message->type != RPC_FLOATS) {
        last_request = (uint8_t)message->type;
    }
    return status;
}

__typeof__(rpc_channel_send) __real_rpc_channel_send, __wrap_rpc_channel_send;

static void apply(edit change, spk_string bytes, rpc_channel *channel, spk_bytes *body) {
    size_t offset = SPK_MIN((size_t)4 * change.offset, body->length);
    if (change.kind == REPLACE_REST) {
        body->length = offset;
        spk_bytes_append(body, bytes.data, bytes.length);
    } else if (change.kind != OVERWRITE) {
        rpc_frame extra = {change.kind, .head = bytes.data, .head_length = bytes.length};
        __real_rpc_channel_send(channel, &extra, &(spk_error){0});
    } else if (offset < body->length) {
        memcpy(body->data + offset, bytes.data, SPK_MIN(bytes.length, body->length - offset));
    }
}

spk_status __wrap_rpc_channel_send(rpc_channel *channel, const rpc_frame *frame, spk_error *error) {
    spk_bytes body = {0};
    spk_bytes_append(&body, frame->head, frame->head_length);
    uint8_t request = frame->type == RPC_FLOATS ? RPC_FLOATS : last_request;
    pthread_mutex_lock(&lock);
    size_t number = sent[request]++;
    for (spk_string rest = {edits.data, edits.length}; rest.length > 0;) {
        spk_string part = fuzz_take_part(&rest);
        edit change = {0};
        memcpy(&change, part.data, SPK_MIN(part.length, sizeof change));
        if (part.length >= sizeof change && change.request == request &&
            (change.number == number || change.number == EVERY)) {
            spk_string bytes = {part.data + sizeof change, part.length - sizeof change};
            apply(change, bytes, channel, &body);
        }
    }
    pthread_mutex_unlock(&lock);
    rpc_frame changed = {frame->type, .head = body.data, .head_length = body.length};
    spk_status status = __real_rpc_channel_send(channel, &changed, error);
    spk_bytes_free(&body);
    return status;
}

__typeof__(spk_transport_load) __wrap_spk_transport_load;
spk_status __wrap_spk_transport_load(const spk_settings *settings, const spk_reporter *reporter,
                                     spk_word *plugin, const spk_serve_extension **serve,
                                     spk_error *error) {
    static const spk_serve_extension table = {sizeof table, 0, rpc_server_start, rpc_server_address,
                                              rpc_server_stop};
    (void)settings, (void)reporter, (void)plugin, (void)error;
    *serve = &table;
    return SPK_OK;
}

static void set(spk_settings *settings, const char *key, const char *value) {
    spk_error error;
    if (spk_settings_set(settings, key, value, &error) != SPK_OK) {
        fuzz_give_up(error.message);
    }
}

static spk_settings *make_settings(void) {
    spk_settings *settings = NULL;
    FUZZ_REQUIRE(spk_settings_create(&settings, &(spk_error){0}) == SPK_OK);
    spk_bytes model = {0};
    spk_bytes_format(&model, "%s/model.gguf", fuzz_folder());
    set(settings, "model.path", model.data);
    set(settings, "plugins.threads", "1");
    spk_bytes_free(&model);
    return settings;
}

static spk_settings *make_client(const char *split) {
    spk_settings *settings = make_settings();
    set(settings, "model.context", "128");
    set(settings, "speculation.draft", "1");
    if (split) {
        set(settings, "device.near.plugin", "auto");
        set(settings, "placement.split", split);
        set(settings, "placement.shares", "near:1, far:1");
    }
    set(settings, "device.far.plugin", "rpc-tcp");
    set(settings, "device.far.address", spk_worker_address(worker));
    set(settings, "device.far.spin", "0");
    return settings;
}

void fuzz_prepare(void) {
    FUZZ_REQUIRE(sodium_init() >= 0);
    spk_settings *settings = make_settings();
    set(settings, "worker.listen", "127.0.0.1:0");
    set(settings, "device.own.plugin", "auto");
    set(settings, "device.own.memory", "256M");
    spk_error error;
    if (spk_worker_start(settings, NULL, &worker, &error) != SPK_OK) {
        fuzz_give_up(error.message);
    }
    spk_settings_destroy(settings);
    setups[0] = make_client(NULL);
    setups[1] = make_client("layer");
    setups[2] = make_client("tensor");
}

bool fuzz_try(spk_string input) {
    if (input.length == 0) {
        return false;
    }
    pthread_mutex_lock(&lock);
    edits.length = 0;
    spk_bytes_append(&edits, input.data + 1, input.length - 1);
    memset(sent, 0, sizeof sent);
    pthread_mutex_unlock(&lock);
    return fuzz_generate(setups[(uint8_t)input.data[0] % SPK_COUNT(setups)]);
}
