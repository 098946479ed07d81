/* Flash attention of every row to every other, for vision towers. One kernel turns the heads and
 * rounds them to F16. In the next, a block takes 64 queries of a head, and loads each run's values
 * while it scores the keys, and the next keys while it adds the values. */
#include "attention.cuh"
#include "encoders.h"

constexpr uint32_t threads = 128;
constexpr uint32_t run = CUDA_FULL_BLOCK;

struct Work {
    cuda_full_attention attention;
    uint32_t padded_rows;
    uint32_t padded_width;
};

DEVICE uint16_t *halves_of(const Work &work, uint32_t part, uint32_t head, uint32_t row) {
    size_t heads = part * work.attention.heads + head;
    return work.attention.halves + (heads * work.padded_rows + row) * work.padded_width;
}

DEVICE float turned(const cuda_full_attention &attention, uint32_t part, uint32_t row,
                    uint32_t head, uint32_t element) {
    if (row >= attention.rows || element >= attention.width) {
        return 0;
    }
    const float *x =
        attention.parts[part] + (size_t(row) * attention.heads + head) * attention.width;
    uint32_t pairs = attention.pairs;
    if (part == 2 || pairs == 0) {
        return x[element];
    }
    const float *turns = attention.turns + size_t(row) * attention.width;
    bool second = element / pairs % 2;
    uint32_t first = second ? element - pairs : element;
    return fmaf(x[element], turns[first],
                (second ? x[first] : -x[first + pairs]) * turns[first + pairs]);
}

/* A block takes a row of one part. */
KERNEL(round_heads, Work, 256) {
    const cuda_full_attention &attention = arguments.attention;
    uint32_t pairs = arguments.padded_width / 2;
    await(turn);
    for (uint32_t item = threadIdx.x; item < attention.heads * pairs; item += blockDim.x) {
        uint32_t head = item / pairs;
        uint32_t element = item % pairs * 2;
        place<uint32_t>(halves_of(arguments, blockIdx.y, head, blockIdx.x), element / 2) =
            pair_of(turned(attention, blockIdx.y, blockIdx.x, head, element),
                    turned(attention, blockIdx.y, blockIdx.x, head, element + 1));
    }
}

/* A staged row is an odd count of 16 bytes, so that eight of them fall in different banks. */
template <int Width> constexpr uint32_t pitch = 2 * Width + 16;

template <int Width> DEVICE void stage(uint8_t *to, const uint16_t *rows) {
#pragma unroll
    for (uint32_t round = 0; round < run * Width / 8 / threads; round++) {
        uint32_t item = round * threads + threadIdx.x;
        copy_start(to + item / (Width / 8) * pitch<Width> + item % (Width / 8) * 16,
                   rows + item * 8, true);
    }
    copy_commit();
}

template <int Width>
DEVICE void score(Softmax<Width, run> &softmax, const uint8_t *keys, float scale, uint32_t lane) {
    keys += (lane / 16 * 8 + lane % 8) * pitch<Width> + lane / 8 % 2 * 16;
#pragma unroll
    for (uint32_t index = 0; index < run / 2; index++) {
        softmax.scores[index / 4][index % 4] = 0;
    }
#pragma unroll
    for (uint32_t step = 0; step < Width / 16; step++) {
#pragma unroll
        for (uint32_t group = 0; group < run / 16; group++) {
            uint4 b = load_matrices(keys + group * 16 * pitch<Width> + step * 32);
            multiply(softmax.scores[2 * group], softmax.queries[step], b.x, b.y);
            multiply(softmax.scores[2 * group + 1], softmax.queries[step], b.z, b.w);
        }
    }
#pragma unroll
    for (uint32_t index = 0; index < run / 2; index++) {
        softmax.scores[index / 4][index % 4] *= scale * float(M_LOG2E);
    }
}

template <int Width>
DEVICE void add_values(Softmax<Width, run> &softmax, const uint8_t *values, uint32_t lane) {
    values += lane % 16 * pitch<Width> + lane / 16 * 16;
#pragma unroll
    for (uint32_t step = 0; step < run / 16; step++) {
        uint4 a = as_first_operand(softmax.scores[2 * step], softmax.scores[2 * step + 1]);
#pragma unroll
        for (uint32_t group = 0; group < Width / 16; group++) {
            uint4 b = load_matrices_transposed(values + step * 16 * pitch<Width> + group * 32);
            multiply(softmax.outputs[2 * group], a, b.x, b.y);
            multiply(softmax.outputs[2 * group + 1], a, b.z, b.w);
        }
    }
}

template <int Width> KERNEL(attend_fully, Work, threads, 3) {
    const cuda_full_attention &attention = arguments.attention;
    uint8_t *keys = shared_memory();
    uint8_t *values = keys + run * pitch<Width>;
    uint32_t lane = threadIdx.x % 32;
    uint32_t head = blockIdx.y;
    uint32_t row = blockIdx.x * run + threadIdx.x / 32 * 16 + lane / 4;
    await(turn);
    stage<Width>(keys, halves_of(arguments, 1, head, 0));
    Softmax<Width, run> softmax;
    softmax.load_queries(halves_of(arguments, 0, head, row), halves_of(arguments, 0, head, row + 8),
                         lane);
    for (uint32_t start = 0; start < attention.rows; start += run) {
        copy_wait<0>();
        __syncthreads();
        stage<Width>(values, halves_of(arguments, 2, head, start));
        score(softmax, keys, attention.scale, lane);
        copy_wait<0>();
        __syncthreads();
        if (start + run < attention.rows) {
            stage<Width>(keys, halves_of(arguments, 1, head, start + run));
        } else {
            int32_t last = int32_t(attention.rows - 1 - start);
            softmax.mask(last, last, run, lane);
        }
        softmax.exponentiate();
        add_values(softmax, values, lane);
    }

#pragma unroll
    for (uint32_t index = 0; index < 2; index++, row += 8) {
        float factor = 1 / lanes_sum<4>(softmax.sums[index]);
#pragma unroll
        for (uint32_t step = 0; step < Width / 8; step++) {
            uint32_t element = 8 * step + lane % 4 * 2;
            if (row < attention.rows && element < attention.width) {
                store_columns(attention.y, row, head * attention.width + element,
                              attention.heads * attention.width,
                              softmax.outputs[step][2 * index] * factor,
                              softmax.outputs[step][2 * index + 1] * factor);
            }
        }
    }
}

void cuda_attend_fully(cuda_queue *queue, const cuda_full_attention *attention) {
    uint32_t blocks = divide_up(attention->rows, run);
    uint32_t width = cuda_full_head(attention->width);
    Work work = {*attention, blocks * run, width};
    launch(queue, "round heads", round_heads, {dim3(work.padded_rows, 3), 256}, work);
    launch(queue, "attend fully",
           width == 64   ? attend_fully<64>
           : width == 80 ? attend_fully<80>
                         : attend_fully<CUDA_MAX_FULL_HEAD>,
           {dim3(blocks, attention->heads), threads, 2 * run * (2 * width + 16)}, work);
}
