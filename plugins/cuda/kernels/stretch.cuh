/* A warp's work in a GEMV: one part of a tile, whose weights go straight from L2 to registers. */
#ifndef SPK_CUDA_STRETCH_CUH
#define SPK_CUDA_STRETCH_CUH

#include "formats/formats.cuh"
#include "generation.cuh"

/* A warp's share of a tile: one of 2^shift parts of its steps. */
template <int Groups> struct Stretch {
    const uint8_t *tile;
    uint32_t steps;
    uint32_t part;
    uint32_t shift;
    bool prefetches = false; /* as it goes */
    const uint4 *x[Groups];  /* the lane's activations in the first run */
};

template <int Groups> struct Activations {
    uint4 runs[2][Groups];

    DEVICE void load(const uint4 *const (&x)[Groups], uint32_t step) {
#pragma unroll
        for (int index = 0; index < 2 * Groups; index++) {
            runs[index % 2][index / 2] = __ldca(x[index / 2] + (2 * step + index % 2) * 32);
        }
    }
};

template <class Format, int Groups>
DEVICE void multiply_step(float (&sums)[Groups][4], const typename Format::Step &weights,
                          const Activations<Groups> &x, uint32_t lane) {
#pragma unroll
    for (int run = 0; run < 2; run++) {
        uint4 a[2];
        unpack_run<Format>(weights, run, lane, a);
#pragma unroll
        for (int group = 0; group < Groups; group++) {
            multiply(sums[group], a[0], x.runs[run][group].x, x.runs[run][group].y);
            multiply(sums[group], a[1], x.runs[run][group].z, x.runs[run][group].w);
        }
    }
}

/* The loop takes a round of steps at a time, so that every offset in it is a constant. Only formats
 * of small blocks can end in the middle of one. `Depth` steps of weights are on their way to
 * registers, and `Lead` of activations. Those are read once `await_x` has returned. The
 * assembler gives all these loads one scoreboard, so a wait for any is a wait for the latest. That
 * is short only if they come from L2, which is therefore asked further ahead. */
template <class Format, int Depth, int Lead, int Groups, class Await>
DEVICE void accumulate(float (&sums)[Groups][4], Stretch<Groups> stretch, uint32_t lane,
                       Await await_x) {
    constexpr bool whole = Format::block_steps >= Depth;
    constexpr int round = whole ? Format::block_steps : Depth;
    constexpr int ahead = 4; /* steps */
    constexpr uint32_t round_bytes = block_offset<Format>(round);
    uint32_t blocks = stretch.steps / Format::block_steps;
    uint32_t first = part_start(blocks, stretch.part, stretch.shift) * Format::block_steps;
    int32_t left =
        part_start(blocks, stretch.part + 1, stretch.shift) * Format::block_steps - first;
    if (left <= 0) {
        await_x();
        return;
    }
    const uint8_t *block = stretch.tile + block_offset<Format>(first);

#pragma unroll
    for (const uint4 *&start : stretch.x) {
        start += first * 64;
    }
    typename Format::Step weights[Depth];
#pragma unroll
    for (int step = 0; step < Depth; step++) {
        weights[step] = load_step<Format>(block, whole || step < left ? step : 0, lane);
    }
    await_x();
    Activations<Groups> x[Lead];
#pragma unroll
    for (int step = 0; step < Lead; step++) {
        x[step].load(stretch.x, whole || step < left ? step : 0);
    }
#pragma unroll 1
    for (; left > 0; left -= round, block += round_bytes) {
        if (stretch.prefetches && left >= ahead + round) {
            prefetch_range(block + block_offset<Format>(ahead), round_bytes, lane);
        }
#pragma unroll
        for (int step = 0; step < round; step++) {
            if (whole || step == 0 || step < left) {
                multiply_step<Format>(sums, weights[step % Depth], x[step % Lead], lane);
            }
            auto has = [&](int later) {
                return later < round && whole ? true : left > (whole ? round : later);
            };
            if (has(step + Lead)) {
                x[step % Lead].load(stretch.x, step + Lead);
            }
            if (has(step + Depth)) {
                weights[step % Depth] = load_step<Format>(block, step + Depth, lane);
            }
            if (step + 1 < round) {
                issue_loads(stretch.steps);
            }
        }

#pragma unroll
        for (const uint4 *&start : stretch.x) {
            start += round * 64;
        }
    }
}

/* Asks for about the start of a stretch, so many tiles on: only the format knows exactly where. */
template <int Groups>
DEVICE void prefetch_stretch(const Stretch<Groups> &stretch, uint32_t tile_bytes, uint32_t tiles,
                             uint32_t lead_bytes, uint32_t lane) {
    uint32_t bytes = tile_bytes >> stretch.shift & ~15;
    prefetch_range(stretch.tile + tiles * tile_bytes + stretch.part * bytes,
                   least(bytes, lead_bytes), lane);
}

/* A lane's, in a row of an operand. */
DEVICE const uint4 *first_activations(const uint16_t *x, uint32_t steps, uint32_t row,
                                      uint32_t lane) {
    return &at<uint4>(x, (row / 8 * steps * 16 + row % 8) * 4 + lane % 4);
}

#endif
