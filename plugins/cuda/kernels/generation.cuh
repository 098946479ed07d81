/* The arithmetic of a generated row's matmuls, which the GEMV and the GEMM both follow, so that a
 * row has the same bits among any number of others. A tile's columns are divided into parts, by the
 * matrices' shapes alone. Each part is summed from zero, and then the parts are added in order. */
#ifndef SPK_CUDA_GENERATION_CUH
#define SPK_CUDA_GENERATION_CUH

#include "operand.cuh"

constexpr uint32_t gemv_warps = 8;
constexpr uint32_t slice_shift = 3;
static_assert(CUDA_SLICES == 1 << slice_shift);

struct Parts {
    uint32_t shifts[CUDA_MAX_MATMULS]; /* log2 of the parts of each matmul */
    bool sliced; /* there are CUDA_SLICES times as many, and each slice's are added up first */
};

Parts choose_parts(const cuda_queue *queue, const cuda_fused_matmul &fused);

void run_gemv(cuda_queue *queue, const cuda_fused_matmul &fused, const Parts &parts);
void run_gemm_in_parts(cuda_queue *queue, const cuda_fused_matmul &fused, const Parts &parts);

/* A part's first block, of those in which a format packs its steps. Some parts may have none. */
DEVICE uint32_t part_start(uint32_t blocks, uint32_t part, uint32_t shift) {
    return blocks * part >> shift;
}

/* Finishes a norm that an earlier matmul began: see cuda_norm_start. */
DEVICE float norm_factor(const cuda_fused_matmul &fused, uint32_t row, uint32_t lane) {
    uint32_t tiles = fused.x.columns / CUDA_TILE_ROWS;
    float sum = 0;
#pragma unroll 2
    for (uint32_t quad = lane; quad < tiles / 4; quad += 32) {
        float4 squares = at<float4>(fused.x_squares + row * tiles, quad);
        sum += (squares.x + squares.y) + (squares.z + squares.w);
    }
    return rsqrtf(lanes_sum(sum) / fused.x.columns + fused.x_epsilon) * fused.x_growth;
}

/* Where two columns of a row go, as the start of a norm. */
struct NormedPair {
    uint32_t *pair = NULL; /* NULL if there is no norm */
    float *squares = NULL; /* for the first pair of a tile */
    float2 weight = {};

    NormedPair() = default;
    DEVICE NormedPair(const cuda_norm_start &norm, uint32_t columns, uint32_t row,
                      uint32_t column) {
        if (norm.weight) {
            float2 own = at<float2>(norm.weight + column, 0);
            weight = {own.x * norm.shrink, own.y * norm.shrink};
            pair = operand_word(norm.operand, row, column);
            if (column % CUDA_TILE_ROWS == 0) {
                squares = norm.squares + (row * columns + column) / CUDA_TILE_ROWS;
            }
        }
    }
    /* Returns the sum of their squares. */
    DEVICE float store_weighted(float2 values) const {
        if (pair) {
            *pair = as_operand(values.x * weight.x, values.y * weight.y);
        }
        return fmaf(values.x, values.x, values.y * values.y);
    }
    /* A whole warp calls this, with each eight lanes' pairs in one tile. */
    DEVICE void store(float2 values) const {
        float sum = lanes_sum<8>(store_weighted(values));
        if (squares) {
            *squares = sum;
        }
    }
    /* The same bits, where each four lanes have a tile, and so each the next pair too. */
    DEVICE void store(const NormedPair &next, float4 values) const {
        float sum = lanes_sum<4>(store_weighted({values.x, values.y})) +
                    lanes_sum<4>(next.store_weighted({values.z, values.w}));
        if (squares) {
            *squares = sum;
        }
    }
};

/* All that two columns of a row need besides their sums, so that it can be found while those are
 * being made. One that is made of nothing stores nothing. */
struct PairEnd {
    float scales[2] = {};
    float2 biases[2] = {};
    float2 residual = {};
    float *y = NULL;
    uint32_t next = 0; /* 0 in the last column of an odd width */
    uint32_t *gated = NULL;
    cuda_activation activation = {};
    float self_factor = 0;
    NormedPair normed;

    PairEnd() = default;
    DEVICE PairEnd(const cuda_matmul &matmul, uint32_t plane, uint32_t row, uint32_t column)
        : next(column + 1 < matmul.weight.rows), activation(matmul.activation),
          self_factor(matmul.self_factor), normed(matmul.norm, matmul.weight.rows, row, column) {
        uint32_t own = plane * matmul.weight.rows + column;
        uint32_t index = row * matmul.weight.rows + column;
        scales[0] = operand_unit * (matmul.scale ? matmul.scale[plane] : 1);
        biases[0] = matmul.bias ? float2{matmul.bias[own], matmul.bias[own + next]} : float2{};
        gated = matmul.gated.data ? operand_word(matmul.gated, row, column) : NULL;
        if (matmul.up) {
            scales[1] = operand_unit * (matmul.up_scale ? matmul.up_scale[plane] : 1);
            biases[1] = matmul.up_bias ? at<float2>(matmul.up_bias + own, 0) : float2{};
        } else {
            residual = matmul.residual ? at<float2>(matmul.residual + index, 0) : float2{};
            y = matmul.y + index;
        }
    }
    DEVICE float2 scaled(int side, float2 sums, float factor) const {
        return {fmaf(sums.x * factor, scales[side], biases[side].x),
                fmaf(sums.y * factor, scales[side], biases[side].y)};
    }
    /* A whole warp calls this, as for a NormedPair. */
    DEVICE void store(const float2 (&sums)[2], float factor) const {
        float2 gates = scaled(0, sums[0], factor);
        float2 values = scaled(1, sums[1], factor);
        float2 result = {gates.x + residual.x, gates.y + residual.y};
        if (y) {
            y[0] = result.x;
            y[next] = next ? result.y : result.x;
            values = gates = {result.x * self_factor, result.y * self_factor};
        }
        if (gated) {
            *gated = as_operand(apply_gate(activation, gates.x, values.x),
                                apply_gate(activation, gates.y, values.y));
        }
        normed.store(result);
    }
};

#endif
