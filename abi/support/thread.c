/* A thread inherits the signal mask of the one that starts it. */
#include "support/thread.h"

#include "support/fail.h"

#include <signal.h>
#include <string.h>

spk_status spk_start_thread(pthread_t *thread, void *(*function)(void *), void *argument,
                            spk_error *error) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure ? spk_fail(error, SPK_ERROR_LIMIT,
                              "cannot start a thread: %s. Raise the limit on processes.",
                              strerror(failure))
                   : SPK_OK;
}
