/* The ops that carry state from token to token: causal convolution and the gated delta rule. Both
 * do the same arithmetic however a sequence is cut. Long prompts have chunks.cuh instead. */
#include "delta_rule.cuh"
#include "pieces.cuh"

#include <type_traits>

constexpr uint32_t convolution_threads = 128;
constexpr uint32_t convolution_tokens = 16;
constexpr int usual_taps = 4;

using Runs = Tiles<convolution_tokens>;

/* Where spans are long, a grid with room for the longest would be mostly idle. */
__host__ DEVICE bool numbers_runs(const cuda_sequences &sequences) {
    return sequences.count > 1 && sequences.tokens >= 64 * sequences.count;
}

/* A convolution's block takes run `y` of span `x`. */
DEVICE uint2 place_of_block(const cuda_sequences &sequences) {
    if (!numbers_runs(sequences)) {
        return {blockIdx.y, blockIdx.z};
    }
    uint32_t span = Runs::span_of(sequences, blockIdx.z);
    return {span, blockIdx.z - Runs::first_of(sequences, span)};
}

/* A thread takes one column of a run of tokens. Its window is padded in front to usual_taps. The
 * threads of a sequence's first run, which alone read its state, also store all its new states. */
KERNEL(convolve, cuda_convolution, convolution_threads) {
    int32_t width = arguments.width;
    size_t columns = arguments.columns;
    uint32_t own = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t column = least(own, arguments.columns - 1);
    float bias = arguments.bias ? arguments.bias[column] : 0;
    float taps[usual_taps];
#pragma unroll
    for (int tap = 0; tap < usual_taps; tap++) {
        taps[tap] = tap + width >= usual_taps
                        ? arguments.kernel[column * width + tap + width - usual_taps]
                        : 0;
    }
    if (!arguments.sequences.ready) {
        await_predecessors();
    }
    auto [sequence, run] = place_of_block(arguments.sequences);
    Span span(arguments.sequences, sequence);
    int32_t start = run * convolution_tokens;
    if (start >= span.count) {
        return;
    }
    const float *x = arguments.x + span.first * columns + column;
    float *states = arguments.sequences.state + column;
    int32_t first_target =
        arguments.sequences.targets[span.first + least(threadIdx.x % 32, span.count - 1)];
    Replays replays(arguments.sequences, sequence);
    float *journal = arguments.sequences.journal;
    int32_t own_token = start + threadIdx.x % convolution_tokens;
    int32_t own_entry = journal && own_token < span.count
                            ? arguments.sequences.entries[span.first + own_token]
                            : -1;
    /* The state is fetched ahead of the turn, and the tokens after it. */
    float window[usual_taps - 1 + convolution_tokens] = {};
#pragma unroll
    for (int index = 0; index < usual_taps - 1; index++) {
        int32_t token = start + index - (usual_taps - 1);
        int32_t older = token + replays.count;
        if (token >= 0 || token <= -width) {
            continue;
        }
        if (older >= 0) {
            window[index] = journal[replays.entry_of(token) * columns + column];
        } else if (span.source >= 0) {
            window[index] = states[((span.source + 1) * size_t(width - 1) + older) * columns];
        }
    }
    await(turn);
#pragma unroll
    for (int index = 0; index < usual_taps - 1 + int(convolution_tokens); index++) {
        int32_t token = start + index - (usual_taps - 1);
        window[index] = token >= 0 && token < span.count ? x[token * columns] : window[index];
    }
#pragma unroll
    for (int index = 0; index < int(convolution_tokens); index++) {
        float sum = bias;
#pragma unroll
        for (int tap = 0; tap < usual_taps; tap++) {
            sum = fmaf(taps[tap], window[index + tap], sum);
        }
        if (start + index < span.count && own == column) {
            arguments.y[(span.first + start + index) * columns + column] =
                arguments.linear ? sum : silu(sum);
        }
    }
    if (journal && __ballot_sync(all_lanes, own_entry >= 0)) {
#pragma unroll
        for (int index = 0; index < int(convolution_tokens); index++) {
            int32_t entry = __shfl_sync(all_lanes, own_entry, index);
            if (entry >= 0 && own == column) {
                journal[entry * columns + column] = window[usual_taps - 1 + index];
            }
        }
    }
    for (int32_t base = 0; start == 0 && base < span.count; base += 32) {
        int32_t mine = base + threadIdx.x % 32;
        int32_t target = mine >= span.count ? -1
                         : base == 0        ? first_target
                                            : arguments.sequences.targets[span.first + mine];
        for (uint32_t left = __ballot_sync(all_lanes, target >= 0); left; left &= left - 1) {
            int32_t lane = __ffs(left) - 1;
            size_t slot = __shfl_sync(all_lanes, target, lane);
            for (int32_t row = 0; row < width - 1 && own == column; row++) {
                int32_t token = base + lane - (width - 2) + row;
                float value = token >= 0 ? x[token * columns] : 0;
#pragma unroll
                for (int index = 0; index < usual_taps - 1; index++) {
                    value = token == index - (usual_taps - 1) ? window[index] : value;
                }
                states[(slot * (width - 1) + row) * columns] = value;
            }
        }
    }
}

/* `input` gives a row of the window, in this column or so many further on. */
template <class Input>
DEVICE float gated_mean(const cuda_convolution &pool, uint32_t column, Input input) {
    float greatest = -INFINITY;
    float sum = 0;
    float total = 0;
    for (uint32_t row = 0; row < pool.width; row++) {
        float gate = input(row, pool.columns) + pool.kernel[row * pool.columns + column];
        float top = fmaxf(greatest, gate);
        float kept = expf(greatest - top);
        float weight = expf(gate - top);
        sum = fmaf(sum, kept, weight * input(row, 0));
        total = fmaf(total, kept, weight);
        greatest = top;
    }
    return sum / total;
}

/* For any taps and dilation. A sequence's first run takes every token that reads the state.
 * With `Pools` it is a GATED_POOL, whose thread takes a column of the values and one of the gates.
 */
template <bool Pools> KERNEL(convolve_general, cuda_convolution, convolution_threads) {
    constexpr uint32_t halves = Pools ? 2 : 1;
    size_t results = arguments.columns;
    size_t columns = halves * results;
    uint32_t column = blockIdx.x * blockDim.x + threadIdx.x;
    int32_t history = (arguments.width - 1) * arguments.dilation;
    await(turn);
    const cuda_sequences &sequences = arguments.sequences;
    uint2 own = place_of_block(sequences);
    uint32_t sequence = own.x;
    uint32_t run = own.y;
    Span span(sequences, sequence);
    int32_t replayed = Replays(sequences, sequence).count;
    if (column >= results) {
        return;
    }
    const float *x = arguments.x + span.first * columns + column;
    float *states = arguments.sequences.state + column;
    auto input = [&](int32_t token, size_t offset = 0) {
        int32_t older = token + replayed;
        if (token < 0 && older >= 0) {
            size_t entry = sequences.replays[sequence * sequences.replay_columns + older];
            return sequences.journal[entry * columns + column + offset];
        }
        return token >= 0 ? x[token * columns + offset]
               : span.source >= 0
                   ? states[((span.source + 1) * size_t(history) + older) * columns + offset]
                   : 0;
    };
    int32_t end = least(history + (run + 1) * convolution_tokens, span.count);
    for (int32_t token = run ? history + run * convolution_tokens : 0; token < end; token++) {
        float sum = arguments.bias ? arguments.bias[column] : 0;
        if constexpr (Pools) {
            sum = gated_mean(arguments, column, [&](uint32_t row, size_t offset) {
                return input(token - history + int32_t(row), offset);
            });
        } else {
#pragma unroll 4
            for (uint32_t tap = 0; tap < arguments.width; tap++) {
                sum = fmaf(arguments.kernel[column * arguments.width + tap],
                           input(token - history + int32_t(tap * arguments.dilation)), sum);
            }
        }
        arguments.y[(span.first + token) * results + column] = arguments.linear ? sum : silu(sum);
        int32_t entry = sequences.journal ? sequences.entries[span.first + token] : -1;
        for (uint32_t half = 0; half < halves && entry >= 0; half++) {
            sequences.journal[entry * columns + column + half * results] =
                x[token * columns + half * results];
        }
    }
    /* Rows move up as they are stored, and the source's own slot is stored last. */
    auto store = [&](int32_t token, size_t slot) {
        for (int32_t row = 0; row < history; row++) {
            for (uint32_t half = 0; half < halves; half++) {
                states[(slot * history + row) * columns + half * results] =
                    input(token + 1 - history + row, half * results);
            }
        }
    };
    int32_t last = -1;
    for (int32_t token = 0; run == 0 && token < span.count; token++) {
        int32_t target = __ldg(&arguments.sequences.targets[span.first + token]);
        if (target >= 0 && target == span.source) {
            last = token;
        } else if (target >= 0) {
            store(token, target);
        }
    }
    if (last >= 0) {
        store(last, span.source);
    }
}

/* A block takes 32 columns of one head's state. Eight lanes share two columns, each holding 16 rows
 * of both in registers. In a slot, each column's rows lie together. As many threads again
 * stage the next tokens meanwhile. */
constexpr uint32_t delta_threads = 128;
constexpr uint32_t delta_columns = 32;

/* With `Channels`, each row of the state has its own decay. Fewer tokens are then staged at once,
 * so that two blocks still share a multiprocessor. */
template <bool Channels> constexpr uint32_t staged_tokens = Channels ? 12 : 16;

template <bool Channels> struct DeltaStage {
    static constexpr uint32_t delta_tokens = staged_tokens<Channels>;
    float4 queries[delta_tokens][CUDA_MAX_KEY_WIDTH / 4];
    float4 keys[delta_tokens][CUDA_MAX_KEY_WIDTH / 4];
    float values[delta_tokens][delta_columns];
    std::conditional_t<Channels, float4[CUDA_MAX_KEY_WIDTH / 4], float> decays[delta_tokens];
    float rates[delta_tokens];
    float overlaps[delta_tokens]; /* q . k */
    int32_t targets[delta_tokens];
};

/* An entry of the journal has a token's keys and values as x has them, and then alpha and beta. */
template <bool Channels = false>
DEVICE float *journal_entry(const cuda_delta_rule &rule, size_t entry) {
    uint32_t gates = Channels ? rule.key_width + 1 : 2;
    return rule.sequences.journal + entry * (rule.key_heads * rule.key_width +
                                             rule.value_heads * (rule.value_width + gates));
}

/* Where a token's alphas begin in its entry. */
DEVICE uint32_t gates_start(const cuda_delta_rule &rule) {
    return rule.key_heads * rule.key_width + rule.value_heads * rule.value_width;
}

DEVICE float4 normalized(const float (&x)[4], float epsilon, float scale) {
    float factor = inverse_length(x, epsilon) * scale;
    return {x[0] * factor, x[1] * factor, x[2] * factor, x[3] * factor};
}

/* The four channels whose decays a lane stages. Their constants are fetched ahead of the turn. */
struct LaneChannels {
    uint32_t channels[4] = {};
    float biases[4] = {};
    float decay = 0;

    LaneChannels() = default;

    DEVICE LaneChannels(const cuda_delta_rule &rule) : decay(rule.decay[blockIdx.y]) {
#pragma unroll
        for (uint32_t part = 0; part < 4; part++) {
            channels[part] = blockIdx.y * rule.key_width +
                             least(4 * (threadIdx.x % 32) + part, rule.key_width - 1);
            biases[part] = rule.alpha_bias[channels[part]];
        }
    }

    /* It also journals them. */
    DEVICE float4 decays(const cuda_delta_rule &rule, const float (&alphas)[4],
                         int32_t entry) const {
        float own[4];
#pragma unroll
        for (uint32_t part = 0; part < 4; part++) {
            if (entry >= 0 && blockIdx.x == 0 && 4 * (threadIdx.x % 32) + part < rule.key_width) {
                journal_entry<true>(rule, entry)[gates_start(rule) + channels[part]] = alphas[part];
            }
            own[part] = channel_decay(rule, decay, alphas[part] + biases[part]);
        }
        return {own[0], own[1], own[2], own[3]};
    }
};

DEVICE void stage_gates(DeltaStage<true> &stage, const cuda_delta_rule &rule, const Span &span,
                        const Replays &replays, int32_t token) {
    uint32_t place = gates_start(rule) + rule.value_heads * rule.key_width + blockIdx.y;
    size_t replayed = replays.count ? replays.entry_of(token) : 0;
    float beta = token < 0 ? journal_entry<true>(rule, replayed)[place]
                           : rule.beta[size_t(span.first + token) * rule.value_heads + blockIdx.y];
    if (uint32_t lane = threadIdx.x % 32; lane < stage.delta_tokens) {
        stage.rates[lane] = sigmoid(beta);
        stage.targets[lane] = token < 0 ? -1 : rule.sequences.targets[span.first + token];
    }
    bool journals = rule.sequences.journal && token >= 0 && blockIdx.x == 0;
    if (int32_t entry = journals ? rule.sequences.entries[span.first + token] : -1; entry >= 0) {
        journal_entry<true>(rule, entry)[place] = beta;
    }
}

DEVICE void stage_gates(DeltaStage<false> &stage, const cuda_delta_rule &rule, const Span &span,
                        const Replays &replays, int32_t token) {
    uint32_t head = blockIdx.y;
    uint32_t gates = gates_start(rule) + head;
    const float *alphas = rule.alpha + ptrdiff_t(span.first + token) * rule.value_heads + head;
    const float *betas = rule.beta + ptrdiff_t(span.first + token) * rule.value_heads + head;
    size_t replayed = replays.count ? replays.entry_of(token) : 0;
    if (token < 0) {
        alphas = journal_entry(rule, replayed) + gates;
        betas = alphas + rule.value_heads;
    }
    float alpha = *alphas;
    float beta = *betas;
    int32_t target = token < 0 ? -1 : rule.sequences.targets[span.first + token];
    bool journals = rule.sequences.journal && token >= 0 && blockIdx.x == 0;
    int32_t entry = journals ? rule.sequences.entries[span.first + token] : -1;
    if (uint32_t lane = threadIdx.x % 32; lane < stage.delta_tokens) {
        stage.decays[lane] = expf(rule.decay[head] * softplus(alpha + rule.alpha_bias[head]));
        stage.rates[lane] = sigmoid(beta);
        stage.targets[lane] = target;
    }
    if (entry >= 0) {
        journal_entry(rule, entry)[gates] = alpha;
        journal_entry(rule, entry)[gates + rule.value_heads] = beta;
    }
}

/* Each block stores its own values, and of those that share a key, the first stores that. */
template <bool Channels>
DEVICE void journal_token(const cuda_delta_rule &rule, size_t entry, const float (&k)[4], float v) {
    uint32_t lane = threadIdx.x % 32;
    uint32_t head = blockIdx.y;
    uint32_t column = blockIdx.x * delta_columns + lane;
    float *keys = journal_entry<Channels>(rule, entry);
    if (column < rule.value_width) {
        keys[rule.key_heads * rule.key_width + head * rule.value_width + column] = v;
    }
    if (blockIdx.x == 0 && head % rule.value_run == 0 && head / rule.value_run < rule.key_heads) {
#pragma unroll
        for (uint32_t part = 0; part < 4; part++) {
            if (4 * lane + part < rule.key_width) {
                keys[head / rule.value_run * rule.key_width + 4 * lane + part] = k[part];
            }
        }
    }
}

/* `first` counts from the sequence's own first token. A replayed token's key serves as its query.
 */
template <bool Channels>
DEVICE void stage_tokens(DeltaStage<Channels> &stage, const cuda_delta_rule &rule, const Span &span,
                         const Replays &replays, const LaneChannels &own, int32_t first,
                         uint32_t count) {
    constexpr uint32_t together = staged_tokens<Channels> / (delta_threads / 32);
    uint32_t lane = threadIdx.x % 32;
    uint32_t head = blockIdx.y;
    uint32_t keys = rule.key_heads * rule.key_width;
    uint32_t key_column = head / rule.value_run % rule.key_heads * rule.key_width;
    uint32_t column = blockIdx.x * delta_columns + lane;
    uint32_t base = threadIdx.x / 32 * together;
    if (threadIdx.x / 32 == 3) { /* the warp that is least likely to have tokens */
        stage_gates(stage, rule, span, replays, first + int32_t(least(lane, count - 1)));
    }
    if (base < count) {
        float q[together][4];
        float k[together][4];
        float v[together];
        [[maybe_unused]] float alphas[together][4];
        int32_t entries[together];
#pragma unroll
        for (uint32_t index = 0; index < together; index++) {
            int32_t token = first + int32_t(least(base + index, count - 1));
            const float *queries =
                token < 0 ? journal_entry<Channels>(rule, replays.entry_of(token))
                          : rule.x + size_t(span.first + token) *
                                         (2 * keys + rule.value_heads * rule.value_width);
            const float *x = token < 0 ? queries : queries + keys;
            bool journals = rule.sequences.journal && token >= 0 && base + index < count;
            entries[index] = journals ? rule.sequences.entries[span.first + token] : -1;
#pragma unroll
            for (uint32_t part = 0; part < 4; part++) {
                uint32_t element = 4 * lane + part;
                q[index][part] = element < rule.key_width ? queries[key_column + element] : 0;
                k[index][part] = element < rule.key_width ? x[key_column + element] : 0;
            }
            v[index] = column < rule.value_width ? x[keys + head * rule.value_width + column] : 0;
            if constexpr (Channels) {
                const float *row = token < 0 ? x + gates_start(rule)
                                             : rule.alpha + size_t(span.first + token) *
                                                                rule.value_heads * rule.key_width;
#pragma unroll
                for (uint32_t part = 0; part < 4; part++) {
                    alphas[index][part] = row[own.channels[part]];
                }
            }
        }
#pragma unroll
        for (uint32_t index = 0; index < together; index++) {
            float4 query = normalized(q[index], rule.epsilon, rsqrtf(float(rule.key_width)));
            float4 key = normalized(k[index], rule.epsilon, 1);
            float overlap = lanes_sum(fmaf(query.x, key.x, query.y * key.y) +
                                      fmaf(query.z, key.z, query.w * key.w));
            if (lane == 0) {
                stage.overlaps[base + index] = overlap;
            }
            stage.queries[base + index][lane] = query;
            stage.keys[base + index][lane] = key;
            stage.values[base + index][lane] = v[index];
            if constexpr (Channels) {
                stage.decays[base + index][lane] = own.decays(rule, alphas[index], entries[index]);
            }
            if (entries[index] >= 0) {
                journal_token<Channels>(rule, entries[index], k[index], v[index]);
            }
        }
    }
}

/* Over this lane's rows. */
DEVICE float dot(const float4 (&one)[4], const float4 (&other)[4]) {
    float2 sum = {};
#pragma unroll
    for (int part = 0; part < 4; part++) {
        sum = {fmaf(one[part].x, other[part].x, sum.x), fmaf(one[part].y, other[part].y, sum.y)};
        sum = {fmaf(one[part].z, other[part].z, sum.x), fmaf(one[part].w, other[part].w, sum.y)};
    }
    return sum.x + sum.y;
}

/* Both products are taken with the old state, so that only one sum over lanes holds up the next
 * token. Returns the result for column `threadIdx.x % 2`. */
template <bool Channels>
DEVICE float advance(float4 (&state)[2][4], const DeltaStage<Channels> &stage, uint32_t token) {
    float4 q[4];
    float4 k[4];
#pragma unroll
    for (uint32_t part = 0; part < 4; part++) {
        k[part] = stage.keys[token][8 * part + threadIdx.x % 8];
        q[part] = stage.queries[token][8 * part + threadIdx.x % 8];
    }
    float decay = 1;
    if constexpr (Channels) {
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float4 &m = state[index / 4][index % 4];
            float4 own = stage.decays[token][8 * (index % 4) + threadIdx.x % 8];
            m = {m.x * own.x, m.y * own.y, m.z * own.z, m.w * own.w};
        }
    } else {
        decay = stage.decays[token];
    }
    float changes[2];
#pragma unroll
    for (uint32_t column = 0; column < 2; column++) {
        float value = stage.values[token][threadIdx.x / 8 * 2 + column];
        changes[column] =
            stage.rates[token] * fmaf(-decay, lanes_sum<8>(dot(k, state[column])), value);
    }
    bool odd = threadIdx.x % 2;
    float answers[2] = {dot(q, state[0]), dot(q, state[1])};
    float answer = (odd ? answers[1] : answers[0]) +
                   __shfl_xor_sync(all_lanes, odd ? answers[0] : answers[1], 1);
    answer += __shfl_xor_sync(all_lanes, answer, 2);
    answer += __shfl_xor_sync(all_lanes, answer, 4);
#pragma unroll
    for (uint32_t index = 0; index < 8; index++) {
        float4 &m = state[index / 4][index % 4];
        float4 key = k[index % 4];
        float change = changes[index / 4];
        m = {fmaf(key.x, change, m.x * decay), fmaf(key.y, change, m.y * decay),
             fmaf(key.z, change, m.z * decay), fmaf(key.w, change, m.w * decay)};
    }
    return fmaf(answer, decay, stage.overlaps[token] * (odd ? changes[1] : changes[0]));
}

/* Loads or stores the thread's share of a slot. `Whole` promises that every thread has a full one.
 */
template <bool Whole, bool Store>
DEVICE void move_state(float4 (&state)[2][4], const cuda_delta_rule &rule, size_t slot) {
    uint32_t height = Whole ? CUDA_MAX_KEY_WIDTH : rule.key_width;
    uint32_t first = blockIdx.x * delta_columns + threadIdx.x / 8 * 2;
    float *memory = rule.sequences.state + threadIdx.x % 8 * 4 +
                    ((slot * rule.value_heads + blockIdx.y) * rule.value_width + first) * height;
#pragma unroll
    for (uint32_t index = 0; index < 8; index++) {
        float4 &held = state[index / 4][index % 4];
        float *kept = memory + index / 4 * height + index % 4 * 32;
        if constexpr (Whole) {
            (Store ? place<float4>(kept, 0) : held) = Store ? held : at<float4>(kept, 0);
        } else {
            float *parts[] = {&held.x, &held.y, &held.z, &held.w};
#pragma unroll
            for (uint32_t part = 0; part < 4; part++) {
                if (first + index / 4 < rule.value_width &&
                    index % 4 * 32 + threadIdx.x % 8 * 4 + part < height) {
                    (Store ? kept[part] : *parts[part]) = Store ? *parts[part] : kept[part];
                }
            }
        }
    }
}

template <bool Whole, bool Channels> KERNEL(delta_rule, cuda_delta_rule, 2 * delta_threads, 2) {
    constexpr uint32_t delta_tokens = staged_tokens<Channels>;
    __shared__ DeltaStage<Channels> stages[2];
    const cuda_delta_rule &rule = arguments;
    if (!rule.sequences.ready) {
        await_predecessors();
    }
    Span span(rule.sequences, blockIdx.z);
    Replays replays(rule.sequences, blockIdx.z);
    int32_t total = span.count ? replays.count + span.count : 0;
    if (threadIdx.y == 1) {
        LaneChannels own = Channels ? LaneChannels(rule) : LaneChannels();
        await(turn);
        for (int32_t done = 0; done < total; done += delta_tokens) {
            stage_tokens(stages[done / delta_tokens % 2], rule, span, replays, own,
                         done - replays.count, least(delta_tokens, total - done));
            meet_threads(2 * delta_threads);
        }
        return;
    }
    float4 state[2][4] = {};
    if (span.source >= 0) {
        move_state<Whole, false>(state, rule, span.source);
    }
    await(turn);
    uint32_t column = blockIdx.x * delta_columns + threadIdx.x / 8 * 2 + threadIdx.x % 8;
    bool stores = threadIdx.x % 8 < 2 && column < rule.value_width;
    uint32_t y_columns = rule.value_heads * rule.value_width;
    float *y = rule.y + size_t(span.first) * y_columns + blockIdx.y * rule.value_width + column;
    for (int32_t done = 0; done < total; done += delta_tokens) {
        const DeltaStage<Channels> &stage = stages[done / delta_tokens % 2];
        uint32_t count = least(delta_tokens, total - done);
        meet_threads(2 * delta_threads);
        /* Most runs of a prompt store no state. Without that branch, tokens overlap. */
        if (count == delta_tokens && done >= replays.count &&
            !__ballot_sync(all_lanes, stage.targets[threadIdx.x % delta_tokens] >= 0)) {
#pragma unroll 4
            for (uint32_t token = 0; token < delta_tokens; token++, y += y_columns) {
                float result = advance(state, stage, token);
                if (stores) {
                    *y = result;
                }
            }
            continue;
        }
#pragma unroll 1
        for (uint32_t token = 0; token < count; token++) {
            float result = advance(state, stage, token);
            if (done + int32_t(token) < replays.count) {
                continue;
            }
            if (stores) {
                *y = result;
            }
            y += y_columns;
            if (stage.targets[token] >= 0) {
                move_state<Whole, true>(state, rule, stage.targets[token]);
            }
        }
    }
}

void cuda_run_convolution(cuda_queue *queue, const cuda_convolution *convolution) {
    const cuda_sequences &sequences = convolution->sequences;
    dim3 grid(divide_up(convolution->columns, convolution_threads), sequences.count,
              divide_up(sequences.tokens - sequences.count + 1, convolution_tokens));
    if (numbers_runs(sequences)) {
        grid = dim3(grid.x, 1, Runs::count(sequences));
    }
    bool usual = convolution->width <= usual_taps && convolution->dilation == 1;
    launch(queue, "convolve",
           convolution->pools ? convolve_general<true>
           : usual            ? convolve
                              : convolve_general<false>,
           {grid, convolution_threads}, *convolution);
}

void cuda_run_delta_rule(cuda_queue *queue, const cuda_delta_rule *rule) {
    dim3 grid(divide_up(rule->value_width, delta_columns), rule->value_heads,
              rule->sequences.count);
    bool whole = rule->key_width == CUDA_MAX_KEY_WIDTH && rule->value_width % delta_columns == 0;
    auto kernel = whole ? delta_rule<true, false> : delta_rule<false, false>;
    if (rule->per_channel) {
        kernel = whole ? delta_rule<true, true> : delta_rule<false, true>;
    }
    launch(queue, "delta rule", kernel, {grid, dim3(delta_threads, 2)}, *rule);
}
