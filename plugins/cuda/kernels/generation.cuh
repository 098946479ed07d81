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

/* Returns the sum of the squares of what it stored. */
DEVICE float store_pair(const cuda_matmul &matmul, uint32_t plane, uint32_t row, uint32_t column,
                        float factor, const float2 (&sums)[2]) {
    float2 totals[2] = {{sums[0].x * factor, sums[0].y * factor},
                        {sums[1].x * factor, sums[1].y * factor}};
    float scale = operand_unit * (matmul.scale ? matmul.scale[plane] : 1);
    uint32_t next = column + 1 < matmul.weight.rows;
    uint32_t own = plane * matmul.weight.rows + column;
    float2 bias = matmul.bias ? float2{matmul.bias[own], matmul.bias[own + next]} : float2{};
    if (matmul.up) {
        float up_scale = operand_unit * (matmul.up_scale ? matmul.up_scale[plane] : 1);
        float2 up_bias = matmul.up_bias ? at<float2>(matmul.up_bias + own, 0) : float2{};
        store_operand(matmul.gated, row, column,
                      apply_gate(matmul.activation, fmaf(totals[0].x, scale, bias.x),
                                 fmaf(totals[1].x, up_scale, up_bias.x)),
                      apply_gate(matmul.activation, fmaf(totals[0].y, scale, bias.y),
                                 fmaf(totals[1].y, up_scale, up_bias.y)));
        return 0;
    }
    uint32_t index = row * matmul.weight.rows + column;
    const cuda_norm_start &norm = matmul.norm;
    float2 weight = norm.weight ? at<float2>(norm.weight + column, 0) : float2{};
    float2 residual = matmul.residual ? at<float2>(matmul.residual + index, 0) : float2{};
    float first = fmaf(totals[0].x, scale, bias.x) + residual.x;
    float second = fmaf(totals[0].y, scale, bias.y) + residual.y;
    matmul.y[index] = first;
    matmul.y[index + next] = next ? second : first;
    if (matmul.gated.data) {
        float2 gates = {first * matmul.self_factor, second * matmul.self_factor};
        store_operand(matmul.gated, row, column, apply_gate(matmul.activation, gates.x, gates.x),
                      apply_gate(matmul.activation, gates.y, gates.y));
    }
    if (norm.weight) {
        store_operand(norm.operand, row, column, first * (weight.x * norm.shrink),
                      second * (weight.y * norm.shrink));
    }
    return fmaf(first, first, second * second);
}

/* A whole warp calls this, with each eight lanes' pairs in one tile. */
DEVICE void store_squares(const cuda_matmul &matmul, uint32_t row, uint32_t column, bool live,
                          float squares) {
    if (matmul.norm.weight) {
        squares = lanes_sum<8>(squares);
        if (live && column % CUDA_TILE_ROWS == 0) {
            matmul.norm.squares[(row * matmul.weight.rows + column) / CUDA_TILE_ROWS] = squares;
        }
    }
}

#endif
