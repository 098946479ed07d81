/* What the kernels for one split of attention in generation share: see attention_decode.cu. */
#ifndef SPK_CUDA_ATTENTION_SPLITS_CUH
#define SPK_CUDA_ATTENTION_SPLITS_CUH

#include "attention.cuh"

constexpr uint32_t warps = 4;

struct Batch {
    cuda_attention attention;
    uint32_t first_token;
    uint32_t deal_shift; /* log2 of the positions that are dealt at a time */
    uint32_t splits;     /* the most that have any */
    uint32_t together;   /* the most tokens that one block takes */
};

/* Launches the kernel for long runs of drafts, and returns true, if that is the faster. */
bool attend_drafts(cuda_queue *queue, Batch batch, dim3 grid);

/* The 16 rows of a block's queries. Where a token's heads leave room, the next tokens of its
 * sequence follow them, so that a step of drafts reads the cache fewer times. */
struct Queries {
    uint32_t first_head;
    uint32_t head_count; /* of each token */
    uint32_t tokens;     /* 0 if an earlier block takes this one's */

    DEVICE uint32_t count() const {
        return tokens * head_count;
    }
    DEVICE uint32_t token_of(uint32_t row) const {
        return tokens > 1 ? row / head_count : 0;
    }
    /* Counted on through the later tokens' heads. */
    DEVICE uint32_t head_of(const cuda_attention &attention, uint32_t row) const {
        return first_head + row + token_of(row) * (attention.heads - head_count);
    }
};

DEVICE uint32_t count_tokens(const Batch &batch, uint32_t lane) {
    const cuda_attention &attention = batch.attention;
    uint32_t place = blockIdx.x % batch.together;
    uint32_t index = blockIdx.x - place + lane;
    bool follows = lane > 0 && lane < batch.together && index < gridDim.x;
    uint32_t token = batch.first_token + index;
    follows = follows && attention.table_rows[token] == attention.table_rows[token - 1] &&
              attention.positions[token] == attention.positions[token - 1] + 1;
    uint32_t followers = __ballot_sync(all_lanes, follows) >> place;
    return followers & 1 ? 0 : __ffs(~(followers >> 1));
}

/* A split's outputs, not yet divided, and then its greatest score and its sum. */
DEVICE float *partial_of(const Batch &batch, uint32_t head, uint32_t split) {
    const cuda_attention &attention = batch.attention;
    return attention.partials +
           ((size_t(blockIdx.x) * attention.heads + head) * batch.splits + split) *
               (attention.padded_width + 4);
}

/* A warp leaves the outputs of so many queries in its stage, for merge_warps. */
template <int Width>
DEVICE void leave_outputs(const Softmax<Width, 16> &softmax, float2 (&totals)[16], uint8_t *stage,
                          uint32_t count, uint32_t lane) {
#pragma unroll
    for (uint32_t index = 0; index < 2; index++) {
        uint32_t head = lane / 4 + 8 * index;
        float sum = lanes_sum<4>(softmax.sums[index]);
        if (lane % 4 == 0) {
            totals[head] = {softmax.greatest[index], sum};
        }
#pragma unroll
        for (uint32_t step = 0; step < Width / 8 && head < count; step++) {
            place<float2>(stage, head * (Width / 2) + (step ^ head % 4) * 4 + lane % 4) = {
                softmax.outputs[step][2 * index], softmax.outputs[step][2 * index + 1]};
        }
    }
}

/* Merges the warps that took one part of the heads. Each warp's stage holds its outputs. A sparse
 * prompt has a single split, which so gives the result. */
template <int Width, int Parts, bool Sparse>
DEVICE void merge_warps(const Batch &batch, uint32_t token, const float2 (&totals)[warps][16],
                        const Queries &queries, uint32_t part) {
    const cuda_attention &attention = batch.attention;
    for (uint32_t item = threadIdx.x; item < queries.count() * Width / 4; item += 32 * warps) {
        uint32_t row = item / (Width / 4);
        uint32_t head = queries.head_of(attention, row);
        float greatest = -INFINITY;
#pragma unroll
        for (uint32_t warp = part; warp < warps; warp += Parts) {
            greatest = fmaxf(greatest, totals[warp][row].x);
        }
        float sum = 0;
        float4 output = {};
#pragma unroll
        for (uint32_t warp = part; warp < warps; warp += Parts) {
            float weight = power_of_two(totals[warp][row].x - greatest);
            float4 own = at<float4>(shared_memory() + warp * 64 * Width, item ^ row % 4 * 2);
            sum = fmaf(totals[warp][row].y, weight, sum);
            output = {fmaf(own.x, weight, output.x), fmaf(own.y, weight, output.y),
                      fmaf(own.z, weight, output.z), fmaf(own.w, weight, output.w)};
        }
        if (Sparse && attention.splits == 1) {
            float factor = 1 / (sum + power_of_two(sink_of(attention, head) - greatest));
            uint32_t element = part * Width + item % (Width / 4) * 4;
            store_attended(attention, token, head, element, output.x * factor, output.y * factor);
            store_attended(attention, token, head, element + 2, output.z * factor,
                           output.w * factor);
            continue;
        }
        float *partial = partial_of(batch, head, blockIdx.z);
        place<float4>(partial + part * Width, item % (Width / 4)) = output;
        if (item % (Width / 4) == 0 && part == 0) {
            place<float2>(partial + Parts * Width, 0) = {greatest, sum};
        }
    }
}

#endif
