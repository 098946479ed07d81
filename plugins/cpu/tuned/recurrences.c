/* Vector versions of the causal convolution and the gated delta rule. Each works on a copy of its
 * sequence's state, because the source slot may also be a target. */
#include "cpu-generic/reference.h"
#include "cpu/tuned/tuned.h"

enum {
    TASK_CHANNELS = 256,
    STRIP_VECTORS = 4,
    STRIP_WIDTH = STRIP_VECTORS * SPK_LANES,
};

/* One sequence, in a task's channels. */
typedef struct window {
    size_t channels; /* of the whole row */
    size_t count;    /* of the task */
    size_t kept;     /* rows of state */
    size_t step;     /* rows from one tap to the next */
    bool linear;
    const float *bias; /* of the task's first channel, or NULL */
    const float *x;    /* the sequence's first row */
    float *taps;       /* [tap][TASK_CHANNELS] */
    float *before;     /* [kept][TASK_CHANNELS]: the rows before that one */
} window;

/* Rows are counted from the oldest of the state. */
static const float *window_row(const window *own, size_t row) {
    return row < own->kept ? own->before + row * TASK_CHANNELS
                           : own->x + (row - own->kept) * own->channels;
}

static void convolve_token(const window *own, size_t token, float *y) {
    for (size_t at = 0; at < own->count; at += SPK_LANES) {
        size_t left = own->count - at;
        spk_floats sum = own->bias ? spk_load_some(own->bias + at, left) : spk_splat(0);
        for (size_t tap = 0, row = 0; row <= own->kept; tap++, row += own->step) {
            sum = spk_fma(spk_load_some(own->taps + tap * TASK_CHANNELS + at, left),
                          spk_load_some(window_row(own, token + row) + at, left), sum);
        }
        spk_store_some(y + at, own->linear ? sum : spk_activate(sum, true), left);
    }
}

static void convolve_sequence(const spk_call *call, size_t sequence, size_t channel, window own) {
    const int32_t *span = (const int32_t *)spk_input(call, 2) + 3 * sequence;
    size_t first = (size_t)span[0];
    const int32_t *targets = (const int32_t *)spk_input(call, 3) + first;
    float *state = (float *)spk_input(call, 4) + channel;
    float *y = (float *)spk_output(call, 0) + first * own.channels + channel;
    own.x = (const float *)spk_input(call, 0) + first * own.channels + channel;
    memset(own.before, 0, own.kept * TASK_CHANNELS * sizeof *state);
    spk_replays replays = spk_replays_of(call, 5, sequence);
    const int32_t *entries = spk_optional_input(call, 6);
    float *journal = spk_optional_input(call, 7);
    for (size_t row = 0, older = replays.count; row < own.kept; row++, older++) {
        float *before = own.before + row * TASK_CHANNELS;
        if (older >= own.kept) {
            size_t entry = (size_t)replays.entries[older - own.kept];
            memcpy(before, journal + entry * own.channels + channel, own.count * sizeof *state);
        } else if (span[2] >= 0) {
            memcpy(before, state + ((size_t)span[2] * own.kept + older) * own.channels,
                   own.count * sizeof *state);
        }
    }
    for (size_t token = 0; token < (size_t)span[1]; token++) {
        convolve_token(&own, token, y + token * own.channels);
        if (entries && entries[first + token] >= 0) {
            memcpy(journal + (size_t)entries[first + token] * own.channels + channel,
                   own.x + token * own.channels, own.count * sizeof *state);
        }
        for (size_t row = 0; targets[token] >= 0 && row < own.kept; row++) {
            memcpy(state + ((size_t)targets[token] * own.kept + row) * own.channels,
                   window_row(&own, token + 1 + row), own.count * sizeof *state);
        }
    }
}

static void convolve_tasks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    const spk_tensor *kernel = call->nodes[0]->inputs[1];
    const float *weights = spk_input(call, 1);
    const float *bias = spk_optional_input(call, 8);
    size_t taps = kernel->columns;
    window own = {.channels = kernel->rows,
                  .kept = call->nodes[0]->inputs[4]->rows,
                  .step = (size_t)call->nodes[0]->parameters.convolution.gap + 1,
                  .linear = call->nodes[0]->parameters.convolution.linear};
    own.taps = spk_thread_space(call, thread);
    own.before = own.taps + taps * TASK_CHANNELS;
    for (size_t task = first; task < end; task++) {
        size_t channel = task * TASK_CHANNELS;
        own.bias = bias ? bias + channel : NULL;
        own.count = spk_least(TASK_CHANNELS, own.channels - channel);
        for (size_t tap = 0; tap < taps; tap++) {
            for (size_t at = 0; at < own.count; at++) {
                own.taps[tap * TASK_CHANNELS + at] = weights[(channel + at) * taps + tap];
            }
        }
        for (size_t row = 0; row < spk_live_rows(call->nodes[0]->inputs[2], call->submit); row++) {
            convolve_sequence(call, row, channel, own);
        }
    }
}

static void convolution(const spk_call *call) {
    uint64_t tasks = spk_divide_up(call->nodes[0]->outputs[0]->columns, TASK_CHANNELS);
    spk_pool_run(call->pool, (uint32_t)tasks, convolve_tasks, call);
}

static spk_workspace convolution_workspace(const spk_node *node) {
    size_t rows = (size_t)node->inputs[1]->columns + node->inputs[4]->rows;
    return (spk_workspace){.per_thread = sizeof(float) * TASK_CHANNELS * rows};
}

/* The columns of a head's state never mix, so it is kept as strips of them, one after another, and
 * a strip stays in the nearest cache while all the tokens pass. */
typedef spk_floats strip_row[STRIP_VECTORS];

/* Floats that say how a token lets the state fade: its one retention; or that of each row, and
 * then the key times those. */
static size_t fading_floats(const spk_node *node) {
    return node->parameters.delta_rule.per_channel
               ? 2 * (size_t)node->parameters.delta_rule.key_width
               : 1;
}

static void find_fading(const spk_delta_token *step, float *fading) {
    size_t rows = step->per_channel ? step->key_width : 1;
    bool in_vectors = step->per_channel && step->floor != 0;
    for (size_t row = 0; row < rows && !in_vectors; row++) {
        fading[row] = spk_delta_retention(step, row);
    }
    for (size_t row = 0; row < rows && in_vectors; row += SPK_LANES) {
        spk_floats alpha = spk_load_some(step->alpha + row, rows - row) +
                           spk_load_some(step->alpha_bias + row, rows - row);
        spk_floats logs = spk_activate(alpha * -step->decay, false) * step->floor;
        spk_store_some(fading + row, spk_exp(logs), rows - row);
    }
    for (size_t row = 0; row < rows && step->per_channel; row++) {
        fading[rows + row] = fading[row] * step->key[row];
    }
}

SPK_INLINE void delta_step(const spk_delta_token *step, const float *fading, bool per_channel,
                           size_t column, size_t count, strip_row *memory) {
    const float *probe = per_channel ? fading + step->key_width : step->key;
    float common = per_channel ? 1.0F : fading[0];
    strip_row change = {0};
    strip_row second = {0}; /* a second chain of sums hides their latency */
    for (size_t row = 0; row + 1 < step->key_width; row += 2) {
        SPK_UNROLL
        for (int at = 0; at < STRIP_VECTORS; at++) {
            change[at] = spk_fma(memory[row][at], spk_splat(probe[row]), change[at]);
            second[at] = spk_fma(memory[row + 1][at], spk_splat(probe[row + 1]), second[at]);
        }
    }
    size_t last = step->key_width - 1;
    spk_floats odd_key = spk_splat(last % 2 ? 0.0F : probe[last]);
    float lanes[STRIP_WIDTH] = {0};
    memcpy(lanes, step->value + column, count * sizeof *lanes);
    SPK_UNROLL
    for (int at = 0; at < STRIP_VECTORS; at++) {
        spk_floats recalled = spk_fma(memory[last][at], odd_key, change[at] + second[at]);
        change[at] = (spk_load(lanes + at * SPK_LANES) - recalled * (common * step->key_scale)) *
                     (step->strength * step->key_scale);
    }
    strip_row y = {0};
    for (size_t row = 0; row < step->key_width; row++) {
        spk_floats retention = spk_splat(per_channel ? fading[row] : common);
        spk_floats key = spk_splat(step->key[row]);
        spk_floats query = spk_splat(step->query[row]);
        SPK_UNROLL
        for (int at = 0; at < STRIP_VECTORS; at++) {
            spk_floats updated = spk_fma(key, change[at], memory[row][at] * retention);
            memory[row][at] = updated;
            y[at] = spk_fma(updated, query, y[at]);
        }
    }
    SPK_UNROLL
    for (int at = 0; at < STRIP_VECTORS; at++) {
        spk_store(lanes + at * SPK_LANES, y[at] * step->query_scale);
    }
    if (step->y) {
        memcpy(step->y + column, lanes, count * sizeof *lanes);
    }
}

/* A head's last strip may be narrow, and is stored without its padding. */
static void copy_strip(float *target, size_t target_width, const float *source, size_t source_width,
                       size_t rows) {
    if (target_width == source_width) {
        memcpy(target, source, rows * source_width * sizeof *source);
        return;
    }
    for (size_t row = 0; row < rows; row++) {
        memcpy(target + row * target_width, source + row * source_width,
               spk_least(target_width, source_width) * sizeof *source);
    }
}

static void delta_head(const spk_call *call, size_t sequence, size_t head, strip_row *memory) {
    const int32_t *span = (const int32_t *)spk_input(call, 5) + 3 * sequence;
    const spk_tensor *states = call->nodes[0]->inputs[7];
    size_t slot_size = (size_t)states->rows * states->columns;
    size_t rows = call->nodes[0]->parameters.delta_rule.key_width;
    size_t columns = states->columns / rows;
    size_t tokens = (size_t)span[1];
    const int32_t *targets = (const int32_t *)spk_input(call, 6) + span[0];
    spk_delta_token *steps = (spk_delta_token *)(memory + rows);
    spk_replays replays = spk_replays_of(call, 8, sequence);
    for (size_t i = 0; i < replays.count; i++) {
        steps[i] = spk_delta_token_in(call, (size_t)replays.entries[i], head);
    }
    for (size_t token = 0; token < tokens; token++) {
        steps[replays.count + token] = spk_delta_token_at(call, (size_t)span[0] + token, head);
        spk_delta_store_token(call, (size_t)span[0] + token, head);
    }
    float *fadings = (float *)(steps + replays.count + tokens);
    size_t each = fading_floats(call->nodes[0]);
    for (size_t i = 0; i < replays.count + tokens; i++) {
        find_fading(&steps[i], fadings + i * each);
    }
    for (size_t column = 0; column < columns; column += STRIP_WIDTH) {
        size_t count = spk_least(STRIP_WIDTH, columns - column);
        float *strip = (float *)spk_input(call, 7) + head * states->columns + column * rows;
        if (span[2] < 0 || count < STRIP_WIDTH) {
            memset(memory, 0, rows * sizeof *memory);
        }
        if (span[2] >= 0) {
            copy_strip((float *)memory, STRIP_WIDTH, strip + (size_t)span[2] * slot_size, count,
                       rows);
        }
        for (size_t i = 0; i < replays.count + tokens; i++) {
            if (steps[i].per_channel) {
                delta_step(&steps[i], fadings + i * each, true, column, count, memory);
            } else {
                delta_step(&steps[i], fadings + i, false, column, count, memory);
            }
            int32_t target = i < replays.count ? -1 : targets[i - replays.count];
            if (target >= 0) {
                copy_strip(strip + (size_t)target * slot_size, count, (float *)memory, STRIP_WIDTH,
                           rows);
            }
        }
    }
}

static void delta_tasks(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t heads = call->nodes[0]->inputs[7]->rows;
    for (size_t task = first; task < end; task++) {
        delta_head(call, task / heads, task % heads, spk_thread_space(call, thread));
    }
}

static void delta_rule(const spk_call *call) {
    const spk_node *node = call->nodes[0];
    uint32_t sequences = spk_live_rows(node->inputs[5], call->submit);
    spk_pool_run(call->pool, sequences * node->inputs[7]->rows, delta_tasks, call);
}

static spk_workspace delta_workspace(const spk_node *node) {
    size_t tokens = node->outputs[0]->rows;
    tokens += node->inputs[8] ? node->inputs[8]->columns : 0;
    return (spk_workspace){
        .per_thread = node->parameters.delta_rule.key_width * sizeof(strip_row) +
                      tokens * (sizeof(spk_delta_token) + fading_floats(node) * sizeof(float))};
}

void spk_use_tuned_recurrences(spk_kernels *kernels) {
    kernels->ops[SPK_OP_CONVOLUTION] = (spk_kernel){convolution, convolution_workspace};
    kernels->ops[SPK_OP_DELTA_RULE] = (spk_kernel){delta_rule, delta_workspace};
}
