/* Vector versions of the ops that go through each row once. */
#include "cpu-generic/ranking.h"
#include "cpu-generic/reference.h"
#include "cpu/tuned/gate.h"
#include "cpu/tuned/tuned.h"

static float sum_of_squares(const float *x, size_t count) {
    spk_floats sums[4] = {0};
    size_t at = 0;
    while (at + 4 * SPK_LANES <= count) {
        SPK_UNROLL
        for (int chain = 0; chain < 4; chain++, at += SPK_LANES) {
            sums[chain] = spk_fma(spk_load(x + at), spk_load(x + at), sums[chain]);
        }
    }
    for (; at < count; at += SPK_LANES) {
        spk_floats value = spk_load_some(x + at, count - at);
        sums[0] = spk_fma(value, value, sums[0]);
    }
    return spk_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void norm_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    size_t period = node->inputs[1]->columns;
    size_t width = node->parameters.rms_norm.run ? node->parameters.rms_norm.run : period;
    for (size_t start = first * columns; start < end * columns; start += width) {
        const float *weight = (const float *)spk_input(call, 1) + start % period;
        const float *x = (const float *)spk_input(call, 0) + start;
        float *y = (float *)spk_output(call, 0) + start;
        float mean = sum_of_squares(x, width) / (float)width;
        float factor = 1.0F / sqrtf(mean + node->parameters.rms_norm.epsilon);
        for (size_t at = 0; at < width; at += SPK_LANES) {
            size_t left = width - at;
            spk_store_some(y + at,
                           spk_load_some(x + at, left) * factor * spk_load_some(weight + at, left),
                           left);
        }
    }
}

static void rms_norm(const spk_call *call) {
    spk_run_rows(call, norm_rows);
}

/* Takes away whole quarter turns, with pi / 2 in three parts, and sums the series on the rest. */
SPK_INLINE void sine_and_cosine(spk_floats angle, spk_floats *sine, spk_floats *cosine) {
    if (spk_any(spk_abs(angle) > 1.1e6F)) { /* the count of quarter turns would be too rough */
        for (int lane = 0; lane < SPK_LANES; lane++) {
            (*sine)[lane] = sinf(angle[lane]);
            (*cosine)[lane] = cosf(angle[lane]);
        }
        return;
    }
    spk_ints quarters = spk_round(angle * 0.636619772F);
    spk_floats rest = spk_fma(spk_to_floats(quarters), spk_splat(-0x1.921fb6p+0F), angle);
    rest = spk_fma(spk_to_floats(quarters), spk_splat(0x1.777a5cp-25F), rest);
    rest = spk_fma(spk_to_floats(quarters), spk_splat(0x1.ee59dap-50F), rest);
    spk_floats square = rest * rest;
    spk_floats odd = spk_splat(1.0F);
    spk_floats even = spk_splat(1.0F);
    SPK_UNROLL
    for (int power = 10; power > 0; power -= 2) {
        odd = spk_fma(odd, square * (-1.0F / (float)(power * (power + 1))), spk_splat(1.0F));
        even = spk_fma(even, square * (-1.0F / (float)(power * (power - 1))), spk_splat(1.0F));
    }
    odd *= rest;
    spk_ints swapped = (quarters & 1) != 0;
    spk_words turns = (spk_words)quarters;
    *sine = (spk_floats)((spk_words)spk_select(swapped, even, odd) ^ (turns & 2) << 30);
    *cosine = (spk_floats)((spk_words)spk_select(swapped, odd, even) ^ ((turns + 1) & 2) << 30);
}

/* Of the pairs from this one on. Only a picture's tokens have three that differ. */
SPK_INLINE spk_floats rope_positions(const spk_call *call, size_t row, size_t pair) {
    const int32_t *offsets = spk_optional_input(call, 3);
    spk_floats positions = spk_splat(spk_rope_position(call, row, 0));
    if (offsets &&
        (offsets[3 * row] != offsets[3 * row + 1] || offsets[3 * row] != offsets[3 * row + 2])) {
        for (int lane = 0; lane < SPK_LANES; lane++) {
            positions[lane] = spk_rope_position(call, row, pair + (size_t)lane);
        }
    }
    return positions;
}

static void rope_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    size_t pairs = node->inputs[2]->columns;
    size_t head_width = node->parameters.rope.head_width;
    const float *frequencies = spk_input(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *x = (const float *)spk_input(call, 0) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        if (2 * pairs < head_width) {
            memcpy(y, x, columns * sizeof *y);
        }
        for (size_t pair = 0; pair < pairs; pair += SPK_LANES) {
            size_t left = pairs - pair;
            spk_floats sine = {0};
            spk_floats cosine = {0};
            sine_and_cosine(spk_load_some(frequencies + pair, left) *
                                rope_positions(call, row, pair),
                            &sine, &cosine);
            sine *= node->parameters.rope.scale;
            cosine *= node->parameters.rope.scale;
            for (size_t at = pair; at < columns; at += head_width) {
                spk_floats low = spk_load_some(x + at, left);
                spk_floats high = spk_load_some(x + at + pairs, left);
                spk_store_some(y + at, low * cosine - high * sine, left);
                spk_store_some(y + at + pairs, low * sine + high * cosine, left);
            }
        }
    }
}

static void rope(const spk_call *call) {
    spk_run_rows(call, rope_rows);
}

static void gate_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    const spk_node *node = call->nodes[0];
    size_t columns = node->outputs[0]->columns;
    size_t gate_columns = node->inputs[0]->columns;
    spk_gate kind = spk_gate_of(&node->parameters);
    for (size_t row = first; row < end; row++) {
        const float *gates = (const float *)spk_input(call, 0) + row * gate_columns;
        const float *x = (const float *)spk_input(call, 1) + row * columns;
        float *y = (float *)spk_output(call, 0) + row * columns;
        for (size_t at = 0; at < columns; at += SPK_LANES) {
            size_t left = columns - at;
            spk_floats value =
                gate_columns == 1 ? spk_splat(*gates) : spk_load_some(gates + at, left);
            spk_store_some(y + at, spk_apply_gate(&kind, value, spk_load_some(x + at, left)), left);
        }
    }
}

static void gate(const spk_call *call) {
    spk_run_rows(call, gate_rows);
}

/* Near zero, where 1 - exp would lose its digits, it sums the series. */
SPK_INLINE spk_floats hyperbolic_tangent(spk_floats x) {
    spk_floats size = spk_abs(x);
    spk_floats decay = spk_exp(-2.0F * size);
    spk_floats square = size * size;
    spk_floats series = spk_fma(square, spk_splat(-17.0F / 315), spk_splat(2.0F / 15));
    series = spk_fma(series, square, spk_splat(-1.0F / 3));
    series = spk_fma(series * square, size, size);
    spk_floats result = spk_select(size < 0.25F, series, (1.0F - decay) / (1.0F + decay));
    return (spk_floats)((spk_ints)result | ((spk_ints)x & INT32_MIN));
}

/* One row of logits is work enough to share, so a task is a piece of all the live elements. */
enum {
    SCALE_PIECE = 4096
};

static size_t live_elements(const spk_call *call) {
    return (size_t)spk_rows(call) * call->nodes[0]->outputs[0]->columns;
}

static void scale_pieces(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    float factor = call->nodes[0]->parameters.scale.factor;
    float cap = call->nodes[0]->parameters.scale.cap;
    const float *x = spk_input(call, 0);
    float *y = spk_output(call, 0);
    size_t stop = spk_least((size_t)end * SCALE_PIECE, live_elements(call));
    for (size_t at = (size_t)first * SCALE_PIECE; at < stop; at += SPK_LANES) {
        spk_floats value = spk_load_some(x + at, stop - at) * factor;
        spk_store_some(y + at, cap > 0 ? hyperbolic_tangent(value / cap) * cap : value, stop - at);
    }
}

static void scale(const spk_call *call) {
    uint32_t pieces = (uint32_t)spk_divide_up(live_elements(call), SCALE_PIECE);
    spk_run_light(call, pieces, SCALE_PIECE, scale_pieces, call);
}

static void expert_sum_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const spk_call *call = job;
    size_t columns = call->nodes[0]->outputs[0]->columns;
    size_t used = call->nodes[0]->inputs[1]->columns;
    const float *x = spk_input(call, 0);
    const float *weights = spk_input(call, 1);
    float *y = spk_output(call, 0);
    for (size_t row = first; row < end; row++) {
        for (size_t at = 0; at < columns; at += SPK_LANES) {
            spk_floats sum = {0};
            for (size_t run = row * used; run < (row + 1) * used; run++) {
                sum = spk_fma(spk_load_some(x + run * columns + at, columns - at),
                              spk_splat(weights[run]), sum);
            }
            spk_store_some(y + row * columns + at, sum, columns - at);
        }
    }
}

static void expert_sum(const spk_call *call) {
    spk_run_rows(call, expert_sum_rows);
}

/* Few vectors hold a value above the least that is kept, so most are passed over whole. */
static void rank_logits(const float *logits, size_t count, spk_ranking *ranking) {
    for (size_t at = 0; at < count; at += SPK_LANES) {
        size_t end = spk_least(at + SPK_LANES, count);
        if (ranking->count == ranking->capacity &&
            !spk_any(
                ~(spk_load_some(logits + at, count - at) <= ranking->values[ranking->count - 1]))) {
            continue;
        }
        for (size_t id = at; id < end; id++) {
            spk_ranking_offer(ranking, id, logits[id]);
        }
    }
}

static double sum_of_exponentials(const float *values, size_t count, float shift) {
    enum {
        STRETCH = 64 * SPK_LANES
    }; /* few enough terms for a float sum */
    double total = 0;
    size_t whole = count - count % SPK_LANES;
    for (size_t start = 0; start < whole; start += STRETCH) {
        spk_floats sum = {0};
        for (size_t at = start; at < spk_least(start + STRETCH, whole); at += SPK_LANES) {
            sum += spk_exp(spk_load(values + at) - shift);
        }
        total += spk_sum_lanes(sum);
    }
    for (size_t at = whole; at < count; at++) {
        total += expf(values[at] - shift);
    }
    return total;
}

static void top_k_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const spk_call *call = job;
    size_t count = call->nodes[0]->inputs[0]->columns;
    float *log_sums = spk_output(call, 2);
    for (size_t row = first; row < end; row++) {
        const float *logits = spk_biased_logits(call, row, thread);
        spk_ranking ranking = spk_ranking_of_row(call, row);
        rank_logits(logits, count, &ranking);
        float shift = ranking.values[0] == -INFINITY ? 0.0F : ranking.values[0];
        log_sums[row] = shift + (float)log(sum_of_exponentials(logits, count, shift));
    }
}

static void top_k(const spk_call *call) {
    spk_pool_run(call->pool, spk_rows(call), top_k_rows, call);
}

void spk_use_tuned_arithmetic(spk_kernels *kernels) {
    kernels->ops[SPK_OP_RMS_NORM].run = rms_norm;
    kernels->ops[SPK_OP_ROPE].run = rope;
    kernels->ops[SPK_OP_GATE].run = gate;
    kernels->ops[SPK_OP_SCALE].run = scale;
    kernels->ops[SPK_OP_EXPERT_SUM].run = expert_sum;
    kernels->ops[SPK_OP_TOP_K].run = top_k;
}
