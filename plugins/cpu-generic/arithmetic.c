/* Reference ops that go through each row once: norms, rotations, gates and sums. */
#include "cpu-generic/reference.h"

#include <string.h>

static void norm_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    size_t period = node->inputs[1]->columns;
    size_t width = node->parameters.rms_norm.run ? node->parameters.rms_norm.run : period;
    const float *x = spk_input(call, 0);
    float *y = spk_output(call, 0);
    for (size_t start = first * columns; start < end * columns; start += width) {
        const float *weight = (const float *)spk_input(call, 1) + start % period;
        float mean = spk_reference_dot(x + start, x + start, width) / (float)width;
        float factor = 1.0F / sqrtf(mean + node->parameters.rms_norm.epsilon);
        for (size_t index = 0; index < width; index++) {
            y[start + index] = x[start + index] * factor * weight[index];
        }
    }
}

static void rms_norm(const spk_call *call) {
    spk_run_rows(call, norm_rows);
}

float spk_rope_position(const spk_call *call, size_t row, size_t pair) {
    const uint32_t *sections = call->nodes[0]->parameters.rope.sections;
    const int32_t *offsets = spk_optional_input(call, 3);
    size_t axis = pair % 3 > 0 && pair / 3 < sections[pair % 3 - 1] ? pair % 3 : 0;
    int64_t position = ((const int32_t *)spk_input(call, 1))[row];
    return (float)(position + (offsets ? offsets[3 * row + axis] : 0));
}

static void rope_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    size_t pairs = node->inputs[2]->columns;
    const float *frequencies = spk_input(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        memcpy(y, x, columns * sizeof *y);
        for (size_t pair = 0; pair < pairs; pair++) {
            float angle = spk_rope_position(call, row, pair) * frequencies[pair];
            float cosine = cosf(angle) * node->parameters.rope.scale;
            float sine = sinf(angle) * node->parameters.rope.scale;
            for (size_t at = pair; at < columns; at += node->parameters.rope.head_width) {
                y[at] = x[at] * cosine - x[at + pairs] * sine;
                y[at + pairs] = x[at] * sine + x[at + pairs] * cosine;
            }
        }
    }
}

static void rope(const spk_call *call) {
    spk_run_rows(call, rope_rows);
}

static float activate(uint32_t activation, float value) {
    switch (activation) {
    case SPK_ACTIVATION_SIGMOID:
        return spk_sigmoid(value);
    case SPK_ACTIVATION_GELU: /* (1 + tanh(u)) / 2 is sigmoid(2u) */
        return value * spk_sigmoid(1.5957691216F * (value + 0.044715F * value * value * value));
    case SPK_ACTIVATION_QUICK_GELU:
        return value * spk_sigmoid(1.702F * value);
    case SPK_ACTIVATION_RELU:
        return spk_relu(value);
    default:
        return value * spk_sigmoid(value);
    }
}

static void gate_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    const float *gates = spk_input(call, 0);
    const float *x = spk_input(call, 1);
    float *y = spk_output(call, 0);
    float limit = node->parameters.gate.limit > 0 ? node->parameters.gate.limit : INFINITY;
    for (size_t index = first * columns; index < end * columns; index++) {
        float value = gates[node->inputs[0]->columns == columns ? index : index / columns];
        float clamped = fabsf(x[index]) > limit ? copysignf(limit, x[index]) : x[index];
        y[index] = activate(node->parameters.gate.activation, value > limit ? limit : value) *
                   (clamped + node->parameters.gate.offset);
    }
}

static void gate(const spk_call *call) {
    spk_run_rows(call, gate_rows);
}

static void scale_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    float factor = call->nodes[0]->parameters.scale.factor;
    float cap = call->nodes[0]->parameters.scale.cap;
    const float *x = spk_input(call, 0);
    float *y = spk_output(call, 0);
    for (size_t index = first * columns; index < end * columns; index++) {
        y[index] = cap > 0 ? cap * tanhf(factor * x[index] / cap) : factor * x[index];
    }
}

static void scale(const spk_call *call) {
    spk_run_rows(call, scale_rows);
}

static void add_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    const float *a = spk_input(call, 0);
    const float *b = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t index = first * columns; index < end * columns; index++) {
        y[index] = a[index] + b[index];
    }
}

static void add(const spk_call *call) {
    spk_run_rows(call, add_rows);
}

static void expert_sum_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    size_t used = call->nodes[0]->inputs[1]->columns;
    const float *x = spk_input(call, 0);
    const float *weights = spk_input(call, 1);
    for (size_t row = first; row < end; row++) {
        float *y = (float *)spk_output(call, 0) + row * columns;
        memset(y, 0, columns * sizeof *y);
        for (size_t run = row * used; run < (row + 1) * used; run++) {
            float weight = weights[run];
            for (size_t index = 0; index < columns; index++) {
                y[index] += weight * x[run * columns + index];
            }
        }
    }
}

static void expert_sum(const spk_call *call) {
    spk_run_rows(call, expert_sum_rows);
}

void spk_use_reference_arithmetic(spk_kernels *kernels) {
    kernels->ops[SPK_OP_RMS_NORM] = (spk_kernel){rms_norm, NULL};
    kernels->ops[SPK_OP_ROPE] = (spk_kernel){rope, NULL};
    kernels->ops[SPK_OP_GATE] = (spk_kernel){gate, NULL};
    kernels->ops[SPK_OP_SCALE] = (spk_kernel){scale, NULL};
    kernels->ops[SPK_OP_ADD] = (spk_kernel){add, NULL};
    kernels->ops[SPK_OP_EXPERT_SUM] = (spk_kernel){expert_sum, NULL};
}
