/* Flash attention for a prompt. A block takes 64 queries that share a KV head, and loads each run's
 * values while it scores the keys, and the next keys while it adds the values. */
#include "attention.cuh"

constexpr uint32_t threads = 128;
constexpr uint32_t block_queries = threads / 2;

template <int Width> constexpr int run_of = Width > 128 ? 32 : 64;

template <int Width> KERNEL(attend_wide, cuda_attention, threads, Width > 128 ? 2 : 3) {
    constexpr int run = run_of<Width>;
    const cuda_attention &attention = arguments;
    uint8_t *keys = shared_memory();
    uint8_t *values = keys + run * Width * 2;
    uint32_t lane = threadIdx.x % 32;
    uint32_t kv_head = blockIdx.x % attention.kv_heads;
    uint32_t group = attention.heads / attention.kv_heads;
    uint32_t query_count = attention.tokens * group;
    /* The longest go first. */
    uint32_t first = (gridDim.x - 1 - blockIdx.x) / attention.kv_heads * block_queries;
    await(turn);

    uint32_t queries[2];
    int32_t positions[2];
    const uint16_t *rows[2];
#pragma unroll
    for (int index = 0; index < 2; index++) {
        queries[index] = first + threadIdx.x / 32 * 16 + lane / 4 + 8 * index;
        uint32_t query = least(queries[index], query_count - 1);
        positions[index] = attention.positions[query / group];
        rows[index] =
            attention.queries +
            (size_t(query / group) * attention.heads + kv_head * group + query % group) * Width;
    }
    int32_t common = attention.positions[first / group];
    int32_t last = attention.positions[least(first + block_queries - 1, query_count - 1) / group];
    const int32_t *pages = pages_of(attention, 0);
    const uint8_t *slab = key_slab(attention, pages[0], kv_head);
    stage_rows<Width, run, threads>(keys, slab, attention.quantized, 0, last + 1, threadIdx.x);
    Softmax<Width, run> softmax;
    softmax.load_queries(rows[0], rows[1], lane);

    for (int32_t start = 0; start <= last; start += run) {
        int32_t next_page = pages[least(start + run, last) / 64];
        copy_wait<0>();
        __syncthreads();
        stage_rows<Width, run, threads>(values, slab + attention.slab_bytes, attention.quantized,
                                        start % 64, last + 1 - start, threadIdx.x);
        softmax.score(keys, attention.scale, lane);
        copy_wait<0>();
        __syncthreads();
        slab = key_slab(attention, next_page, kv_head);
        if (start + run <= last) {
            stage_rows<Width, run, threads>(keys, slab, attention.quantized, (start + run) % 64,
                                            last + 1 - start - run, threadIdx.x);
        }
        if (start + run - 1 > common) {
            softmax.mask(positions[0] - start, positions[1] - start, lane);
        }
        softmax.exponentiate();
        softmax.add_values(values, lane);
    }

    /* Through shared memory, so that one small loop stores whole lines. */
    __syncthreads();
    float2 *results = &place<float2>(keys, threadIdx.x / 32 * 4 * Width);
#pragma unroll
    for (int index = 0; index < 2; index++) {
        float factor = 1 / lanes_sum<4>(softmax.sums[index]);
#pragma unroll
        for (uint32_t step = 0; step < Width / 8; step++) {
            results[lane / 4 * (Width / 2) + (step ^ lane / 4) * 4 + lane % 4] = {
                softmax.outputs[step][2 * index] * factor,
                softmax.outputs[step][2 * index + 1] * factor};
        }
        __syncwarp();
        uint32_t base = queries[index] - lane / 4;
#pragma unroll 1
        for (uint32_t row = 0; row < 8 && base + row < query_count; row++) {
#pragma unroll
            for (uint32_t pair = lane; pair < Width / 2; pair += 32) {
                float2 result = results[row * (Width / 2) + (pair ^ row * 4)];
                store_attended(attention, (base + row) / group,
                               kv_head * group + (base + row) % group, 2 * pair, result.x,
                               result.y);
            }
        }
        __syncwarp();
    }
}

template <int Width> static void run_width(cuda_queue *queue, const cuda_attention &attention) {
    uint32_t queries = attention.tokens * (attention.heads / attention.kv_heads);
    launch(queue, "attend wide", attend_wide<Width>,
           {divide_up(queries, block_queries) * attention.kv_heads, threads,
            run_of<Width> * Width * 4},
           attention);
}

void cuda_attend_wide(cuda_queue *queue, const cuda_attention *attention) {
    uint32_t width = attention->padded_width;
    (width == 64    ? run_width<64>
     : width == 128 ? run_width<128>
                    : run_width<256>)(queue, *attention);
}
