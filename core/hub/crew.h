/* Several requests at once, each on a thread and a connection of its own. The user's reporter sees
 * them as one task, and its progress function is called only on the caller's thread. */
#ifndef SPK_CORE_HUB_CREW_H
#define SPK_CORE_HUB_CREW_H

#include "core/hub/repository.h"

#include <stdatomic.h>

typedef struct spk_crew_job {
    /* Called once for each member, with a repository of its own. Its progress reports go nowhere,
     * but are cancelled once another member has failed or the user has cancelled. */
    spk_status (*work)(void *context, spk_repository *own, spk_error *error);
    void *context;
    size_t members;
    const char *task;
    const atomic_uint_least64_t *done;
    uint64_t total; /* which is left for the caller to report; 0 if it is not known */
} spk_crew_job;

/* Returns when every member has, with the first failure. */
spk_status spk_crew_run(spk_repository *repository, const spk_crew_job *job, spk_error *error);

#endif
