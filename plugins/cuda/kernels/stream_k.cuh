/* Stream-K: the work of a GEMM's last two rounds of items is divided evenly among its blocks. One
 * that stops within an item hands its sums over, and the next block goes on from those. So no bit
 * depends on where the items are cut. */
#ifndef SPK_CUDA_STREAM_K_CUH
#define SPK_CUDA_STREAM_K_CUH

#include "gemm.cuh"

/* An item, or the start or the end of one, in fractions of gridDim.x. */
struct Leg {
    uint32_t item = UINT32_MAX;
    uint32_t from = 0;
    uint32_t to;

    /* A block's share is longer than an item. It takes its legs from the last one back, so that it
     * hands over before it waits, and so that what it waits for has been made. */
    DEVICE Leg(const Gemm &gemm, uint32_t done) : to(gridDim.x) {
        if (done < gemm.whole_rounds) {
            item = blockIdx.x + done * gridDim.x;
            return;
        }
        uint32_t skipped = gemm.whole_rounds * gridDim.x;
        uint32_t share = gemm.blocks * gemm.batches - skipped;
        uint32_t start = blockIdx.x * share;
        uint32_t last = (start + share - 1) / gridDim.x;
        done -= gemm.whole_rounds;
        if (done <= last && (last - done + 1) * gridDim.x > start) {
            uint32_t own = (last - done) * gridDim.x;
            item = skipped + last - done;
            from = start > own ? start - own : 0;
            to = least(start + share - own, gridDim.x);
        }
    }
    DEVICE bool resumes() const {
        return from > 0;
    }
    DEVICE bool hands_over() const {
        return to < gridDim.x;
    }
    /* Of its item's. Every format's blocks divide four steps. */
    DEVICE uint2 steps(uint2 all) const {
        auto cut = [&](uint32_t place) {
            return all.x + (all.y - all.x) * place / gridDim.x / 4 * 4;
        };
        return {resumes() ? cut(from) : all.x, hands_over() ? cut(to) : all.y};
    }
};

/* Where a warp leaves two sets of sums for the same warp of the next block. */
struct Handover {
    uint32_t *ready;
    float4 *sums;
    bool leads;

    DEVICE Handover(const Gemm &gemm, uint32_t block, uint32_t warps, uint32_t warp, uint32_t lane)
        : ready(&gemm.handovers[block].ready[warp]),
          sums(&place<float4>(gemm.handovers[block].sums,
                              warp * (CUDA_HANDOVER_SUMS / 4 / warps) + lane)),
          leads(lane == 0) {
    }
    template <int Groups>
    DEVICE void give(const float (&one)[Groups][4], const float (&other)[Groups][4],
                     bool both = true) const {
#pragma unroll
        for (int index = 0; index < 2 * Groups && (index < Groups || both); index++) {
            const float *own = index < Groups ? one[index] : other[index - Groups];
            sums[32 * index] = {own[0], own[1], own[2], own[3]};
        }
        __syncwarp();
        if (leads) {
            arrive(ready);
        }
    }
    template <int Groups>
    DEVICE void take(float (&one)[Groups][4], float (&other)[Groups][4], bool both = true) const {
        await_arrival(ready);
#pragma unroll
        for (int index = 0; index < 2 * Groups && (index < Groups || both); index++) {
            float *own = index < Groups ? one[index] : other[index - Groups];
            float4 four = __ldcg(&sums[32 * index]);
            own[0] = four.x;
            own[1] = four.y;
            own[2] = four.z;
            own[3] = four.w;
        }
        __syncwarp();
        if (leads) {
            *ready = 0;
        }
    }
};

#endif
