/* Layer norm, GELU and clamps, whose results may go straight to a matmul; and replacing and summing
 * rows. */
#include "encoders.h"
#include "operand.cuh"

constexpr uint32_t threads = 256;

/* The eight columns that lie together in the GEMM's operand: every fourth pair of a run of 32.
 * Those past a row's end are zeros. */
struct Octet {
    float values[8];

    /* Of a row, up to the end of its last step. */
    static __host__ DEVICE uint32_t count(uint32_t columns) {
        return steps_of(columns) * CUDA_STEP_COLUMNS / 8;
    }

    static DEVICE uint32_t column_of(uint32_t octet, uint32_t index) {
        return octet / 4 * 32 + octet % 4 * 2 + index / 2 * 8 + index % 2;
    }

    static DEVICE Octet load(const float *row, uint32_t octet, uint32_t columns) {
        Octet loaded = {};
        const float *first = row + column_of(octet, 0);
        int32_t left = columns - column_of(octet, 0);
        if (columns % 2 == 0) {
#pragma unroll
            for (int32_t pair = 0; pair < 4; pair++) {
                float2 both = 8 * pair < left ? at<float2>(first, 4 * pair) : float2{};
                loaded.values[2 * pair] = both.x;
                loaded.values[2 * pair + 1] = both.y;
            }
            return loaded;
        }
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            loaded.values[index] =
                int32_t(column_of(0, index)) < left ? first[column_of(0, index)] : 0;
        }
        return loaded;
    }

    DEVICE void store(const cuda_result &y, uint32_t row, uint32_t octet, uint32_t columns) const {
        int32_t left = columns - column_of(octet, 0);
        if (y.plain) {
            store_plain(y.plain + size_t(row) * columns + column_of(octet, 0), left, columns);
        }
        uint32_t pairs[4];
#pragma unroll
        for (int32_t pair = 0; pair < 4; pair++) {
            pairs[pair] = as_operand(8 * pair < left ? values[2 * pair] : 0,
                                     8 * pair + 1 < left ? values[2 * pair + 1] : 0);
        }
        if (y.operand.data && y.operand.gemm) {
            place<uint4>(y.operand.data, size_t(row) * count(columns) +
                                             octet) = {pairs[0], pairs[1], pairs[2], pairs[3]};
        } else if (y.operand.data) {
            size_t first = operand_pair(columns, false, row, column_of(octet, 0));
#pragma unroll
            for (uint32_t pair = 0; pair < 4; pair++) {
                place<uint32_t>(y.operand.data, first + 4 * pair) = pairs[pair];
            }
        }
    }

    DEVICE void store_plain(float *first, int32_t left, uint32_t columns) const {
        if (columns % 2 == 0) {
#pragma unroll
            for (int32_t pair = 0; pair < 4; pair++) {
                if (8 * pair < left) {
                    place<float2>(first, 4 * pair) = {values[2 * pair], values[2 * pair + 1]};
                }
            }
            return;
        }
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            if (int32_t(column_of(0, index)) < left) {
                first[column_of(0, index)] = values[index];
            }
        }
    }
};

/* A warp takes a row. The first 1,280 columns stay in its registers between the three passes. */
KERNEL(layer_norm, cuda_layer_norm, threads) {
    constexpr uint32_t held = 5;
    uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
    uint32_t columns = arguments.columns;
    await(turn);
    if (row >= arguments.rows) {
        return;
    }
    const float *x = arguments.x + size_t(row) * columns;
    Octet first[held];
#pragma unroll
    for (uint32_t index = 0; index < held; index++) {
        first[index] = Octet::load(x, 32 * index + threadIdx.x, columns);
    }
    auto for_octets = [&](auto visit) INLINED {
        uint32_t octet = threadIdx.x;
#pragma unroll
        for (uint32_t index = 0; index < held; index++, octet += 32) {
            if (octet < Octet::count(columns)) {
                visit(octet, first[index]);
            }
        }
#pragma unroll 1
        for (; octet < Octet::count(columns); octet += 32) {
            visit(octet, Octet::load(x, octet, columns));
        }
    };
    float sum = 0;
    for_octets([&](uint32_t, const Octet &own) INLINED {
#pragma unroll
        for (float value : own.values) {
            sum += value;
        }
    });
    float mean = lanes_sum(sum) / float(columns);
    float squares = 0;
    for_octets([&](uint32_t octet, const Octet &own) INLINED {
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            float offset = Octet::column_of(octet, index) < columns ? own.values[index] - mean : 0;
            squares = fmaf(offset, offset, squares);
        }
    });
    float factor = rsqrtf(lanes_sum(squares) / float(columns) + arguments.epsilon);
    for_octets([&](uint32_t octet, Octet own) INLINED {
        Octet weights = Octet::load(arguments.weight, octet, columns);
        Octet biases = Octet::load(arguments.bias, octet, columns);
#pragma unroll
        for (uint32_t index = 0; index < 8; index++) {
            own.values[index] = fmaf((own.values[index] - mean) * factor, weights.values[index],
                                     biases.values[index]);
        }
        own.store(arguments.y, row, octet, columns);
    });
}

void cuda_run_layer_norm(cuda_queue *queue, const cuda_layer_norm *norm) {
    launch(queue, "layer norm", layer_norm,
           {dim3(divide_up(norm->rows, threads / 32)), dim3(32, threads / 32)}, *norm);
}

template <cuda_map_kind Kind> DEVICE float mapped(const cuda_map &map, float x, uint32_t column) {
    if (Kind == CUDA_MAP_GELU) {
        return fmaf(0.5F * x, erff(x * float(M_SQRT1_2)), 0.5F * x);
    }
    if (Kind == CUDA_MAP_TANH_GELU) {
        return apply_gate({SPK_ACTIVATION_GELU, INFINITY, 0}, x, 1);
    }
    x = (x - (map.centres ? map.centres[column] : 0)) * (map.factors ? map.factors[column] : 1);
    return x < map.low ? map.low : x > map.high ? map.high : x;
}

template <cuda_map_kind Kind> KERNEL(map_elements, cuda_map, threads) {
    uint32_t columns = arguments.columns;
    uint32_t item = blockIdx.x * threads + threadIdx.x;
    uint32_t row = item / Octet::count(columns);
    uint32_t octet = item % Octet::count(columns);
    await(turn);
    if (row >= arguments.rows) {
        return;
    }
    Octet own = Octet::load(arguments.x + size_t(row) * columns, octet, columns);
#pragma unroll
    for (uint32_t index = 0; index < 8; index++) {
        own.values[index] = mapped<Kind>(arguments, own.values[index],
                                         least(Octet::column_of(octet, index), columns - 1));
    }
    own.store(arguments.y, row, octet, columns);
}

void cuda_run_map(cuda_queue *queue, const cuda_map *map) {
    launch(queue, map->kind == CUDA_MAP_CLAMP ? "clamp" : "gelu",
           map->kind == CUDA_MAP_CLAMP  ? map_elements<CUDA_MAP_CLAMP>
           : map->kind == CUDA_MAP_GELU ? map_elements<CUDA_MAP_GELU>
                                        : map_elements<CUDA_MAP_TANH_GELU>,
           {divide_up(map->rows * Octet::count(map->columns), threads), threads}, *map);
}

/* A block takes 32 columns of a span, and its warps take the rows in turn. */
KERNEL(sum_rows, cuda_row_sums, threads) {
    constexpr uint32_t warps = threads / 32;
    __shared__ float parts[warps][32];
    size_t columns = arguments.columns;
    uint32_t column = blockIdx.x * 32 + threadIdx.x;
    await(turn);
    const int32_t *span = arguments.spans + 3 * blockIdx.y;
    const float *x = arguments.x + span[0] * columns + least(column, columns - 1);
    float sum = 0;
#pragma unroll 8
    for (int32_t row = threadIdx.y; row < span[1]; row += warps) {
        sum += x[row * columns];
    }
    parts[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && column < columns) {
#pragma unroll
        for (uint32_t warp = 1; warp < warps; warp++) {
            sum += parts[warp][threadIdx.x];
        }
        arguments.y[blockIdx.y * columns + column] = sum;
    }
}

void cuda_sum_rows(cuda_queue *queue, const cuda_row_sums *sums) {
    launch(queue, "sum rows", sum_rows,
           {dim3(divide_up(sums->columns, 32), sums->span_count), dim3(32, threads / 32)}, *sums);
}

KERNEL(replace_rows, cuda_replacement, threads) {
    uint32_t column = blockIdx.y * threads + threadIdx.x;
    size_t columns = arguments.columns;
    await(turn);
    if (column < columns) {
        uint32_t pick = arguments.picks[blockIdx.x];
        size_t own = blockIdx.x * columns + column;
        arguments.y[own] = pick < arguments.other_rows ? arguments.others[pick * columns + column]
                                                       : arguments.x[own];
    }
}

void cuda_replace_rows(cuda_queue *queue, const cuda_replacement *replacement) {
    launch(queue, "replace rows", replace_rows,
           {dim3(replacement->rows, divide_up(replacement->columns, threads)), threads},
           *replacement);
}
