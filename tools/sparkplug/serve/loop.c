/* An engine's thread: loads the model, steps it for all jobs, and loads it again after a loss.
 * It holds the service's lock except while it loads, steps, probes or waits. */
#include "core/generate/stream.h"
#include "loader/base/array.h"
#include "tools/sparkplug/console.h"
#include "tools/sparkplug/models.h"
#include "tools/sparkplug/serve/roster.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define PROBE_PERIOD SECOND
#define FIRST_RETRY (SECOND / 4)
#define LONGEST_RETRY (2 * SECOND)

/* False once the deadline has passed. */
static bool wait_until(service *shared, uint64_t deadline) {
    struct timespec until = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
    return pthread_cond_clockwait(&shared->changed, &shared->lock, CLOCK_MONOTONIC, &until) == 0;
}

static void retire(service *shared, job **link) {
    job *work = *link;
    bells_remove(&shared->bells, work);
    *link = work->next;
    job_close_streams(work);
    work->listed = false;
    if (work->abandoned) {
        job_destroy(work);
    } else {
        job_ring(work);
    }
}

/* Tokens that came in one step, as accepted drafts do, share its time. */
static void count_token_gaps(metrics *counted, const progress *before, const progress *after) {
    uint32_t count = after->info.generated - before->info.generated;
    for (uint32_t i = 0; before->info.generated > 0 && i < count; i++) {
        histogram_add(&counted->between_tokens,
                      (after->last_token_at - before->last_token_at) / count);
    }
}

static void count_progress(metrics *counted, const job *work, const progress *former,
                           const progress *gained) {
    const spk_stream_info *before = &former->info;
    const spk_stream_info *after = &gained->info;
    double *values = counted->values;
    if (before->generated == 0 && after->generated > 0) {
        values[METRIC_PROMPT_TOKENS] += after->prompt_tokens;
        values[METRIC_CACHED_TOKENS] += after->prompt_cached;
        histogram_add(&counted->first_token, gained->first_token_at - work->submitted_at);
    }
    values[METRIC_GENERATED_TOKENS] += after->generated - before->generated;
    values[METRIC_DRAFTED_TOKENS] += after->drafted - before->drafted;
    values[METRIC_ACCEPTED_TOKENS] += after->accepted - before->accepted;
    values[METRIC_REDRAWN_TOKENS] += gained->redrawn - former->redrawn;
    values[METRIC_MASKED_TOKENS] += gained->masked - former->masked;
}

/* A stream has its own copy of the prompt, the stops and the biases. So a job's next is opened only
 * if none of them waits, or if those that do are short, and could share a step with it. */
static bool has_room_beside(const spk_stream *waiting, uint32_t count) {
    const spk_engine *engine = waiting->engine;
    uint32_t free_slots = 0;
    for (uint32_t slot = 0; slot < engine->parallel; slot++) {
        free_slots += engine->slots[slot] == NULL;
    }
    return count < SPK_MIN(free_slots, SPK_MOST_PIECES) && spk_stream_can_share(waiting, 0);
}

/* Hands a job its new tokens. Gives false once it needs the engine no more. */
static bool attend(service *shared, job *work) {
    spk_error *error = &work->failure.error;
    spk_status status = SPK_OK;
    uint32_t waiting = 0;
    bool waits = false;
    bool running = false;
    bool moved = false;
    if (work->dimensions > 0) {
        status = job_advance_pooled(work, shared->engine,
                                    &shared->counted.values[METRIC_PROMPT_TOKENS], &running, error);
    }
    for (size_t i = 0; work->dimensions == 0 && i < work->task_count && status == SPK_OK; i++) {
        task *part = &work->tasks[i];
        if (i == work->opened && !waits) {
            status = job_open_next(work, shared->engine, error);
        }
        if (part->stream) {
            progress before = part->gained;
            uint64_t admitted_at = part->stream->admitted_at;
            bool has_shared_step = part->stream->has_shared_step;
            status = job_collect(part, shared->engine, error);
            count_progress(&shared->counted, work, &before, &part->gained);
            count_token_gaps(&shared->counted, &before, &part->gained);
            if (before.info.generated == 0 && part->gained.info.generated > 0) {
                histogram_add(&shared->counted.queue, admitted_at - work->submitted_at);
                shared->counted.values[METRIC_SHARED_PROMPTS] += has_shared_step;
            }
            moved |= part->gained.info.generated > before.info.generated;
            running |= part->stream != NULL;
            if (part->stream && part->stream->slot == SPK_NO_SLOT &&
                work->opened < work->task_count) {
                waits |= !has_room_beside(part->stream, ++waiting);
            }
        }
    }
    fault_classify(&work->failure, status);
    if (running && moved && work->streamed) {
        bells_add(&shared->bells, work);
    }
    if (!running && status == SPK_OK) {
        histogram_add(&shared->counted.whole_request, spk_clock() - work->submitted_at);
    }
    return running && status == SPK_OK;
}

static void read_gauges(metrics *counted, const spk_engine *engine) {
    double *values = counted->values;
    values[METRIC_RUNNING] = values[METRIC_WAITING] = 0;
    for (const spk_stream *stream = engine->streams; stream; stream = stream->next) {
        values[stream->slot == SPK_NO_SLOT ? METRIC_WAITING : METRIC_RUNNING]++;
    }
    values[METRIC_CACHE_USE] = 1 - (double)engine->pages.available / engine->pages.count;
    values[METRIC_SLOTS] = engine->parallel;
    values[METRIC_CONTEXT] = engine->context;
}

/* Streams are opened, and those that run are closed, only between two steps. */
static bool needs_pause(const job *work) {
    return work->abandoned || work->failure.kind || work->opened < work->task_count;
}

enum {
    JOBS_THAT_NEED_A_PAUSE = 1,
    OTHER_JOBS = 2,
};

static void attend_all(service *shared, unsigned which) {
    for (job **link = &shared->jobs; *link;) {
        job *work = *link;
        bool is_over = false;
        if (which & (needs_pause(work) ? JOBS_THAT_NEED_A_PAUSE : OTHER_JOBS)) {
            is_over = work->abandoned || work->failure.kind || !attend(shared, work);
        }
        if (is_over && (!work->failure.kind || (which & JOBS_THAT_NEED_A_PAUSE))) {
            retire(shared, link);
        } else {
            link = &work->next;
        }
    }
    read_gauges(&shared->counted, shared->engine);
    for (const job *work = shared->jobs; work; work = work->next) {
        shared->counted.values[METRIC_WAITING] += (double)(work->task_count - work->opened);
    }
}

/* The engine calls this while its device runs. */
static void collect(void *context) {
    service *shared = context;
    pthread_mutex_lock(&shared->lock);
    attend_all(shared, OTHER_JOBS);
    pthread_mutex_unlock(&shared->lock);
    bells_ring(&shared->bells);
}

static bool has_work(const spk_engine *engine) {
    const spk_stream *stream = engine->streams;
    while (stream && stream->info.state != SPK_STREAM_RUNNING) {
        stream = stream->next;
    }
    return stream != NULL;
}

/* A step's tokens are left for the next step to collect, if that can begin at once. */
static void attend_between_steps(service *shared, bool is_contended) {
    spk_engine *engine = shared->engine;
    bool leaves = !is_contended && !shared->stopping &&
                  spk_engine_task(engine) == SPK_TASK_GENERATE &&
                  spk_runner_overlaps(&engine->runners[SPK_TARGET]) && has_work(engine);
    engine->collector.collect = leaves ? collect : NULL;
    engine->collector.context = shared;
    attend_all(shared, JOBS_THAT_NEED_A_PAUSE | (leaves ? 0 : OTHER_JOBS));
}

/* Those that have not started are spared, if the engine lives on. */
static void fail_jobs(service *shared, const fault *problem, bool all) {
    while (shared->jobs && (all || shared->jobs->opened > 0)) {
        shared->jobs->failure = *problem;
        retire(shared, &shared->jobs);
    }
}

/* An idle engine touches no device, so without this a dead worker would go unnoticed. */
static spk_status probe(const spk_engine *engine, spk_error *error) {
    for (size_t i = 0; i < engine->devices.count; i++) {
        const spk_open_device *device = engine->devices.all[i];
        spk_device_info info = {.size = sizeof info};
        SPK_TRY(
            spk_device_result(device, device->api.describe(device->handle, &info, error), error));
    }
    return SPK_OK;
}

static bool is_loss(spk_status status) {
    return status == SPK_ERROR_DEVICE || status == SPK_ERROR_TIMEOUT || status == SPK_ERROR_IO;
}

/* A prompt's slice may run on after its step, and would do so in a rival's time. */
static spk_status step(service *shared, uint64_t *took, bool *is_contended, spk_error *error) {
    spk_engine *engine = shared->engine;
    arbiter *turns = &shared->all->turns;
    *is_contended = arbiter_begin(turns, shared->index);
    uint64_t start = spk_clock();
    spk_status status = spk_engine_step(engine, error);
    if (status == SPK_OK && *is_contended) {
        status = spk_runner_settle(&engine->runners[SPK_TARGET], error);
    }
    *took = spk_clock() - start;
    arbiter_end(turns, shared->index, *took, spk_engine_task(engine) == SPK_TASK_GENERATE);
    return status;
}

/* Returns on being stopped, or with the failure of a device. */
static spk_status serve(service *shared, spk_error *error) {
    uint64_t probe_due = spk_clock() + PROBE_PERIOD;
    bool is_contended = false;
    for (attend_between_steps(shared, false); !shared->stopping;
         attend_between_steps(shared, is_contended)) {
        bool busy = shared->jobs != NULL;
        if (!busy) {
            arbiter_rest(&shared->all->turns, shared->index);
            if (wait_until(shared, probe_due)) {
                continue;
            }
        }
        pthread_mutex_unlock(&shared->lock);
        bells_ring(&shared->bells);
        uint64_t took = 0;
        spk_status status =
            busy ? step(shared, &took, &is_contended, error) : probe(shared->engine, error);
        probe_due = spk_clock() + PROBE_PERIOD;
        if (status != SPK_OK) {
            spk_report(console_reporter(), SPK_LOG_ERROR, "%s", error->message);
        }
        pthread_mutex_lock(&shared->lock);
        if (busy) {
            shared->counted.values[METRIC_STEPS]++;
            shared->counted.values[METRIC_STEP_SECONDS] += (double)took * 1e-9;
        }
        if (is_loss(status)) {
            return status;
        }
        if (status != SPK_OK) {
            fail_jobs(shared, &(fault){.kind = FAULT_INTERNAL, .error = *error}, false);
        }
    }
    return SPK_OK;
}

/* `outage` tells the jobs why. */
static void unload(service *shared) {
    spk_engine *engine = shared->engine;
    shared->engine = NULL;
    arbiter_rest(&shared->all->turns, shared->index);
    fail_jobs(shared, &shared->outage, true);
    read_gauges(&shared->counted, engine);
    while (shared->borrowers > 0) {
        pthread_cond_wait(&shared->changed, &shared->lock);
    }
    pthread_mutex_unlock(&shared->lock);
    spk_engine_close(engine);
    /* The next load plans by the memory that the system has. */
    malloc_trim(0);
    pthread_mutex_lock(&shared->lock);
}

static int show_progress(void *context, const char *what, uint64_t done, uint64_t total) {
    service *shared = context;
    console_progress(what, done, total, NULL);
    pthread_mutex_lock(&shared->lock);
    bool stopping = shared->stopping;
    pthread_mutex_unlock(&shared->lock);
    return stopping;
}

/* Each further attempt would repeat the notices that an earlier one has given. */
static void log_news(void *context, uint32_t level, const char *line) {
    const service *shared = context;
    if (level != SPK_LOG_NOTICE || (shared->devices_opened && !shared->has_served)) {
        console_reporter()->log(context, level, line);
    }
}

static spk_status open_engine(service *shared, const spk_reporter *reporter, spk_engine **engine,
                              spk_error *error) {
    roster *all = shared->all;
    spk_engine_extras extras = {.outputs = SPK_SCORED_ROWS,
                                .former_pool = shared->first_pool,
                                .devices_opened = &shared->devices_opened};
    shared->devices_opened = false;
    if (all->count == 1) {
        return spk_engine_open_with(shared->settings, reporter, &extras, engine, error);
    }
    pthread_mutex_lock(&all->loading);
    spk_status status = model_set_open(&all->set, shared->index, reporter, &extras, engine, error);
    for (size_t i = 0; i < all->count; i++) {
        arbiter_set_rivals(&all->turns, shared->index, i,
                           model_set_share_device(&all->set, shared->index, i));
    }
    pthread_mutex_unlock(&all->loading);
    return status;
}

static spk_status load(service *shared, bool again, spk_error *error) {
    spk_reporter reporter = {shared, again ? log_news : console_reporter()->log, show_progress};
    spk_engine *engine = NULL;
    pthread_mutex_unlock(&shared->lock);
    spk_status status = open_engine(shared, &reporter, &engine, error);
    if (status == SPK_OK && !engine->tokenizer) {
        status = spk_fail(error, SPK_ERROR_UNSUPPORTED,
                          "%s has no tokenizer, and the server speaks text. Use files that do.",
                          engine->model->source.path.data);
        spk_engine_close(engine);
    }
    pthread_mutex_lock(&shared->lock);
    SPK_TRY(status);
    spk_engine_info info = {.size = sizeof info};
    spk_engine_describe(engine, &info);
    shared->takes_pictures = info.takes_pictures;
    if (info.takes_pictures) {
        roster_expect_pictures(shared->all);
    }
    shared->engine = engine;
    shared->counted.values[METRIC_LOADS]++;
    read_gauges(&shared->counted, engine);
    shared->has_served = true;
    shared->first_pool = shared->first_pool ? shared->first_pool : engine->pool;
    pthread_mutex_unlock(&shared->lock);
    if (engine->pool < shared->first_pool) {
        spk_report(console_reporter(), SPK_LOG_WARNING,
                   "The context has shrunk from %u to %u tokens, as less memory is free now. Free "
                   "some, and restart the server.",
                   shared->first_pool, engine->pool);
    }
    spk_report(console_reporter(), SPK_LOG_NOTICE,
               "Serving %s at %s (%u at once, context of %u tokens).", shared->name,
               shared->all->address, engine->parallel, engine->context);
    pthread_mutex_lock(&shared->lock);
    return SPK_OK;
}

static void note_outage(service *shared, const spk_error *loss, const char *obstacle) {
    fault_set(&shared->outage, FAULT_DEVICE,
              "%s The server loads the model again once the device is back.%s%s", loss->message,
              *obstacle ? " Its last attempt: " : "", obstacle);
}

/* False if the service was stopped meanwhile. Each pause is longer than the last, up to a limit. */
static bool pause_before_retry(service *shared, uint64_t *pause) {
    uint64_t deadline = spk_clock() + *pause;
    *pause = SPK_MIN(2 * *pause, LONGEST_RETRY);
    while (!shared->stopping && wait_until(shared, deadline)) {
    }
    return !shared->stopping;
}

static void tell_obstacle(service *shared, const spk_error *obstacle, spk_error *told) {
    if (strcmp(told->message, obstacle->message) != 0) {
        *told = *obstacle;
        pthread_mutex_unlock(&shared->lock);
        spk_report(console_reporter(), SPK_LOG_NOTICE, "Cannot load yet, and will try again: %s",
                   told->message);
        pthread_mutex_lock(&shared->lock);
    }
}

static void recover(service *shared, const spk_error *loss) {
    spk_error told = {0};
    spk_error obstacle = {0};
    for (uint64_t pause = FIRST_RETRY;
         pause_before_retry(shared, &pause) && load(shared, true, &obstacle) != SPK_OK;) {
        note_outage(shared, loss, obstacle.message);
        tell_obstacle(shared, &obstacle, &told);
    }
}

static bool has_worker(const spk_settings *settings) {
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (key && strcmp(key, "address") == 0) {
            return true;
        }
    }
    return false;
}

static spk_status plan_all(service *first, bool again, spk_error *error) {
    (void)again;
    spk_engine_extras extras = {.outputs = SPK_SCORED_ROWS,
                                .devices_opened = &first->devices_opened};
    pthread_mutex_unlock(&first->lock);
    spk_status status = models_plan(&first->all->set, &extras, error);
    pthread_mutex_lock(&first->lock);
    return status == SPK_OK && first->stopping ? SPK_ERROR_CANCELLED : status;
}

/* Machines that boot together come up in any order. But no wait mends a wrong key or protocol. */
static spk_status await_workers(service *shared,
                                spk_status (*attempt)(service *, bool again, spk_error *),
                                spk_error *error) {
    spk_error told = {0};
    uint64_t pause = FIRST_RETRY;
    spk_status status = attempt(shared, false, error);
    while (spk_is_unreachable(status) && !shared->devices_opened && has_worker(shared->settings)) {
        fault_set(&shared->outage, FAULT_LOADING, "the server waits for a worker: %s",
                  error->message);
        tell_obstacle(shared, error, &told);
        status =
            pause_before_retry(shared, &pause) ? attempt(shared, true, error) : SPK_ERROR_CANCELLED;
    }
    return status;
}

spk_status service_plan_all(service *first, spk_error *error) {
    pthread_mutex_lock(&first->lock);
    spk_status status = await_workers(first, plan_all, error);
    fault_set(&first->outage, FAULT_LOADING, "the model is loading. Try again shortly.");
    pthread_mutex_unlock(&first->lock);
    return status;
}

spk_status service_run(service *shared, spk_error *error) {
    pthread_mutex_lock(&shared->lock);
    spk_status status = await_workers(shared, load, error);
    sem_post(&shared->all->loaded);
    while (shared->engine) {
        spk_error loss = {0};
        if (serve(shared, &loss) == SPK_OK) {
            fault_set(&shared->outage, FAULT_DRAINING,
                      "the server was shut down before this reply was finished. Try again later.");
        } else {
            shared->counted.values[METRIC_DEVICE_LOSSES]++;
            note_outage(shared, &loss, "");
        }
        unload(shared);
        recover(shared, &loss);
    }
    pthread_mutex_unlock(&shared->lock);
    return status == SPK_ERROR_CANCELLED ? SPK_OK : status;
}
