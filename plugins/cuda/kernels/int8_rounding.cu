/* Rotates weights and activations, and rounds them to bytes.
 *
 * A few activations of a row are far larger than the rest, and would leave those few bits. So each
 * span of both operands is multiplied by one orthogonal matrix, which spreads them and keeps the
 * product. It is the Kronecker square of a Hadamard matrix of 16, some of whose columns are negated
 * so that a constant row is spread too. A span is 16 slices, each what one `multiply` takes.
 *
 * A row is rotated twice: to find its greatest value, and to round it. */
#include "int8.cuh"

constexpr uint32_t most_warps = 8;
constexpr uint32_t span_runs = 2 * span_steps;

/* That matrix over 16, as the first operand of `multiply`. Quantized weights are multiples of one
 * step, and the errors of rounding their sums could all fall on one weight. So the columns are
 * stretched a little, each by another factor: one way for weights, and the other for activations.
 */
DEVICE uint4 hadamard(uint32_t lane, float stretch) {
    auto entry = [&](uint32_t row, uint32_t column) {
        float size = power_of_two(stretch * (float(column) - 7.5F) / 71 - 4);
        return __popc((row & column) ^ (column & column >> 1 & 5)) % 2 ? -size : size;
    };
    auto pair = [&](uint32_t down, uint32_t across) {
        uint32_t column = lane % 4 * 2 + across;
        return pair_of(entry(lane / 4 + down, column), entry(lane / 4 + down, column + 1));
    };
    return {pair(0, 0), pair(8, 0), pair(0, 8), pair(8, 8)};
}

/* The greatest size among a lane's values. Rotation spreads a NaN or an infinity to all of a span,
 * so one value of each is enough to notice it. */
struct Greatest {
    float size = 0;
    float poison = 0;

    DEVICE void see(float first, float second) {
        size = fmaxf(size, fmaxf(fabsf(first), fabsf(second)));
    }
    DEVICE void notice(float value) {
        poison = fmaf(value, 0, poison);
    }
    /* Over each `Lanes` neighbours of all the block's warps. */
    template <int Lanes> DEVICE float of_block(float2 (&shared)[most_warps][32 / Lanes]) const {
        uint32_t group = threadIdx.x % 32 / Lanes;
        float2 own = {lanes_max<Lanes>(size), lanes_sum<Lanes>(poison)};
        if (threadIdx.x % Lanes == 0) {
            shared[threadIdx.x / 32][group] = own;
        }
        __syncthreads();
        for (uint32_t warp = 0; warp < blockDim.x / 32; warp++) {
            own = {fmaxf(own.x, shared[warp][group].x), own.y + shared[warp][group].y};
        }
        return own.x + own.y;
    }
};

DEVICE float factor_of(float greatest) {
    return greatest > 0 ? 127 / greatest : 0;
}

/* Two values of each of two results, as bytes. The addition rounds, into the low bits. */
DEVICE uint32_t round_four(const float *near, const float *far, float factor) {
    auto bits = [&](float value) { return __float_as_uint(fmaf(value, factor, 0x1.8p23F)); };
    return __byte_perm(__byte_perm(bits(near[0]), bits(near[1]), 0x40),
                       __byte_perm(bits(far[0]), bits(far[1]), 0x40), 0x5410);
}

/* Slice 8h + r is half h of run r. */
template <class Format>
DEVICE void unpack_span(const uint8_t *tile, uint32_t first, uint32_t steps, uint32_t lane,
                        uint4 (&slices)[16]) {
    typename Format::Step loaded[span_steps];
#pragma unroll
    for (uint32_t step = 0; step < span_steps; step++) {
        bool real = Format::block_steps == span_steps || first + step < steps;
        loaded[step] = load_step<Format>(tile + block_offset<Format>(first), real ? step : 0, lane);
    }
#pragma unroll
    for (uint32_t run = 0; run < span_runs; run++) {
        uint4 a[2] = {};
        if (Format::block_steps == span_steps || first + run / 2 < steps) {
            unpack_run<Format>(loaded[run / 2], run % 2, lane, a);
        }
        slices[run] = a[0];
        slices[span_runs + run] = a[1];
    }
}

/* The matrix of 16 across the slices, by butterflies. */
DEVICE void mix_slices(uint4 (&slices)[16]) {
#pragma unroll
    for (uint32_t index = 0; index < 64; index++) {
        uint32_t bit = 1 << index / 16;
        uint32_t slice = index % 16;
        if (slice & bit) {
            continue;
        }
        uint4 one = slices[slice];
        uint4 other = slices[slice + bit];
        auto with = [&](bool minus) {
            uint32_t sign = twice(minus ? 0xBC00 : 0x3C00);
            return uint4{
                pair_multiply_add(other.x, sign, one.x), pair_multiply_add(other.y, sign, one.y),
                pair_multiply_add(other.z, sign, one.z), pair_multiply_add(other.w, sign, one.w)};
        };
        bool negated = (bit & 5) && (slice & 2 * bit);
        slices[slice] = with(negated);
        slices[slice + bit] = with(!negated);
    }
}

/* The matrix of 16 within a slice. */
DEVICE void mix_within(const uint4 &slice, const uint4 &matrix, float (&results)[2][4]) {
    multiply(results[0], slice, matrix.x, matrix.z);
    multiply(results[1], slice, matrix.y, matrix.w);
}

DEVICE void measure_span(const uint4 (&slices)[16], const uint4 &matrix, Greatest (&rows)[2]) {
#pragma unroll
    for (uint32_t slice = 0; slice < 16; slice++) {
        float results[2][4] = {};
        mix_within(slices[slice], matrix, results);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            rows[row].see(results[0][2 * row], results[0][2 * row + 1]);
            rows[row].see(results[1][2 * row], results[1][2 * row + 1]);
            if (slice == 0) {
                rows[row].notice(results[0][2 * row]);
            }
        }
    }
}

/* A lane's 16 weights of a row in a step are one piece. */
DEVICE void store_span(const uint4 (&slices)[16], const uint4 &matrix, const float (&factors)[2],
                       uint8_t *to) {
#pragma unroll
    for (uint32_t step = 0; step < span_steps; step++) {
        uint32_t words[2][4];
#pragma unroll
        for (uint32_t word = 0; word < 4; word++) {
            float results[2][4] = {};
            mix_within(slices[word % 2 * span_runs + 2 * step + word / 2], matrix, results);
            words[0][word] = round_four(results[0], results[1], factors[0]);
            words[1][word] = round_four(results[0] + 2, results[1] + 2, factors[1]);
        }
#pragma unroll
        for (uint32_t row = 0; row < 2; row++) {
            place<uint4>(to + step * weight_step_bytes + row * 8 * CUDA_STEP_COLUMNS,
                         0) = {words[row][0], words[row][1], words[row][2], words[row][3]};
        }
    }
}

#define QUANTIZED_FORMATS(X)                                                                       \
    COMMON_FORMATS(X) OTHER_SCALED_FORMATS(X) X(F8_BLOCK) X(F8_G128) X(MXFP8) GRID_FORMATS(X)
DEFINE_VISITOR(DEVICE, with_quantized_format, QUANTIZED_FORMATS)

/* A block takes a tile, and its warps take the spans in turn. */
KERNEL(round_weights, Int8Gemm, 32 * most_warps, 2) {
    __shared__ float2 shared[2][most_warps][8];
    const Gemm &gemm = arguments.gemm;
    uint32_t lane = threadIdx.x % 32;
    uint32_t first = __shfl_sync(all_lanes, threadIdx.x / 32, 0) * span_steps;
    uint32_t stride = blockDim.x / 32 * span_steps;
    uint32_t steps = steps_of(gemm.fused.x.columns);
    WarpTiles tiles(gemm, blockIdx.y, blockIdx.x / 2);
    const uint8_t *tile = tiles.address({}, blockIdx.x % 2);
    uint32_t row = first_tile_row(blockIdx.x / 2, blockIdx.x % 2) + lane / 4;
    uint8_t *to = arguments.weights + size_t(blockIdx.y) * arguments.steps * weight_step_bytes +
                  piece_offset(row, lane % 4);
    uint4 matrix = hadamard(lane, 1);
    uint32_t share = tiles.matmul->weight.tile_bytes / (blockDim.x / 32) & ~15U;
    prefetch_range(tile + threadIdx.x / 32 * share, share, lane);
    await(turn);
    Greatest rows[2];
    float factors[2] = {};
#pragma unroll 1
    for (int pass = 0; pass < 2; pass++) {
#pragma unroll 1
        for (uint32_t step = first; step < steps; step += stride) {
            uint4 slices[16];
            with_quantized_format(tiles.matmul->weight.type, [&](auto format) INLINED {
                unpack_span<decltype(format)>(tile, step, steps, lane, slices);
            });
            mix_slices(slices);
            if (pass == 0) {
                measure_span(slices, matrix, rows);
            } else {
                store_span(slices, matrix, factors, to + size_t(step) * weight_step_bytes);
            }
        }
#pragma unroll
        for (int index = 0; index < 2 && pass == 0; index++) {
            float greatest = rows[index].of_block<4>(shared[index]);
            factors[index] = factor_of(greatest);
            if (threadIdx.x < 32 && lane % 4 == 0) {
                arguments.weight_scales[blockIdx.y * CUDA_INT8_BLOCK_ROWS + row + 8 * index] =
                    greatest / 127;
            }
        }
    }
}

/* One token's span is a matrix of 16 by 16, which is multiplied on both sides. Lane 4r + t has the
 * columns of run r that lane t has of a weight, before and after. They come out a 16th as large. */
DEVICE void rotate_span(const uint32_t (&pairs)[4], const uint4 (&matrices)[2],
                        float (&results)[2][4]) {
    float halves[2][4] = {};
    multiply(halves[0], matrices[0], pairs[0], pairs[1]);
    multiply(halves[1], matrices[0], pairs[2], pairs[3]);
#pragma unroll
    for (int index = 0; index < 2; index++) {
        multiply(results[index], matrices[1],
                 pair_of(halves[0][2 * index], halves[0][2 * index + 1]),
                 pair_of(halves[1][2 * index], halves[1][2 * index + 1]));
    }
}

/* Calls visit(first step, results) for each of the warp's spans of the block's token. */
template <class Visit> DEVICE void for_rotated_spans(const Int8Gemm &int8, Visit visit) {
    constexpr uint32_t together = 4;
    const cuda_operand &x = int8.gemm.fused.x;
    uint32_t lane = threadIdx.x % 32;
    uint32_t stride = blockDim.x / 32 * span_steps;
    uint32_t steps = steps_of(x.columns);
    const uint32_t *own =
        &at<uint32_t>(x.data, size_t(blockIdx.x) * steps * 32 + lane / 4 * 16 + lane % 4);
    uint4 matrices[2] = {hadamard(lane, -1), hadamard(lane, 0)};
    for (uint32_t first = threadIdx.x / 32 * span_steps; first < steps;
         first += together * stride) {
        uint32_t pairs[together][4];
#pragma unroll
        for (uint32_t index = 0; index < 4 * together; index++) {
            uint32_t step = first + index / 4 * stride;
            pairs[index / 4][index % 4] =
                step + lane / 8 < steps ? own[step * 32 + index % 4 * 4] : 0;
        }
#pragma unroll
        for (uint32_t index = 0; index < together; index++) {
            if (first + index * stride < steps) {
                float results[2][4] = {};
                rotate_span(pairs[index], matrices, results);
                visit(first + index * stride, results);
            }
        }
    }
}

KERNEL(round_tokens, Int8Gemm, 32 * most_warps) {
    __shared__ float2 shared[most_warps][1];
    uint32_t lane = threadIdx.x % 32;
    await(turn, true);
    Greatest own;
    for_rotated_spans(arguments, [&](uint32_t, const float(&results)[2][4]) {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            own.see(results[0][index], results[1][index]);
        }
        own.notice(results[0][0]);
    });
    float greatest = own.of_block<32>(shared);
    float factor = factor_of(greatest);
    if (threadIdx.x == 0) {
        const_cast<float *>(arguments.gemm.factors)[blockIdx.x] = greatest * (16.0F / 127);
    }
    uint8_t *to =
        arguments.x +
        (size_t(blockIdx.x / CUDA_GEMM_TOKENS) * arguments.steps + lane / 8) * token_step_bytes +
        piece_offset(blockIdx.x % CUDA_GEMM_TOKENS, lane % 4) + lane / 4 % 2 * 8;
    for_rotated_spans(arguments, [&](uint32_t step, const float(&results)[2][4]) {
        place<uint2>(to + size_t(step) * token_step_bytes,
                     0) = {round_four(results[0], results[1], factor),
                           round_four(results[0] + 2, results[1] + 2, factor)};
    });
    if (blockIdx.x == 0) {
        end_turn();
    }
}

void round_operands(cuda_queue *queue, const Int8Gemm &int8) {
    uint32_t tiles = 2 * block_warps * int8.gemm.blocks;
    uint32_t warps = tiles < 4 * queue->multiprocessors ? most_warps : most_warps / 2;
    launch(queue, "round weights", round_weights,
           {dim3(2 * block_warps, int8.gemm.blocks), 32 * warps}, int8);
    launch(queue, "round tokens", round_tokens, {int8.gemm.fused.rows, 16 * most_warps}, int8);
}
