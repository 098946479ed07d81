/* A split of attention for many tokens of one sequence, deep in its context. L2 could not deliver
 * the cache once for every 16 queries, so two warps share each staged quarter of a page. Each does
 * what a warp of attention_decode.cu does, for its own set of queries. */
#include "attention_splits.cuh"

constexpr uint32_t sets = 2;

DEVICE void meet_other_set(uint32_t warp) {
    if (warp < 2) {
        warp == 0 ? meet_threads<1>(32 * sets) : meet_threads<2>(32 * sets);
    } else {
        warp == 2 ? meet_threads<3>(32 * sets) : meet_threads<4>(32 * sets);
    }
}

template <int Width> KERNEL(attend_sets, Batch, 32 * warps * sets, 1) {
    __shared__ float2 totals[warps][16];
    const cuda_attention &attention = arguments.attention;
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    uint32_t set = __shfl_sync(all_lanes, threadIdx.y, 0);
    uint32_t token = arguments.first_token + blockIdx.x;
    uint32_t group = attention.heads / attention.kv_heads;
    if (!attention.indices_ready) {
        await_predecessors();
    }
    uint32_t tokens = count_tokens(arguments, lane);
    int32_t position = attention.positions[token] + int32_t(tokens) - 1;
    int32_t start = blockIdx.z * 64;
    if (tokens == 0 || start > position) {
        return;
    }
    /* A set that has no tokens repeats the first's, and stores nothing. */
    uint32_t each = arguments.together / sets;
    bool idle = set * each >= tokens;
    uint32_t skipped = idle ? 0 : set * each;
    Queries own = {blockIdx.y * group + skipped * attention.heads, group,
                   least(each, tokens - skipped)};
    const int32_t *pages = pages_of(attention, token);
    const uint8_t *slab = key_slab(attention, pages[start / 64], blockIdx.y);
    uint32_t share = attention.slab_bytes / warps;
    uint32_t prefetched = (set * warps + warp) * share;
    prefetch_range(slab + prefetched, share, lane);
    await(turn);

    uint8_t *keys = shared_memory() + warp * 64 * Width;
    uint8_t *values = keys + 32 * Width;
    int32_t stride = attention.splits * 64;
    start += warp * 16;
    const uint16_t *queries = attention.queries + size_t(token) * attention.heads * Width;
    uint32_t rows[2] = {least(lane / 4, own.count() - 1), least(lane / 4 + 8, own.count() - 1)};
    int32_t earlier[2] = {int32_t(tokens - skipped - 1 - own.token_of(rows[0])),
                          int32_t(tokens - skipped - 1 - own.token_of(rows[1]))};
    Softmax<Width, 16> softmax;
    softmax.load_queries(queries + own.head_of(attention, rows[0]) * Width,
                         queries + own.head_of(attention, rows[1]) * Width, lane);
    auto stage = [&](uint8_t *to, const uint8_t *from, int32_t first) {
        stage_rows<Width, 16, 32 * sets>(to, Consecutive{from, int32_t(warp * 16)},
                                         attention.quantized, position + 1 - first,
                                         set * 32 + lane);
    };
    if (start <= position) {
        stage(keys, slab, start);
    }
    for (; start <= position; start += stride) {
        int32_t next_page = pages[least(start + stride, position) / 64];
        copy_wait<0>();
        meet_other_set(warp);
        stage(values, slab + attention.slab_bytes, start);
        slab = key_slab(attention, next_page, blockIdx.y);
        if (start + stride <= position) {
            prefetch_range(slab + prefetched, share, lane);
        }
        softmax.score(keys, attention.scale, lane);
        softmax.mask(position - start - earlier[0], position - start - earlier[1], INT32_MAX, lane);
        softmax.exponentiate();
        copy_wait<0>();
        meet_other_set(warp);
        if (start + stride <= position) {
            stage(keys, slab, start + stride);
        }
        softmax.add_values(values, lane);
    }
#pragma unroll 1
    for (uint32_t merged = 0; merged < sets; merged++) {
        __syncthreads();
        if (set == merged) {
            leave_outputs(softmax, totals[warp], keys, own.count(), lane);
        }
        __syncthreads();
        if (set == merged && !idle) {
            merge_warps<Width, 1, false>(arguments, token, totals, own, 0);
        }
    }
}

bool attend_drafts(cuda_queue *queue, Batch batch, dim3 grid) {
    const cuda_attention &attention = batch.attention;
    uint32_t width = attention.padded_width;
    if (attention.latent || (width != 128 && width != 256) || grid.y != attention.kv_heads ||
        attention.tokens <= attention.sequences * batch.together || attention.page_bound <= 32) {
        return false;
    }
    batch.together *= sets;
    launch(queue, "attend drafts", width == 128 ? attend_sets<128> : attend_sets<256>,
           {grid, dim3(32 * warps, sets), warps * 64 * width}, batch);
    return true;
}
