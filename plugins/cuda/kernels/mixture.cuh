/* A few tokens' down projections and their sum, in one kernel. A block takes one tile of a token's
 * result, and its warps the parts of that tile in each of the token's experts. */
#ifndef SPK_CUDA_MIXTURE_CUH
#define SPK_CUDA_MIXTURE_CUH

#include "mixture.h"
#include "stretch.cuh"

constexpr uint32_t mixing_warps = 18;

/* The experts' down projection, or the shared expert's. */
struct Projection {
    cuda_matmul matmul;
    uint32_t shift; /* log2 of its parts */
};

struct Mixing {
    cuda_mixture mixture;
    Projection projections[2];
    const int32_t *experts;
    uint32_t parts;     /* of all of a token's projections */
    uint32_t each;      /* how many of them a warp takes */
    bool experts_ready; /* the kernel before this one does not write them */
};

/* A thread takes two columns of a row, and eight threads a tile's. These are the terms that need no
 * expert, so that they can be loaded while those run. */
struct MixedPair {
    float2 residual = {};
    NormedPair normed;
    float *sum = NULL;
    float gate = 0;
    float choice_weight; /* of the choice that has the lane's number */

    DEVICE MixedPair(const cuda_mixture &mixture, uint32_t row, uint32_t column, bool live) {
        const cuda_chain &sums = mixture.sums;
        choice_weight =
            sums.run_weights[row * sums.run_count + least(threadIdx.x % 32, sums.run_count - 1)];
        if (sums.residual) {
            residual = at<float2>(sums.residual + row * sums.columns + column, 0);
        }
        if (live) {
            normed = NormedPair(mixture.norm, sums.columns, row, column);
            sum = sums.sum ? sums.sum + row * sums.columns + column : NULL;
        }
        if (sums.side) {
            gate = sums.side_gate.values[row];
        }
    }

    /* A whole warp calls this. result(choice) gives an expert's pair. */
    template <class Result>
    DEVICE void finish(const cuda_chain &sums, float2 side, Result result) const {
        float2 total = {};
        for (uint32_t first = 0; first < sums.run_count; first += 8) {
            float2 pairs[8];
#pragma unroll
            for (uint32_t index = 0; index < 8; index++) {
                pairs[index] = result(least(first + index, sums.run_count - 1));
            }
#pragma unroll
            for (uint32_t index = 0; index < 8; index++) {
                float weight = __shfl_sync(all_lanes, choice_weight, first + index);
                if (first + index < sums.run_count) {
                    total = {fmaf(weight, pairs[index].x, total.x),
                             fmaf(weight, pairs[index].y, total.y)};
                }
            }
        }
        if (sums.side) { /* no kernel may contract these in a way of its own */
            total = {__fadd_rn(total.x, apply_gate(sums.side_gate.activation, gate, side.x)),
                     __fadd_rn(total.y, apply_gate(sums.side_gate.activation, gate, side.y))};
        }
        total = {total.x + residual.x, total.y + residual.y};
        if (sum) {
            place<float2>(sum, 0) = total;
        }
        normed.store(total);
    }
};

struct MixingShared {
    float2 parts[(CUDA_MAX_MIXED_CHOICES + 1) * gemv_warps][8];
    float2 results[CUDA_MAX_MIXED_CHOICES + 1][8];
};

/* The shared expert comes after the choices. */
DEVICE uint32_t plane_of(const Mixing &mixing, uint32_t choice) {
    uint32_t choices = mixing.mixture.sums.run_count;
    return choice < choices ? __ldcg(&mixing.experts[blockIdx.x * choices + choice]) : 0;
}

template <class Formats>
DEVICE void multiply_part(const Mixing &mixing, const Turn &turn, bool first, MixingShared &shared,
                          uint32_t part, uint32_t lane) {
    uint32_t choices = mixing.mixture.sums.run_count;
    uint32_t choice = least(part >> mixing.projections[0].shift, choices);
    const Projection &projection = mixing.projections[choice == choices];
    const cuda_matmul &matmul = projection.matmul;
    Stretch<1> stretch;
    stretch.steps = steps_of(matmul.weight.columns);
    stretch.shift = projection.shift;
    stretch.part = part - (choice << mixing.projections[0].shift);
    stretch.x[0] =
        first_activations(matmul.x, stretch.steps,
                          choice < choices ? blockIdx.x * choices + choice : blockIdx.x, lane);
    stretch.tile = tile_of<false>(matmul, false, plane_of(mixing, choice), blockIdx.y);
    prefetch_stretch(stretch, matmul.weight.tile_bytes, 0, UINT32_MAX, lane);
    float sums[1][4] = {};
    Formats::visit(matmul.weight.type, [&](auto format) {
        accumulate<decltype(format), 2, 2>(sums, stretch, lane, [&] {
            if (first) {
                await(turn);
            }
        });
    });
    if (lane % 4 == 0) {
        shared.parts[part][lane / 4] = {sums[0][0], sums[0][2]};
    }
}

/* Two columns of what a projection would have stored, as a matmul of its own. */
struct ProjectedPair {
    uint32_t first_part;
    uint32_t parts = 0;
    float scale = 0;
    float2 bias = {};

    DEVICE ProjectedPair(const Mixing &mixing, uint32_t choice, uint32_t column)
        : first_part(choice << mixing.projections[0].shift) {
        if (first_part >= mixing.parts || choice > mixing.mixture.sums.run_count) {
            return;
        }
        const Projection &projection = mixing.projections[choice == mixing.mixture.sums.run_count];
        const cuda_matmul &matmul = projection.matmul;
        uint32_t plane = matmul.scale || matmul.bias ? plane_of(mixing, choice) : 0;
        parts = 1 << projection.shift;
        scale = operand_unit * (matmul.scale ? matmul.scale[plane] : 1);
        if (matmul.bias) {
            bias = at<float2>(matmul.bias + plane * matmul.weight.rows + column, 0);
        }
    }
    DEVICE float2 add_parts(const MixingShared &shared, uint32_t pair) const {
        float2 total = {};
#pragma unroll
        for (uint32_t part = 0; part < gemv_warps; part++) {
            if (part < parts) {
                float2 own = shared.parts[first_part + part][pair];
                total = {total.x + own.x, total.y + own.y};
            }
        }
        return {fmaf(total.x, scale, bias.x), fmaf(total.y, scale, bias.y)};
    }
};

/* The first warp readies all this while the others multiply. */
DEVICE void finish_tile(const Mixing &mixing, MixingShared &shared, uint32_t lane) {
    static_assert(CUDA_MAX_MIXED_CHOICES < 12);
    const cuda_mixture &mixture = mixing.mixture;
    uint32_t column = blockIdx.y * CUDA_TILE_ROWS + lane % 8 * 2;
    MixedPair own(mixture, blockIdx.x, column, lane < 8);
    ProjectedPair projected[] = {
        {mixing, lane / 8, column}, {mixing, lane / 8 + 4, column}, {mixing, lane / 8 + 8, column}};
    meet_threads(blockDim.x);
#pragma unroll
    for (uint32_t index = 0; index < 3; index++) {
        shared.results[lane / 8 + 4 * index][lane % 8] =
            projected[index].add_parts(shared, lane % 8);
    }
    __syncwarp();
    own.finish(mixture.sums, shared.results[mixture.sums.run_count][lane % 8],
               [&](uint32_t choice) { return shared.results[choice][lane % 8]; });
}

/* The bound on its threads is one on its registers, which leaves some for the next kernel. */
template <class Formats> KERNEL(mix_experts, Mixing, 896, 1) {
    __shared__ MixingShared shared;
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    if (!arguments.experts_ready) {
        await_predecessors();
    }
    if (warp == 0) {
        await(turn);
        finish_tile(arguments, shared, lane);
        return;
    }
    uint32_t end = least(warp * arguments.each, arguments.parts);
#pragma unroll 1
    for (uint32_t part = (warp - 1) * arguments.each; part < end; part++) {
        multiply_part<Formats>(arguments, turn, part == (warp - 1) * arguments.each, shared, part,
                               lane);
    }
    meet_threads(blockDim.x);
}

#endif
