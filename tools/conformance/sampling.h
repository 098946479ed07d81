/* Holds a device's sampling extension to the rules that its header gives. */
#ifndef SPK_CONFORMANCE_SAMPLING_H
#define SPK_CONFORMANCE_SAMPLING_H

#include "tools/conformance/compare.h"
#include "tools/conformance/instance.h"

#include <sparkplug/ext/sampling.h>

/* A trial of one TOP_K, after a step whose results are right and still on the device. */
typedef struct spk_ranked_step {
    spk_instance *instance;
    const spk_sampling_extension *extension;
    const spk_copies *copies; /* by operand */
    uint32_t outputs;         /* at least 1 */
    spk_dice *dice;
} spk_ranked_step;

spk_status spk_check_draws(const spk_ranked_step *step, spk_error *error);
/* The TOP_K must have biases. */
spk_status spk_check_masks(const spk_ranked_step *step, spk_error *error);

static inline spk_buffer *spk_ranked_buffer(const spk_ranked_step *step, const spk_tensor *tensor) {
    return step->instance->tensors[tensor->index].buffer;
}

#endif
