/* sparkplug worker, which serves until it is told to stop, and sparkplug keygen. */
#include "core/sparkplug.h"
#include "loader/base/path.h"
#include "loader/key.h"
#include "support/fail.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/console.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static sem_t stop_request;

static void request_stop(int number) {
    (void)number;
    sem_post(&stop_request);
}

/* A handler, as a driver's threads need not have these blocked. A second signal ends the process.
 */
static void catch_stop(void) {
    struct sigaction action = {.sa_handler = request_stop,
                               .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sem_init(&stop_request, 0, 0);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

/* As loader/isolate.c expects it. Ctrl-C reaches the whole process group, and is the parent's. */
static spk_status serve_parent(const options *parsed, spk_error *error) {
    signal(SIGINT, SIG_IGN);
    int parent = dup(STDOUT_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* what a plugin prints is no answer */
    spk_worker *worker = NULL;
    spk_status status = spk_worker_start(parsed->settings, NULL, &worker, error);
    dprintf(parent, "%d %s%c", status, worker ? spk_worker_address(worker) : error->message, '\0');
    char ignored = 0;
    while (worker && (errno = 0, read(STDIN_FILENO, &ignored, 1) > 0 || errno == EINTR)) {
    }
    alarm(10); /* with the parent gone, nobody else would end a plugin that hangs */
    spk_worker_stop(worker);
    return SPK_OK;
}

spk_status command_worker(const options *parsed, spk_error *error) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL); /* its parent may have blocked any */
    signal(SIGPIPE, SIG_IGN);                  /* a log that is no longer read must not end it */
    if (parsed->values[OPTION_ATTACHED]) {
        return serve_parent(parsed, error);
    }
    const spk_reporter *console = console_reporter();
    spk_callbacks callbacks = {sizeof callbacks, 0, console->context, console->log,
                               console->progress};
    spk_worker *worker = NULL;
    SPK_TRY(spk_worker_start(parsed->settings, &callbacks, &worker, error));
    catch_stop();
    printf("%s\n", spk_worker_address(worker));
    fflush(stdout);
    while (sem_wait(&stop_request) != 0) {
    }
    fputs("Stopping.\n", stderr);
    spk_worker_stop(worker);
    clearerr(stdout);
    return SPK_OK;
}

static spk_status make_key(const char *path, spk_error *error) {
    int descriptor = spk_path_make_parents(path)
                         ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                         : -1;
    if (descriptor < 0) {
        return spk_fail(error, SPK_ERROR_IO, "cannot make %s: %s. %s", path, strerror(errno),
                        errno == EEXIST ? "Workers may use that key: remove it first to replace it."
                                        : "Name another place with --key-file.");
    }
    spk_status status = spk_key_write(descriptor, error);
    close(descriptor);
    if (status != SPK_OK) {
        unlink(path);
        return status;
    }
    printf("%s\n", path);
    fputs("Copy it to each machine, and name it with --key-file or key_file.\n", stderr);
    return SPK_OK;
}

spk_status command_keygen(const options *parsed, spk_error *error) {
    const char *typed = parsed->values[OPTION_KEY_FILE];
    spk_bytes path = {0};
    spk_status status =
        typed ? spk_path_expand(typed, &path, error) : spk_path_of_config("key", &path, error);
    if (status == SPK_OK) {
        status = make_key(spk_bytes_text(&path), error);
    }
    spk_bytes_free(&path);
    return status;
}
