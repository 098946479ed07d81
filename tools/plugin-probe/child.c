/* Work in a child process, which reports through a pipe, one JSON message a line. */
#include "tools/plugin-probe/child.h"

#include "loader/base/bytes.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "loader/base/report.h"
#include "support/fail.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PENDING_LIMIT (1 << 20)

struct spk_child {
    FILE *pipe;
};

typedef struct watch {
    const spk_child_task *task;
    pid_t process;
    int pipe;
    spk_bytes pending;
    char step[256];
    double deadline;
    uint64_t heard; /* when the last message came */
    bool done;
} watch;

void spk_child_send(spk_child *child, const char *topic, json_t *value) {
    json_t *message = json_pack("[so?]", topic, value);
    json_dumpf(message, child->pipe, JSON_COMPACT);
    json_decref(message);
    fputc('\n', child->pipe);
    fflush(child->pipe);
}

void spk_child_step(spk_child *child, double deadline, const char *format, ...) {
    char step[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
    spk_child_send(child, "step", json_pack("[of]", spk_json_text(step), deadline));
}

static _Noreturn void be_child(const spk_child_task *task, int pipe) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    dup2(STDERR_FILENO, STDOUT_FILENO); /* what a plugin prints must not reach the results */
    spk_child child = {fdopen(pipe, "w")};
    if (child.pipe) {
        task->work(&child, task->context);
        fflush(stdout);
        spk_child_send(&child, "done", NULL);
    }
    _exit(0);
}

static void take_message(watch *state, const char *line, size_t length) {
    json_t *message = NULL;
    spk_error ignored; /* the child then counts as silent */
    (void)spk_json_parse(line, length, 0, &message, NULL, &ignored);
    const char *topic = NULL;
    json_t *value = NULL;
    const char *step = NULL;
    if (json_unpack(message, "[so]", &topic, &value) == 0) {
        state->heard = spk_clock();
        if (strcmp(topic, "done") == 0) {
            state->done = true;
        } else if (strcmp(topic, "step") != 0) {
            state->task->receive(state->task->context, topic, value);
        } else if (json_unpack(value, "[sF]", &step, &state->deadline) == 0) {
            snprintf(state->step, sizeof state->step, "%s", step);
        }
    }
    json_decref(message);
}

/* False if nothing came within the time. */
static bool take_input(watch *state, int milliseconds) {
    struct pollfd input = {.fd = state->pipe, .events = POLLIN};
    char piece[4096];
    if (poll(&input, 1, milliseconds) <= 0) {
        return false;
    }
    ssize_t length = read(state->pipe, piece, sizeof piece);
    if (length <= 0) {
        poll(NULL, 0, 1); /* the pipe closes a moment before the process can be waited for */
        return false;
    }
    for (ssize_t at = 0; at < length; at++) {
        if (piece[at] == '\n') {
            take_message(state, spk_bytes_text(&state->pending), state->pending.length);
            spk_bytes_truncate(&state->pending, 0);
        } else if (state->pending.length < PENDING_LIMIT) {
            spk_bytes_append(&state->pending, &piece[at], 1);
        }
    }
    return true;
}

/* A process that is stuck in a driver cannot even be killed, so the wait has an end. */
static void end_child(pid_t process) {
    kill(process, SIGKILL);
    for (int tries = 0; tries < 2000 && waitpid(process, NULL, WNOHANG) == 0; tries++) {
        poll(NULL, 0, 1);
    }
}

static spk_status follow(watch *state, spk_error *error) {
    int status = 0;
    while (waitpid(state->process, &status, WNOHANG) == 0) {
        bool spoke = take_input(state, 20);
        if (state->done) {
            end_child(state->process);
            return SPK_OK;
        }
        if (!spoke && (double)(spk_clock() - state->heard) > state->deadline * 1e9) {
            end_child(state->process);
            return spk_fail(error, SPK_ERROR_REFUSED,
                            "gave no answer in %g seconds (see --deadline) while %s",
                            state->deadline, state->step);
        }
    }
    while (!state->done && take_input(state, 0)) {
    }
    if (state->done) {
        return SPK_OK;
    }
    if (WIFSIGNALED(status)) {
        return spk_fail(error, SPK_ERROR_REFUSED, "crashed with signal %d (%s) while %s",
                        WTERMSIG(status), strsignal(WTERMSIG(status)), state->step);
    }
    return spk_fail(error, SPK_ERROR_REFUSED, "ended the process with status %d while %s",
                    WEXITSTATUS(status), state->step);
}

spk_status spk_child_run(const spk_child_task *task, spk_error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot make a pipe: %s.", strerror(errno));
    }
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, no status could be had */
    fflush(NULL);
    watch state = {.task = task, .pipe = ends[0], .step = "starting", .deadline = task->deadline};
    state.heard = spk_clock();
    state.process = fork();
    if (state.process == 0) {
        close(ends[0]);
        be_child(task, ends[1]);
    }
    int reason = errno;
    close(ends[1]);
    spk_status status =
        state.process > 0
            ? follow(&state, error)
            : spk_fail(error, SPK_ERROR_IO, "cannot start a process: %s.", strerror(reason));
    close(ends[0]);
    spk_bytes_free(&state.pending);
    return status;
}
