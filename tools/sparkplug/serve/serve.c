/* sparkplug serve: starts the threads, waits for a signal, and drains. */
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/input.h"
#include "tools/sparkplug/serve/access.h"
#include "tools/sparkplug/serve/http.h"
#include "tools/sparkplug/serve/listener.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define LARGE_BLOCK (1 << 20)
#define DRAIN_POLL_MILLISECONDS 20
#define FAREWELL SECOND /* for the last errors to reach their clients */

typedef struct server {
    roster all;
    http_server http;
    listener door;
    spk_bytes keys;
    int signals;
    spk_status status; /* the roster's */
    spk_error error;
} server;

static spk_status configure(const options *parsed, server *state, spk_error *error) {
    SPK_TRY(roster_open(&state->all, parsed->settings, error));
    for (size_t i = 0; i < state->all.count; i++) {
        service *shared = &state->all.services[i];
        options own = *parsed;
        own.settings = state->all.list.items[i].settings;
        SPK_TRY(option_integer(&own, OPTION_PREDICT, -2, INT32_MAX, &shared->max_tokens, error));
        SPK_TRY(input_template_arguments(&own, &shared->template_arguments, error));
    }
    SPK_TRY(access_read_keys(parsed, &state->keys, error));
    state->http.keys = state->keys.data;
    return SPK_OK;
}

static void *run_models(void *context) {
    server *state = context;
    state->status = roster_run(&state->all, &state->error);
    return NULL;
}

/* True if a signal came; false if the time passed, or an engine's thread has ended. */
static bool await_signal(const server *state, int milliseconds) {
    struct pollfd watched[] = {{.fd = state->signals, .events = POLLIN},
                               {.fd = state->all.ended, .events = POLLIN}};
    while (poll(watched, milliseconds < 0 ? 2 : 1, milliseconds) < 0) {
    }
    struct signalfd_siginfo taken;
    return watched[0].revents && read(state->signals, &taken, sizeof taken) > 0;
}

/* Until no request is left, the time is up, or another signal comes. */
static void await_requests(server *state, uint64_t longest) {
    uint64_t deadline = spk_clock() + longest;
    while (roster_drain(&state->all) > 0 && spk_clock() < deadline &&
           !await_signal(state, DRAIN_POLL_MILLISECONDS)) {
    }
}

static spk_status run(server *state, const sigset_t *endings, spk_error *error) {
    roster *all = &state->all;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_models, state) != 0) {
        return spk_fail_memory(error, "the engine's thread");
    }
    if (await_signal(state, -1) && roster_drain(all) > 0) {
        spk_report(console_reporter(), SPK_LOG_NOTICE,
                   "Finishing the requests in flight. A second signal ends them.");
        await_requests(state,
                       (uint64_t)spk_settings_integer(all->settings, "server.drain") * SECOND);
    }
    roster_stop(all);
    /* If a device hangs now, one more signal ends the process. */
    pthread_sigmask(SIG_UNBLOCK, endings, NULL);
    pthread_join(thread, NULL);
    await_requests(state, FAREWELL);
    *error = state->error;
    return state->status;
}

/* Each request in flight takes two, and the usual soft limit is 1024. */
static void allow_all_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static spk_status perform(const options *parsed, server *state, spk_error *error) {
    const spk_settings *settings = parsed->settings;
    SPK_TRY(configure(parsed, state, error));
    allow_all_files();
    /* Left to itself, glibc raises this after the first large request, and then keeps its memory.
     */
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
    json_object_seed(0);
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    state->signals = signalfd(-1, &endings, SFD_CLOEXEC);
    if (state->signals < 0) {
        return spk_fail(error, SPK_ERROR_IO, "too many files are open. Raise the limit.");
    }
    /* The port comes first, so that a taken one is told before a long load. */
    SPK_TRY(listener_open(spk_settings_text(settings, "server.host"),
                          (int)spk_settings_integer(settings, "server.port"), &state->door, error));
    state->http.loopback = state->door.loopback;
    if (!state->door.loopback && !state->http.keys) {
        spk_report(console_reporter(), SPK_LOG_WARNING,
                   "Whoever can reach %s may use the model. Give --api-key.", state->door.url);
    }
    SPK_TRY(http_start(&state->http, state->door.socket, error));
    spk_status status = run(state, &endings, error);
    http_stop(&state->http);
    return status;
}

spk_status command_serve(const options *parsed, spk_error *error) {
    server state = {.all.address = state.door.url, .http.all = &state.all};
    spk_status status = perform(parsed, &state, error);
    roster_close(&state.all);
    spk_bytes_free(&state.keys);
    return status;
}
