/* Layer norm, GELU and clamps, whose results may go straight to a matmul; and replacing rows. A
 * thread takes two columns at a time, which are a pair of an operand. */
#include "encoders.h"
#include "operand.cuh"

constexpr uint32_t threads = 256;

/* A warp takes a row, which stays in L1 between its three passes. */
KERNEL(layer_norm, cuda_layer_norm, threads) {
    uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
    uint32_t columns = arguments.columns;
    await(turn);
    if (row >= arguments.rows) {
        return;
    }
    const float *x = arguments.x + size_t(row) * columns;
    float sum = 0;
#pragma unroll 4
    for (uint32_t column = threadIdx.x; column < columns; column += 32) {
        sum += x[column];
    }
    float mean = lanes_sum(sum) / float(columns);
    float squares = 0;
#pragma unroll 4
    for (uint32_t column = threadIdx.x; column < columns; column += 32) {
        squares = fmaf(x[column] - mean, x[column] - mean, squares);
    }
    float factor = rsqrtf(lanes_sum(squares) / float(columns) + arguments.epsilon);
    auto normed = [&](uint32_t column) {
        return fmaf((x[column] - mean) * factor, arguments.weight[column], arguments.bias[column]);
    };
    for (uint32_t column = 2 * threadIdx.x; column < columns; column += 64) {
        store_columns(arguments.y, row, column, columns, normed(column),
                      normed(least(column + 1, columns - 1)));
    }
}

void cuda_run_layer_norm(cuda_queue *queue, const cuda_layer_norm *norm) {
    launch(queue, "layer norm", layer_norm,
           {dim3(divide_up(norm->rows, threads / 32)), dim3(32, threads / 32)}, *norm);
}

DEVICE float mapped(const cuda_map &map, uint32_t row, uint32_t column) {
    float x = map.x[size_t(row) * map.columns + column];
    if (map.kind == CUDA_MAP_GELU) {
        return 0.5F * x * erfcf(-x * float(M_SQRT1_2));
    }
    if (map.kind == CUDA_MAP_TANH_GELU) {
        return apply_gate({SPK_ACTIVATION_GELU, INFINITY, 0}, x, 1);
    }
    x = (x - (map.centres ? map.centres[column] : 0)) * (map.factors ? map.factors[column] : 1);
    return x < map.low ? map.low : x > map.high ? map.high : x;
}

KERNEL(map_elements, cuda_map, threads) {
    uint32_t column = 2 * (blockIdx.y * threads + threadIdx.x);
    uint32_t columns = arguments.columns;
    await(turn);
    if (column < columns) {
        store_columns(arguments.y, blockIdx.x, column, columns,
                      mapped(arguments, blockIdx.x, column),
                      mapped(arguments, blockIdx.x, least(column + 1, columns - 1)));
    }
}

void cuda_run_map(cuda_queue *queue, const cuda_map *map) {
    launch(queue, map->kind == CUDA_MAP_CLAMP ? "clamp" : "gelu", map_elements,
           {dim3(map->rows, divide_up(map->columns, 2 * threads)), threads}, *map);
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
