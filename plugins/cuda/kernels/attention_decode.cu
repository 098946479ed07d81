/* Attention for generation. The pages that a token sees are dealt out to a fixed number of splits,
 * and a page's quarters to a block's warps. Both are merged in order, so that a result depends on
 * its token's position alone, and the scratch does not grow with the context. Heads of two parts
 * take two warps for a quarter, and so are dealt in half pages.
 *
 * Sparse attention, in both phases, is the same over the positions that a token sees, renumbered
 * from 0. */
#include "attention_splits.cuh"
#include "sparse.cuh"

constexpr uint32_t merge_threads = 256;
constexpr uint32_t teams = merge_threads / 16;

DEVICE void meet_other_part(uint32_t warp) {
    warp < 2 ? meet_threads<1>(64) : meet_threads<2>(64);
}

/* Both ways, through the stages of the keys that have been scored. */
template <int Width>
DEVICE void exchange_scores(Softmax<Width, 16> &softmax, uint32_t warp, uint32_t lane) {
    __syncwarp();
    softmax.give_scores(shared_memory() + warp * 64 * Width, lane);
    meet_other_part(warp);
    softmax.add_scores(shared_memory() + (warp ^ 1) * 64 * Width, lane);
    meet_other_part(warp);
}

/* 16 of the positions that a token sees. Lane r knows where the r-th is cached. */
template <bool Latent> struct Gathered {
    const cuda_attention &attention;
    uint32_t kv_head;
    uint32_t offset; /* from the keys' slab */
    uint32_t cached; /* page * 64 + row */

    DEVICE Consecutive around(uint32_t row) const {
        uint32_t own = __shfl_sync(all_lanes, cached, row);
        return {key_slab<Latent>(attention, own / 64, kv_head) + offset, int32_t(own % 64 - row)};
    }
};

DEVICE uint32_t count_tokens(const Batch &batch, uint32_t lane) {
    uint32_t place = blockIdx.x % batch.together;
    uint32_t index = blockIdx.x - place + lane;
    bool follows = lane > 0 && lane < batch.together && index < batch.tokens &&
                   follows_last(batch.attention, batch.first_token + index);
    uint32_t followers = __ballot_sync(all_lanes, follows) >> place;
    return followers & 1 ? 0 : __ffs(~(followers >> 1));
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
        float2 total = {no_score, 0};
        float4 output = {};
#pragma unroll
        for (uint32_t warp = part; warp < warps; warp += Parts) {
            output = Fold(total, totals[warp][row])(
                output, at<float4>(shared_memory() + warp * 64 * Width, item ^ row % 4 * 2));
        }
        if (Sparse && attention.splits == 1) {
            float factor = 1 / (total.y + power_of_two(sink_of(attention, head) - total.x));
            uint32_t element = part * Width + item % (Width / 4) * 4;
            store_attended(attention, token, head, element, output.x * factor, output.y * factor);
            store_attended(attention, token, head, element + 2, output.z * factor,
                           output.w * factor);
            continue;
        }
        float *partial = partial_of(batch, blockIdx.x, head, blockIdx.z);
        place<float4>(partial + part * Width, item % (Width / 4)) = output;
        if (item % (Width / 4) == 0 && part == 0) {
            place<float2>(partial + Parts * Width, 0) = total;
        }
    }
}

/* Latent rows are staged once, as the values, so the keys' stage is free for exchanging scores. */
template <int Width, int Parts, bool Sparse, bool Latent = false>
KERNEL(attend_split, Batch, 32 * warps, Width > 128 ? 2 : 3) {
    constexpr int32_t deal = 64 / Parts;
    __shared__ float2 totals[warps][16];
    const cuda_attention &attention = arguments.attention;
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    uint32_t token = arguments.first_token + blockIdx.x;
    uint32_t group = attention.heads / attention.kv_heads;
    uint32_t kv_head = blockIdx.y % attention.kv_heads;
    uint32_t skipped = blockIdx.y / attention.kv_heads * 16;
    Queries own = {kv_head * group + skipped, least(16, group - skipped), 1};
    if (!attention.indices_ready) {
        await_predecessors();
    }
    int32_t position = Sparse ? last_seen(attention, token) : attention.positions[token];
    if (!Sparse && arguments.together > 1) {
        own.tokens = count_tokens(arguments, lane);
        position += own.tokens - 1;
    }
    int32_t start = (window_start(attention, position) / deal + blockIdx.z) * deal;
    uint32_t window = attention.window + ahead_of(attention, token);
    position += int32_t(window - attention.window);
    if (own.tokens == 0 || start > position ||
        (Sparse && attention.positions[token] < attention.prefill_end)) {
        return;
    }
    const int32_t *pages = pages_of(attention, token);
    const uint8_t *slab = key_slab<Latent>(attention, pages[start / 64], kv_head);
    /* Of a page's keys and values. Two blocks that share the page each ask for half. */
    uint32_t share = attention.slab_bytes / (Latent ? 4 : 2) / Parts;
    if constexpr (!Sparse) {
        prefetch_range(slab + (start % 64 / deal * warps + warp) * share, share, lane);
    }
    auto find = [&](uint32_t first) {
        return Sparse ? find_cached(attention, token, least(first + lane % 16, position)) : 0;
    };
    /* The blocks were listed before the kernel that stores the heads had its turn. */
    uint32_t cached = find(start + warp / Parts * 16);
    await(turn);

    uint8_t *keys = shared_memory() + warp * 64 * Width;
    uint8_t *values = keys + 32 * Width;
    int32_t stride = attention.splits * deal;
    uint32_t part = warp % Parts;
    start += warp / Parts * 16;
    const uint16_t *queries =
        attention.queries + (size_t(token) * attention.heads * Parts + part) * Width;
    uint32_t rows[2] = {least(lane / 4, own.count() - 1), least(lane / 4 + 8, own.count() - 1)};
    int32_t earlier[2] = {int32_t(own.tokens - 1 - own.token_of(rows[0])),
                          int32_t(own.tokens - 1 - own.token_of(rows[1]))};
    Softmax<Width, 16> softmax;
    softmax.load_queries(queries + own.head_of(attention, rows[0]) * Parts * Width,
                         queries + own.head_of(attention, rows[1]) * Parts * Width, lane);
    for (; start <= position; start += stride) {
        auto stage = [&](uint8_t *to, const auto &rows) {
            stage_rows<Width, 16, 32>(to, rows, attention.quantized, position + 1 - start, lane);
        };
        uint32_t offset = part * (attention.slab_bytes / Parts);
        uint32_t to_values = Latent ? 0 : attention.slab_bytes;
        if constexpr (Sparse) {
            if constexpr (!Latent) {
                stage(keys, Gathered<Latent>{attention, kv_head, offset, cached});
            }
            stage(values, Gathered<Latent>{attention, kv_head, offset + to_values, cached});
            cached = find(start + stride);
        } else {
            int32_t next_page = pages[least(start + stride, position) / 64];
            int32_t row = Parts == 1 ? int32_t(warp * 16) : start & 63;
            if constexpr (!Latent) {
                stage(keys, Consecutive{slab + offset, row});
            }
            stage(values, Consecutive{slab + offset + to_values, row});
            slab = key_slab<Latent>(attention, next_page, kv_head);
            if (start + stride <= position) {
                prefetch_range(slab + (uint32_t(start + stride) % 64 / deal * warps + warp) * share,
                               share, lane);
            }
        }
        copy_wait<0>();
        __syncwarp();
        softmax.score(Latent ? values : keys, attention.scale, lane);
        if constexpr (Parts > 1) {
            exchange_scores(softmax, warp, lane);
        }
        softmax.mask(position - start - earlier[0], position - start - earlier[1], window, lane);
        softmax.exponentiate();
        softmax.add_values(values, lane);
        __syncwarp();
    }

    leave_outputs(softmax, totals[warp], keys, own.count(), lane);
    __syncthreads();
#pragma unroll
    for (uint32_t each = 0; each < Parts; each++) {
        merge_warps<Width, Parts, Sparse>(arguments, token, totals, own, each);
    }
}

/* Those that have some of a token's positions. */
DEVICE uint32_t count_splits(const Batch &batch, uint32_t token) {
    const cuda_attention &attention = batch.attention;
    if (!attention.indices_ready) {
        await_predecessors();
    }
    int32_t position = last_seen(attention, token);
    uint32_t first = window_start(attention, position) >> batch.deal_shift;
    position += ahead_of(attention, token);
    return least(attention.splits, (position >> batch.deal_shift) + 1 - first);
}

/* A block merges 64 elements of one head. Its 16 teams each fold every 16th split. */
KERNEL(merge_splits, Batch, merge_threads) {
    __shared__ float4 outputs[teams][16];
    __shared__ float2 totals[teams];
    const cuda_attention &attention = arguments.attention;
    uint32_t token = arguments.first_token + blockIdx.x;
    uint32_t team = threadIdx.x / 16;

    uint32_t splits = count_splits(arguments, token);
    float sink = sink_of(attention, blockIdx.y);
    await(turn);

    float2 total = {-INFINITY, 0};
    float4 output = {};
#pragma unroll 4
    for (uint32_t split = team; split < splits; split += teams) {
        const float *partial = partial_of(arguments, blockIdx.x, blockIdx.y, split);
        float4 part = at<float4>(partial, blockIdx.z * 16 + threadIdx.x % 16);
        output = Fold(total, at<float2>(partial + attention.padded_width, 0))(output, part);
    }
    outputs[team][threadIdx.x % 16] = output;
    if (threadIdx.x % 16 == 0) {
        totals[team] = total;
    }
    __syncthreads();
    if (threadIdx.x >= 32) {
        return;
    }
    float greatest = lanes_max<teams>(totals[threadIdx.x % teams].x);
    float sum = power_of_two(sink - greatest);
    float2 pair = {};
#pragma unroll
    for (uint32_t other = 0; other < teams; other++) {
        float weight = power_of_two(totals[other].x - greatest);
        float2 part = at<float2>(outputs[other], threadIdx.x);
        sum = fmaf(totals[other].y, weight, sum);
        pair = {fmaf(part.x, weight, pair.x), fmaf(part.y, weight, pair.y)};
    }
    float factor = 1 / sum;
    store_attended(attention, token, blockIdx.y, blockIdx.z * 64 + 2 * threadIdx.x, pair.x * factor,
                   pair.y * factor);
}

/* The same arithmetic where no team would have two splits. A warp merges 64 elements of one head.
 */
template <uint32_t Splits> KERNEL(merge_few_splits, Batch, merge_threads) {
    const cuda_attention &attention = arguments.attention;
    uint32_t token = arguments.first_token + blockIdx.x;
    uint32_t head = least(blockIdx.y * blockDim.y + threadIdx.y, attention.heads - 1);
    uint32_t element = blockIdx.z * 64 + 2 * threadIdx.x;
    uint32_t splits = count_splits(arguments, token);
    float sink = sink_of(attention, head);
    await(turn);
    if (blockIdx.y * blockDim.y + threadIdx.y >= attention.heads) {
        return;
    }
    float2 parts[Splits];
#pragma unroll
    for (uint32_t split = 0; split < Splits; split++) {
        parts[split] = split < splits
                           ? at<float2>(partial_of(arguments, blockIdx.x, head, split) + element, 0)
                           : float2{};
    }
    float2 total = {-INFINITY, 0};
    if (uint32_t split = threadIdx.x % teams; split < splits) {
        total =
            at<float2>(partial_of(arguments, blockIdx.x, head, split) + attention.padded_width, 0);
    }
    float greatest = lanes_max<teams>(total.x);
    float own_weight = power_of_two(total.x - greatest);
    float sum = power_of_two(sink - greatest);
    float2 pair = {};
#pragma unroll
    for (uint32_t split = 0; split < Splits; split++) {
        if (split < splits) {
            float weight = __shfl_sync(all_lanes, own_weight, split);
            sum = fmaf(__shfl_sync(all_lanes, total.y, split), weight, sum);
            pair = {fmaf(parts[split].x, weight, pair.x), fmaf(parts[split].y, weight, pair.y)};
        }
    }
    float factor = 1 / sum;
    store_attended(attention, token, head, element, pair.x * factor, pair.y * factor);
}

template <bool Sparse> static auto kernel_of(uint32_t width, bool latent) {
    if (latent) {
        return width == 64 ? attend_split<64, 1, Sparse, true> : attend_split<256, 2, Sparse, true>;
    }
    return width == 64    ? attend_split<64, 1, Sparse>
           : width == 128 ? attend_split<128, 1, Sparse>
           : width == 256 ? attend_split<256, 1, Sparse>
                          : attend_split<256, 2, Sparse>;
}

void cuda_attend_decode(cuda_queue *queue, const cuda_attention *attention) {
    uint32_t width = attention->padded_width;
    auto kernel = attention->blocks ? kernel_of<true>(width, attention->latent)
                                    : kernel_of<false>(width, attention->latent);
    uint32_t parts = divide_up(width, 256);
    uint32_t pages = least(attention->page_bound,
                           divide_up(attention->window - 1, 64) + (attention->aheads ? 2 : 1));
    if (attention->blocks) {
        pages = least(pages, divide_up((attention->block_count + 1) << attention->block_shift, 64));
    }
    uint32_t groups = attention->kv_heads * divide_up(attention->heads / attention->kv_heads, 16);
    uint32_t splits = least(attention->splits, pages * parts);
    /* Tokens deal their positions out alike only if all see the first. */
    bool alike = attention->tokens > 1 && attention->window == INT32_MAX && !attention->blocks &&
                 !attention->aheads;
    uint32_t together = alike ? 16 / least(attention->heads / attention->kv_heads, 16) : 1;
    uint32_t most = attention->splits == 1 ? attention->tokens
                                           : CUDA_ATTENTION_TOKENS * (attention->splits / splits);
    for (uint32_t first = 0; first < attention->tokens; first += most) {
        uint32_t tokens = least(most, attention->tokens - first);
        Batch batch = {*attention, first, tokens, parts == 1 ? 6U : 5U, splits, together};
        if (!alike || !attend_drafts(queue, batch)) {
            launch(queue, "attend split", kernel,
                   {dim3(tokens, groups, splits), 32 * warps, warps * 64 * width / parts}, batch);
        }
        if (attention->splits > 1 && splits <= teams) {
            launch(queue, "merge splits",
                   splits <= 4 ? merge_few_splits<4> : merge_few_splits<teams>,
                   {dim3(tokens, divide_up(attention->heads, merge_threads / 32), width / 64),
                    dim3(32, merge_threads / 32)},
                   batch);
        } else if (attention->splits > 1) {
            launch(queue, "merge splits", merge_splits,
                   {dim3(tokens, attention->heads, width / 64), merge_threads}, batch);
        }
    }
}
