/* An input is what a client sends on one connection, to a real server with a tiny model, over a
 * socket pair. With a second part, the first is a request's head and the second its body, whose
 * length is filled in. With a third, the server has a key. */
#include "tools/sparkplug/serve/http.h"

#include "loader/base/array.h"
#include "loader/base/json.h"
#include "loader/base/slice.h"
#include "tests/fuzz/fuzz.h"
#include "tools/sparkplug/serve/listener.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define QUIET_MILLISECONDS 20
#define PATIENCE_SECONDS 2.0 /* after which the client hangs up on a long reply */

static roster all = {.address = "a socket pair"};
static http_server server = {.all = &all, .loopback = true};
static pthread_t engine_thread;

static void *run_engine(void *context) {
    spk_error error;
    if (roster_run(context, &error) != SPK_OK) {
        fuzz_give_up(error.message);
    }
    return NULL;
}

static double read_metric(metric which) {
    metrics counted;
    service_read_metrics(all.services, &counted);
    return counted.values[which];
}

static void stop(void) {
    roster_stop(&all);
    pthread_join(engine_thread, NULL);
    http_stop(&server);
    roster_close(&all);
}

void fuzz_prepare(void) {
    spk_bytes model = {0};
    spk_bytes_format(&model, "%s/model.gguf", fuzz_folder());
    const char *const keys[][2] = {
        {"model.path", model.data}, {"model.context", "512"},
        {"model.parallel", "2"},    {"plugins.threads", "1"},
        {"server.ignore", "odd"},   {"server.origins", "http://page.example"},
    };
    spk_settings *settings = NULL;
    spk_error error;
    FUZZ_REQUIRE(spk_settings_create(&settings, &error) == SPK_OK);
    for (size_t i = 0; i < SPK_COUNT(keys); i++) {
        FUZZ_REQUIRE(spk_settings_set(settings, keys[i][0], keys[i][1], &error) == SPK_OK);
    }
    spk_bytes_free(&model);
    FUZZ_REQUIRE(roster_open(&all, settings, &error) == SPK_OK);
    all.services->max_tokens = 3;
    all.services->most_requests = 4;
    all.responses.limit = 1 << 16;
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    listener unused;
    FUZZ_REQUIRE(listener_open("127.0.0.1", 0, &unused, &error) == SPK_OK);
    FUZZ_REQUIRE(http_start(&server, unused.socket, &error) == SPK_OK);
    FUZZ_REQUIRE(pthread_create(&engine_thread, NULL, run_engine, &all) == 0);
    while (read_metric(METRIC_READY) == 0) {
        poll(NULL, 0, QUIET_MILLISECONDS);
    }
    /* libcrypto's own exit handler must run after ours has ended the thread that uses it. */
    FUZZ_REQUIRE(OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL));
    FUZZ_REQUIRE(atexit(stop) == 0);
}

/* Closing the sending half cancels a reply, so that waits until the server waits for more. */
static void converse(const spk_bytes *request, spk_bytes *response) {
    int ends[2];
    struct sockaddr_in peer = {.sin_family = AF_INET};
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    FUZZ_REQUIRE(write(ends[0], spk_bytes_text(request), request->length) ==
                 (ssize_t)request->length);
    FUZZ_REQUIRE(MHD_add_connection(server.daemon, ends[1], (struct sockaddr *)&peer,
                                    sizeof peer) == MHD_YES);
    uint64_t start = spk_clock();
    char piece[4096];
    for (ssize_t length = 1; length > 0;) {
        if (poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, QUIET_MILLISECONDS) > 0) {
            length = read(ends[0], piece, sizeof piece);
            spk_bytes_append(response, piece, (size_t)SPK_MAX(length, 0));
        } else if (read_metric(METRIC_REQUESTS) == 0) {
            shutdown(ends[0], SHUT_WR);
        }
        if (spk_seconds_since(start) > PATIENCE_SECONDS) {
            shutdown(ends[0], SHUT_WR);
        }
    }
    close(ends[0]);
    while (read_metric(METRIC_REQUESTS) > 0) { /* a place that is never given up is a timeout */
        poll(NULL, 0, 1);
    }
}

/* No request is the server's fault, and a body that is said to be JSON is. */
static void check(spk_slice response) {
    FUZZ_REQUIRE(spk_slice_length(response) == 0 || spk_slice_take(&response, "HTTP/1."));
    const char *gap = spk_slice_find(response, "\r\n\r\n");
    if (!gap ||
        !spk_slice_find((spk_slice){response.start, gap}, "\nContent-Type: application/json")) {
        return;
    }
    FUZZ_REQUIRE(response.start[strlen("1 ")] != '5');
    spk_slice body = {gap + strlen("\r\n\r\n"), response.end};
    if (spk_slice_length(body) > 0 && *body.start != 'H') { /* after HEAD, the next response */
        /* A response repeats its request's numbers, of which jansson's parser cannot hold all. */
        json_t *value = NULL;
        (void)spk_json_parse(body.start, spk_slice_length(body), JSON_DISABLE_EOF_CHECK, &value,
                             NULL, &(spk_error){0});
        FUZZ_REQUIRE(json_is_object(value));
        json_decref(value);
    }
}

bool fuzz_try(spk_string input) {
    spk_string head = fuzz_take_part(&input);
    spk_string body = fuzz_take_part(&input);
    server.keys = input.length > 0 ? "other\nsecret\n" : NULL;
    spk_bytes request = {0};
    spk_bytes response = {0};
    spk_bytes_append(&request, head.data, head.length);
    if (body.length > 0) {
        spk_bytes_format(&request, "\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n",
                         body.length);
        spk_bytes_append(&request, body.data, body.length);
    }
    converse(&request, &response);
    spk_slice text = {spk_bytes_text(&response), spk_bytes_text(&response) + response.length};
    check(text);
    bool completed = spk_slice_find(text, "\"finish_reason\"") != NULL;
    spk_bytes_free(&request);
    spk_bytes_free(&response);
    return completed;
}
