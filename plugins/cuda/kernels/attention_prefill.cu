/* Flash attention for a prompt. A block takes 64 queries that share a KV head, and loads each run's
 * values while it scores the keys, and the next keys while it adds the values. A head of two parts
 * has a row of the block's threads for each. Where two pieces meet among the 64, each has a block
 * to itself: a query's result does not depend on those beside it. */
#include "attention.cuh"
#include "pieces.cuh"

constexpr uint32_t threads = 128;
constexpr uint32_t block_queries = threads / 2;

template <int Width> constexpr int run_of = Width > 128 ? 32 : 64;

/* A part's keys and values, and then its scores if there is another part to add them to. */
template <int Width, int Parts>
constexpr uint32_t part_bytes = run_of<Width> * 4 * (Width + (Parts > 1 ? block_queries : 0));

/* None, or a sigmoid. Unrolled, any other would be more code than is worth fetching. */
DEVICE bool has_bare_gate(const cuda_gate &gate) {
    const cuda_activation &activation = gate.activation;
    return !gate.values || (activation.kind == SPK_ACTIVATION_SIGMOID &&
                            activation.limit == INFINITY && activation.offset == 0);
}

/* One of a lane's two queries, from element `first` of the result on. The lane's four pairs of each
 * run of 32 lie together in the GEMM's operand. */
template <int Width>
DEVICE void store_as_operand(const cuda_attention &attention, const float (&outputs)[Width / 8][4],
                             int query, float factor, size_t first, uint32_t lane) {
    constexpr uint32_t batch = Width < 128 ? 8 : 16; /* of gates that are loaded together */
    const cuda_gate &gate = attention.gate;
#pragma unroll
    for (uint32_t base = 0; base < Width / 8; base += batch) {
        float2 pairs[batch];
#pragma unroll
        for (uint32_t step = 0; step < batch; step++) {
            const float *own = &outputs[base + step][2 * query];
            pairs[step] = {own[0] * factor, own[1] * factor};
        }
        if (gate.values) {
            float2 gates[batch];
#pragma unroll
            for (uint32_t step = 0; step < batch; step++) {
                gates[step] = at<float2>(gate.values + first, 4 * (base + step) + lane % 4);
            }
#pragma unroll
            for (uint32_t step = 0; step < batch; step++) {
                pairs[step] = {sigmoid(gates[step].x) * pairs[step].x,
                               sigmoid(gates[step].y) * pairs[step].y};
            }
        }
#pragma unroll
        for (uint32_t step = 0; step < batch; step += 4) {
            auto word = [&](int index) {
                return as_operand(pairs[step + index].x, pairs[step + index].y);
            };
            place<uint4>(attention.y.operand.data + first,
                         base + step + lane % 4) = {word(0), word(1), word(2), word(3)};
        }
    }
}

/* Looking `Ahead` takes registers that the others cannot spare. */
template <int Width, int Parts, bool Latent, bool Ahead>
KERNEL(attend_prefill, cuda_attention, Parts *threads,
       Parts > 1     ? 1
       : Width > 128 ? 2
                     : 3) {
    constexpr int run = run_of<Width>;
    const cuda_attention &attention = arguments;
    uint32_t part = Parts > 1 ? threadIdx.y : 0;
    uint8_t *keys = shared_memory() + part * part_bytes<Width, Parts>;
    uint8_t *values = keys + run * Width * 2;
    uint32_t lane = threadIdx.x % 32;
    uint32_t kv_head = blockIdx.x % attention.kv_heads;
    uint32_t group = attention.heads / attention.kv_heads;
    /* The longest go first. */
    uint32_t first = (gridDim.x - 1 - blockIdx.x) / attention.kv_heads * block_queries;
    TokenRange tokens = {first / group,
                         least(divide_up(first + block_queries, group), attention.tokens)};
    await(turn);
    if (attention.pieces) {
        tokens = piece_within(attention.table_rows, tokens, blockIdx.y);
    }
    if (tokens.first == tokens.end) {
        return;
    }
    int32_t common = attention.positions[tokens.first];
    if (common >= attention.prefill_end) {
        return;
    }
    tokens.end = tokens.first + least(tokens.end - tokens.first, attention.prefill_end - common);
    uint32_t query_end = least(first + block_queries, tokens.end * group);
    first = first > tokens.first * group ? first : tokens.first * group;

    uint32_t queries[2];
    int32_t positions[2];
    int32_t aheads[2];
    const uint16_t *rows[2];
#pragma unroll
    for (int index = 0; index < 2; index++) {
        queries[index] = first + threadIdx.x / 32 * 16 + lane / 4 + 8 * index;
        uint32_t query = least(queries[index], query_end - 1);
        aheads[index] = Ahead ? attention.aheads[query / group] : 0;
        positions[index] = attention.positions[query / group] + aheads[index];
        rows[index] = attention.queries + part * Width +
                      (size_t(query / group) * attention.heads + kv_head * group + query % group) *
                          Parts * Width;
    }
    int32_t last =
        attention.positions[tokens.end - 1] + (Ahead ? attention.aheads[tokens.end - 1] : 0);
    const int32_t *pages = pages_of(attention, tokens.end - 1);
    int32_t start = window_start(attention, common) / run * run;
    uint32_t part_offset = part * (attention.slab_bytes / Parts);
    const uint8_t *slab = key_slab<Latent>(attention, pages[start / 64], kv_head) + part_offset;
    stage_rows<Width, run, threads>(keys, Consecutive{slab, start & 63}, attention.quantized,
                                    last + 1 - start, threadIdx.x);
    Softmax<Width, run> softmax;
    softmax.load_queries(rows[0], rows[1], lane);

    for (; start <= last; start += run) {
        int32_t next_page = pages[least(start + run, last) / 64];
        copy_wait<0>();
        __syncthreads();
        stage_rows<Width, run, threads>(
            values, Consecutive{slab + (Latent ? 0 : attention.slab_bytes), start & 63},
            attention.quantized, last + 1 - start, threadIdx.x);
        softmax.score(keys, attention.scale, lane);
        uint8_t *scores = shared_memory() + run * 4 * (Width + threadIdx.x / 32 * 16);
        if constexpr (Parts > 1) {
            softmax.give_scores(scores + part * part_bytes<Width, Parts>, lane);
        }
        copy_wait<0>();
        __syncthreads();
        if constexpr (Parts > 1) {
            softmax.add_scores(scores + (1 - part) * part_bytes<Width, Parts>, lane);
        }
        slab = key_slab<Latent>(attention, next_page, kv_head) + part_offset;
        if (start + run <= last) {
            stage_rows<Width, run, threads>(keys, Consecutive{slab, (start + run) & 63},
                                            attention.quantized, last + 1 - start - run,
                                            threadIdx.x);
        }
        if (start + run - 1 > common || uint32_t(last - start) >= attention.window) {
            softmax.mask(positions[0] - start, positions[1] - start, attention.window + aheads[0],
                         attention.window + aheads[1], lane);
        }
        softmax.exponentiate();
        softmax.add_values(values, lane);
    }

    float factors[2];
#pragma unroll
    for (int index = 0; index < 2; index++) {
        float sink = sink_of(attention, kv_head * group + queries[index] % group);
        factors[index] =
            1 / (lanes_sum<4>(softmax.sums[index]) + power_of_two(sink - softmax.greatest[index]));
    }
    if (attention.width == Parts * Width && attention.y.operand.gemm && !attention.y.plain &&
        has_bare_gate(attention.gate)) {
#pragma unroll
        for (int index = 0; index < 2; index++) {
            if (queries[index] < query_end) {
                size_t head = size_t(queries[index] / group) * attention.heads + kv_head * group +
                              queries[index] % group;
                store_as_operand<Width>(attention, softmax.outputs, index, factors[index],
                                        (head * Parts + part) * Width, lane);
            }
        }
        return;
    }
    /* Any other result goes through shared memory, so that one small loop stores whole lines. */
    __syncthreads();
    float2 *results = &place<float2>(keys, threadIdx.x / 32 * 4 * Width);
#pragma unroll
    for (int index = 0; index < 2; index++) {
        float factor = factors[index];
#pragma unroll
        for (uint32_t step = 0; step < Width / 8; step++) {
            results[lane / 4 * (Width / 2) + (step ^ lane / 4) * 4 + lane % 4] = {
                softmax.outputs[step][2 * index] * factor,
                softmax.outputs[step][2 * index + 1] * factor};
        }
        __syncwarp();
        uint32_t base = queries[index] - lane / 4;
#pragma unroll 1
        for (uint32_t row = 0; row < 8 && base + row < query_end; row++) {
#pragma unroll
            for (uint32_t pair = lane; pair < Width / 2; pair += 32) {
                float2 result = results[row * (Width / 2) + (pair ^ row * 4)];
                store_attended(attention, (base + row) / group,
                               kv_head * group + (base + row) % group, part * Width + 2 * pair,
                               result.x, result.y);
            }
        }
        __syncwarp();
    }
}

template <int Width, int Parts = 1, bool Latent = false, bool Ahead = false>
static void run_width(cuda_queue *queue, const cuda_attention &attention) {
    uint32_t queries = attention.tokens * (attention.heads / attention.kv_heads);
    launch(queue, "attend prefill", attend_prefill<Width, Parts, Latent, Ahead>,
           {dim3(divide_up(queries, block_queries) * attention.kv_heads, attention.pieces ? 2 : 1),
            dim3(threads, Parts), Parts * part_bytes<Width, Parts>},
           attention);
}

void cuda_attend_prefill(cuda_queue *queue, const cuda_attention *attention) {
    uint32_t width = attention->padded_width;
    if (attention->aheads) {
        (width == 64 ? run_width<64, 1, false, true> : run_width<256, 1, false, true>)(queue,
                                                                                       *attention);
        return;
    }
    if (attention->latent) {
        (width == 64 ? run_width<64, 1, true> : run_width<256, 2, true>)(queue, *attention);
        return;
    }
    (width == 64    ? run_width<64>
     : width == 128 ? run_width<128>
     : width == 256 ? run_width<256>
                    : run_width<256, 2>)(queue, *attention);
}
