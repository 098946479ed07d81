/* The stages of a cuda_chain, on four columns at a time. */
#ifndef SPK_CUDA_CHAIN_CUH
#define SPK_CUDA_CHAIN_CUH

#include "operand.cuh"

struct Quad {
    float value[4];
};

/* Where a thread's quad lies. Runs are the norm's, or else the operand's rows. */
struct Spot {
    uint32_t row;
    uint32_t column;
    uint32_t count; /* of its columns that lie within the run */
};

template <bool Whole> DEVICE Quad load_quad(const float *from, uint32_t count) {
    if (Whole) {
        float4 four = at<float4>(from, 0);
        return {{four.x, four.y, four.z, four.w}};
    }
    return {{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0}};
}

/* Two pairs of F16, which are left as bits so that the next load need not wait. */
DEVICE Quad load_halves(const void *values, size_t index) {
    float2 bits = at<float2>(values, index / 4);
    return {{bits.x, bits.y}};
}

DEVICE Quad widened(const Quad &bits) {
    float2 first = pair_floats(__float_as_uint(bits.value[0]));
    float2 second = pair_floats(__float_as_uint(bits.value[1]));
    return {{first.x * operand_unit, first.y * operand_unit, second.x * operand_unit,
             second.y * operand_unit}};
}

template <bool Whole> DEVICE void store_quad(float *to, const Quad &quad, uint32_t count) {
    if (Whole) {
        place<float4>(to, 0) = {quad.value[0], quad.value[1], quad.value[2], quad.value[3]};
    }
#pragma unroll
    for (uint32_t index = 0; index < 4; index++) {
        if (!Whole && index < count) {
            to[index] = quad.value[index];
        }
    }
}

template <bool Whole> DEVICE Quad load_gate(const cuda_gate &gate, const Spot &spot, size_t index) {
    if (gate.per_row) {
        float value = gate.values[spot.row];
        return {{value, value, value, value}};
    }
    return load_quad<Whole>(gate.values + index, spot.count);
}

/* All the loads come first, so that their latencies overlap. */
template <bool Whole, bool Moe> DEVICE Quad add_up(const cuda_chain &chain, const Spot &spot) {
    size_t index = size_t(spot.row) * chain.columns + spot.column;
    Quad residual = chain.residual ? load_quad<Whole>(chain.residual + index, spot.count) : Quad{};
    Quad side = Moe && chain.side ? load_quad<Whole>(chain.side + index, spot.count) : Quad{};
    Quad gate = Moe && chain.side ? load_gate<Whole>(chain.side_gate, spot, index) : Quad{};
    Quad sum = Moe ? Quad{} : load_quad<Whole>(chain.x + index, spot.count);
    for (uint32_t first = 0; Moe && first < chain.run_count; first += 8) {
        Quad runs[8];
        float weights[8];
#pragma unroll
        for (uint32_t run = 0; run < 8; run++) {
            size_t choice =
                size_t(spot.row) * chain.run_count + least(first + run, chain.run_count - 1);
            size_t start = choice * chain.columns + spot.column;
            runs[run] = Whole && chain.halves ? load_halves(chain.x, start)
                                              : load_quad<Whole>(chain.x + start, spot.count);
            weights[run] = chain.run_weights[choice];
        }
#pragma unroll
        for (uint32_t run = 0; run < 8 && Whole && chain.halves; run++) {
            runs[run] = widened(runs[run]);
        }
#pragma unroll
        for (uint32_t item = 0; item < 32; item++) {
            if (first + item / 4 < chain.run_count) {
                float &value = sum.value[item % 4];
                value = fmaf(weights[item / 4], runs[item / 4].value[item % 4], value);
            }
        }
    }
#pragma unroll
    for (uint32_t element = 0; element < 4; element++) {
        float &value = sum.value[element];
        if (Moe && chain.side) {
            value +=
                apply_gate(chain.side_gate.activation, gate.value[element], side.value[element]);
        }
        value = chain.residual ? value + residual.value[element] : value;
    }
    return sum;
}

/* The row and the column in an operand that takes rows of so many columns in runs. */
DEVICE uint2 operand_spot(const cuda_operand &operand, uint32_t row, uint32_t column,
                          uint32_t columns) {
    return operand.columns == columns
               ? uint2{row, column}
               : uint2{row * (columns / operand.columns) + column / operand.columns,
                       column % operand.columns};
}

template <bool Whole>
DEVICE void finish(const cuda_chain &chain, const Spot &spot, Quad quad, float factor,
                   const Quad &weight) {
    size_t index = size_t(spot.row) * chain.columns + spot.column;
    Quad gate = chain.gate.values ? load_gate<Whole>(chain.gate, spot, index) : Quad{};
    if (chain.sum) {
        store_quad<Whole>(chain.sum + index, quad, spot.count);
    }
#pragma unroll
    for (uint32_t element = 0; element < 4; element++) {
        float &value = quad.value[element];
        value = chain.norm_weight ? value * factor * weight.value[element] : value;
        if (chain.gate.values) {
            value = apply_gate(chain.gate.activation, gate.value[element], value);
        }
    }
    if (chain.y.plain) {
        store_quad<Whole>(chain.y.plain + index, quad, spot.count);
    }
    const cuda_operand &operand = chain.y.operand;
    if (operand.data) {
        uint2 own = operand_spot(operand, spot.row, spot.column, chain.columns);
        store_operand(operand, own.x, own.y, quad.value[0], quad.value[1]);
        store_operand(operand, own.x, own.y + 2, quad.value[2], quad.value[3]);
    }
}

/* The sum over a run, whose threads are one warp or the whole block. */
DEVICE float run_sum(float value) {
    __shared__ float sums[32];
    value = lanes_sum(value);
    if (blockDim.x == 32) {
        return value;
    }
    if (threadIdx.x % 32 == 0) {
        sums[threadIdx.x / 32] = value;
    }
    __syncthreads();
    return lanes_sum(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0);
}

DEVICE float sum_of_squares(const Quad &quad, float sum) {
#pragma unroll
    for (float value : quad.value) {
        sum = fmaf(value, value, sum);
    }
    return sum;
}

/* The norm's weights for a quad of one of its runs. */
template <bool Whole>
DEVICE Quad load_weights(const cuda_chain &chain, uint32_t run, uint32_t column) {
    uint32_t width = chain.norm_width;
    if (!chain.norm_weight || column >= width) {
        return {};
    }
    uint32_t first = chain.norm_runs > 1 ? run % chain.norm_runs * width : 0;
    return load_quad<Whole>(chain.norm_weight + first + column, width - column);
}

#endif
