/* A pool of threads that take work as they come free, so that a slow core adds speed and never
 * sets the pace. The caller works too. Idle threads spin briefly, then sleep. */
#ifndef SPK_CPU_POOL_H
#define SPK_CPU_POOL_H

#include <sparkplug/error.h>

#include <sched.h>

typedef struct spk_pool spk_pool;

/* Does the tasks from `first` up to `end`. `thread` is below the pool's count; the caller's is 0.
 */
typedef void spk_task_function(const void *job, uint32_t first, uint32_t end, uint32_t thread);

/* `threads` counts the caller. With `cpus`, which may be NULL, the work runs on those alone. */
spk_status spk_pool_create(uint32_t threads, const cpu_set_t *cpus, spk_pool **pool,
                           spk_error *error);
void spk_pool_destroy(spk_pool *pool);

/* Between these two the calling thread keeps to the pool's CPUs; then it has its own back. */
void spk_pool_enter(spk_pool *pool);
void spk_pool_leave(spk_pool *pool);

/* Returns when all `count` tasks are done. */
void spk_pool_run(spk_pool *pool, uint32_t count, spk_task_function *function, const void *job);

#endif
