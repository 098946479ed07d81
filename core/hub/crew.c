/* The caller's thread only reports, while the members work. */
#include "core/hub/crew.h"

#include "core/hub/http.h"
#include "loader/base/array.h"
#include "support/fail.h"
#include "support/thread.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define REPORT_NANOSECONDS 10000000

typedef struct crew {
    spk_repository *repository;
    const spk_crew_job *job;
    atomic_size_t working;
    atomic_bool stopped;
    pthread_mutex_t lock; /* for the reporter, and all that follows */
    spk_status status;
    spk_error *error;
    spk_error last_line;
} crew;

/* Members that wait for the same outage say the same. */
static void pass_line(void *context, uint32_t level, const char *line) {
    crew *state = context;
    pthread_mutex_lock(&state->lock);
    if (strcmp(line, state->last_line.message) != 0) {
        snprintf(state->last_line.message, sizeof state->last_line.message, "%s", line);
        spk_report(state->repository->reporter, level, "%s", line);
    }
    pthread_mutex_unlock(&state->lock);
}

static int is_stopped(void *context, const char *task, uint64_t done, uint64_t total) {
    (void)task, (void)done, (void)total;
    return atomic_load(&((crew *)context)->stopped);
}

/* The lock is held. */
static void note(crew *state, spk_status status, const spk_error *error) {
    if (status != SPK_OK && state->status == SPK_OK) {
        state->status = status;
        *state->error = *error;
        atomic_store(&state->stopped, true);
    }
}

static void *serve(void *argument) {
    crew *state = argument;
    const spk_reporter reporter = {state, pass_line, is_stopped};
    pthread_mutex_lock(&state->lock);
    spk_repository own = *state->repository;
    pthread_mutex_unlock(&state->lock);
    own.arena = (spk_arena){0};
    own.connection = NULL;
    own.reporter = &reporter;
    spk_error error;
    spk_status status = state->job->work(state->job->context, &own, &error);
    spk_http_disconnect(&own);
    spk_arena_free(&own.arena);
    pthread_mutex_lock(&state->lock);
    state->repository->out_of_memory |= own.out_of_memory;
    note(state, status, &error);
    pthread_mutex_unlock(&state->lock);
    atomic_fetch_sub(&state->working, 1);
    return NULL;
}

static void report(crew *state) {
    const spk_crew_job *job = state->job;
    uint64_t done = SPK_MIN(atomic_load(job->done), job->total - (job->total > 0));
    spk_error error;
    pthread_mutex_lock(&state->lock);
    if (state->status == SPK_OK) {
        note(state,
             spk_report_progress(state->repository->reporter, job->task, done, job->total, &error),
             &error);
    }
    pthread_mutex_unlock(&state->lock);
}

spk_status spk_crew_run(spk_repository *repository, const spk_crew_job *job, spk_error *error) {
    crew state = {repository, job, .lock = PTHREAD_MUTEX_INITIALIZER, .error = error};
    pthread_t threads[SPK_MOST_CONNECTIONS];
    size_t started = 0;
    for (; started < SPK_MIN(job->members, SPK_MOST_CONNECTIONS); started++) {
        spk_error problem;
        atomic_fetch_add(&state.working, 1);
        spk_status status = spk_start_thread(&threads[started], serve, &state, &problem);
        if (status != SPK_OK) {
            atomic_fetch_sub(&state.working, 1);
            pthread_mutex_lock(&state.lock);
            note(&state, status, &problem);
            pthread_mutex_unlock(&state.lock);
            break;
        }
    }
    while (atomic_load(&state.working) > 0) {
        report(&state);
        nanosleep(&(struct timespec){.tv_nsec = REPORT_NANOSECONDS}, NULL);
    }
    for (size_t i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
    }
    pthread_mutex_destroy(&state.lock);
    return state.status;
}
