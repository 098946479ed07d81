/* Rings jobs' bells from a thread of its own. Waking a connection's thread takes longer than all
 * else that is done for a token, and the devices would wait for it between two steps. */
#ifndef SPK_SERVE_BELLS_H
#define SPK_SERVE_BELLS_H

#include "tools/sparkplug/serve/job.h"

#include <pthread.h>

typedef struct bells {
    pthread_t thread;
    pthread_mutex_t lock; /* held while they ring */
    pthread_cond_t changed;
    job *due;
    bool stopping;
} bells;

spk_status bells_start(bells *self, spk_error *error);
void bells_stop(bells *self);

/* The rest are for the engine's thread. */

void bells_add(bells *self, job *work);
/* Has those that were added ring soon. */
void bells_ring(bells *self);
/* Afterwards the job may be destroyed. */
void bells_remove(bells *self, job *work);

#endif
