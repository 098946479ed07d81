/* Gives the reference noise of the size of the rounding that a plugin is allowed. Models differ
 * widely in how much they magnify it, so only the model itself can say what is too far. */
#include "tools/sparkplug/verify.h"

#include "loader/base/array.h"
#include "support/fail.h"
#include "support/format.h"
#include "tools/sparkplug/timing.h"

#include <math.h>
#include <stdlib.h>

/* The share by which a matmul's input may move: rounded to 8 bits in blocks, to BF16, or to 10 bits
 * of mantissa. */
static float rounding_for(uint32_t weight_type) {
    if (spk_format_of(weight_type)->block_elements > 1) {
        return 0.0055F;
    }
    return weight_type == SPK_TYPE_F32 ? 0.0002F : 0.0016F;
}

/* The noise goes into the weights of the norms that feed matmuls. A block rounds once more before
 * its last matmul, where there is no norm, so each norm takes twice the variance. The last norm
 * takes none: a few of its channels are so large that noise in proportion to them would move the
 * logits far more than rounding does. */
static float noise_for(const spk_network *network, size_t norm) {
    const spk_tensor *result = network->operations[norm].node.outputs[0];
    float rounding = 0;
    bool last = true;
    for (size_t i = norm + 1; i < network->operation_count; i++) {
        const spk_node *node = &network->operations[i].node;
        last &= node->op != SPK_OP_RMS_NORM;
        if ((node->op == SPK_OP_MATMUL || node->op == SPK_OP_EXPERT_MATMUL) &&
            node->inputs[1] == result) {
            rounding = fmaxf(rounding, rounding_for(node->inputs[0]->type));
        }
    }
    return last ? 0 : sqrtf(2) * rounding;
}

static spk_status shake(spk_engine *engine, const spk_operation *norm, float noise, float *values,
                        int32_t *signs, spk_error *error) {
    const spk_value *weight = spk_value_of(norm->node.inputs[1]);
    spk_open_device *device = engine->devices.all[norm->device];
    uint32_t count = weight->tensor.columns;
    SPK_TRY(spk_weight_read(weight->weight, 0, 0, 1, values, error));
    random_tokens(weight->tensor.index, 2, signs, count);
    for (uint32_t i = 0; i < count; i++) {
        values[i] *= signs[i] ? 1 + noise : 1 - noise;
    }
    spk_buffer *buffer = NULL;
    SPK_TRY(spk_weight_store_get(&engine->weight_store, device, weight, &buffer, error));
    return device->api.upload(device->handle, buffer, 0, values, count * sizeof *values, error);
}

spk_status verify_imitate_rounding(spk_engine *engine, spk_error *error) {
    const spk_network *network = &engine->networks[SPK_TARGET];
    spk_status status = SPK_OK;
    for (size_t i = 0; i < network->operation_count && status == SPK_OK; i++) {
        const spk_operation *operation = &network->operations[i];
        const spk_tensor *weight = operation->node.inputs[1];
        if (operation->node.op != SPK_OP_RMS_NORM || !weight) {
            continue;
        }
        float *values = calloc(weight->columns, sizeof *values);
        int32_t *signs = calloc(weight->columns, sizeof *signs);
        status = values && signs
                     ? shake(engine, operation, noise_for(network, i), values, signs, error)
                     : spk_fail_memory(error, "a norm's weights");
        free(values);
        free(signs);
    }
    return status;
}
