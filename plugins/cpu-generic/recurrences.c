/* Reference ops with recurrent state: the causal convolution, the gated pool and the gated delta
 * rule. Each works on a copy of its sequence's state, because the source slot may also be a target.
 * The convolution within a block, which has no state, is here too. */
#include "cpu-generic/reference.h"

#include <string.h>

/* A window is one column of the rows of state, and after them a place for the token in hand. */
static void load_window(const spk_call *call, size_t sequence, size_t channel, float *window) {
    int32_t source = ((const int32_t *)spk_input(call, 2))[3 * sequence + 2];
    size_t channels = call->nodes[0]->inputs[4]->columns;
    size_t kept = call->nodes[0]->inputs[4]->rows;
    const float *state = (const float *)spk_input(call, 4) + channel;
    for (size_t row = 0; row < kept; row++) {
        window[row] = source < 0 ? 0.0F : state[((size_t)source * kept + row) * channels];
    }
    spk_replays replays = spk_replays_of(call, 5, sequence);
    const float *journal = spk_optional_input(call, 7);
    for (size_t i = 0; i < replays.count; i++) {
        window[kept] = journal[(size_t)replays.entries[i] * channels + channel];
        memmove(window, window + 1, kept * sizeof *window);
    }
}

/* Moves a window past its token, and stores whatever is kept of that. */
static void advance_window(const spk_call *call, size_t token, size_t channel, float *window) {
    size_t channels = call->nodes[0]->inputs[4]->columns;
    size_t kept = call->nodes[0]->inputs[4]->rows;
    const int32_t *entries = spk_optional_input(call, 6);
    if (entries && entries[token] >= 0) {
        ((float *)spk_input(call, 7))[(size_t)entries[token] * channels + channel] = window[kept];
    }
    memmove(window, window + 1, kept * sizeof *window);
    int32_t target = ((const int32_t *)spk_input(call, 3))[token];
    float *state = (float *)spk_input(call, 4) + channel;
    for (size_t row = 0; target >= 0 && row < kept; row++) {
        state[((size_t)target * kept + row) * channels] = window[row];
    }
}

static void convolve_channel(const spk_call *call, size_t sequence, size_t channel, float *window) {
    const int32_t *span = (const int32_t *)spk_input(call, 2) + 3 * sequence;
    const spk_tensor *kernel = call->nodes[0]->inputs[1];
    size_t channels = kernel->rows;
    size_t kept = call->nodes[0]->inputs[4]->rows;
    size_t step = (size_t)call->nodes[0]->parameters.convolution.gap + 1;
    bool linear = call->nodes[0]->parameters.convolution.linear;
    const float *x = (const float *)spk_input(call, 0) + channel;
    const float *bias = spk_optional_input(call, 8);
    const float *taps = (const float *)spk_input(call, 1) + channel * kernel->columns;
    float *y = (float *)spk_output(call, 0) + channel;
    load_window(call, sequence, channel, window);
    for (size_t token = (size_t)span[0]; token < (size_t)span[0] + (size_t)span[1]; token++) {
        window[kept] = x[token * channels];
        float sum = bias ? bias[channel] : 0;
        for (size_t tap = 0; tap < kernel->columns; tap++) {
            sum += taps[tap] * window[tap * step];
        }
        y[token * channels] = linear ? sum : sum * spk_sigmoid(sum);
        advance_window(call, token, channel, window);
    }
}

static void pool_channel(const spk_call *call, size_t sequence, size_t channel, float *values) {
    const int32_t *span = (const int32_t *)spk_input(call, 2) + 3 * sequence;
    size_t channels = call->nodes[0]->inputs[1]->columns;
    size_t rows = call->nodes[0]->inputs[1]->rows;
    const float *biases = (const float *)spk_input(call, 1) + channel;
    float *gates = values + rows;
    load_window(call, sequence, channel, values);
    load_window(call, sequence, channels + channel, gates);
    for (size_t token = (size_t)span[0]; token < (size_t)span[0] + (size_t)span[1]; token++) {
        const float *x = (const float *)spk_input(call, 0) + token * 2 * channels + channel;
        values[rows - 1] = x[0];
        gates[rows - 1] = x[channels];
        float greatest = -INFINITY;
        for (size_t row = 0; row < rows; row++) {
            greatest = fmaxf(greatest, gates[row] + biases[row * channels]);
        }
        float sum = 0;
        float total = 0;
        for (size_t row = 0; row < rows; row++) {
            float weight = expf(gates[row] + biases[row * channels] - greatest);
            sum += weight * values[row];
            total += weight;
        }
        ((float *)spk_output(call, 0))[token * channels + channel] = sum / total;
        advance_window(call, token, channel, values);
        advance_window(call, token, channels + channel, gates);
    }
}

static void convolve_channels(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    bool pools = call->nodes[0]->op == SPK_OP_GATED_POOL;
    size_t sequences = spk_live_rows(call->nodes[0]->inputs[2], call->submit);
    for (size_t sequence = 0; sequence < sequences; sequence++) {
        for (size_t channel = first; channel < end; channel++) {
            (pools ? pool_channel : convolve_channel)(call, sequence, channel,
                                                      spk_thread_space(call, thread));
        }
    }
}

static void convolution(const spk_call *call) {
    spk_run_light(call, call->nodes[0]->outputs[0]->columns, spk_rows(call), convolve_channels,
                  call);
}

static spk_workspace convolution_workspace(const spk_node *node) {
    return (spk_workspace){.per_thread = 2 * sizeof(float) * ((size_t)node->inputs[4]->rows + 1)};
}

/* A token's inputs, for all heads. An entry of the journal has the last three, in this order. */
typedef struct delta_inputs {
    float *queries;
    float *keys; /* and after them, the values */
    float *alpha;
    float *beta;
} delta_inputs;

static size_t key_columns(const spk_node *node) {
    return (size_t)node->parameters.delta_rule.key_heads * node->parameters.delta_rule.key_width;
}

static size_t alphas_of_head(const spk_node *node) {
    return node->inputs[1]->columns / node->inputs[7]->rows;
}

static delta_inputs inputs_at(const spk_call *call, size_t token) {
    const spk_node *node = call->nodes[0];
    size_t heads = node->inputs[7]->rows;
    float *x = (float *)spk_input(call, 0) + token * node->inputs[0]->columns;
    return (delta_inputs){x, x + key_columns(node),
                          (float *)spk_input(call, 1) + token * node->inputs[1]->columns,
                          (float *)spk_input(call, 2) + token * heads};
}

static delta_inputs inputs_in(const spk_call *call, size_t entry) {
    const spk_node *node = call->nodes[0];
    size_t heads = node->inputs[7]->rows;
    size_t size = (size_t)node->inputs[10]->rows * node->inputs[10]->columns;
    float *keys = (float *)spk_input(call, 10) + entry * size;
    return (delta_inputs){keys, keys, keys + size - heads - node->inputs[1]->columns,
                          keys + size - heads};
}

static spk_delta_token token_of(const spk_call *call, delta_inputs inputs, size_t head) {
    const spk_node *node = call->nodes[0];
    size_t key_heads = node->parameters.delta_rule.key_heads;
    size_t key_width = node->parameters.delta_rule.key_width;
    size_t value_width = node->inputs[7]->columns / key_width;
    size_t key_head = head / node->parameters.delta_rule.value_run % key_heads;
    size_t alphas = alphas_of_head(node);
    spk_delta_token step = {
        .key_width = key_width,
        .value_width = value_width,
        .query = inputs.queries + key_head * key_width,
        .key = inputs.keys + key_head * key_width,
        .value = inputs.keys + key_columns(node) + head * value_width,
        .alpha = inputs.alpha + head * alphas,
        .alpha_bias = (const float *)spk_input(call, 4) + head * alphas,
        .decay = ((const float *)spk_input(call, 3))[head],
        .floor = node->parameters.delta_rule.floor,
        .per_channel = node->parameters.delta_rule.per_channel,
        .strength = spk_sigmoid(inputs.beta[head]),
    };
    float epsilon = node->parameters.delta_rule.epsilon;
    float query_squares = spk_reference_dot(step.query, step.query, key_width);
    step.query_scale = 1.0F / sqrtf(query_squares + epsilon) / sqrtf((float)key_width);
    step.key_scale = 1.0F / sqrtf(spk_reference_dot(step.key, step.key, key_width) + epsilon);
    return step;
}

spk_delta_token spk_delta_token_at(const spk_call *call, size_t token, size_t head) {
    spk_delta_token step = token_of(call, inputs_at(call, token), head);
    step.y = (float *)spk_output(call, 0) + token * call->nodes[0]->outputs[0]->columns +
             head * step.value_width;
    return step;
}

spk_delta_token spk_delta_token_in(const spk_call *call, size_t entry, size_t head) {
    return token_of(call, inputs_in(call, entry), head);
}

void spk_delta_store_token(const spk_call *call, size_t token, size_t head) {
    const spk_node *node = call->nodes[0];
    const int32_t *entries = spk_optional_input(call, 9);
    if (!entries || entries[token] < 0) {
        return;
    }
    delta_inputs from = inputs_at(call, token);
    delta_inputs to = inputs_in(call, (size_t)entries[token]);
    size_t run = node->parameters.delta_rule.value_run;
    size_t key_width = node->parameters.delta_rule.key_width;
    size_t value_width = node->inputs[7]->columns / key_width;
    /* Of the heads that share a key, the first stores it. */
    if (head % run == 0 && head / run < node->parameters.delta_rule.key_heads) {
        size_t key = head / run * key_width;
        memcpy(to.keys + key, from.keys + key, key_width * sizeof(float));
    }
    size_t value = key_columns(node) + head * value_width;
    memcpy(to.keys + value, from.keys + value, value_width * sizeof(float));
    size_t alphas = alphas_of_head(node);
    memcpy(to.alpha + head * alphas, from.alpha + head * alphas, alphas * sizeof(float));
    to.beta[head] = from.beta[head];
}

static void delta_step(const spk_delta_token *step, float *memory, float *change) {
    size_t width = step->value_width;
    memcpy(change, step->value, width * sizeof *change);
    for (size_t row = 0; row < step->key_width; row++) {
        float key = step->key[row] * step->key_scale;
        float retention = spk_delta_retention(step, row);
        for (size_t column = 0; column < width; column++) {
            memory[row * width + column] *= retention;
            change[column] -= key * memory[row * width + column];
        }
    }
    memset(step->y, 0, width * sizeof *step->y);
    for (size_t row = 0; row < step->key_width; row++) {
        float key = step->key[row] * step->key_scale * step->strength;
        float query = step->query[row] * step->query_scale;
        for (size_t column = 0; column < width; column++) {
            memory[row * width + column] += key * change[column];
            step->y[column] += query * memory[row * width + column];
        }
    }
}

static void delta_heads(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t heads = call->nodes[0]->inputs[7]->rows;
    size_t size = call->nodes[0]->inputs[7]->columns;
    const int32_t *targets = spk_input(call, 6);
    float *memory = spk_thread_space(call, thread);
    for (size_t task = first; task < end; task++) {
        const int32_t *span = (const int32_t *)spk_input(call, 5) + task / heads * 3;
        float *state = (float *)spk_input(call, 7) + task % heads * size;
        if (span[2] < 0) {
            memset(memory, 0, size * sizeof *memory);
        } else {
            memcpy(memory, state + (size_t)span[2] * heads * size, size * sizeof *memory);
        }
        spk_replays replays = spk_replays_of(call, 8, task / heads);
        for (size_t i = 0; i < replays.count; i++) {
            spk_delta_token step =
                spk_delta_token_in(call, (size_t)replays.entries[i], task % heads);
            step.y = memory + size + step.value_width;
            delta_step(&step, memory, memory + size);
        }
        for (size_t token = (size_t)span[0]; token < (size_t)span[0] + (size_t)span[1]; token++) {
            spk_delta_store_token(call, token, task % heads);
            spk_delta_token step = spk_delta_token_at(call, token, task % heads);
            delta_step(&step, memory, memory + size);
            if (targets[token] >= 0) {
                memcpy(state + (size_t)targets[token] * heads * size, memory, size * sizeof *state);
            }
        }
    }
}

static void delta_rule(const spk_call *call) {
    const spk_node *node = call->nodes[0];
    uint32_t sequences = spk_live_rows(node->inputs[5], call->submit);
    spk_pool_run(call->pool, sequences * node->inputs[7]->rows, delta_heads, call);
}

static spk_workspace delta_workspace(const spk_node *node) {
    size_t size = node->inputs[7]->columns;
    return (spk_workspace){.per_thread = sizeof(float) *
                                         (size + 2 * size / node->parameters.delta_rule.key_width)};
}

static void convolve_blocks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t taps = call->nodes[0]->inputs[2]->rows;
    size_t width = call->nodes[0]->inputs[2]->columns;
    size_t groups = call->nodes[0]->inputs[1]->columns / taps;
    size_t run = width / groups;
    const int32_t *table_rows = spk_input(call, 3);
    for (size_t token = first; token < end; token++) {
        float *y = (float *)spk_output(call, 0) + token * width;
        memset(y, 0, width * sizeof *y);
        for (size_t tap = 0;
             tap < taps && tap <= token && table_rows[token - tap] == table_rows[token]; tap++) {
            const float *x = (const float *)spk_input(call, 0) + (token - tap) * width;
            const float *weights =
                (const float *)spk_input(call, 1) + (token * taps + tap) * groups;
            const float *kernel = (const float *)spk_input(call, 2) + tap * width;
            for (size_t group = 0; group < groups; group++) {
                for (size_t column = group * run; column < (group + 1) * run; column++) {
                    y[column] += (kernel[column] + weights[group]) * x[column];
                }
            }
        }
    }
}

static void block_convolution(const spk_call *call) {
    spk_run_rows(call, convolve_blocks);
}

void spk_use_reference_recurrences(spk_kernels *kernels) {
    kernels->ops[SPK_OP_BLOCK_CONVOLUTION] = (spk_kernel){block_convolution, NULL};
    kernels->ops[SPK_OP_CONVOLUTION] = (spk_kernel){convolution, convolution_workspace};
    kernels->ops[SPK_OP_GATED_POOL] = kernels->ops[SPK_OP_CONVOLUTION];
    kernels->ops[SPK_OP_DELTA_RULE] = (spk_kernel){delta_rule, delta_workspace};
}
