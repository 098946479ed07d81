/* What the two halves of the flawed plugin share. */
#ifndef SPK_TESTS_FLAWED_H
#define SPK_TESTS_FLAWED_H

#include <sparkplug/ext/collective.h>

#include <stdbool.h>

extern const spk_plugin *reference;

bool has_flaw(const char *name);

/* The honest plugin's functions, with the flaws of flawed_sequences.c. The graph is the caller's
 * own copy, and `exchange` is NULL unless the plan is a rank's. */
spk_status compile_sequences(spk_device *device, spk_graph *graph, const spk_exchange *exchange,
                             spk_plan **plan, spk_error *error);
spk_status submit_sequences(spk_device *device, spk_plan *plan, const spk_submit *step,
                            uint64_t *ticket, spk_error *error);
void destroy_sequences(spk_device *device, spk_plan *plan);

#endif
