/* Models that share a device take turns on it, a step at a time. Left to the system, two pools of
 * threads on the same cores would each wait, at every op, for a thread that the other has put out.
 */
#ifndef SPK_SERVE_ARBITER_H
#define SPK_SERVE_ARBITER_H

#include "loader/settings/models.h"

#include <pthread.h>
#include <stdint.h>

typedef struct contender {
    uint32_t rivals; /* a bit for each model that shares a device with this one */
    bool has_work;
    bool is_running;
    uint64_t debt; /* the weighted nanoseconds by which it is ahead of its rivals */
} contender;

typedef struct arbiter {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    contender models[SPK_MAX_MODELS];
} arbiter;

void arbiter_set_rivals(arbiter *self, size_t one, size_t other, bool are_rivals);
/* Waits for the model's turn. Gives true if a rival has work too. */
bool arbiter_begin(arbiter *self, size_t model);
/* Ends the turn. The model keeps its claim on the next ones until it rests. */
void arbiter_end(arbiter *self, size_t model, uint64_t nanoseconds, bool generates);
void arbiter_rest(arbiter *self, size_t model);

#endif
