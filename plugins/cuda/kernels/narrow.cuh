/* The product for generation, which is bound by reading the weights. Tokens take the narrow side of
 * the tensor cores, so eight cost what one does. A block's warps divide a tile's columns in a way
 * that depends on the matrix alone, and add their sums in order, so every row count gives the same
 * bits. Weights go straight from L2 to registers, and are asked for well ahead. */
#ifndef SPK_CUDA_NARROW_CUH
#define SPK_CUDA_NARROW_CUH

#include "formats/formats.cuh"
#include "operand.cuh"

constexpr uint32_t narrow_warps = 8;

struct Narrow {
    cuda_matmul matmul;
    uint32_t first_block[CUDA_MAX_PRODUCTS];
    uint32_t split_shift[CUDA_MAX_PRODUCTS]; /* log2 of the warps that share a tile */
    uint32_t lead_bytes;                     /* how far ahead a warp asks for weights */
};

using NarrowKernel = void (*)(Narrow, Turn);

/* The kernels that take every format, for so many groups of eight rows. */
NarrowKernel general_narrow_kernel(uint32_t groups);

/* A warp's share of a tile: one of 2^shift parts of its steps. */
template <int Groups> struct Stretch {
    const uint8_t *tile;
    uint32_t steps;
    uint32_t part;
    uint32_t shift;
    const uint4 *x[Groups]; /* the lane's activations in the first run */
    uint32_t lead_bytes;
};

template <int Groups> struct Activations {
    uint4 runs[2][Groups];

    DEVICE void load(const uint4 *const (&x)[Groups], uint32_t step) {
#pragma unroll
        for (int index = 0; index < 2 * Groups; index++) {
            runs[index % 2][index / 2] = x[index / 2][(2 * step + index % 2) * 32];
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
 * of small blocks can end in the middle of one. */
template <class Format, int Groups>
DEVICE void accumulate(float (&sums)[Groups][4], Stretch<Groups> stretch, const Turn &turn,
                       bool awaited, uint32_t lane) {
    constexpr uint32_t depth = 2;
    constexpr bool whole = Format::block_steps > 1;
    constexpr uint32_t round = whole ? Format::block_steps : depth;
    constexpr uint32_t round_bytes = round / Format::block_steps * Format::block_bytes;
    uint32_t rounds = divide_up(stretch.steps, round);
    uint32_t first = (rounds * stretch.part >> stretch.shift) * round;
    int32_t left =
        least((rounds * (stretch.part + 1) >> stretch.shift) * round, stretch.steps) - first;
    const uint8_t *block = stretch.tile + block_offset<Format>(first);
    int32_t unasked = block_offset<Format>(left) - stretch.lead_bytes;
    if (left > 0 && stretch.lead_bytes) {
        prefetch_range(block, least(stretch.lead_bytes, block_offset<Format>(left)), lane);
    }
    if (!stretch.lead_bytes)
        unasked = 0;

    typename Format::Step weights[depth];
    Activations<Groups> x[depth];
    if (left > 0) {
        weights[0] = load_step<Format>(block, 0, lane);
        weights[1] = load_step<Format>(block, whole || left > 1, lane);
    }
    if (!awaited) {
        await(turn);
    }
    if (left <= 0) {
        return;
    }
#pragma unroll
    for (const uint4 *&start : stretch.x) {
        start += first * 64;
    }
    x[0].load(stretch.x, 0);
    x[1].load(stretch.x, whole || left > 1);
#pragma unroll 1
    for (; left > 0; left -= round, unasked -= round_bytes, block += round_bytes) {
#pragma unroll
        for (int32_t step = 0; step < int32_t(round); step++) {
            if (whole || step == 0 || step < left) {
                multiply_step<Format>(sums, weights[step % depth], x[step % depth], lane);
            }
            if (step + depth < round || left > int32_t(whole ? round : step + depth)) {
                weights[step % depth] = load_step<Format>(block, step + depth, lane);
                x[step % depth].load(stretch.x, step + depth);
            }
            if (step < int32_t(round) - 1) {
                __syncwarp(); /* keeps the compiler from putting off the loads */
            }
        }
        if (unasked > 0) {
            prefetch_range(block + stretch.lead_bytes, least(round_bytes, unasked), lane);
        }
#pragma unroll
        for (const uint4 *&start : stretch.x) {
            start += round * 64;
        }
    }
}

/* Choices that share an expert are taken together, `Capacity` at a time, by the block of the first
 * of them. Returns how many this block takes, and lists them. */
template <uint32_t Capacity>
DEVICE uint32_t gather_choices(const cuda_matmul &matmul, uint32_t *list, uint32_t lane) {
    int32_t expert = matmul.experts[blockIdx.x];
    uint32_t earlier = 0;
    uint32_t count = 0;
    for (uint32_t base = 0; base < matmul.rows; base += 32) {
        uint32_t choice = base + lane;
        bool same = choice < matmul.rows && matmul.experts[choice] == expert;
        bool mine = same && choice >= blockIdx.x;
        uint32_t taken = __ballot_sync(all_lanes, mine);
        earlier += __popc(__ballot_sync(all_lanes, same) & ~taken);
        uint32_t index = count + __popc(taken & ((1U << lane) - 1));
        if (mine && index < Capacity) {
            list[index] = choice;
        }
        count += __popc(taken);
    }
    __syncwarp();
    return earlier % Capacity == 0 ? least(count, Capacity) : 0;
}

DEVICE void store_product(const cuda_product &product, uint32_t plane, uint32_t row,
                          uint32_t column, float2 sum, float2 up) {
    float scale = operand_unit * (product.scale ? product.scale[plane] : 1);
    if (product.up) {
        float up_scale = operand_unit * (product.up_scale ? product.up_scale[plane] : 1);
        store_operand(product.gated, row, column, silu(sum.x * scale) * (up.x * up_scale),
                      silu(sum.y * scale) * (up.y * up_scale));
        return;
    }
    size_t index = size_t(row) * product.weight.rows + column;
    uint32_t next = column + 1 < product.weight.rows;
    float first = fmaf(sum.x, scale, product.bias ? product.bias[column] : 0);
    float second = fmaf(sum.y, scale, product.bias ? product.bias[column + next] : 0);
    if (product.residual) {
        first += product.residual[index];
        second += product.residual[index + next];
    }
    product.y[index] = first;
    product.y[index + next] = next ? second : first;
}

template <int Groups, class Visitor>
DEVICE void narrow_product(const Narrow &narrow, const Turn &turn) {
    constexpr uint32_t capacity = 8 * Groups;
    __shared__ float2 partials[narrow_warps][capacity][8];
    __shared__ uint32_t lists[narrow_warps][capacity];
    const cuda_matmul &matmul = narrow.matmul;
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = __shfl_sync(all_lanes, threadIdx.x / 32, 0);
    arrive(turn);

    uint32_t which = 0;
    while (which + 1 < matmul.product_count && blockIdx.y >= narrow.first_block[which + 1]) {
        which++;
    }
    const cuda_product &product = matmul.products[which];
    uint32_t split_shift = narrow.split_shift[which];
    uint32_t team_shift = split_shift + (product.up ? 1 : 0);
    uint32_t first_tile = (blockIdx.y - narrow.first_block[which]) * (narrow_warps >> team_shift);
    uint32_t tiles = divide_up(product.weight.rows, CUDA_TILE_ROWS);

    uint32_t plane = 0;
    uint32_t first_row = blockIdx.x * capacity;
    uint32_t count = least(capacity, matmul.rows - first_row);
    if (matmul.experts) {
        await(turn);
        plane = matmul.experts[blockIdx.x];
        count = gather_choices<capacity>(matmul, lists[warp], lane);
        if (count == 0) {
            return;
        }
    }

    Stretch<Groups> stretch;
    stretch.steps = steps_of(matmul.x.columns);
    stretch.part = warp & ((1 << split_shift) - 1);
    stretch.shift = split_shift;
    uint32_t tile = least(first_tile + (warp >> team_shift), tiles - 1);
    stretch.tile = (product.up && (warp >> split_shift & 1) ? product.up : product.weight.tiles) +
                   (size_t(plane) * tiles + tile) * product.weight.tile_bytes;
    stretch.lead_bytes = narrow.lead_bytes;
#pragma unroll
    for (int group = 0; group < Groups; group++) {
        uint32_t index = least(8 * group + lane / 4, count - 1);
        uint32_t row =
            matmul.experts ? lists[warp][index] / matmul.choices_per_x : first_row + index;
        stretch.x[group] =
            &at<uint4>(matmul.x.data, (row / 8 * stretch.steps * 16 + row % 8) * 4 + lane % 4);
    }
    float sums[Groups][4] = {};
    Visitor::visit(product.weight.type, [&](auto format) {
        accumulate<decltype(format)>(sums, stretch, turn, matmul.experts != NULL, lane);
    });
#pragma unroll
    for (int index = 0; index < 2 * Groups; index++) {
        partials[warp][index / 2 * 8 + lane % 4 * 2 + index % 2][lane / 4] = {
            sums[index / 2][index % 2], sums[index / 2][2 + index % 2]};
    }
    __syncthreads();

    uint32_t pair_shift = 6 - team_shift;
    for (uint32_t item = threadIdx.x; item < count << pair_shift; item += 32 * narrow_warps) {
        uint32_t index = item >> pair_shift;
        uint32_t pair = item & ((1 << pair_shift) - 1);
        float2 totals[2] = {};
        for (uint32_t member = 0; member < 1U << team_shift; member++) {
            float2 partial = partials[(pair / 8 << team_shift) + member][index][pair % 8];
            bool up = member >> split_shift;
            totals[0] = up ? totals[0] : float2{totals[0].x + partial.x, totals[0].y + partial.y};
            totals[1] = up ? float2{totals[1].x + partial.x, totals[1].y + partial.y} : totals[1];
        }
        uint32_t column = first_tile * CUDA_TILE_ROWS + 2 * pair;
        if (column < product.weight.rows) {
            store_product(product, plane, matmul.experts ? lists[warp][index] : first_row + index,
                          column, totals[0], totals[1]);
        }
    }
}

#endif
