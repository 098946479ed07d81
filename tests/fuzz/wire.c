/* An input is all that a client sends after the handshake. A real worker's session reads it from
 * memory, and runs its graphs on this machine's best plugin. The linker puts the two __wrap_
 * functions in the place of those that find a transport and dial a rank. */
#include "core/sparkplug.h"
#include "loader/base/array.h"
#include "loader/base/bytes.h"
#include "loader/transport.h"
#include "rpc/session.h"
#include "support/fail.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

const rpc_transport rpc_own_transport = {.number = RPC_OVER_TCP};

static spk_worker *worker;
static spk_server *server;
static spk_serve_request host;
static spk_loan *loan; /* one for all sessions, as admission would take most of the time */
static int64_t charged;
static spk_status (*charge_worker)(spk_loan *, int64_t, spk_error *);

typedef struct script {
    rpc_stream stream; /* first */
    spk_string rest;
    pthread_t session;
    size_t answers;
    bool has_failed;
} script;

static size_t swallow(rpc_stream *stream, const struct iovec *parts, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += parts[i].iov_len;
    }
    script *self = (script *)stream;
    const rpc_header *header = parts[0].iov_base;
    if (header->type == RPC_REPLY || header->type == RPC_FAULT) {
        self->answers++;
        self->has_failed |= *(const spk_status *)parts[1].iov_base != SPK_OK;
    }
    return total;
}

static size_t recite(rpc_stream *stream, void *data, size_t capacity) {
    spk_string *rest = &((script *)stream)->rest;
    size_t length = SPK_MIN(capacity, rest->length);
    memcpy(data, rest->data, length);
    *rest = (spk_string){rest->data + length, rest->length - length};
    return length;
}

/* The session waits only once it has served every whole request. */
static void hang_up(rpc_stream *stream, bool to_receive, bool to_send, int milliseconds) {
    (void)to_receive, (void)to_send, (void)milliseconds;
    if (pthread_equal(pthread_self(), ((script *)stream)->session)) {
        stream->fault = "has said all";
    }
}

static void forget(rpc_stream *stream) {
    (void)stream;
}

static void ignore_line(void *context, uint32_t level, const char *line) {
    (void)context, (void)level, (void)line;
}

static spk_status lend(void *context, const char *name, const spk_services *client,
                       spk_loan **result, spk_error *error) {
    (void)context, (void)name, (void)client, (void)error;
    *result = loan;
    return SPK_OK;
}

static void give_back(spk_loan *returned) {
    (void)returned;
    FUZZ_REQUIRE(charged == 0);
}

static spk_status charge(spk_loan *of, int64_t bytes, spk_error *error) {
    SPK_TRY(charge_worker(of, bytes, error));
    charged += bytes;
    return SPK_OK;
}

static spk_status start(const spk_serve_request *request, spk_server **result, spk_error *error) {
    static const spk_services client = {.size = sizeof client, .log = ignore_line};
    SPK_TRY(request->lend(request->context, "", &client, &loan, error));
    SPK_TRY(rpc_server_start(request, &server, error));
    charge_worker = request->charge;
    host = *request;
    host.lend = lend;
    host.give_back = give_back;
    host.charge = charge;
    *result = server;
    return SPK_OK;
}

__typeof__(spk_transport_load) __wrap_spk_transport_load;
spk_status __wrap_spk_transport_load(const spk_settings *settings, const spk_reporter *reporter,
                                     spk_word *plugin, const spk_serve_extension **serve,
                                     spk_error *error) {
    static const spk_serve_extension table = {sizeof table, 0, start, rpc_server_address, NULL};
    (void)settings, (void)reporter, (void)plugin, (void)error;
    *serve = &table;
    return SPK_OK;
}

__typeof__(rpc_dial) __wrap_rpc_dial;
spk_status __wrap_rpc_dial(const char *address, const rpc_key *key, const rpc_request *request,
                           const spk_services *services, rpc_stream **stream, spk_error *error) {
    (void)address, (void)key, (void)request, (void)services, (void)stream;
    return spk_fail(error, SPK_ERROR_IO, "a fuzzer dials nobody.");
}

void fuzz_prepare(void) {
    spk_bytes model = {0};
    spk_bytes_format(&model, "%s/model.gguf", fuzz_folder());
    const char *const keys[][2] = {
        {"model.path", model.data},    {"worker.listen", "127.0.0.1:0"}, {"plugins.threads", "1"},
        {"device.own.plugin", "auto"}, {"device.own.memory", "16M"},
    };
    spk_settings *settings = NULL;
    spk_error error;
    FUZZ_REQUIRE(spk_settings_create(&settings, &error) == SPK_OK);
    for (size_t i = 0; i < SPK_COUNT(keys); i++) {
        FUZZ_REQUIRE(spk_settings_set(settings, keys[i][0], keys[i][1], &error) == SPK_OK);
    }
    if (spk_worker_start(settings, NULL, &worker, &error) != SPK_OK) {
        fuzz_give_up(error.message);
    }
    spk_settings_destroy(settings);
    spk_bytes_free(&model);
}

bool fuzz_try(spk_string input) {
    script client = {
        {swallow, recite, hang_up, forget, -1, NULL, NULL}, input, pthread_self(), 0, false};
    rpc_request request = {.options = {.timeout_milliseconds = RPC_MOST_TIMEOUT, .rails = 1}};
    rpc_session_run(server, &host, "a fuzzer", &request, &client.stream);
    return client.answers > 0 && !client.has_failed;
}
