/* The gated delta rule, token by token. It does the same arithmetic however a sequence is cut. Long
 * prompts have chunks.cuh instead. */
#include "delta_rule.cuh"
#include "pieces.cuh"

#include <type_traits>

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

/* With one `Team`, the same threads stage the tokens and then take them. Twice as many blocks then
 * fit, which many sequences of a token or two need to keep memory busy. */
template <bool Whole, bool Channels, uint32_t Teams>
KERNEL(delta_rule, cuda_delta_rule, Teams *delta_threads, 4 / Teams) {
    constexpr uint32_t delta_tokens = staged_tokens<Channels>;
    __shared__ DeltaStage<Channels> stages[Teams];
    const cuda_delta_rule &rule = arguments;
    if (!rule.sequences.ready) {
        await_predecessors();
    }
    Span span(rule.sequences, blockIdx.z);
    Replays replays(rule.sequences, blockIdx.z);
    int32_t total = span.count ? replays.count + span.count : 0;
    auto stage_from = [&](int32_t done, const LaneChannels &own) INLINED {
        stage_tokens(stages[done / delta_tokens % Teams], rule, span, replays, own,
                     done - replays.count, least(delta_tokens, total - done));
    };
    if (Teams == 2 && threadIdx.y == 1) {
        LaneChannels own = Channels ? LaneChannels(rule) : LaneChannels();
        await(turn);
        for (int32_t done = 0; done < total; done += delta_tokens) {
            stage_from(done, own);
            meet_threads(Teams * delta_threads);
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
        const DeltaStage<Channels> &stage = stages[done / delta_tokens % Teams];
        uint32_t count = least(delta_tokens, total - done);
        if (Teams == 1) {
            meet_threads(delta_threads);
            stage_from(done, Channels ? LaneChannels(rule) : LaneChannels());
        }
        meet_threads(Teams * delta_threads);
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

template <bool Channels> static auto kernel_of(bool whole, uint32_t teams) {
    return !whole       ? delta_rule<false, Channels, 2>
           : teams == 1 ? delta_rule<true, Channels, 1>
                        : delta_rule<true, Channels, 2>;
}

void cuda_run_delta_rule(cuda_queue *queue, const cuda_delta_rule *rule) {
    const cuda_sequences &sequences = rule->sequences;
    dim3 grid(divide_up(rule->value_width, delta_columns), rule->value_heads, sequences.count);
    bool whole = rule->key_width == CUDA_MAX_KEY_WIDTH && rule->value_width % delta_columns == 0;
    bool many = grid.x * grid.y * grid.z > 2 * queue->multiprocessors;
    uint32_t teams = whole && many && sequences.tokens <= 4 * sequences.count ? 1 : 2;
    launch(queue, "delta rule",
           (rule->per_channel ? kernel_of<true> : kernel_of<false>)(whole, teams),
           {grid, dim3(delta_threads, teams)}, *rule);
}
