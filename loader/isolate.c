/* Starts and ends the child. Its standard input and output are a socket to the parent, on which it
 * gives one answer: a status, a space, and its address or the reason why it failed. */
#include "loader/isolate.h"

#include "loader/base/arena.h"
#include "loader/base/array.h"
#include "loader/base/words.h"
#include "loader/key.h"
#include "loader/sections.h"
#include "support/fail.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    KEY_DESCRIPTOR = 3,
    START_SECONDS = 120, /* a driver's start, and the known answer */
    STOP_MILLISECONDS = 2000,
    ARGUMENT_LIMIT = 256,
};

struct spk_isolate {
    const spk_reporter *reporter;
    char name[SPK_NAME_CAPACITY];
    pid_t process; /* 0 once it has been waited for */
    int line;
    int key;
    spk_settings *settings;
};

typedef struct command_line {
    spk_arena arena;
    size_t count;
    bool failed;
    const char *words[ARGUMENT_LIMIT + 1];
} command_line;

/* Plugins lie in lib/sparkplug, or in lib/ARCHITECTURE/sparkplug. */
static spk_status find_program(const char *transport_path, char *program, size_t capacity,
                               spk_error *error) {
    static const char *const ways[] = {"../..", "../../.."};
    const char *slash = strrchr(transport_path, '/');
    for (size_t i = 0; slash && i < SPK_COUNT(ways); i++) {
        snprintf(program, capacity, "%.*s/%s/bin/sparkplug", (int)(slash - transport_path),
                 transport_path, ways[i]);
        if (access(program, X_OK) == 0) {
            return SPK_OK;
        }
    }
    return spk_fail(error, SPK_ERROR_REFUSED,
                    "isolate needs bin/sparkplug of the installation that holds %s. Install it, or "
                    "do without isolate.",
                    transport_path);
}

static void add_setting(command_line *line, const char *name, const char *key, const char *value) {
    const char *word =
        name ? spk_arena_format(&line->arena, "--set=device.%s.%s=%s", name, key, value)
             : spk_arena_format(&line->arena, "--set=%s=%s", key, value);
    line->failed |= !word || line->count == ARGUMENT_LIMIT;
    if (!line->failed) {
        line->words[line->count++] = word;
    }
}

static void describe_child(const spk_settings *settings, const char *name, const char *plugin,
                           command_line *line) {
    static const char *const fixed[] = {"sparkplug",
                                        "worker",
                                        "--attached",
                                        "--config=/dev/null",
                                        "--listen=tcp://127.0.0.1:0",
                                        "--set=worker.encrypt=off",
                                        "--key-file=/proc/self/fd/3"};
    for (size_t i = 0; i < SPK_COUNT(fixed); i++) {
        line->words[line->count++] = fixed[i];
    }
    spk_word own;
    size_t length = (size_t)snprintf(own.text, sizeof own.text, "device.%s.", name);
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *key = strncasecmp(each->key, own.text, length) == 0 ? each->key + length : NULL;
        bool is_left_out =
            key && (strcmp(key, "isolate") == 0 || spk_section_is_overruled(settings, each));
        if (key ? !is_left_out : spk_words_have("plugins.path plugins.threads", each->key)) {
            add_setting(line, NULL, each->key, each->value);
        }
    }
    add_setting(line, name, "plugin", plugin);
}

static int spawn(spk_isolate *child, const char *program, const command_line *line, int end) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, end, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, end, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, child->key, KEY_DESCRIPTOR);
    int failure =
        posix_spawn(&child->process, program, &actions, NULL, (char *const *)line->words, environ);
    posix_spawn_file_actions_destroy(&actions);
    child->process = failure ? 0 : child->process;
    return failure;
}

static spk_status launch(spk_isolate *child, const char *program, const command_line *line,
                         spk_error *error) {
    int ends[2];
    if (line->failed) {
        return spk_fail(error, SPK_ERROR_LIMIT, "[device.%s] has too many keys.", child->name);
    }
    int key = memfd_create("key", MFD_CLOEXEC);
    if (key >= 0) { /* clear of the child's own numbers, which a daemon may have left free */
        child->key = fcntl(key, F_DUPFD_CLOEXEC, KEY_DESCRIPTOR + 1);
        close(key);
    }
    if (child->key < 0 || fchmod(child->key, S_IRUSR) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot prepare a child: %s.", strerror(errno));
    }
    child->line = ends[0];
    spk_status status = spk_key_write(child->key, error);
    int failure = status == SPK_OK ? spawn(child, program, line, ends[1]) : 0;
    close(ends[1]);
    return failure ? spk_fail(error, SPK_ERROR_REFUSED, "cannot start %s: %s.", program,
                              strerror(failure))
                   : status;
}

/* Gives the signal that ended it by itself, or 0. */
static int reap(spk_isolate *child) {
    int status = 0;
    for (int waited = 0; child->process && waitpid(child->process, &status, WNOHANG) == 0;
         waited++) {
        if (waited == STOP_MILLISECONDS) {
            kill(child->process, SIGKILL);
            waitpid(child->process, NULL, 0);
            break;
        }
        poll(NULL, 0, 1);
    }
    child->process = 0;
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

/* The answer ends with a NUL. */
static spk_status hear(spk_isolate *child, char *text, size_t capacity, spk_error *error) {
    uint64_t deadline = spk_clock() + START_SECONDS * UINT64_C(1000000000);
    for (size_t length = 0; length < capacity && !memchr(text, '\0', length);) {
        if (spk_clock() > deadline) {
            return spk_fail(error, SPK_ERROR_REFUSED, "its process did not start in %d seconds.",
                            START_SECONDS);
        }
        if (poll(&(struct pollfd){child->line, POLLIN, 0}, 1, 1000) <= 0) {
            continue;
        }
        ssize_t got = read(child->line, text + length, capacity - length);
        if (got <= 0) {
            int signal = reap(child);
            return spk_fail(error, SPK_ERROR_REFUSED,
                            "its process ended as it started (%s). Run plugin-probe on the plugin.",
                            signal ? strsignal(signal) : "it exited");
        }
        length += (size_t)got;
    }
    text[capacity - 1] = '\0';
    return SPK_OK;
}

static spk_status await_address(spk_isolate *child, spk_error *error) {
    char answer[SPK_MESSAGE_CAPACITY + 16] = "";
    SPK_TRY(hear(child, answer, sizeof answer, error));
    char *text = NULL;
    spk_status status = (spk_status)strtol(answer, &text, 10);
    text += *text == ' ';
    if (status != SPK_OK) {
        return spk_fail(error, status, "%s", text);
    }
    char key_file[32];
    snprintf(key_file, sizeof key_file, "/proc/self/fd/%d", child->key);
    /* The child may want every core, so the parent hardly spins. The key keeps other users out;
     * the link never leaves the machine, so it needs no encryption. */
    const char *const pairs[][2] = {{"address", text},
                                    {"key_file", key_file},
                                    {"encrypt", "off"},
                                    {"label", "its isolated process"},
                                    {"spin", "2"}};
    SPK_TRY(spk_settings_create(&child->settings, error));
    for (size_t i = 0; i < SPK_COUNT(pairs); i++) {
        spk_word key;
        snprintf(key.text, sizeof key.text, "device.%s.%s", child->name, pairs[i][0]);
        SPK_TRY(spk_settings_set(child->settings, key.text, pairs[i][1], error));
    }
    return SPK_OK;
}

spk_status spk_isolate_start(const spk_settings *settings, const char *name, const char *plugin,
                             const char *transport_path, const spk_reporter *reporter,
                             spk_isolate **child, spk_error *error) {
    char program[PATH_MAX + 32];
    SPK_TRY(find_program(transport_path, program, sizeof program, error));
    spk_isolate *made = malloc(sizeof *made);
    if (!made) {
        return spk_fail_memory(error, "a child process");
    }
    *made = (spk_isolate){.reporter = reporter, .line = -1, .key = -1};
    snprintf(made->name, sizeof made->name, "%s", name);
    command_line line = {0};
    describe_child(settings, name, plugin, &line);
    spk_status status = launch(made, program, &line, error);
    spk_arena_free(&line.arena);
    if (status == SPK_OK) {
        status = await_address(made, error);
    }
    if (status != SPK_OK) {
        spk_isolate_stop(made);
        return status;
    }
    *child = made;
    return SPK_OK;
}

const spk_settings *spk_isolate_settings(const spk_isolate *child) {
    return child->settings;
}

void spk_isolate_stop(spk_isolate *child) {
    if (!child) {
        return;
    }
    if (child->line >= 0) {
        shutdown(child->line, SHUT_RDWR); /* the host may have forked, and so share it */
        close(child->line);
    }
    int signal = reap(child);
    if (signal) {
        spk_report(child->reporter, SPK_LOG_WARNING, "%s: its isolated process had ended: %s.",
                   child->name, strsignal(signal));
    }
    if (child->key >= 0) {
        close(child->key);
    }
    spk_settings_destroy(child->settings);
    free(child);
}
