/* The reference plugin, passing for a GPU that is slow at a plan until it has recorded it. */
#include "tests/support/reference_plugin.h"

#include <time.h>

#define SLOW_STEPS 4
#define SLOW_NANOSECONDS 20000000

static const spk_plugin *reference;

static spk_status submit(spk_device *device, spk_plan *plan, const spk_submit *step,
                         uint64_t *ticket, spk_error *error) {
    static const spk_plan *last;
    static int steps;
    steps = plan == last ? steps + 1 : 1;
    last = plan;
    if (steps <= SLOW_STEPS) {
        nanosleep(&(struct timespec){.tv_nsec = SLOW_NANOSECONDS}, NULL);
    }
    return reference->submit(device, plan, step, ticket, error);
}

static void replace(spk_plugin *table) {
    table->describe = describe_as_gpu;
    table->submit = submit;
}

const spk_plugin *spk_plugin_entry(uint32_t abi_major, uint32_t abi_minor) {
    (void)abi_major, (void)abi_minor;
    return wrap_reference_plugin(&reference, replace);
}
