/* The service as the connections' threads and the main thread see it. */
#include "tools/sparkplug/serve/service.h"

static void read_health(const service *shared, fault *problem) {
    if (shared->draining) {
        fault_set(problem, FAULT_DRAINING, "the server is shutting down. Try again later.");
    } else if (!shared->engine) {
        *problem = shared->outage;
    }
}

/* A finished job takes no place, though its last bytes may still be on their way: the client that
 * has them may already be asking again. */
static size_t count_places(const service *shared) {
    size_t count = shared->borrowers;
    for (const job *work = shared->jobs; work; work = work->next) {
        count += !work->abandoned;
    }
    return count;
}

job *service_admit(service *shared, const spk_engine **engine, fault *problem) {
    job *work = NULL;
    pthread_mutex_lock(&shared->lock);
    read_health(shared, problem);
    if (!problem->kind && count_places(shared) >= shared->most_requests) {
        fault_set(problem, FAULT_BUSY,
                  "the queue is full: %zu requests are in flight. Try again shortly, or raise "
                  "server.queue.",
                  shared->most_requests);
    }
    if (!problem->kind && !(work = job_create())) {
        fault_set(problem, FAULT_INTERNAL, "out of memory or open files. Try again later.");
    }
    if (work) {
        shared->requests++;
        shared->borrowers++;
        *engine = shared->engine;
    }
    pthread_mutex_unlock(&shared->lock);
    return work;
}

void service_submit(service *shared, job *work) {
    pthread_mutex_lock(&shared->lock);
    shared->borrowers--;
    read_health(shared, &work->failure);
    /* One that was admitted before the drain began is still answered. */
    if (shared->engine) {
        work->failure.kind = FAULT_NONE;
    }
    if (shared->engine && work->task_count > 0) {
        job **link = &shared->jobs;
        while (*link) {
            link = &(*link)->next;
        }
        *link = work;
        work->listed = true;
        work->submitted_at = spk_clock();
    } else {
        job_ring(work);
    }
    pthread_cond_signal(&shared->changed);
    pthread_mutex_unlock(&shared->lock);
}

bool service_fetch(service *shared, job *work, progress *gained, fault *problem) {
    pthread_mutex_lock(&shared->lock);
    for (size_t i = 0; i < work->task_count && work->dimensions == 0; i++) {
        progress_move(&work->tasks[i].gained, &gained[i]);
    }
    bool over = !work->listed;
    if (over && work->failure.kind) {
        *problem = work->failure;
    }
    pthread_mutex_unlock(&shared->lock);
    return over;
}

void service_leave(service *shared, job *work) {
    pthread_mutex_lock(&shared->lock);
    shared->requests--;
    bool listed = work->listed;
    work->abandoned = true;
    shared->counted.values[METRIC_HANG_UPS] += listed;
    pthread_mutex_unlock(&shared->lock);
    if (!listed) {
        job_destroy(work);
    }
}

void service_health(service *shared, fault *problem) {
    pthread_mutex_lock(&shared->lock);
    read_health(shared, problem);
    pthread_mutex_unlock(&shared->lock);
}

void service_read_metrics(service *shared, metrics *counted) {
    pthread_mutex_lock(&shared->lock);
    *counted = shared->counted;
    counted->values[METRIC_READY] = shared->engine && !shared->draining;
    counted->values[METRIC_REQUESTS] = (double)shared->requests;
    pthread_mutex_unlock(&shared->lock);
}

size_t service_drain(service *shared) {
    pthread_mutex_lock(&shared->lock);
    shared->draining = true;
    size_t requests = shared->requests;
    pthread_mutex_unlock(&shared->lock);
    return requests;
}

void service_stop(service *shared) {
    pthread_mutex_lock(&shared->lock);
    shared->draining = shared->stopping = true;
    pthread_cond_signal(&shared->changed);
    pthread_mutex_unlock(&shared->lock);
}
