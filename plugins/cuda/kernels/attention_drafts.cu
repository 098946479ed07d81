/* A split of attention for many tokens of one sequence, deep in its context. L2 could not deliver
 * the cache once for every 16 queries, so eight warps share each staged quarter of a page. Each
 * does for its own queries what the four warps of attention_decode.cu do, one quarter after
 * another. */
#include "attention_splits.cuh"

constexpr uint32_t sets = 8;
constexpr uint32_t stages = 4;

/* Consecutive tokens of one sequence, counted within the batch. */
struct Drafts {
    uint32_t first;
    uint32_t count;

    DEVICE Drafts(const Batch &batch, uint32_t start) : first(start) {
        uint32_t lane = threadIdx.x % 32;
        bool follows = lane > 0 && lane < batch.together && first + lane < batch.tokens &&
                       follows_last(batch.attention, batch.first_token + first + lane);
        count = first < batch.tokens ? __ffs(~(__ballot_sync(all_lanes, follows) >> 1)) : 0;
    }
};

/* The first quarter of each of the split's pages, then the second of each, and so on. */
struct Quarter {
    uint32_t start = blockIdx.z * 64;
    uint32_t index = 0;

    DEVICE bool ends_pass(const cuda_attention &attention, int32_t position) const {
        return start / 64 + attention.splits > uint32_t(position) / 64;
    }
    DEVICE void advance(const cuda_attention &attention, int32_t position) {
        bool ends = ends_pass(attention, position);
        index += ends;
        start = ends ? blockIdx.z * 64 + index % warps * 16 : start + attention.splits * 64;
    }
};

/* Half the block copies keys, and half values. A lane knows one of the next 32 pages. */
template <int Width> struct Stager {
    const int32_t *pages;
    Quarter quarter;
    int32_t page = 0;
    uint32_t known = 0; /* how many of those have been copied in this pass */
    uint32_t done = 0;

    DEVICE Stager(const cuda_attention &attention, uint32_t token)
        : pages(pages_of(attention, token)) {
    }
    DEVICE void stage_next(const cuda_attention &attention, int32_t position) {
        if (quarter.index == warps) {
            copy_commit();
            return;
        }
        if (known % 32 == 0) {
            uint32_t own = quarter.start / 64 + threadIdx.x % 32 * attention.splits;
            page = __shfl_sync(all_lanes, pages[least(own, position / 64)], threadIdx.x % 32);
        }
        uint32_t half = __shfl_sync(all_lanes, threadIdx.x / (16 * sets), 0);
        const uint8_t *slab =
            key_slab(attention, __shfl_sync(all_lanes, page, known % 32), blockIdx.y);
        int32_t live = position + 1 - int32_t(quarter.start);
        stage_rows<Width, 16, 16 * sets>(
            shared_memory() + (done++ % stages * 2 + half) * 32 * Width,
            Consecutive{slab + half * attention.slab_bytes, int32_t(quarter.start % 64)},
            attention.quantized, live > 0 ? live : 0, threadIdx.x % (16 * sets));
        known = quarter.ends_pass(attention, position) ? 0 : known + 1;
        quarter.advance(attention, position);
    }
};

/* Folds a warp's outputs into those of the quarters before, which wait in the split's partial. */
template <int Width>
DEVICE void fold_quarter(Softmax<Width, 16> &softmax, float2 &total, uint32_t index, float *partial,
                         bool is_first, uint32_t lane) {
    Fold fold(total, {softmax.greatest[index], lanes_sum<4>(softmax.sums[index])});
    softmax.greatest[index] = no_score;
    softmax.sums[index] = 0;
    float2 *pairs = &place<float2>(partial, lane % 4);
#pragma unroll
    for (uint32_t first = 0; first < Width / 8; first += 16) {
        float2 earlier[16];
#pragma unroll
        for (uint32_t step = 0; step < 16; step++) {
            earlier[step] = partial && !is_first ? pairs[4 * (first + step)] : float2{};
        }
#pragma unroll
        for (uint32_t step = 0; step < 16; step++) {
            float *own = &softmax.outputs[first + step][2 * index];
            if (partial) {
                pairs[4 * (first + step)] = {fold(earlier[step].x, own[0]),
                                             fold(earlier[step].y, own[1])};
            }
            own[0] = own[1] = 0;
        }
    }
    if (partial && lane % 4 == 0) {
        place<float2>(partial + Width, 0) = total;
    }
}

template <int Width> DEVICE void attend_together(const Batch &batch, const Drafts &drafts) {
    const cuda_attention &attention = batch.attention;
    uint32_t lane = threadIdx.x % 32;
    uint32_t first_row = __shfl_sync(all_lanes, threadIdx.x / 32, 0) * 16;
    uint32_t token = batch.first_token + drafts.first;
    uint32_t group = attention.heads / attention.kv_heads;
    Queries all = {blockIdx.y * group, group, drafts.count};
    int32_t position =
        __shfl_sync(all_lanes, attention.positions[token] + int32_t(drafts.count) - 1, 0);
    if (int32_t(blockIdx.z * 64) > position) {
        return;
    }
    Stager<Width> stager(attention, token);
#pragma unroll 1
    for (uint32_t ahead = 1; ahead < stages; ahead++) {
        stager.stage_next(attention, position);
    }
    auto row_of = [&](uint32_t index) { return first_row + lane / 4 + 8 * index; };
    uint32_t rows[2] = {least(row_of(0), all.count() - 1), least(row_of(1), all.count() - 1)};
    int32_t lasts[2] = {position - int32_t(drafts.count - 1 - all.token_of(rows[0])),
                        position - int32_t(drafts.count - 1 - all.token_of(rows[1]))};
    const uint16_t *queries = attention.queries + size_t(token) * attention.heads * Width;
    Softmax<Width, 16> softmax;
    softmax.load_queries(queries + all.head_of(attention, rows[0]) * Width,
                         queries + all.head_of(attention, rows[1]) * Width, lane);
    float2 totals[2] = {{no_score, 0}, {no_score, 0}};
    uint32_t done = 0;
#pragma unroll 1
    for (Quarter quarter; quarter.index < warps; quarter.advance(attention, position), done++) {
        copy_wait<stages - 2>();
        __syncthreads();
        stager.stage_next(attention, position);
        if (first_row >= all.count()) {
            continue;
        }
        const uint8_t *keys = shared_memory() + done % stages * 64 * Width;
        softmax.score(keys, attention.scale, lane);
        softmax.mask(lasts[0] - quarter.start, lasts[1] - quarter.start, INT32_MAX, lane);
        softmax.exponentiate();
        softmax.add_values(keys + 32 * Width, lane);
#pragma unroll
        for (uint32_t index = 0; index < 2 && quarter.ends_pass(attention, position); index++) {
            uint32_t head = all.head_of(attention, row_of(index));
            fold_quarter(softmax, totals[index], index,
                         row_of(index) < all.count()
                             ? partial_of(batch, drafts.first, head, blockIdx.z)
                             : NULL,
                         quarter.index == 0, lane);
        }
    }
    __syncthreads();
}

template <int Width> KERNEL(attend_sets, Batch, 32 * sets, 1) {
    await(turn);
    uint32_t index = 0;
#pragma unroll 1
    for (Drafts drafts(arguments, 0); drafts.count > 0;
         drafts = Drafts(arguments, drafts.first + drafts.count)) {
        if (index++ % gridDim.x == blockIdx.x) {
            attend_together<Width>(arguments, drafts);
        }
    }
}

bool attend_drafts(cuda_queue *queue, Batch batch) {
    const cuda_attention &attention = batch.attention;
    uint32_t width = attention.padded_width;
    uint32_t group = attention.heads / attention.kv_heads;
    if (attention.latent || (width != 128 && width != 256) || group > 16 ||
        attention.tokens <= attention.sequences * batch.together || attention.page_bound <= 32) {
        return false;
    }
    batch.together = least(16 * sets / group, 32);
    uint32_t sequences = least(attention.sequences, batch.tokens);
    dim3 grid(sequences + (batch.tokens - sequences) / batch.together, attention.kv_heads,
              batch.splits);
    launch(queue, "attend drafts", width == 128 ? attend_sets<128> : attend_sets<256>,
           {grid, 32 * sets, stages * 64 * width}, batch);
    return true;
}
