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
constexpr uint32_t listed_rows = 768;

using SharedSoftmax = Softmax<part_width, run>;

static inline Shape shape_of_tokens(uint32_t tokens, uint32_t heads) {
    uint32_t all_warps = 2 * divide_up(heads, 16);
    uint32_t warps = least(all_warps, most_warps);
    return {dim3(tokens, divide_up(all_warps, warps)), dim3(32, warps),
            2 * stage_bytes + listed_rows * uint32_t(sizeof(uint64_t)) + warps * score_bytes};
}

/* Of the warp's 16. */
DEVICE uint32_t first_head_of_warp() {
    return (blockIdx.y * blockDim.y + threadIdx.y) / 2 * 16;
}

/* A Sight has the `count` of the rows that a token sees, their `width`, where each is as
 * `row(place)`, and the `part_bytes` from its first part to its second. A row takes several loads
 * to find, one after another, so a block lists many at once. */
template <class Sight> DEVICE void list_rows(uint64_t *list, const Sight &sight, uint32_t first) {
    uint32_t count = least(listed_rows, divide_up(sight.count - first, run) * run);
#pragma unroll 1
    for (uint32_t index = 32 * threadIdx.y + threadIdx.x; index < count; index += 32 * blockDim.y) {
        list[index] = reinterpret_cast<uint64_t>(sight.row(least(first + index, sight.count - 1)));
    }
    __syncthreads();
}

/* A warp copies one part of eight rows at a time. */
template <class Sight>
DEVICE void stage_run(uint8_t *stage, uint64_t *list, const Sight &sight, uint32_t start) {
    if (start % listed_rows == 0) {
        list_rows(list, sight, start);
    }
    uint32_t part = threadIdx.y % 2;
    bool within = part * part_width + 8 * threadIdx.x < sight.width;
    uint32_t offset = within ? part * sight.part_bytes + 16 * threadIdx.x : 0;
#pragma unroll 1
    for (uint32_t first = threadIdx.y / 2 * 8; first < run; first += blockDim.y / 2 * 8) {
        uint64_t rows[8];
#pragma unroll
        for (uint32_t row = 0; row < 8; row++) {
            rows[row] = list[start % listed_rows + first + row];
        }
#pragma unroll
        for (uint32_t row = 0; row < 8; row++) {
            copy_start(stage + part * stage_bytes / 2 + first * part_width * 2 +
                           staged_offset<part_width>(row, threadIdx.x),
                       global_address(rows[row] + offset),
                       within && start + first + row < sight.count);
        }
    }
    copy_commit();
}

/* `queries` are the token's, in F16. */
template <class Sight>
DEVICE void attend_rows(SharedSoftmax &softmax, const Sight &sight, const uint16_t *queries,
                        uint32_t heads, float scale) {
    uint32_t lane = threadIdx.x;
    uint32_t warp = threadIdx.y;
    auto query = [&](uint32_t row) {
        return queries + (2 * least(first_head_of_warp() + row, heads - 1) + warp % 2) * part_width;
    };
    softmax.load_queries(query(lane / 4), query(lane / 4 + 8), lane);
    uint64_t *list = &place<uint64_t>(shared_memory() + 2 * stage_bytes, 0);
    uint8_t *scores = shared_memory() + 2 * stage_bytes + listed_rows * sizeof *list;
    stage_run(shared_memory(), list, sight, 0);
    for (uint32_t start = 0, stage = 0; start < sight.count; start += run, stage ^= stage_bytes) {
        copy_wait<0>();
        __syncthreads();
        if (start + run < sight.count) {
            stage_run(shared_memory() + (stage ^ stage_bytes), list, sight, start + run);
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
