/* sparkplug serve: starts the threads, waits for a signal, and drains. */
#include "loader/base/slice.h"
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
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define DEFAULT_PARALLEL "4"
#define LARGE_BLOCK (1 << 20)
#define DRAIN_POLL_MILLISECONDS 20
#define FAREWELL SECOND /* for the last errors to reach their clients */

typedef struct server {
    service shared;
    http_server http;
    listener door;
    spk_bytes keys;
    json_t *name;
    int signals;
    spk_status status; /* the engine thread's */
    spk_error error;
} server;

/* Without an alias, the last part of the model's path: clients need not learn the folders. */
static spk_status choose_name(const spk_settings *settings, server *state, spk_error *error) {
    const char *alias = spk_settings_text(settings, "server.alias");
    const char *path = spk_settings_text(settings, "model.path");
    spk_slice name = {alias ? alias : path, alias ? alias + strlen(alias) : path + strlen(path)};
    if (!alias && !spk_slice_take(&name, "hf:")) {
        while (spk_slice_length(name) > 1 && name.end[-1] == '/') {
            name.end--;
        }
        const char *slash = memrchr(name.start, '/', spk_slice_length(name));
        name.start = slash ? slash + 1 : name.start;
    }
    if (!(state->name = json_stringn(name.start, spk_slice_length(name)))) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "the model's name is not UTF-8. Give it another with --alias.");
    }
    state->shared.name = json_string_value(state->name);
    return SPK_OK;
}

static spk_status configure(const options *parsed, server *state, spk_error *error) {
    spk_settings *settings = parsed->settings;
    service *shared = &state->shared;
    if (!spk_settings_has(settings, "model.parallel")) {
        SPK_TRY(spk_settings_set(settings, "model.parallel", DEFAULT_PARALLEL, error));
    }
    SPK_TRY(option_integer(parsed, OPTION_PREDICT, -2, INT32_MAX, &shared->max_tokens, error));
    SPK_TRY(input_template_arguments(parsed, &shared->template_arguments, error));
    shared->most_requests = (size_t)(spk_settings_integer(settings, "model.parallel") +
                                     spk_settings_integer(settings, "server.queue"));
    shared->responses.limit = (size_t)spk_settings_integer(settings, "server.store");
    fault_set(&shared->outage, FAULT_LOADING, "the model is loading. Try again shortly.");
    SPK_TRY(access_read_keys(parsed, &state->keys, error));
    state->http.keys = state->keys.data;
    return choose_name(settings, state, error);
}

/* The model is loaded here too: a plugin may bind the thread that opens it to a core. */
static void *run_engine(void *context) {
    server *state = context;
    state->status = service_run(&state->shared, &state->error);
    eventfd_write(state->shared.ended, 1);
    return NULL;
}

/* True if a signal came; false if the time passed, or the engine's thread has ended. */
static bool await_signal(const server *state, int milliseconds) {
    struct pollfd watched[] = {{.fd = state->signals, .events = POLLIN},
                               {.fd = state->shared.ended, .events = POLLIN}};
    while (poll(watched, milliseconds < 0 ? 2 : 1, milliseconds) < 0) {
    }
    struct signalfd_siginfo taken;
    return watched[0].revents && read(state->signals, &taken, sizeof taken) > 0;
}

/* Until no request is left, the time is up, or another signal comes. */
static void await_requests(server *state, uint64_t longest) {
    uint64_t deadline = spk_clock() + longest;
    while (service_drain(&state->shared) > 0 && spk_clock() < deadline &&
           !await_signal(state, DRAIN_POLL_MILLISECONDS)) {
    }
}

static spk_status run(server *state, const sigset_t *endings, spk_error *error) {
    service *shared = &state->shared;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_engine, state) != 0) {
        return spk_fail_memory(error, "the engine's thread");
    }
    if (await_signal(state, -1) && service_drain(shared) > 0) {
        spk_report(console_reporter(), SPK_LOG_NOTICE,
                   "Finishing the requests in flight. A second signal ends them.");
        await_requests(state,
                       (uint64_t)spk_settings_integer(shared->settings, "server.drain") * SECOND);
    }
    service_stop(shared);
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
    state->shared.ended = eventfd(0, EFD_CLOEXEC);
    if (state->signals < 0 || state->shared.ended < 0) {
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
    SPK_TRY(bells_start(&state->shared.bells, error));
    spk_status status = http_start(&state->http, state->door.socket, error);
    if (status == SPK_OK) {
        status = run(state, &endings, error);
        http_stop(&state->http);
    }
    bells_stop(&state->shared.bells);
    return status;
}

spk_status command_serve(const options *parsed, spk_error *error) {
    server state = {.shared = {.settings = parsed->settings,
                               .max_tokens = -1,
                               .started_at = time(NULL),
                               .responses.lock = PTHREAD_MUTEX_INITIALIZER,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .changed = PTHREAD_COND_INITIALIZER}};
    state.shared.address = state.door.url;
    state.http.shared = &state.shared;
    spk_status status = perform(parsed, &state, error);
    json_decref(state.shared.template_arguments);
    store_free(&state.shared.responses);
    json_decref(state.name);
    spk_bytes_free(&state.keys);
    return status;
}
