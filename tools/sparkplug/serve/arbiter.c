/* The turn goes to whichever model is least in debt. */
#include "tools/sparkplug/serve/arbiter.h"

#include "loader/base/array.h"

/* Somebody watches a reply come, so it gets this many times an indexer's share of the device. */
#define REPLY_WEIGHT 3U

static bool is_rival(const arbiter *self, size_t model, size_t other) {
    return self->models[model].rivals >> other & 1U;
}

void arbiter_set_rivals(arbiter *self, size_t one, size_t other, bool are_rivals) {
    pthread_mutex_lock(&self->lock);
    if (one != other && is_rival(self, one, other) != are_rivals) {
        self->models[one].rivals ^= 1U << other;
        self->models[other].rivals ^= 1U << one;
    }
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static bool must_wait(const arbiter *self, size_t model, bool *is_contended) {
    bool waits = false;
    *is_contended = false;
    for (size_t i = 0; i < SPK_MAX_MODELS; i++) {
        const contender *other = &self->models[i];
        if (is_rival(self, model, i) && other->has_work) {
            *is_contended = true;
            waits |= other->is_running || other->debt < self->models[model].debt;
        }
    }
    return waits;
}

bool arbiter_begin(arbiter *self, size_t model) {
    bool is_contended = false;
    pthread_mutex_lock(&self->lock);
    self->models[model].has_work = true;
    while (must_wait(self, model, &is_contended)) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    self->models[model].is_running = true;
    pthread_mutex_unlock(&self->lock);
    return is_contended;
}

/* Debts count from the least among those that have work, so a model that ran alone owes nothing,
 * and one that rested has saved nothing up. */
void arbiter_end(arbiter *self, size_t model, uint64_t nanoseconds, bool generates) {
    pthread_mutex_lock(&self->lock);
    contender *own = &self->models[model];
    own->is_running = false;
    own->debt += nanoseconds * (generates ? 1 : REPLY_WEIGHT);
    uint64_t least = own->debt;
    for (size_t i = 0; i < SPK_MAX_MODELS; i++) {
        if (is_rival(self, model, i) && self->models[i].has_work) {
            least = SPK_MIN(least, self->models[i].debt);
        }
    }
    for (size_t i = 0; i < SPK_MAX_MODELS; i++) {
        if (i == model || is_rival(self, model, i)) {
            self->models[i].debt -= SPK_MIN(least, self->models[i].debt);
        }
    }
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void arbiter_rest(arbiter *self, size_t model) {
    pthread_mutex_lock(&self->lock);
    self->models[model].has_work = false;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}
