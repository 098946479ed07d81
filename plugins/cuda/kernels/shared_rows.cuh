/* Attention in which all of a token's heads see the same rows of 512, as keys and as values. A
 * block gathers each run of them once, while it works on the run before. Two warps share 16 heads,
 * and each has one half of their width. */
#ifndef SPK_CUDA_SHARED_ROWS_CUH
#define SPK_CUDA_SHARED_ROWS_CUH

#include "attention.cuh"

constexpr uint32_t part_width = CUDA_MAX_HEAD_WIDTH / 2;
constexpr uint32_t run = 32;
constexpr uint32_t stage_bytes = run * CUDA_MAX_HEAD_WIDTH * 2;
constexpr uint32_t score_bytes = 16 * run * sizeof(float);
constexpr uint32_t most_warps = 8;

using SharedSoftmax = Softmax<part_width, run>;

static inline Shape shape_of_tokens(uint32_t tokens, uint32_t heads) {
    uint32_t all_warps = 2 * divide_up(heads, 16);
    uint32_t warps = least(all_warps, most_warps);
    return {dim3(tokens, divide_up(all_warps, warps)), dim3(32, warps),
            2 * stage_bytes + warps * score_bytes};
}

DEVICE const uint8_t *address_of_lane(const uint8_t *own, uint32_t lane) {
    uint64_t address = reinterpret_cast<uint64_t>(own);
    return global_address(uint64_t(__shfl_sync(all_lanes, uint32_t(address >> 32), lane)) << 32 |
                          __shfl_sync(all_lanes, uint32_t(address), lane));
}

/* Of the warp's 16. */
DEVICE uint32_t first_head_of_warp() {
    return (blockIdx.y * blockDim.y + threadIdx.y) / 2 * 16;
}

/* A Sight has the `count` of the rows that a token sees, their `width`, and as `row(place)` where
 * the warp's part of each is. Lane r knows that of row r. A warp copies one part of a row at a
 * time. */
template <class Sight>
DEVICE void stage_run(uint8_t *stage, const Sight &sight, const uint8_t *own, uint32_t start) {
    uint32_t part = threadIdx.y % 2;
    bool within = part * part_width + 8 * threadIdx.x < sight.width;
#pragma unroll 4
    for (uint32_t row = threadIdx.y / 2; row < run; row += blockDim.y / 2) {
        copy_start(stage + part * stage_bytes / 2 + staged_offset<part_width>(row, threadIdx.x),
                   address_of_lane(own, row) + (within ? 16 * threadIdx.x : 0),
                   within && start + row < sight.count);
    }
    copy_commit();
}

/* `queries` are the token's, in F16. */
template <class Sight>
DEVICE void attend_rows(SharedSoftmax &softmax, const Sight &sight, const uint16_t *queries,
                        uint32_t heads, float scale) {
    uint32_t lane = threadIdx.x;
    uint32_t warp = threadIdx.y;
    auto find = [&](uint32_t first) { return sight.row(least(first + lane, sight.count - 1)); };
    stage_run(shared_memory(), sight, find(0), 0);
    const uint8_t *next = find(run);
    auto query = [&](uint32_t row) {
        return queries + (2 * least(first_head_of_warp() + row, heads - 1) + warp % 2) * part_width;
    };
    softmax.load_queries(query(lane / 4), query(lane / 4 + 8), lane);
    uint8_t *scores = shared_memory() + 2 * stage_bytes;
    for (uint32_t start = 0, stage = 0; start < sight.count; start += run, stage ^= stage_bytes) {
        copy_wait<0>();
        __syncthreads();
        if (start + run < sight.count) {
            stage_run(shared_memory() + (stage ^ stage_bytes), sight, next, start + run);
            next = find(start + 2 * run);
        }
        const uint8_t *rows = shared_memory() + stage + warp % 2 * stage_bytes / 2;
        softmax.score(rows, scale, lane);
        softmax.give_scores(scores + warp * score_bytes, lane);
        __syncthreads();
        softmax.add_scores(scores + (warp ^ 1) * score_bytes, lane);
        if (start + run > sight.count) {
            int32_t last = int32_t(sight.count - 1 - start);
            softmax.mask(last, last, INT32_MAX, lane);
        }
        softmax.exponentiate();
        softmax.add_values(rows, lane);
    }
    __syncthreads();
}

/* Hands out the results of the warp's heads through shared memory, so that whole lines are stored.
 * factor(head, greatest score, sum) scales a head's. Then storer(element) gives a function of a
 * head and its pair there, which serves eight heads. */
template <class Factor, class Storer>
DEVICE void store_rows(const SharedSoftmax &softmax, uint32_t heads, uint32_t width, Factor factor,
                       Storer storer) {
    uint32_t lane = threadIdx.x;
    uint32_t first = threadIdx.y % 2 * part_width;
    float2 *results = &place<float2>(shared_memory(), threadIdx.y * 4 * part_width);
#pragma unroll
    for (uint32_t index = 0; index < 2; index++) {
        uint32_t head = first_head_of_warp() + 8 * index;
        float sum = lanes_sum<4>(softmax.sums[index]);
        float own =
            head + lane / 4 < heads ? factor(head + lane / 4, softmax.greatest[index], sum) : 0;
#pragma unroll
        for (uint32_t step = 0; step < part_width / 8; step++) {
            results[lane / 4 * (part_width / 2) + (step ^ lane / 4) * 4 + lane % 4] = {
                softmax.outputs[step][2 * index] * own, softmax.outputs[step][2 * index + 1] * own};
        }
        __syncwarp();
#pragma unroll 1
        for (uint32_t pair = lane; pair < part_width / 2 && first + 2 * pair < width; pair += 32) {
            auto store = storer(first + 2 * pair);
#pragma unroll
            for (uint32_t row = 0; row < 8 && head + row < heads; row++) {
                store(head + row, results[row * (part_width / 2) + (pair ^ row * 4)]);
            }
        }
        __syncwarp();
    }
}

#endif
