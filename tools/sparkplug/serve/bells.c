/* A list of the jobs whose bells are due, and the thread that empties it. */
#include "tools/sparkplug/serve/bells.h"

#include "support/thread.h"

static void ring_all(bells *self) {
    for (; self->due; self->due = self->due->next_due) {
        self->due->is_due = false;
        job_ring(self->due);
    }
}

static void *keep_ringing(void *context) {
    bells *self = context;
    pthread_mutex_lock(&self->lock);
    for (ring_all(self); !self->stopping; ring_all(self)) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

spk_status bells_start(bells *self, spk_error *error) {
    *self = (bells){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return spk_start_thread(&self->thread, keep_ringing, self, error);
}

void bells_stop(bells *self) {
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
}

void bells_add(bells *self, job *work) {
    pthread_mutex_lock(&self->lock);
    if (!work->is_due) {
        work->is_due = true;
        work->next_due = self->due;
        self->due = work;
    }
    pthread_mutex_unlock(&self->lock);
}

/* One bell costs no more than waking the thread would. */
void bells_ring(bells *self) {
    pthread_mutex_lock(&self->lock);
    bool are_several = self->due && self->due->next_due;
    if (!are_several) {
        ring_all(self);
    }
    pthread_mutex_unlock(&self->lock);
    if (are_several) {
        pthread_cond_signal(&self->changed);
    }
}

void bells_remove(bells *self, job *work) {
    pthread_mutex_lock(&self->lock);
    job **link = &self->due;
    while (work->is_due && *link != work) {
        link = &(*link)->next_due;
    }
    if (work->is_due) {
        *link = work->next_due;
    }
    pthread_mutex_unlock(&self->lock);
}
