/* Runs a few long calls at once. */
#ifndef SPK_LOADER_THREADS_H
#define SPK_LOADER_THREADS_H

#include <sparkplug/error.h>

#include <stddef.h>

typedef spk_status spk_task_function(void *context, size_t index, spk_error *error);

/* Calls the function for each index below `count`, the first on this thread and the others on
 * threads of their own. It returns when all have, with the failure of the lowest index. */
spk_status spk_run_together(spk_task_function *function, void *context, size_t count,
                            spk_error *error);

typedef spk_status spk_range_function(void *context, size_t first, size_t end, spk_error *error);

/* Divides `count` items among a few threads, if they are worth it: each item takes about so many
 * simple `operations`. */
spk_status spk_run_ranges(spk_range_function *function, void *context, size_t count,
                          size_t operations, spk_error *error);

/* How many CPUs this thread may run on; 0 if its mask is too large to be read. */
unsigned spk_usable_cpus(void);

#endif
