/* The thread that answers a GPU's requests for sums, so that a step need not stop for the host. */
#ifndef SPK_CUDA_RELAY_H
#define SPK_CUDA_RELAY_H

#include "../kernels/exchange.h"
#include "device.h"

#include <sparkplug/ext/collective.h>

typedef struct cuda_relay cuda_relay;

/* Fills in the mailbox and the state of `own`. Close the relay even if this fails. */
spk_status cuda_relay_open(spk_device *device, const spk_exchange *exchange, cuda_exchange *own,
                           cuda_relay **relay, spk_error *error);
/* The stream is idle. `relay` may be NULL. */
void cuda_relay_close(cuda_relay *relay);

/* From here to the end of the step, the thread spins and has the exchange to itself. */
spk_status cuda_relay_begin(cuda_relay *relay, spk_error *error);
/* Waits for the step, whose queueing gave `status`. A failure cancels the exchange, for good. */
spk_status cuda_relay_end(spk_device *device, cuda_relay *relay, spk_status status,
                          spk_error *error);

#endif
