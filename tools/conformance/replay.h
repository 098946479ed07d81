/* Runs a trial's traffic on the device and on the reference, and judges every step. */
#ifndef SPK_CONFORMANCE_REPLAY_H
#define SPK_CONFORMANCE_REPLAY_H

#include "tools/conformance/conformance.h"
#include "tools/conformance/trial.h"

typedef struct spk_replay_result {
    spk_case_outcome outcome;
    double closeness;
    spk_error reason; /* unless it passed */
} spk_replay_result;

/* An error is the suite's own or the reference's. The device's faults are in the result. */
spk_status spk_replay(const spk_trial *trial, const spk_open_device *device,
                      const spk_open_device *reference, spk_replay_result *result,
                      spk_error *error);

#endif
