/* A load and a generation, through the public interface. It allocates nothing itself. */
#ifndef SPK_TESTS_SCENARIO_H
#define SPK_TESTS_SCENARIO_H

#include "core/sparkplug.h"

typedef struct outcome {
    spk_error error;
    uint64_t digest;      /* of the prompt and the replies */
    _Atomic int warnings; /* lines of the log */
} outcome;

/* With `worker_file`, it first starts a worker, whose address becomes that of [device.far]. */
spk_status scenario_run(const char *file, const char *worker_file, outcome *result);

#endif
