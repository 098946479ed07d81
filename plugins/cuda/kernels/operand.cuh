/* Activations in the two layouts that the matmuls read, and the gates that are applied to them.
 *
 * A lane holds eight consecutive weights of each run of 32 (formats/pair.cuh). The GEMV
 * loads the matching activations itself, so its layout is [row / 8][run][row % 8][32]. The tensor
 * cores read GEMM's, [row][column], from shared memory, so there each run's 4 x 4 pairs are
 * transposed. */
#ifndef SPK_CUDA_OPERAND_CUH
#define SPK_CUDA_OPERAND_CUH

#include "launch.cuh"

#include <sparkplug/ops.h>

#include <math.h>

/* Operands are divided by this, so that F16 reaches past a million. */
constexpr float operand_unit = 16;

__host__ DEVICE uint32_t steps_of(uint32_t columns) {
    return divide_up(columns, CUDA_STEP_COLUMNS);
}

/* Which pair of its row of a GEMM operand an even column is. */
DEVICE uint32_t gemm_pair(uint32_t column) {
    return column / 32 * 16 + column / 2 % 4 * 4 + column / 8 % 4;
}

/* Which pair of an operand an even column of a row is. */
DEVICE size_t operand_pair(uint32_t columns, bool gemm, uint32_t row, uint32_t column) {
    size_t runs = steps_of(columns) * 2;
    return gemm ? row * runs * 16 + gemm_pair(column)
                : ((row / 8 * runs + column / 32) * 8 + row % 8) * 16 + column / 2 % 16;
}

DEVICE uint32_t as_operand(float first, float second) {
    return pair_of(first / operand_unit, second / operand_unit);
}

/* For these two, `column` is even. */
DEVICE uint32_t *operand_word(const cuda_operand &operand, uint32_t row, uint32_t column) {
    return &place<uint32_t>(operand.data, operand_pair(operand.columns, operand.gemm, row, column));
}

DEVICE void store_operand(const cuda_operand &operand, uint32_t row, uint32_t column, float first,
                          float second) {
    *operand_word(operand, row, column) = as_operand(first, second);
}

/* Two columns, the first even, of a result that has so many. */
DEVICE void store_columns(const cuda_result &y, uint32_t row, uint32_t column, uint32_t columns,
                          float first, float second) {
    if (y.plain) {
        bool both = column + 1 < columns;
        y.plain[size_t(row) * columns + column] = first;
        y.plain[size_t(row) * columns + column + both] = both ? second : first;
    }
    if (y.operand.data) {
        store_operand(y.operand, row, column, first, second);
    }
}

/* A tile of a matmul's weight, or of its `up`. Only a kernel that `Borrows` takes a borrowed one.
 */
template <bool Borrows>
DEVICE const uint8_t *tile_of(const cuda_matmul &matmul, bool up, uint32_t plane, uint32_t tile) {
    const uint8_t *tiles = up ? matmul.up : matmul.weight.tiles;
    if (Borrows && matmul.planes[up]) {
        tiles = global_address(__ldcg(&at<unsigned long long>(matmul.planes[up], plane)));
    } else {
        tile += plane * divide_up(matmul.weight.rows, CUDA_TILE_ROWS);
    }
    return tiles + size_t(tile) * matmul.weight.tile_bytes;
}

DEVICE float sigmoid(float value) {
    return reciprocal(1 + power_of_two(value * -float(M_LOG2E)));
}

DEVICE float silu(float value) {
    return value * sigmoid(value);
}

/* Every activation is a sigmoid, or its argument times one; ReLU's is so steep that it is a step.
 * These are the linear and the cubic term within that sigmoid. */
DEVICE float2 sigmoid_terms(uint32_t kind) {
    bool gelu = kind == SPK_ACTIVATION_GELU;
    return {gelu                                ? 1.5957691216F
            : kind == SPK_ACTIVATION_QUICK_GELU ? 1.702F
            : kind == SPK_ACTIVATION_RELU       ? 1e30F
                                                : 1,
            gelu ? 1.5957691216F * 0.044715F : 0};
}

/* A NaN passes the limit. */
DEVICE float apply_gate(const cuda_activation &activation, float gate, float x) {
    float limit = activation.limit;
    float2 terms = sigmoid_terms(activation.kind);
    gate = gate > limit ? limit : gate;
    x = fabsf(x) > limit ? copysignf(limit, x) : x;
    return sigmoid(gate * fmaf(terms.y * gate, gate, terms.x)) *
           (activation.kind == SPK_ACTIVATION_SIGMOID ? 1 : gate) * (x + activation.offset);
}

/* Two columns, the first even, of attention's result. An operand's heads are whole pairs. */
DEVICE void store_attended(const cuda_attention &attention, uint32_t token, uint32_t head,
                           uint32_t element, float first, float second) {
    if (element >= attention.width) {
        return;
    }
    uint32_t column = head * attention.width + element;
    size_t index = size_t(token) * attention.heads * attention.width + column;
    bool both = element + 1 < attention.width;
    if (attention.gate.values) {
        first = apply_gate(attention.gate.activation, attention.gate.values[index], first);
        second = apply_gate(attention.gate.activation, attention.gate.values[index + both], second);
    }
    if (attention.y.plain) {
        attention.y.plain[index] = first;
        attention.y.plain[index + both] = both ? second : first;
    }
    if (attention.y.operand.data) {
        store_operand(attention.y.operand, token, column, first, second);
    }
}

#endif
